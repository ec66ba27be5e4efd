//! Files in base64: after `;base64,` in a `data:` URL, or as a whole JSON string.

use std::ops::Range;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};

use super::files::Kind;

/// A shorter string is a word or an id.
const SHORTEST_UNDECLARED: usize = 16;
/// This much is decoded to tell a file from the ids, signatures and vectors that are written in base64 too.
const SAMPLE: usize = 64;
const LONGEST_TYPE: usize = 160;
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct Attachment {
    pub range: Range<usize>,
    pub content_type: String,
    pub kind: Kind,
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
    let is_printable = |text: &str| text.chars().all(|letter| !letter.is_control() || letter.is_whitespace());
    crate::http::as_text(sample).is_some_and(is_printable) || encoding_rs::Encoding::for_bom(sample).is_some()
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
        let fills_string = digits >= SHORTEST_UNDECLARED && text.get(searched).is_none_or(|&next| next == b'"');
        if digits == 0 || !(is_declared || fills_string) {
            return None;
        }
        let declared = text[before.saturating_sub(LONGEST_TYPE)..before].rsplit(|&byte| byte == b':').next();
        let content_type = String::from_utf8_lossy(declared.filter(|_| is_declared).unwrap_or_default()).into_owned();
        let sample = from_base64(&text[start..start + digits.min(SAMPLE)]);
        let kind = Kind::of(&sample, &content_type);
        let is_file = is_declared || kind != Kind::Other || looks_like_text(&sample);
        is_file.then_some(Attachment { range: start..searched, content_type, kind })
    })
}

/// Whether a file that is no picture or sound starts in this part of a body, which must then be read as a whole.
pub fn has_attachment(part: &[u8]) -> bool {
    let plain = super::escapes::json(part);
    let text = plain.as_ref().map_or(part, |plain| &plain.bytes);
    find(text).any(|file| {
        file.kind != Kind::Media
            && (file.kind != Kind::Other || file.range.end == text.len() || !file.content_type.is_empty())
    })
}
