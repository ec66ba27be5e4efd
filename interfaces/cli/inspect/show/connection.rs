//! What `show` says of a tunnel or an upgraded connection.

use std::io::Write;

use bytesize::ByteSize;
use tapstone_adapters::{terminal, text::readable_message};
use tapstone_analysis::{Detail, Reader, SocketMessage};
use tapstone_core::event::{Carried, StreamClosed};

use crate::{exit::Result, inspect::call_text::section};

const MAX_MESSAGE_CHARS: usize = 8000;

pub fn print(reader: &mut Reader, out: &mut dyn Write, detail: &Detail) -> Result<()> {
    let redactor = reader.redactor.clone();
    let is_socket = tapstone_analysis::socket_messages(
        reader,
        detail,
        |SocketMessage { side: direction, after_micros, message }| {
            let (kind, body) = match message {
                Ok(message) => {
                    let text = redactor.text(&readable_message(&message)).into_owned();
                    (message.kind, if text.is_empty() { "(0 B)".into() } else { text })
                }
                Err(problem) => ("unreadable", problem),
            };
            let heading = format!("{}, {kind}, after {}", direction.sender(), terminal::duration(after_micros));
            Ok::<_, anyhow::Error>(section(out, &heading, &terminal::shortened(&body, MAX_MESSAGE_CHARS))?)
        },
    )?;
    let Some(closed) = detail.get::<StreamClosed>() else { return Ok(()) };
    let [sent, received] = [closed.sent, closed.received].map(|all| ByteSize(all.map_or(0, |all| all.len)));
    let summary = match (closed.carried, closed.omitted) {
        (Some(Carried::Opaque), _) => format!(
            "The content was not observed: only the hashes of {sent} sent and {received} received were kept.\n\
             If it is HTTPS, --intercept HOST records it."
        ),
        (Some(Carried::Http | Carried::Intercepted), _) => {
            "The requests inside it, if any, are exchanges of their own.".into()
        }
        (_, Some(why)) => format!("Only the hashes of {sent} sent and {received} received were kept ({why})."),
        _ if is_socket => String::new(),
        _ => format!("{sent} sent and {received} received; `tapstone cat` prints them."),
    };
    Ok(section(out, "connection", &summary)?)
}
