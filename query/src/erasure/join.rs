//! Finding a text that a stream has split into tokens, for any vendor and at any length.
//!
//! The JSON strings under one name are joined across the whole stream, and again for each `index`, since the choices
//! and tool calls of one answer can arrive in turns.

use std::collections::HashMap;

use super::scan::{Needles, Scan};

/// A longer string is no name of a token.
const LONGEST_NAME: usize = 64;
/// A stream uses its names again and again, so only a name that has not been seen for so many others is forgotten.
const NAMES_REMEMBERED: usize = 1024;

/// A member's name, and the latest `index` if the strings are joined for each.
type Key = (Vec<u8>, Option<u64>);

/// A search of a stream's bytes, both as they are and with its strings joined.
pub(super) struct JoiningScan<'a> {
    needles: &'a Needles,
    whole: Scan<'a>,
    /// The names in use, and the generation before.
    joined: [HashMap<Key, Scan<'a>>; 2],
    is_found: bool,
    place: Place,
    is_escaped: bool,
    /// The latest string that is no member's value, and so may be a name.
    name: Vec<u8>,
    index: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Between,
    InName,
    AfterColon,
    InIndex,
    InValue,
}

impl<'a> JoiningScan<'a> {
    pub fn new(needles: &'a Needles) -> Self {
        Self {
            needles,
            whole: needles.scan(),
            joined: Default::default(),
            is_found: false,
            place: Place::Between,
            is_escaped: false,
            name: Vec::new(),
            index: 0,
        }
    }

    pub fn needles(&self) -> &'a Needles {
        self.needles
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.whole.push(bytes);
        while let Some(&byte) = bytes.first() {
            if matches!(self.place, Place::InName | Place::InValue) {
                bytes = self.take_string(bytes);
            } else {
                self.step_outside(byte);
                bytes = &bytes[1..];
            }
        }
    }

    pub fn finish(self) -> bool {
        let mut joined = self.joined.into_iter().flat_map(HashMap::into_values);
        self.is_found || self.whole.finish() || joined.any(Scan::finish)
    }

    fn step_outside(&mut self, byte: u8) {
        let digit = char::from(byte).to_digit(10).map(u64::from);
        self.place = match (self.place, byte, digit) {
            (Place::AfterColon, b'"', _) => Place::InValue,
            (Place::AfterColon, b' ' | b'\t' | b'\r' | b'\n', _) | (_, b':', _) => Place::AfterColon,
            (Place::AfterColon, _, Some(digit)) if self.name.ends_with(b"index") => {
                self.index = digit;
                Place::InIndex
            }
            (Place::InIndex, _, Some(digit)) => {
                self.index = self.index.wrapping_mul(10).wrapping_add(digit);
                Place::InIndex
            }
            (_, b'"', _) => {
                self.name.clear();
                Place::InName
            }
            _ => Place::Between,
        };
    }

    /// Takes in as much of the present string as there is, and returns what follows it.
    fn take_string<'b>(&mut self, bytes: &'b [u8]) -> &'b [u8] {
        let mut end = 0;
        // No string holds a line end, so one stray quote spoils only its own line.
        while bytes.get(end).is_some_and(|&byte| byte != b'\n' && (byte != b'"' || self.is_escaped)) {
            self.is_escaped = bytes[end] == b'\\' && !self.is_escaped;
            end += 1;
        }
        if self.place == Place::InValue {
            self.add_to_joined((self.name.clone(), None), &bytes[..end]);
            self.add_to_joined((self.name.clone(), Some(self.index)), &bytes[..end]);
        } else {
            self.name.extend(bytes[..end].iter().take(LONGEST_NAME - self.name.len()));
        }
        let Some(rest) = bytes.get(end + 1..) else { return &[] };
        self.place = Place::Between;
        self.is_escaped = false;
        rest
    }

    fn add_to_joined(&mut self, key: Key, bytes: &[u8]) {
        let [recent, earlier] = &mut self.joined;
        if recent.len() == NAMES_REMEMBERED && !recent.contains_key(&key) {
            let forgotten = std::mem::replace(earlier, std::mem::take(recent));
            self.is_found |= forgotten.into_values().any(Scan::finish);
        }
        let resume = |key: &Key| earlier.remove(key).unwrap_or_else(|| self.needles.scan());
        recent.entry(key).or_insert_with_key(resume).push(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_joined_by_name_and_by_index_wherever_the_bytes_are_split() {
        let needles = Needles::new(&["pa\"ß word".into()]).unwrap();
        let found = |stream: &str, step: usize| {
            let mut scan = JoiningScan::new(&needles);
            stream.as_bytes().chunks(step).for_each(|piece| scan.push(piece));
            scan.finish()
        };
        let plain =
            "data: {\"id\":\"1\",\"t\" : \"pa\\\"\"}\n\ndata: {\"id\":\"1\",\"t\":\"\\u00df wo\"}\n{\"t\":\"rd\"}";
        let in_transactions = r#"{"index":0,"t":"pa\""}{"index":12,"t":"x"}{"index":0,"t":"ß word"}"#;
        let apart = r#"{"t":"pa\""}{"u":"ß word"}"#;
        for step in 1..40 {
            assert_eq!(
                [plain, in_transactions, apart].map(|stream| found(stream, step)),
                [true, true, false],
                "{step}"
            );
        }
    }
}
