//! The text of an exchange, as a person would look for it.

use serde_json::Value;
use tapstone_adapters::{
    http::Head,
    model::{Call, Kind, Message},
    text::{Unread, readable, readable_text},
};

use super::socket;
use crate::{
    Error,
    read::Reader,
    rows::{Detail, Direction, unless_erased},
};

/// This limits the searched text of a body that is not read as a model call, and of a WebSocket's messages together.
const MOST_SEARCHED: u64 = 16 << 20;

/// What a search looks in.
#[derive(Default)]
pub(crate) struct Searched {
    pub texts: Vec<String>,
    /// Why that is not all.
    pub unread: Option<Unread>,
}

/// The texts that a search looks in. What was not kept has none.
pub fn texts(reader: &mut Reader, detail: &Detail) -> Result<Vec<String>, Error> {
    Ok(searched(reader, detail)?.texts)
}

pub(crate) fn searched(reader: &mut Reader, detail: &Detail) -> Result<Searched, Error> {
    let call = reader.read_bodies_as_call(detail)?;
    texts_with(reader, detail, call)
}

/// `call` is how the exchange reads as one.
pub(crate) fn texts_with(reader: &mut Reader, detail: &Detail, call: Option<Call>) -> Result<Searched, Error> {
    let call = call.filter(|call| call.kind != Kind::Management);
    let mut searched = Searched::default();
    for side in Direction::BOTH {
        searched.texts.extend(call.iter().flat_map(|call| texts_of_call(call, side)));
        if !call.as_ref().is_some_and(|call| is_read(call, side)) {
            searched.add_body(reader, detail, side)?;
        }
    }
    let mut messages = call.iter().flat_map(|call| call.messages.iter().chain(call.answer.as_ref()));
    searched.unread = searched.unread.or_else(|| messages.find_map(|said| said.unread.clone()));
    let mut streams = [Vec::new(), Vec::new()];
    socket::each_socket_message(reader, detail, |_, found| {
        let stream = &mut streams[found.side as usize];
        match found.message {
            Ok(message) if ["ping", "pong"].contains(&message.kind) => {}
            Ok(message) if message.kind == "binary" => searched.add(&message.payload, ""),
            Ok(message) => stream.extend(message.text().unwrap_or_default().into_bytes()),
            Err(problem) => searched.unread = Some(Unread::Coding(problem)),
        }
        let has_room = (stream.len() + searched.texts.len() * size_of::<String>()) as u64 <= MOST_SEARCHED;
        searched.unread = searched.unread.take().or((!has_room).then_some(Unread::TooLarge(MOST_SEARCHED)));
        Ok::<_, Error>(has_room)
    })?;
    streams.iter().for_each(|stream| searched.add(stream, ""));
    searched
        .texts
        .extend(detail.entry.as_exchange().and_then(|it| it.url.as_deref()).into_iter().flat_map(readable_text));
    searched.texts.retain(|text| !text.is_empty());
    Ok(searched)
}

impl Searched {
    fn add(&mut self, bytes: &[u8], content_type: &str) {
        let (texts, coverage) = readable(bytes, content_type);
        self.texts.extend(texts);
        self.unread = self.unread.take().or(coverage.extent.unread().cloned());
    }

    fn add_body(&mut self, reader: &mut Reader, detail: &Detail, side: Direction) -> Result<(), Error> {
        let Some(parts) = reader.parts(detail, side)?.filter(|parts| parts.body_len() > 0) else { return Ok(()) };
        let Some(body) = unless_erased(reader.stored_body(&parts))? else { return Ok(()) };
        let body = tapstone_adapters::text::decode(body, &parts.codings, MOST_SEARCHED);
        self.unread = self.unread.take().or(body.extent.unread().filter(|why| **why != Unread::Cut).cloned());
        let head = unless_erased(reader.stored_bytes(parts.head))?.unwrap_or_default();
        self.add(&body.bytes, &Head(&head).content_type());
        Ok(())
    }
}

/// Whether that side could be read as a model call's.
fn is_read(call: &Call, side: Direction) -> bool {
    match side {
        Direction::Request => call.request_problem.is_none(),
        Direction::Response => call.answer.is_some() || call.embeddings.is_some() || call.error.is_some(),
    }
}

pub(crate) fn texts_of_call(call: &Call, side: Direction) -> Box<dyn Iterator<Item = String> + '_> {
    if side == Direction::Response {
        let others = call.alternatives.values().chain(&call.error).cloned();
        return Box::new(call.answer.as_ref().into_iter().flat_map(texts_of_message).chain(others));
    }
    // Lists of token ids are resent history too, and nobody's text.
    let is_tokens = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_number));
    let settings = call.settings.iter().filter(move |(_, value)| !is_tokens(value));
    let settings = settings.map(|(key, value)| format!("{key}: {}", plain(value)));
    let messages = call.messages.iter().flat_map(texts_of_message);
    Box::new(call.model.iter().cloned().chain(settings).chain(call.tools.iter().map(plain)).chain(messages))
}

pub(crate) fn texts_of_message(message: &Message) -> impl Iterator<Item = String> {
    let other_parts = message.tool_results.iter().map(|result| &result.content).chain(&message.other).map(plain);
    let calls = message.tool_calls.iter().map(|call| format!("{} {}", call.name, plain(&call.arguments)));
    let texts = [&message.text, &message.reasoning].into_iter().cloned().chain(calls).chain(other_parts);
    texts.flat_map(|text| readable_text(&text)).chain(message.attached.iter().cloned())
}

/// JSON without its escapes, so that a word next to a `\n` or written as `\u00e9` is still that word.
fn plain(value: &Value) -> String {
    let mut text = String::new();
    write_plain(value, &mut text);
    text
}

fn write_plain(value: &Value, out: &mut String) {
    match value {
        Value::String(text) => out.extend(["\"", text, "\""]),
        Value::Array(items) => {
            out.push('[');
            for (n, item) in items.iter().enumerate() {
                out.push_str(if n == 0 { "" } else { "," });
                write_plain(item, out);
            }
            out.push(']');
        }
        Value::Object(members) => {
            out.push('{');
            for (n, (key, member)) in members.iter().enumerate() {
                out.extend([if n == 0 { "\"" } else { ",\"" }, key, "\":"]);
                write_plain(member, out);
            }
            out.push('}');
        }
        other => out.push_str(&other.to_string()),
    }
}
