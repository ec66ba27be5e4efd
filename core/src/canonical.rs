//! Encodes and checks `provenance.canonical-json.v1`: sorted keys, no spaces, safe integers only, one final LF.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

pub const NAME: &str = "provenance.canonical-json.v1";
pub const MAX_INTEGER: u64 = (1 << 53) - 1;
pub const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not canonical JSON at byte {0}")]
    NotCanonical(usize),
    #[error("JSON nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
}

/// Returns the canonical bytes of `value`. Fails on fractions and on integers beyond ±(2^53 − 1).
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut bytes = serde_json::to_vec(value)?;
    bytes.push(b'\n');
    if check(&bytes).is_ok() {
        return Ok(bytes);
    }
    let mut sorted = Vec::with_capacity(bytes.len());
    write_sorted(serde_json::from_slice(&bytes)?, 0, &mut sorted)?;
    sorted.push(b'\n');
    check(&sorted)?;
    Ok(sorted)
}

/// An object's members in canonical order, with their values still as text.
pub(crate) type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Sorts keys in the text itself, since a parsed tree can take eighty times the memory.
fn write_sorted(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    let text = value.get();
    match text.as_bytes().first() {
        Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(Error::TooDeep),
        Some(b'{') => write_object(&serde_json::from_str(text)?, depth, out)?,
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            out.push(b'[');
            for (n, item) in items.into_iter().enumerate() {
                if n > 0 {
                    out.push(b',');
                }
                write_sorted(item, depth + 1, out)?;
            }
            out.push(b']');
        }
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Ok(())
}

pub(crate) fn write_object(members: &Members<'_>, depth: usize, out: &mut Vec<u8>) -> Result<(), Error> {
    out.push(b'{');
    for (n, (key, value)) in members.iter().enumerate() {
        if n > 0 {
            out.push(b',');
        }
        write_text(out, key);
        out.push(b':');
        write_sorted(value, depth + 1, out)?;
    }
    out.push(b'}');
    Ok(())
}

/// Reads `bytes`, which must be canonical.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    Ok(serde_json::from_str(check(bytes)?)?)
}

/// Succeeds exactly when parsing and encoding `bytes` would give them back, without building the value.
pub fn check(bytes: &[u8]) -> Result<&str, Error> {
    check_and_count(bytes).map(|(text, _)| text)
}

/// Works as [`check`], and also returns how many values `bytes` hold at any depth.
pub(crate) fn check_and_count(bytes: &[u8]) -> Result<(&str, usize), Error> {
    let text = str::from_utf8(bytes).map_err(|error| Error::NotCanonical(error.valid_up_to()))?;
    let mut scanner = Scanner { bytes, at: 0, values: 0 };
    scanner.value(0)?;
    if &bytes[scanner.at..] == b"\n" { Ok((text, scanner.values)) } else { Err(scanner.error_here()) }
}

/// Checks an object that has no final LF. Returns the offsets of each member's name, value and end.
pub(crate) fn member_offsets(text: &str) -> Result<Vec<[u32; 3]>, Error> {
    let mut scanner = Scanner { bytes: text.as_bytes(), at: 0, values: 0 };
    if !text.starts_with('{') || u32::try_from(text.len()).is_err() {
        return Err(scanner.error_here());
    }
    let mut members = Vec::with_capacity(12);
    scanner.object(1, |offsets| members.push(offsets.map(|offset| offset as u32)))?;
    if scanner.at == text.len() { Ok(members) } else { Err(scanner.error_here()) }
}

pub(crate) fn write_text(out: &mut Vec<u8>, text: &str) {
    let needs_escape = text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
    if needs_escape {
        return serde_json::to_writer(out, text).expect("a string encodes into a Vec");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    values: usize,
}

impl<'a> Scanner<'a> {
    fn error_here(&self) -> Error {
        Error::NotCanonical(self.at)
    }

    fn eat(&mut self, word: &[u8]) -> bool {
        let found = self.bytes[self.at..].starts_with(word);
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn expect(&mut self, word: &[u8]) -> Result<(), Error> {
        if self.eat(word) { Ok(()) } else { Err(self.error_here()) }
    }

    fn value(&mut self, depth: usize) -> Result<(), Error> {
        self.values += 1;
        match self.bytes.get(self.at) {
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(Error::TooDeep),
            Some(b'{') => self.object(depth + 1, |_| ()),
            Some(b'[') => self.list(b"]", |scanner| scanner.value(depth + 1)),
            Some(b'"') => self.string().map(drop),
            Some(b't') => self.expect(b"true"),
            Some(b'f') => self.expect(b"false"),
            Some(b'n') => self.expect(b"null"),
            _ => self.integer(),
        }
    }

    fn list(&mut self, close: &[u8], mut item: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.at += 1;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(b",") {
                return self.expect(close);
            }
        }
    }

    /// Checks an object, and gives `note` the offsets of each member's name, value and end.
    fn object(&mut self, depth: usize, mut note: impl FnMut([usize; 3])) -> Result<(), Error> {
        let mut previous = None;
        self.list(b"}", |scanner| {
            let start = scanner.at;
            let key = scanner.string()?;
            if previous.is_some_and(|previous| !sorts_before(previous, key)) {
                return Err(scanner.error_here());
            }
            previous = Some(key);
            scanner.expect(b":")?;
            let value = scanner.at;
            scanner.value(depth)?;
            note([start, value, scanner.at]);
            Ok(())
        })
    }

    /// Returns the string with its quotes, and whether it holds an escape.
    fn string(&mut self) -> Result<(&'a [u8], bool), Error> {
        let start = self.at;
        let mut escaped = false;
        self.expect(b"\"")?;
        loop {
            self.at += unescaped_len(&self.bytes[self.at..]);
            match self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'b' | b't' | b'n' | b'f' | b'r', ..] => self.at += 2,
                [b'\\', b'u', b'0', b'0', b'0', b'0'..=b'7' | b'b' | b'e' | b'f', ..]
                | [b'\\', b'u', b'0', b'0', b'1', b'0'..=b'9' | b'a'..=b'f', ..] => self.at += 6,
                _ => return Err(self.error_here()),
            }
            escaped = true;
        }
        self.at += 1;
        Ok((&self.bytes[start..self.at], escaped))
    }

    fn integer(&mut self) -> Result<(), Error> {
        if self.eat(b"0") {
            return Ok(());
        }
        self.eat(b"-");
        let rest = &self.bytes[self.at..];
        let digits = &rest[..rest.iter().take(17).take_while(|byte| byte.is_ascii_digit()).count()];
        let magnitude = digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        if !matches!(digits, [b'1'..=b'9', ..]) || magnitude > MAX_INTEGER {
            return Err(self.error_here());
        }
        self.at += digits.len();
        Ok(())
    }
}

/// Counts the leading bytes of a string that need no escape. Checks eight at a time, since lines are mostly long
/// hashes.
fn unescaped_len(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    let (words, rest) = bytes.as_chunks::<8>();
    for (n, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let special = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if special != 0 {
            return n * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

fn sorts_before((a, a_escaped): (&[u8], bool), (b, b_escaped): (&[u8], bool)) -> bool {
    if a_escaped || b_escaped {
        let unescaped = |key| serde_json::from_slice::<String>(key).ok();
        return unescaped(a) < unescaped(b);
    }
    a[1..a.len() - 1] < b[1..b.len() - 1]
}
