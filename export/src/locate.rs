//! Where a text lies in a body's bytes, when JSON escapes it and a stream splits it.

use std::{collections::BTreeMap, ops::Range};

/// These spell a text out again as token ids or bytes.
const TOKEN_KEYS: [&[u8]; 3] = [b"context", b"logprobs", b"logprobsResult"];

/// Unescaped text, and for each of its bytes the bytes that it was written as.
#[derive(Clone, Default)]
struct Text {
    bytes: Vec<u8>,
    sources: Vec<Range<u32>>,
}

impl Text {
    fn extend(&mut self, more: &Self) {
        self.bytes.extend(&more.bytes);
        self.sources.extend_from_slice(&more.sources);
    }

    fn find(&self, needle: &[u8], found: &mut Vec<Range<usize>>) {
        for at in occurrences(&self.bytes, needle) {
            found.extend(self.sources[at].iter().map(|source| source.start as usize..source.end as usize));
        }
    }
}

/// In either case, overlapping ones too.
fn occurrences(bytes: &[u8], needle: &[u8]) -> Vec<Range<usize>> {
    let (bytes, needle) = (bytes.to_ascii_lowercase(), needle.to_ascii_lowercase());
    let after = |from: usize| memchr::memmem::find(bytes.get(from..)?, &needle).map(|at| from + at);
    std::iter::successors(after(0), |at| after(at + 1)).map(|at| at..at + needle.len()).collect()
}

/// The string that opens just before `at`, and where it stops.
fn string(body: &[u8], mut at: usize) -> (Text, usize) {
    let mut text = Text::default();
    while let Some(&byte) = body.get(at).filter(|byte| !b"\"\n".contains(byte)) {
        let unescaped = |length: usize| {
            Some((serde_json::from_slice::<String>(&[b"\"", body.get(at..at + length)?, b"\""].concat()).ok()?, length))
        };
        let (bytes, length) = match (byte == b'\\').then(|| [2, 6, 12].into_iter().find_map(unescaped)).flatten() {
            Some((letter, length)) => (letter.into_bytes(), length),
            None => (vec![byte], 1),
        };
        text.sources.extend(bytes.iter().map(|_| at as u32..(at + length) as u32));
        text.bytes.extend(bytes);
        at += length;
    }
    (text, at + 1)
}

/// The inside of the array or object that opens at `at`.
fn inside(body: &[u8], mut at: usize) -> Range<usize> {
    let (start, mut depth) = (at + 1, 0);
    while let Some(byte) = body.get(at) {
        at = if *byte == b'"' { string(body, at + 1).1 } else { at + 1 };
        depth += i32::from(b"[{".contains(byte)) - i32::from(b"]}".contains(byte));
        if depth == 0 {
            return start..at - 1;
        }
    }
    start..body.len()
}

/// The ranges that hold `text`, and if there are any, those that hold token lists. `body` is under 4 GiB.
///
/// No vendor is assumed: strings under one key are joined across the whole body, and again for each `index`.
pub(crate) fn locate(body: &[u8], text: &str) -> [Vec<Range<usize>>; 2] {
    let (mut joined, mut tokens) = (BTreeMap::<(Vec<u8>, Option<Vec<u8>>), Text>::new(), Vec::new());
    let (mut at, mut key, mut index) = (0, Vec::new(), Vec::new());
    while let Some(quote) = body.get(at..).and_then(|rest| memchr::memchr(b'"', rest)) {
        let found;
        (found, at) = string(body, at + quote + 1);
        let Some(value) =
            body.get(at..).and_then(|rest| rest.trim_ascii_start().strip_prefix(b":")).map(<[u8]>::trim_ascii_start)
        else {
            for index in [None, Some(index.clone())] {
                joined.entry((key.clone(), index)).or_default().extend(&found);
            }
            continue;
        };
        key = found.bytes;
        if key == b"index" {
            index = value.iter().copied().take_while(u8::is_ascii_digit).collect();
        } else if TOKEN_KEYS.contains(&&*key) && matches!(value, [b'[' | b'{', ..]) {
            tokens.extend(Some(inside(body, body.len() - value.len())).filter(|range| !range.is_empty()));
        }
    }
    let mut found = Vec::new();
    // A tool call's arguments are JSON inside a JSON string.
    for spelling in tapstone_query::json_spellings(text) {
        found.extend(occurrences(body, spelling.as_bytes()));
        joined.values().for_each(|joined| joined.find(spelling.as_bytes(), &mut found));
    }
    let tokens = if found.is_empty() { Vec::new() } else { tokens };
    [found, tokens]
}
