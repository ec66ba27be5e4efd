//! Parsing a request's body by its media type, so that bodies with the same meaning match.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use strum::IntoStaticStr;
use tapstone_adapters::{
    http::as_text,
    json,
    text::multipart::{self, Part, parameter},
};
use tapstone_core::Id;

/// For a larger body, a miss does not say where it differs.
pub(crate) const MAX_EXPLAINED_BYTES: usize = 4 << 20;
/// Longer base64 is taken for an image or a sound, and is replaced by its hash.
const MAX_BASE64_LEN: usize = 4096;
const MAX_FIELDS: usize = 10_000;
/// An integer with more digits may not fit in 64 bits.
const EXACT_DIGITS: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "lowercase")]
pub(crate) enum Media {
    Json,
    Form,
    Multipart,
    Text,
    /// A body that is known only by its hash.
    Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    pub media: Media,
    pub value: Value,
    pub len: usize,
}

impl Media {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl Content {
    pub fn of_hash(hash: Id) -> Self {
        Self { media: Media::Bytes, value: hash.to_string().into(), len: 0 }
    }

    /// Parses a body. JSON is recognised under any content type, since `curl -d` calls it a form and servers accept
    /// that.
    pub fn read(content_type: &str, body: &[u8]) -> Self {
        let with = |media, value| Self { media, value, len: body.len() };
        if let Some(parts) = multipart(content_type, body) {
            return with(Media::Multipart, parts);
        }
        if let Some(mut value) = lenient_json(body) {
            hash_base64(&mut value);
            return with(Media::Json, value);
        }
        let is_form = content_type.to_ascii_lowercase().contains("x-www-form-urlencoded");
        match whole_text(body).filter(|text| text.len() <= MAX_EXPLAINED_BYTES) {
            Some(text) if is_form && text.contains('=') => with(Media::Form, form(text)),
            Some(text) => with(Media::Text, text.into()),
            None => with(Media::Bytes, Id::of(body).to_string().into()),
        }
    }
}

pub(crate) fn whole_text(bytes: &[u8]) -> Option<&str> {
    if bytes.is_empty() { Some("") } else { as_text(bytes).filter(|text| text.len() == bytes.len()) }
}

/// Parses a form or a query into an object. A name that repeats gets a list.
pub(crate) fn form(text: &str) -> Value {
    // Bytes that are not UTF-8 stay escaped, or different ones would read alike.
    let decoded = |raw: &str| {
        let spaced = raw.replace('+', " ");
        percent_encoding::percent_decode_str(&spaced).decode_utf8().map_or_else(|_| raw.into(), String::from)
    };
    let pairs = text.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    by_name(pairs.map(|(name, value)| (decoded(name), decoded(value).into())))
}

fn by_name(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    let mut named = Map::new();
    for (name, value) in fields {
        match named.get_mut(&name) {
            None => drop(named.insert(name, value)),
            Some(Value::Array(earlier)) => earlier.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
        }
    }
    named.into()
}

/// Parses JSON, allowing a byte order mark, one document on each line, and what only Python and JavaScript write.
fn lenient_json(body: &[u8]) -> Option<Value> {
    let may_be_rounded = body.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() > EXACT_DIGITS);
    match json::parse(body) {
        Ok(value) if !may_be_rounded || !(value.is_object() || value.is_array()) => return Some(value),
        _ => {}
    }
    let text = match encoding_rs::Encoding::for_bom(body) {
        Some((encoding, mark)) => encoding.decode_without_bom_handling_and_without_replacement(&body[mark..])?,
        None => Cow::from(str::from_utf8(body).ok()?),
    };
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut documents = json::parse_series(strict(&text).as_bytes()).ok()?;
    if documents.len() == 1 { documents.pop() } else { Some(json!({ "(lines)": documents })) }
}

/// Turns `NaN`, `Infinity`, an integer past 64 bits and half a surrogate pair into text, which a strict parser keeps.
fn strict(mut text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut strict = String::with_capacity(text.len());
    let mut is_in_string = false;
    while let Some(character) = text.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| !is_in_string && text.starts_with(word));
        let number = if is_in_string { "" } else { number_at(text) };
        let word = word.or(Some(number).filter(|number| is_too_wide(number)));
        let length = match (word, unit(text), character) {
            (Some(word), ..) => word.len(),
            _ if !number.is_empty() => number.len(),
            (_, Some(0xd800..0xdc00), _) if matches!(unit(&text[6..]), Some(0xdc00..0xe000)) => 12,
            (_, Some(0xd800..0xe000), _) => {
                strict.push('\\');
                6
            }
            (.., '\\') => 1 + text[1..].chars().next().map_or(0, char::len_utf8),
            _ => character.len_utf8(),
        };
        is_in_string ^= character == '"';
        let (open, close) = if word.is_some() { ("\"(", ")\"") } else { ("", "") };
        strict.extend([open, &text[..length], close]);
        text = &text[length..];
    }
    strict
}

fn number_at(text: &str) -> &str {
    let end = text.find(|character: char| !character.is_ascii_digit() && !"+-.eE".contains(character));
    &text[..end.unwrap_or(text.len())]
}

fn is_too_wide(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_integer && number.parse::<u64>().is_err() && number.parse::<i64>().is_err()
}

fn hash_base64(value: &mut Value) {
    match value {
        Value::Object(members) => members.values_mut().for_each(hash_base64),
        Value::Array(items) => items.iter_mut().for_each(hash_base64),
        Value::String(text) if text.len() > MAX_BASE64_LEN => {
            let start = text.strip_prefix("data:").and(text.find(";base64,")).map_or(0, |at| at + ";base64,".len());
            let data = &text.as_bytes()[start..];
            let has_both_cases = data.iter().any(u8::is_ascii_uppercase) && data.iter().any(u8::is_ascii_lowercase);
            if has_both_cases && data.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte)) {
                *text = format!("{}({})", &text[..start], Id::of(data));
            }
        }
        _ => {}
    }
}

/// Returns the parts by name. With no content type, as in a ledger that kept only the names of headers, the first line
/// is the boundary.
fn multipart(content_type: &str, body: &[u8]) -> Option<Value> {
    let field = |(position, part): (usize, Part<'_>)| {
        (part.is_whole && position < MAX_FIELDS).then(|| field(&part, &body[part.content.clone()], position))
    };
    multipart::parts(content_type, body)?.enumerate().map(field).collect::<Option<Vec<_>>>().map(by_name)
}

fn field(part: &Part<'_>, body: &[u8], position: usize) -> (String, Value) {
    let disposition = part.header("content-disposition");
    let name = parameter(&disposition, "name").map_or_else(|| position.to_string(), Into::into);
    let as_json = Some(body).filter(|_| part.header("content-type").contains("json")).and_then(lenient_json);
    let text = whole_text(body).filter(|text| text.len() <= MAX_EXPLAINED_BYTES);
    let content = as_json.unwrap_or_else(|| text.map_or_else(|| Id::of(body).to_string(), Into::into).into());
    // A file's type is left out, since clients guess it from a table that differs between machines.
    match parameter(&disposition, "filename") {
        Some(filename) => (name, json!({"filename": filename, "content": content})),
        None => (name, content),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_that_only_some_clients_write_is_read_and_stays_distinct() {
        let read = |text: &str| Content::read("", text.as_bytes());
        assert_eq!(read("\u{feff}{\"a\": 1}").value, json!({"a": 1}));
        assert_eq!(read(r#"{"a": -Infinity, "b": "NaN \" \\"}"#).value, json!({"a": "(-Infinity)", "b": "NaN \" \\"}));
        assert_eq!(read(r#"["\ud83d", "\ud83d\ude00"]"#).value, json!(["\\ud83d", "😀"]));
        let wide = read("[true, 123456789012345678901, 1234567890123456789, -1e3]").value;
        assert_eq!(wide, json!([true, "(123456789012345678901)", 1234567890123456789u64, -1e3]));
        assert_ne!(read("{}\n{}").value, read("[{},{}]").value);
        assert_eq!([r#"{"a": "\"#, "[\"\\ué", "1 2"].map(|text| read(text).media), [Media::Text; 3]);
    }

    #[test]
    fn a_multipart_body_that_is_cut_anywhere_is_not_taken_for_a_whole_one() {
        let body =
            b"--x\r\nContent-Disposition: form-data; filename=\"a;b\"; name=f\r\n\r\none\r\n--x\r\n\r\ntwo\r\n--x--";
        let read = |bytes| Content::read("multipart/form-data; boundary=\"x\"", bytes);
        assert_eq!(read(body).value, json!({"f": {"filename": "a;b", "content": "one"}, "1": "two"}));
        assert!((0..body.len()).all(|end| read(&body[..end]).media == Media::Text));
    }
}
