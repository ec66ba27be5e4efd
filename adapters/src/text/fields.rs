//! Lays out a form, an upload or a GraphQL message as named fields, for a person to read.

use encoding_rs::{UTF_8, WINDOWS_1252};
use serde::Serialize;

use super::{
    attachments::from_base64,
    body::{charset, decode, in_charset},
    escapes,
    files::FileKind,
    multipart::{self, parameter},
};
use crate::http::websocket::Message;

/// The fields past this number are only counted.
const MAX_FIELDS: usize = 1000;
/// The most bytes of a body that are read for its fields. An upload's last field may come after a large file.
pub const MAX_FORM_BYTES: u64 = 16 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 20;
const MAX_HEX_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BodyField {
    pub name: String,
    pub file_name: Option<String>,
    pub media_type: Option<String>,
    pub byte_count: usize,
    /// `None` if the value is not text.
    pub text: Option<String>,
    /// The value, if it is not text.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl BodyField {
    pub(super) fn of_text(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), byte_count: text.len(), text: Some(text), ..Self::default() }
    }
}

pub fn is_multipart(content_type: &str) -> bool {
    content_type.to_ascii_lowercase().starts_with("multipart/")
}

/// Returns the fields of a URL-encoded or multipart form, or `None` if `body` is neither.
pub fn form_fields(body: &[u8], content_type: &str) -> Option<Vec<BodyField>> {
    if is_multipart(content_type) {
        return Some(bounded(multipart::parts(content_type, body)?.map(|part| of_part(&part, body))));
    }
    // curl declares JSON as a form unless it is told otherwise.
    let is_json = matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
    let is_form = content_type.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded");
    if !is_form || is_json || !body.contains(&b'=') {
        return None;
    }
    let text = |escaped: &[u8]| form_text(&escapes::form(escaped).map_or(escaped.into(), |it| it.bytes), content_type);
    let pairs = body.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
    Some(bounded(pairs.map(|pair| {
        let mut sides = pair.splitn(2, |&byte| byte == b'=');
        BodyField::of_text(text(sides.next().unwrap_or_default()), text(sides.next().unwrap_or_default()))
    })))
}

fn bounded(mut all: impl Iterator<Item = BodyField>) -> Vec<BodyField> {
    let mut fields = Vec::from_iter(all.by_ref().take(MAX_FIELDS));
    let more = all.count();
    fields.extend((more > 0).then(|| BodyField::of_text("…", format!("{more} more fields are not shown"))));
    fields
}

/// Returns the charset of a form's values. A browser sends them in its page's charset, and does not say which that is.
pub(super) fn form_charset(bytes: &[u8], content_type: &str) -> &'static encoding_rs::Encoding {
    let is_utf8 = !str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some() || bytes.len() < 1 << 12);
    charset(b"", content_type).ok().filter(|it| *it != UTF_8).unwrap_or(if is_utf8 { UTF_8 } else { WINDOWS_1252 })
}

fn form_text(bytes: &[u8], content_type: &str) -> String {
    form_charset(bytes, content_type).decode_without_bom_handling(bytes).0.into_owned()
}

fn of_part(part: &multipart::Part<'_>, body: &[u8]) -> BodyField {
    let disposition = part.header("content-disposition");
    let media_type = part.header("content-type");
    let content = &body[part.content.clone()];
    let is_base64 = part.header("content-transfer-encoding").eq_ignore_ascii_case("base64");
    let bytes = if is_base64 { from_base64(content) } else { content.into() };
    let file_name = parameter(&disposition, "filename").map(String::from);
    let is_value = file_name.is_none() && media_type.is_empty() && !bytes.contains(&0);
    let text = match FileKind::of(&bytes, &media_type) {
        FileKind::Other if is_value => Some(form_text(&bytes, "")),
        FileKind::Other => in_charset(&bytes, &media_type).ok().map(|(text, _)| text),
        _ => None,
    };
    BodyField {
        name: parameter(&disposition, "name").unwrap_or("(unnamed)").into(),
        file_name,
        media_type: Some(media_type).filter(|it| !it.is_empty()),
        byte_count: bytes.len(),
        bytes: if text.is_some() { Vec::new() } else { bytes },
        text,
    }
}

/// Returns what a person can read of any WebSocket message.
pub fn readable_message(message: &Message) -> String {
    message.text().unwrap_or_else(|| binary_as_text(&message.payload))
}

/// Returns the text that a binary message holds, compressed or not, or else its first bytes in hex.
fn binary_as_text(message: &[u8]) -> String {
    let codings = if let FileKind::Compressed(coding) = FileKind::of(message, "") { vec![coding] } else { Vec::new() };
    let is_text = |text: &String| !text.is_empty() && !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let text = decode(message, &codings, MAX_UNPACKED_BYTES).whole().and_then(|plain| in_charset(&plain, ""));
    text.ok().map(|(text, _)| text).filter(is_text).unwrap_or_else(|| {
        let hex = Vec::from_iter(message.iter().take(MAX_HEX_BYTES).map(|byte| format!("{byte:02x}"))).join(" ");
        hex + if message.len() > MAX_HEX_BYTES { " …" } else { "" }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: &str = "application/x-www-form-urlencoded";

    #[test]
    fn a_form_reads_the_same_in_any_charset() {
        let declared = format!("{FORM}; charset=ISO-8859-1");
        for (body, content_type) in [("a=Andr%C3%A9+B", FORM), ("a=Andr%E9+B", FORM), ("a=Andr%E9+B", &declared)] {
            assert_eq!(
                form_fields(body.as_bytes(), content_type).unwrap(),
                [BodyField::of_text("a", "André B".into())]
            );
        }
        assert_eq!(form_fields(br#"{"a": "b=c"}"#, FORM), None);
    }

    #[test]
    fn a_binary_message_shows_its_text_or_its_bytes() {
        assert_eq!(binary_as_text("café".as_bytes()), "café");
        assert_eq!(binary_as_text(b"\x08\x96\x01"), "08 96 01");
    }
}
