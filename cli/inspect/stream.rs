//! What `show` says of a tunnel or an upgraded connection.

use std::io::Write;

use bytesize::ByteSize;
use serde_json::{Value, json};
use tapstone_adapters::http::websocket::Message;
use tapstone_query::{Detail, Reader, Side, SocketMessage};

use super::conversation::section;
use crate::{exit::Result, text};

const LETTERS_SHOWN: usize = 8000;

pub fn print(reader: &mut Reader, out: &mut dyn Write, detail: &Detail) -> Result<()> {
    let is_socket = reader.socket_messages(detail, |SocketMessage { side, after_micros, message }| {
        let (kind, body) = match &message {
            Ok(message) => (
                message.kind,
                readable(message)
                    .filter(|text| !text.is_empty())
                    .unwrap_or_else(|| format!("({})", ByteSize(message.payload.len() as u64))),
            ),
            Err(problem) => ("unreadable", problem.clone()),
        };
        let heading = format!("{}, {kind}, after {}", sender(side), text::duration(after_micros));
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

/// Null unless it is a WebSocket.
pub fn as_json(reader: &mut Reader, detail: &Detail) -> Result<Value> {
    let mut messages = Vec::new();
    let is_socket = reader.socket_messages(detail, |SocketMessage { side, after_micros, message }| {
        let (read, problem) = (message.as_ref().ok(), message.as_ref().err());
        messages.push(json!({
            "from": sender(side), "after_micros": after_micros, "kind": read.map(|read| read.kind), "problem": problem,
            "text": read.and_then(readable), "byte_count": read.map(|read| read.payload.len()),
        }));
        Ok::<_, anyhow::Error>(())
    })?;
    Ok(is_socket.then_some(messages).into())
}

fn sender(side: Side) -> &'static str {
    if side == Side::Request { "client" } else { "server" }
}

fn readable(Message { kind, payload }: &Message) -> Option<String> {
    match (*kind, payload.split_first_chunk()) {
        ("text", _) => Some(String::from_utf8_lossy(payload).into_owned()),
        ("close", Some((code, reason))) => {
            Some(format!("{} {}", u16::from_be_bytes(*code), String::from_utf8_lossy(reason)).trim_end().into())
        }
        _ => None,
    }
}
