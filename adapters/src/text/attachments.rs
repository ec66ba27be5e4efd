//! Files in base64: after `;base64,` in a `data:` URL, or as a whole JSON string.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use encoding_rs::Encoding;

use super::{escapes, files::FileKind};
use crate::http::as_text;

/// A shorter string is a word or an id.
const MIN_UNDECLARED_LEN: usize = 16;
/// How many digits are decoded to tell a file from the ids, signatures and vectors that are also written in base64.
const SAMPLE: usize = 64;
const MAX_TYPE_LEN: usize = 160;
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct Attachment {
    pub range: Range<usize>,
    pub content_type: String,
    pub kind: FileKind,
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_' | b'\r' | b'\n')
}

/// Decodes either alphabet, in lines or not, and as far as it goes if it was cut.
pub(super) fn from_base64(text: &[u8]) -> Vec<u8> {
    let standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        _ => *byte,
    };
    let mut digits: Vec<u8> =
        text.iter().filter(|byte| is_base64(byte) && byte.is_ascii_graphic()).map(standard).collect();
    digits.truncate(digits.len() - usize::from(digits.len() % 4 == 1));
    LENIENT.decode(digits).unwrap_or_default()
}

fn looks_like_text(sample: &[u8]) -> bool {
    let is_printable = |text: &str| text.chars().all(|ch| !ch.is_control() || ch.is_whitespace());
    as_text(sample).is_some_and(is_printable) || Encoding::for_bom(sample).is_some()
}

pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Attachment> {
    let mut searched = 0;
    memchr::memchr2_iter(b'"', b',', text).filter_map(move |before| {
        let is_declared = text[..=before].ends_with(b";base64,");
        if before < searched || !(is_declared || text[before] == b'"') {
            return None;
        }
        let start = before + 1;
        let digits = text[start..].iter().take_while(|byte| is_base64(byte)).count();
        searched = start + digits + text[start + digits..].iter().take(2).take_while(|&&byte| byte == b'=').count();
        let fills_string = digits >= MIN_UNDECLARED_LEN && text.get(searched).is_none_or(|&next| next == b'"');
        if digits == 0 || !(is_declared || fills_string) {
            return None;
        }
        let declared = text[before.saturating_sub(MAX_TYPE_LEN)..before].rsplit(|&byte| byte == b':').next();
        let content_type = String::from_utf8_lossy(declared.filter(|_| is_declared).unwrap_or_default()).into_owned();
        let sample = from_base64(&text[start..start + digits.min(SAMPLE)]);
        let kind = FileKind::of(&sample, &content_type);
        let is_file = is_declared || kind != FileKind::Other || looks_like_text(&sample);
        is_file.then_some(Attachment { range: start..searched, content_type, kind })
    })
}

/// Returns whether a file that is not media starts in this part of a body, which must then be read as a whole.
pub fn has_attachment(part: &[u8]) -> bool {
    let plain = escapes::json(part);
    let text = plain.as_ref().map_or(part, |plain| &plain.bytes);
    find(text).any(|file| {
        file.kind != FileKind::Media
            && (file.kind != FileKind::Other || file.range.end == text.len() || !file.content_type.is_empty())
    })
}
