//! The text of an exchange, as a person would look for it.

use serde_json::Value;
use tapstone_adapters::{
    http::as_text,
    model::{Call, Kind, Message},
};

use crate::{Detail, Error, Reader, Side, unless_erased};

/// Of a body that is no model call, and of a WebSocket's messages together.
const MOST_SEARCHED: u64 = 16 << 20;

/// Lower case, with each run of spaces and control characters as one space.
pub(crate) fn fold(text: &str) -> String {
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

/// A text as itself, as JSON writes it, and as JSON that keeps to ASCII writes it.
pub fn json_spellings(text: &str) -> [String; 3] {
    let json = Value::from(text).to_string();
    let json = &json[1..json.len() - 1];
    let escape =
        |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), Into::into);
    [text.into(), json.into(), json.encode_utf16().map(escape).collect()]
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|word| !word.is_empty())
}

/// A final sigma is a sigma, wherever a query happens to stop.
pub(crate) fn fold_letter(letter: char) -> impl Iterator<Item = char> {
    if letter == 'ς' { 'σ' } else { letter }.to_lowercase()
}

impl Reader {
    /// What was not kept has no text.
    pub(crate) fn texts(&mut self, detail: &Detail) -> Result<Vec<String>, Error> {
        let (mut texts, call) = (Vec::new(), self.read_call(detail)?.filter(|call| call.kind != Kind::Management));
        for side in Side::BOTH {
            if call.as_ref().is_some_and(|call| add_call(call, side, &mut texts)) {
                continue;
            }
            let Some(message) = detail.message(side).filter(|message| message.is_kept() && message.body.len > 0) else {
                continue;
            };
            let body = unless_erased(self.read_decoded(&message, MOST_SEARCHED))?.unwrap_or_default();
            // In JSON, the text is what the escapes stand for.
            let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(&body).into_iter().collect();
            match values {
                Ok(values) => texts.push(values.iter().map(plain).collect::<Vec<_>>().join("\n")),
                Err(_) => texts.extend(as_text(&body).map(Into::into)),
            }
        }
        let mut room = MOST_SEARCHED;
        if detail.entry.as_exchange().is_some_and(|exchange| exchange.status == Some(101)) {
            self.socket_messages(detail, |found| {
                let payload = found
                    .message
                    .ok()
                    .filter(|message| message.kind == "text" && room > 0)
                    .map(|message| message.payload);
                room = room.saturating_sub(payload.as_ref().map_or(0, Vec::len) as u64);
                texts.extend(payload.map(|payload| String::from_utf8_lossy(&payload).into_owned()));
                Ok::<_, Error>(())
            })?;
        }
        texts.extend(detail.entry.as_exchange().and_then(|exchange| exchange.url.clone()));
        texts.retain(|text| !text.is_empty());
        Ok(texts)
    }
}

/// Returns whether that side could be read as a model call's.
fn add_call(call: &Call, side: Side, texts: &mut Vec<String>) -> bool {
    let of = |message: &Message| {
        let calls = message.tool_calls.iter().map(|call| format!("{} {}", call.name, plain(&call.arguments)));
        [message.text.clone(), message.reasoning.clone()].into_iter().chain(calls).collect::<Vec<_>>()
    };
    if side == Side::Request {
        // Lists of token ids are resent history too, and nobody's text.
        let is_tokens = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_number));
        let settings = call.settings.iter().filter(|(_, value)| !is_tokens(value));
        texts.extend(
            call.model.clone().into_iter().chain(settings.map(|(key, value)| format!("{key}: {}", plain(value)))),
        );
        texts.extend(call.tools.iter().map(plain).chain(call.messages.iter().flat_map(of)));
        return call.request_problem.is_none();
    }
    texts.extend(call.answer.iter().flat_map(of).chain(call.alternatives.values().cloned()).chain(call.error.clone()));
    call.answer.is_some() || call.embeddings.is_some() || call.error.is_some()
}

/// JSON without its escapes, so that a word next to a `\n` or written as `\u00e9` is still that word.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => format!("\"{text}\""),
        Value::Array(items) => format!("[{}]", items.iter().map(plain).collect::<Vec<_>>().join(",")),
        Value::Object(members) => {
            format!(
                "{{{}}}",
                members.iter().map(|(key, value)| format!("\"{key}\":{}", plain(value))).collect::<Vec<_>>().join(",")
            )
        }
        other => other.to_string(),
    }
}
