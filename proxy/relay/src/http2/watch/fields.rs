//! Decodes HPACK header blocks into the lines of an HTTP/1 head, so that one masker and one reader serve both versions.

use std::collections::HashMap;

use loona_hpack::decoder::DecoderError;

use super::event::FollowError;

/// The largest HPACK table that is accepted. Browsers, which ask for the most, ask for this much.
const MAX_TABLE_SIZE: usize = 64 << 10;
/// What RFC 9113 adds for each field when it measures a list of them.
const FIELD_OVERHEAD: usize = 32;
const INVALID: FollowError =
    FollowError::Invalid("a header block is not valid HPACK, or needs a table of more than 64 KiB");

pub(super) struct Decoder(loona_hpack::Decoder<'static>);

/// The decoded fields of one header block, in the order in which they were sent.
pub(super) struct Fields(Vec<(Vec<u8>, Vec<u8>)>);

impl Default for Decoder {
    fn default() -> Self {
        let mut decoder = loona_hpack::Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE_SIZE);
        Self(decoder)
    }
}

impl Decoder {
    /// Decodes `block` one field at a time, which keeps time and memory within `limit`. The library cannot be stopped
    /// partway through its input, and one byte can expand to the size of the whole table.
    pub fn decode(&mut self, mut block: &[u8], limit: usize) -> Result<Fields, FollowError> {
        let mut fields = Vec::new();
        let mut size = 0;
        while !block.is_empty() {
            let rest = after_instruction(block).ok_or(INVALID)?;
            let instruction = &block[..block.len() - rest.len()];
            let decoded = self.0.decode_with_cb(instruction, |name, value| {
                size += name.len() + value.len() + FIELD_OVERHEAD;
                fields.push((name.into_owned(), value.into_owned()));
            });
            if !matches!(decoded, Ok(()) | Err(DecoderError::SizeUpdateAtEnd)) {
                return Err(INVALID);
            }
            if size > limit {
                return Err(FollowError::HeadTooLarge(limit));
            }
            block = rest;
        }
        Ok(Fields(fields))
    }
}

/// Returns what follows the first field or table size update of `block`. See RFC 7541, section 6.
fn after_instruction(mut block: &[u8]) -> Option<&[u8]> {
    let (prefix_bits, is_literal) = match block.first()? {
        0x80.. => (7, false),
        0x40.. => (6, true),
        0x20.. => (5, false),
        _ => (4, true),
    };
    let index = take_integer(&mut block, prefix_bits)?;
    let strings = match (is_literal, index) {
        (false, _) => 0,
        (true, 0) => 2,
        (true, _) => 1,
    };
    for _ in 0..strings {
        let length = take_integer(&mut block, 7)?;
        block = block.get(length..)?;
    }
    Some(block)
}

fn take_integer(input: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let largest_prefix = (1 << prefix_bits) - 1;
    let mut value = usize::from(*input.split_off_first()?) & largest_prefix;
    if value < largest_prefix {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = input.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

impl Fields {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(found, _)| found == name.as_bytes()).map(|(_, value)| &value[..])
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Returns whether the content type is gRPC. gRPC-Web does not count, because it carries its status in the body.
    pub fn is_grpc(&self) -> bool {
        let subtype = self.get("content-type").and_then(|value| value.strip_prefix(b"application/grpc"));
        matches!(subtype, Some([] | [b'+' | b';', ..]))
    }

    /// Returns a pseudo-field's value, escaped so that it is a single word in the first line.
    pub fn word(&self, name: &str) -> Vec<u8> {
        escaped(self.get(name).unwrap_or_default(), b" \t")
    }

    pub fn request_head(&self) -> Result<Vec<u8>, FollowError> {
        self.require_pseudo_fields_among(&[":method", ":scheme", ":authority", ":path", ":protocol"])?;
        let mut head = self.word(":method");
        head.push(b' ');
        if self.get(":scheme").is_some() && self.get(":authority").is_some() {
            head.extend(self.word(":scheme"));
            head.extend(b"://");
        }
        head.extend(self.word(":authority"));
        head.extend(self.word(":path"));
        head.extend(b" HTTP/2\r\n");
        if self.get(":protocol").is_some() {
            head.extend([b":protocol: ", &self.word(":protocol")[..], b"\r\n"].concat());
        }
        Ok(self.with_lines(head))
    }

    pub fn response_head(&self) -> Result<Vec<u8>, FollowError> {
        self.require_pseudo_fields_among(&[":status"])?;
        Ok(self.with_lines([b"HTTP/2 ", &self.word(":status")[..], b"\r\n"].concat()))
    }

    pub fn trailers(&self) -> Result<Vec<u8>, FollowError> {
        self.require_pseudo_fields_among(&[])?;
        Ok(self.with_lines(Vec::new()))
    }

    /// Refuses unexpected or repeated pseudo-fields, since a lenient receiver could interpret those in any way.
    fn require_pseudo_fields_among(&self, allowed: &[&str]) -> Result<(), FollowError> {
        let present = self.0.iter().filter(|(name, _)| name.starts_with(b":")).count();
        let expected = allowed.iter().filter(|name| self.get(name).is_some()).count();
        if present == expected {
            Ok(())
        } else {
            Err(FollowError::Invalid("a pseudo-field is repeated or out of place"))
        }
    }

    /// Appends the ordinary fields, with repeated names grouped, and the blank line.
    fn with_lines(&self, mut text: Vec<u8>) -> Vec<u8> {
        let mut ordinary: Vec<_> = self.0.iter().filter(|(name, _)| !name.starts_with(b":")).collect();
        let mut places = HashMap::new();
        for (place, (name, _)) in self.0.iter().enumerate() {
            places.entry(&name[..]).or_insert(place);
        }
        ordinary.sort_by_cached_key(|(name, _)| places.get(&name[..]).copied());
        for (name, value) in ordinary {
            text.extend(escaped(name, b" \t:"));
            text.extend(b": ");
            text.extend(escaped(value, b""));
            text.extend(b"\r\n");
        }
        text.extend(b"\r\n");
        text
    }
}

/// Percent-encodes CR, LF, NUL and the bytes in `also`. HPACK can carry them, and unescaped they would forge lines or
/// hide a credential's name.
fn escaped(bytes: &[u8], also: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if b"\r\n\0".contains(&byte) || also.contains(&byte) {
            text.extend(format!("%{byte:02X}").bytes());
        } else {
            text.push(byte);
        }
    }
    text
}
