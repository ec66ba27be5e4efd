//! Helpers that read JSON of any shape, and that repair or shorten JSON before it is parsed.

use std::io::{self, Read};

use serde_json::Value;

use crate::json::{Budget, parse_within};

/// serde_json's own limit, which it does not apply to values that it skips.
const MAX_DEPTH: usize = 128;
/// Strings are cut to about this length, which is longer than any name that a record holds.
const SHORT_STRING: usize = 2048;

pub(super) trait JsonExt {
    fn text(&self, key: &str) -> Option<String>;
    /// Returns the member, or an empty string if it is not a string.
    fn str(&self, key: &str) -> &str;
    /// Returns the member's items, or none if it is not an array.
    fn list(&self, key: &str) -> &[Value];
    /// Removes and returns a member, or returns null if there is none.
    fn take_member(&mut self, key: &str) -> Value;
    /// Returns the items of an array, nothing for null, and any other value as the only item.
    fn items(&self) -> &[Value];
    /// Returns the name of an object's first member, by which some vendors mark the kind of a part.
    fn first_key(&self) -> &str;
    /// Returns whether the value holds only nulls, zeros, `false` and empty strings, which servers send for "absent".
    fn is_blank(&self) -> bool;
}

impl JsonExt for Value {
    fn text(&self, key: &str) -> Option<String> {
        self[key].as_str().map(Into::into)
    }

    fn str(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn take_member(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|members| members.remove(key)).unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) => items,
            Self::Null => &[],
            other => std::slice::from_ref(other),
        }
    }

    fn first_key(&self) -> &str {
        self.as_object().and_then(|members| members.keys().next()).map_or("", String::as_str)
    }

    fn is_blank(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Bool(value) => !value,
            Self::Number(number) => number.as_f64() == Some(0.0),
            Self::String(text) => text.is_empty(),
            Self::Array(items) => items.iter().all(Self::is_blank),
            Self::Object(members) => members.values().all(Self::is_blank),
        }
    }
}

/// Parses `text`, or returns it as a string if it is not JSON or does not fit in the budget.
pub(super) fn parse_or_text(text: &str, budget: &mut Budget) -> Value {
    parse_within(text.as_bytes(), budget).unwrap_or_else(|_| text.into())
}

/// Returns a string's own text, and any other value as JSON.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Replaces invalid UTF-8 and lone surrogates with U+FFFD, as Go does. Servers in Go and JavaScript accept both.
pub(super) fn repair(bytes: Vec<u8>) -> Vec<u8> {
    let text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    let mut text = text.into_bytes();
    let unit = |text: &[u8], at: usize| {
        u16::from_str_radix(str::from_utf8(text.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        match (unit(&text, at), unit(&text, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => text[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    text
}

/// Cuts long strings short and refuses deep nesting, so that parsing a stream of any size takes little memory.
pub(super) struct StringShortener<R> {
    source: R,
    depth: usize,
    /// How many bytes of the current string have been seen, or `None` outside a string.
    string: Option<usize>,
    /// How many bytes of the present escape are still to come. A `u` adds four.
    escape: u8,
    after_unicode_escape: bool,
    dropping: bool,
}

impl<R> StringShortener<R> {
    pub fn new(source: R) -> Self {
        Self { source, depth: 0, string: None, escape: 0, after_unicode_escape: false, dropping: false }
    }

    /// Returns how many leading `bytes` can be dropped without looking at each, which for an image is megabytes.
    fn droppable(&self, bytes: &[u8]) -> usize {
        if !self.dropping || self.escape > 0 {
            return 0;
        }
        memchr::memchr3(b'"', b'\\', b'\n', bytes).unwrap_or(bytes.len())
    }

    fn keeps(&mut self, byte: u8) -> io::Result<bool> {
        let Some(length) = &mut self.string else {
            match byte {
                b'"' => self.string = Some(0),
                b'[' | b'{' if self.depth == MAX_DEPTH => {
                    return Err(io::Error::other(format!("it is nested deeper than the limit of {MAX_DEPTH} levels")));
                }
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            return Ok(true);
        };
        *length += 1;
        if self.escape > 0 {
            self.after_unicode_escape |= byte == b'u';
            self.escape = if byte == b'u' { 4 } else { self.escape - 1 };
        } else if byte == b'"' || byte == b'\n' {
            (self.string, self.dropping, self.after_unicode_escape) = (None, false, false);
        } else {
            // Avoid cutting within a character or a surrogate pair, unless the string offers no other place.
            let between = !std::mem::take(&mut self.after_unicode_escape) && byte & 0xc0 != 0x80;
            self.dropping |= *length > if between { SHORT_STRING } else { 64 * SHORT_STRING };
            self.escape = u8::from(byte == b'\\');
        }
        Ok(!self.dropping)
    }
}

impl<R: Read> Read for StringShortener<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.source.read(buffer)?;
            let mut kept = 0;
            let mut at = self.droppable(&buffer[..count]);
            while at < count {
                buffer[kept] = buffer[at];
                kept += usize::from(self.keeps(buffer[at])?);
                at += 1 + self.droppable(&buffer[at + 1..count]);
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
