//! Extracts the text of an exchange that a search looks in.

use serde_json::Value;
use tapstone_adapters::{
    http::Head,
    model::{Call, Message},
    text::{Unread, decode, readable, readable_text},
};

use super::{Reader, socket};
use crate::{
    Error,
    rows::{Detail, Direction, unless_erased},
};

/// The most bytes that are searched of a body that is not a model call's, and of one direction of a WebSocket.
const MAX_SEARCHED_BYTES: u64 = 16 << 20;

/// The texts of one exchange that a search looks in.
#[derive(Default)]
pub(crate) struct SearchableText {
    pub texts: Vec<String>,
    /// Why some of the exchange is missing from `texts`.
    pub unread: Option<Unread>,
}

/// Returns the texts that a search looks in. Content that was not kept adds no text.
pub fn texts(reader: &mut Reader, detail: &Detail) -> Result<Vec<String>, Error> {
    Ok(searchable_text(reader, detail)?.texts)
}

pub(crate) fn searchable_text(reader: &mut Reader, detail: &Detail) -> Result<SearchableText, Error> {
    let call = reader.read_bodies_as_call(detail)?;
    searchable_text_with(reader, detail, call.as_ref())
}

/// Works as [`searchable_text`], for an exchange that has already been parsed as `call`.
pub(crate) fn searchable_text_with(
    reader: &mut Reader,
    detail: &Detail,
    call: Option<&Call>,
) -> Result<SearchableText, Error> {
    let call = call.filter(|call| call.is_model_call());
    let mut searchable = SearchableText::default();
    for direction in Direction::BOTH {
        searchable.texts.extend(call.iter().flat_map(|call| texts_of_call(call, direction)));
        if !call.is_some_and(|call| is_read(call, direction)) {
            searchable.add_body(reader, detail, direction)?;
        }
    }
    let mut messages = call.iter().flat_map(|call| call.messages.iter().chain(call.answer.as_ref()));
    searchable.unread = searchable.unread.or_else(|| messages.find_map(|message| message.unread.clone()));
    let mut streams = [Vec::new(), Vec::new()];
    socket::each_socket_message(reader, detail, |_, found| {
        let stream = &mut streams[found.side as usize];
        match found.message {
            Ok(message) if ["ping", "pong"].contains(&message.kind) => {}
            Ok(message) if message.kind == "binary" => searchable.add(&message.payload, ""),
            Ok(message) => stream.extend(message.text().unwrap_or_default().into_bytes()),
            Err(problem) => searchable.unread = Some(Unread::Coding(problem)),
        }
        let has_room = (stream.len() + searchable.texts.len() * size_of::<String>()) as u64 <= MAX_SEARCHED_BYTES;
        searchable.unread = searchable.unread.take().or((!has_room).then_some(Unread::TooLarge(MAX_SEARCHED_BYTES)));
        Ok::<_, Error>(has_room)
    })?;
    for stream in &streams {
        searchable.add(stream, "");
    }
    if let Some(url) = detail.entry.as_exchange().and_then(|exchange| exchange.url.as_deref()) {
        searchable.texts.extend(readable_text(url));
    }
    searchable.texts.retain(|text| !text.is_empty());
    Ok(searchable)
}

impl SearchableText {
    fn add(&mut self, bytes: &[u8], content_type: &str) {
        let (texts, coverage) = readable(bytes, content_type);
        self.texts.extend(texts);
        self.unread = self.unread.take().or(coverage.extent.unread().cloned());
    }

    fn add_body(&mut self, reader: &mut Reader, detail: &Detail, direction: Direction) -> Result<(), Error> {
        let Some(parts) = reader.parts(detail, direction)?.filter(|parts| parts.body_len() > 0) else { return Ok(()) };
        let Some(body) = unless_erased(reader.stored_body(&parts))? else { return Ok(()) };
        let body = decode(body, &parts.codings, MAX_SEARCHED_BYTES);
        self.unread = self.unread.take().or(body.extent.unread().filter(|why| **why != Unread::Cut).cloned());
        let head = unless_erased(reader.stored_bytes(parts.head))?.unwrap_or_default();
        self.add(&body.bytes, &Head(&head).content_type());
        Ok(())
    }
}

/// Returns whether the body in this direction could be parsed as part of a model call.
fn is_read(call: &Call, direction: Direction) -> bool {
    match direction {
        Direction::Request => call.request_problem.is_none(),
        Direction::Response => call.answer.is_some() || call.embeddings.is_some() || call.error.is_some(),
    }
}

pub(crate) fn texts_of_call(call: &Call, direction: Direction) -> Box<dyn Iterator<Item = String> + '_> {
    if direction == Direction::Response {
        let others = call.alternatives.values().chain(&call.error).cloned();
        return Box::new(call.answer.as_ref().into_iter().flat_map(texts_of_message).chain(others));
    }
    // A list of token ids is resent history, and is not text that anybody would search for.
    let is_tokens = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_number));
    let settings = call.settings.iter().filter(move |(_, value)| !is_tokens(value));
    let settings = settings.map(|(key, value)| format!("{key}: {}", plain(value)));
    let messages = call.messages.iter().flat_map(texts_of_message);
    Box::new(call.model.iter().cloned().chain(settings).chain(call.tools.iter().map(plain)).chain(messages))
}

pub(crate) fn texts_of_message(message: &Message) -> impl Iterator<Item = String> {
    let other_parts = message.tool_results.iter().map(|result| &result.content).chain(&message.other).map(plain);
    let calls = message.tool_calls.iter().map(|call| format!("{} {}", call.name, plain(&call.arguments)));
    let own = without_markdown(message).into_iter().chain([&message.text, &message.reasoning].map(String::clone));
    let texts = own.chain(calls).chain(other_parts);
    texts.flat_map(|text| readable_text(&text)).chain(message.attached.iter().cloned())
}

/// Returns a message as its Markdown reads, so that a phrase is found even if a part of it is bold, code or a link.
fn without_markdown(message: &Message) -> Option<String> {
    let text = &message.text;
    let has_marks = message.is_markdown() && (text.contains(['*', '`']) || text.contains("](") || text.contains("~~"));
    has_marks.then(|| text.replace("](", " (").replace("~~", "").replace(['*', '`', '['], ""))
}

/// Returns JSON without its escapes, so that a word next to a `\n` or written with `\u00e9` can still be found.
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
