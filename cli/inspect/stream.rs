//! What `show` says of a tunnel or an upgraded connection.

use std::io::Write;

use bytesize::ByteSize;
use tapstone_query::{Detail, Reader, SocketMessage};

use super::conversation::section;
use crate::{exit::Result, text};

const LETTERS_SHOWN: usize = 8000;

pub fn print(reader: &mut Reader, out: &mut dyn Write, detail: &Detail) -> Result<()> {
    let is_socket = reader.socket_messages(detail, |SocketMessage { side, after_micros, message }| {
        let (kind, body) = match &message {
            Ok(message) => (
                message.kind,
                message
                    .text()
                    .filter(|text| !text.is_empty())
                    .unwrap_or_else(|| format!("({})", ByteSize(message.payload.len() as u64))),
            ),
            Err(problem) => ("unreadable", problem.clone()),
        };
        let heading = format!("{}, {kind}, after {}", side.sender(), text::duration(after_micros));
        Ok::<_, anyhow::Error>(write!(out, "{}", section(&heading, &text::shortened(&body, LETTERS_SHOWN)))?)
    })?;
    let Some(closing) = detail.closing() else { return Ok(()) };
    let [sent, received] = ["sent", "received"].map(|role| ByteSize(closing.artifact(role).map_or(0, |all| all.len)));
    let words = match (closing.facts.text("carried"), closing.facts.text("omitted")) {
        (Some("opaque"), _) => format!(
            "The content was not observed: only the hashes of {sent} sent and {received} received were kept.\n\
             If it is HTTPS, --intercept HOST records it."
        ),
        (Some("http" | "intercepted"), _) => "The requests inside it, if any, are exchanges of their own.".into(),
        (_, Some(why)) => format!("Only the hashes of {sent} sent and {received} received were kept ({why})."),
        _ if is_socket => String::new(),
        _ => format!("{sent} sent and {received} received; `tapstone cat` prints them."),
    };
    Ok(write!(out, "{}", section("connection", &words))?)
}
