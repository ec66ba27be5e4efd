//! The text of an exchange, as a person would look for it.

use serde_json::Value;
use tapstone_adapters::{
    http::as_text,
    json,
    model::{Call, Kind, Said},
};

use crate::{Detail, Error, Reader, Side, detail::decoded_start, socket, unless_erased};

/// This limits the searched text of a body that is not read as a model call, and of a WebSocket's messages together.
const MOST_SEARCHED: u64 = 16 << 20;

/// A text as itself, as JSON writes it, and as JSON that keeps to ASCII writes it.
pub fn json_spellings(text: &str) -> [String; 3] {
    let json = Value::from(text).to_string();
    let json = &json[1..json.len() - 1];
    let escape =
        |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), Into::into);
    [text.into(), json.into(), json.encode_utf16().map(escape).collect()]
}

/// The texts that a search looks in. What was not kept has none.
pub fn texts(reader: &mut Reader, detail: &Detail) -> Result<Vec<String>, Error> {
    let call = reader.read_bodies_as_call(detail)?;
    texts_with(reader, detail, call)
}

/// `call` is how the exchange reads as one.
pub(crate) fn texts_with(reader: &mut Reader, detail: &Detail, call: Option<Call>) -> Result<Vec<String>, Error> {
    let call = call.filter(|call| call.kind != Kind::Management);
    let mut texts = Vec::new();
    for side in Side::BOTH {
        texts.extend(call.iter().flat_map(|call| texts_of_call(call, side)));
        if !call.as_ref().is_some_and(|call| is_read(call, side)) {
            texts.extend(body_text(reader, detail, side)?);
        }
    }
    let mut room = MOST_SEARCHED as usize;
    socket::socket_messages_while(reader, detail, |found| {
        if let Some(message) = found.message.ok().filter(|message| message.kind == "text") {
            texts.push(String::from_utf8_lossy(&message.payload[..message.payload.len().min(room)]).into_owned());
            room = room.saturating_sub(message.payload.len() + size_of::<String>());
        }
        Ok::<_, Error>(room > 0)
    })?;
    texts.extend(detail.entry.as_exchange().and_then(|exchange| exchange.url.clone()));
    texts.retain(|text| !text.is_empty());
    Ok(texts)
}

fn body_text(reader: &mut Reader, detail: &Detail, side: Side) -> Result<Option<String>, Error> {
    let Some(parts) = reader.parts(detail, side)?.filter(|parts| parts.body_len() > 0) else { return Ok(None) };
    let Some(body) = unless_erased(reader.stored_body(&parts))? else { return Ok(None) };
    let body = decoded_start(body, &parts.codings, MOST_SEARCHED);
    // In JSON, the text is what the escapes stand for.
    Ok(match json::parse_series(&body) {
        Ok(values) => Some(values.iter().map(plain).collect::<Vec<_>>().join("\n")),
        Err(_) => as_text(&body).map(Into::into),
    })
}

/// Whether that side could be read as a model call's.
fn is_read(call: &Call, side: Side) -> bool {
    match side {
        Side::Request => call.request_problem.is_none(),
        Side::Response => call.answer.is_some() || call.embeddings.is_some() || call.error.is_some(),
    }
}

pub(crate) fn texts_of_call(call: &Call, side: Side) -> Box<dyn Iterator<Item = String> + '_> {
    if side == Side::Response {
        let others = call.alternatives.values().chain(&call.error).cloned();
        return Box::new(call.answered().into_iter().flat_map(texts_of_message).chain(others));
    }
    // Lists of token ids are resent history too, and nobody's text.
    let is_tokens = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_number));
    let settings = call.settings.iter().filter(move |(_, value)| !is_tokens(value));
    let settings = settings.map(|(key, value)| format!("{key}: {}", plain(value)));
    let messages = call.sent().flat_map(texts_of_message);
    Box::new(call.model.iter().cloned().chain(settings).chain(call.tools.iter().map(plain)).chain(messages))
}

pub(crate) fn texts_of_message(said: Said<'_>) -> impl Iterator<Item = String> {
    let Said { message, extras, .. } = said;
    let other_parts = extras.tool_results.iter().map(|result| &result.content).chain(&extras.other).map(plain);
    let calls = message.tool_calls.iter().map(|call| format!("{} {}", call.name, plain(&call.arguments)));
    [&message.text, &message.reasoning].into_iter().cloned().chain(calls).chain(other_parts)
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
