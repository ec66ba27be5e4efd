//! The text of an exchange, as a person would look for it.

use serde_json::Value;
use tapstone_adapters::{
    http::as_text,
    json,
    model::{Call, Kind, Said},
};

use crate::{Detail, Error, Reader, Side, detail::decoded_start, unless_erased};

/// Of a body that is not read as a model call, and of a WebSocket's messages together.
const MOST_SEARCHED: u64 = 16 << 20;

/// Lower case, with each run of spaces and control characters as one space.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return fold_ascii(text);
    }
    let mut folded = String::with_capacity(text.len());
    for word in words(text) {
        folded.extend((!folded.is_empty()).then_some(' '));
        match word.is_ascii() {
            true => folded.push_str(word),
            false => folded.extend(word.chars().flat_map(fold_letter)),
        }
    }
    folded.make_ascii_lowercase();
    folded
}

/// Several times faster, since it takes no branch for a word.
fn fold_ascii(text: &str) -> String {
    let mut folded = vec![0; text.len()];
    let mut length = 0;
    let mut follows_space = true;
    for byte in text.bytes() {
        let is_space = byte <= b' ' || byte == 0x7f;
        folded[length] = if is_space { b' ' } else { byte.to_ascii_lowercase() };
        length += usize::from(!(is_space && follows_space));
        follows_space = is_space;
    }
    folded.truncate(length.saturating_sub(follows_space.into()));
    String::from_utf8(folded).unwrap_or_default()
}

/// A text as itself, as JSON writes it, and as JSON that keeps to ASCII writes it.
pub fn json_spellings(text: &str) -> [String; 3] {
    let json = Value::from(text).to_string();
    let json = &json[1..json.len() - 1];
    let escape =
        |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), Into::into);
    [text.into(), json.into(), json.encode_utf16().map(escape).collect()]
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

pub(crate) fn is_space(letter: char) -> bool {
    letter.is_whitespace() || letter.is_control()
}

/// A final sigma is a sigma, wherever a query happens to stop.
pub(crate) fn fold_letter(letter: char) -> impl Iterator<Item = char> {
    if letter == 'ς' { 'σ' } else { letter }.to_lowercase()
}

impl Reader {
    /// The texts that a search looks in. What was not kept has none.
    pub fn texts(&mut self, detail: &Detail) -> Result<Vec<String>, Error> {
        let call = self.read_bodies_as_call(detail)?;
        self.texts_with(detail, call)
    }

    /// `call` is how the exchange reads as one.
    pub(crate) fn texts_with(&mut self, detail: &Detail, call: Option<Call>) -> Result<Vec<String>, Error> {
        let call = call.filter(|call| call.kind != Kind::Management);
        let mut texts = Vec::new();
        for side in Side::BOTH {
            texts.extend(call.iter().flat_map(|call| texts_of_call(call, side)));
            if !call.as_ref().is_some_and(|call| is_read(call, side)) {
                texts.extend(self.body_text(detail, side)?);
            }
        }
        let mut room = MOST_SEARCHED as usize;
        self.socket_messages_while(detail, |found| {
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

    fn body_text(&mut self, detail: &Detail, side: Side) -> Result<Option<String>, Error> {
        let Some(parts) = self.parts(detail, side)?.filter(|parts| parts.body_len() > 0) else { return Ok(None) };
        let Some(body) = unless_erased(self.stored_body(&parts))? else { return Ok(None) };
        let body = decoded_start(body, &parts.codings, MOST_SEARCHED);
        // In JSON, the text is what the escapes stand for.
        Ok(match json::parse_series(&body) {
            Ok(values) => Some(values.iter().map(plain).collect::<Vec<_>>().join("\n")),
            Err(_) => as_text(&body).map(Into::into),
        })
    }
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
