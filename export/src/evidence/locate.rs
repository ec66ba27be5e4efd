//! Where a text lies in a body's bytes, when JSON escapes it and a stream splits it.
//!
//! No vendor is assumed: the strings under one key are joined across the whole body, and again for each `index`.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
};

use memchr::memmem::Finder;

/// These spell a text out again as token ids or bytes.
const TOKEN_KEYS: [&[u8]; 3] = [b"context", b"logprobs", b"logprobsResult"];

/// The lengths of `\n`, of `\u00e9`, and of a surrogate pair.
const ESCAPE_LENGTHS: [usize; 3] = [2, 6, 12];

/// A string value. Packed, because a body can hold one for every three bytes.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Piece {
    /// A hash of what the strings to be joined have in common.
    group: u64,
    start: u32,
}

/// Sets `hidden` for each byte of `body` that spells a part of `text`, in either case. Returns whether there was any.
/// `body` is under 4 GiB.
pub(crate) fn mark_text(body: &[u8], text: &str, hidden: &mut [bool]) -> bool {
    // A tool call's arguments are JSON inside a JSON string.
    let mut spellings = Vec::from(tapstone_query::json_spellings(text).map(|spelling| spelling.to_ascii_lowercase()));
    spellings.dedup();
    let finders: Vec<_> = spellings.iter().filter(|it| !it.is_empty()).map(Finder::new).collect();
    let mut is_found = mark_occurrences(&body.to_ascii_lowercase(), &finders, hidden);
    for by_index in [false, true] {
        let mut pieces = pieces(body, by_index);
        pieces.sort_unstable_by_key(|piece| (piece.group, piece.start));
        for group in pieces.chunk_by(|a, b| a.group == b.group) {
            is_found |= mark_joined(body, group, &finders, hidden);
        }
    }
    is_found
}

/// Sets `hidden` for the inside of each list of tokens. Returns whether there was any.
pub(crate) fn mark_tokens(body: &[u8], hidden: &mut [bool]) -> bool {
    let mut is_found = false;
    let mut at = 0;
    while let Some(string) = next_string(body, at) {
        at = string.end + 1;
        if let Some(value) = value_after_key(body, at)
            && matches!(body.get(value), Some(b'[' | b'{'))
            && TOKEN_KEYS.contains(&&*unescaped(body, string.start))
        {
            let tokens = inside(body, value);
            is_found |= !tokens.is_empty();
            at = tokens.end;
            hidden[tokens].fill(true);
        }
    }
    is_found
}

/// Overlapping occurrences count too.
fn mark_occurrences(lower_case: &[u8], finders: &[Finder<'_>], marks: &mut [bool]) -> bool {
    let mut is_found = false;
    for finder in finders {
        let mut from = 0;
        let mut marked_until = 0;
        while let Some(start) = finder.find(&lower_case[from..]).map(|at| from + at) {
            let end = start + finder.needle().len();
            marks[start.max(marked_until)..end].fill(true);
            marked_until = end;
            from = start + 1;
            is_found = true;
        }
    }
    is_found
}

/// Searches the strings of `group` as one text, and marks the bytes that each match was written as.
fn mark_joined(body: &[u8], group: &[Piece], finders: &[Finder<'_>], hidden: &mut [bool]) -> bool {
    let mut joined = Vec::new();
    for piece in group {
        each_letter(body, piece.start as usize, |letter, _| joined.extend_from_slice(letter));
    }
    joined.make_ascii_lowercase();
    let mut marks = vec![false; joined.len()];
    if !mark_occurrences(&joined, finders, &mut marks) {
        return false;
    }
    let mut at = 0;
    for piece in group {
        each_letter(body, piece.start as usize, |letter, written_as| {
            if marks[at..at + letter.len()].contains(&true) {
                hidden[written_as].fill(true);
            }
            at += letter.len();
        });
    }
    true
}

/// Every string that is no key, grouped by the last key before it and, with `by_index`, by the last `index`.
fn pieces(body: &[u8], by_index: bool) -> Vec<Piece> {
    let hasher = RandomState::new();
    // Growing the list would briefly take twice its memory. Room that is never used takes none.
    let mut pieces = Vec::with_capacity(memchr::memchr_iter(b'"', body).count().div_ceil(2));
    let mut key = 0;
    let mut index = 0;
    let mut at = 0;
    while let Some(string) = next_string(body, at) {
        at = string.end + 1;
        if let Some(value) = value_after_key(body, at) {
            let name = unescaped(body, string.start);
            key = hasher.hash_one(&name);
            if by_index && name == b"index" {
                let digits = body[value..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                index = hasher.hash_one(&body[value..value + digits]);
            }
        } else if !string.is_empty() {
            pieces.push(Piece { group: key.wrapping_add(index), start: string.start as u32 });
        }
    }
    pieces
}

/// Where the value begins, if a colon follows `at`.
fn value_after_key(body: &[u8], at: usize) -> Option<usize> {
    let value = body.get(at..)?.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start();
    Some(body.len() - value.len())
}

/// The inside of the next string that opens at or after `at`.
fn next_string(body: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + memchr::memchr(b'"', body.get(at..)?)? + 1;
    Some(start..each_letter(body, start, |_, _| ()))
}

fn unescaped(body: &[u8], start: usize) -> Vec<u8> {
    let mut text = Vec::new();
    each_letter(body, start, |letter, _| text.extend_from_slice(letter));
    text
}

/// Visits each byte or escape of the string whose inside begins at `at`, with the range that it is written as.
/// Returns where the string stops: at its closing quotation mark, or at the end of its line if it was cut.
fn each_letter(body: &[u8], mut at: usize, mut visit: impl FnMut(&[u8], Range<usize>)) -> usize {
    while let Some(&byte) = body.get(at).filter(|byte| !b"\"\n".contains(byte)) {
        let escape = if byte == b'\\' { escape(&body[at..]) } else { None };
        let length = escape.as_ref().map_or(1, |(_, length)| *length);
        visit(escape.as_ref().map_or(&body[at..=at], |(letter, _)| letter.as_bytes()), at..at + length);
        at += length;
    }
    at
}

/// What the escape at the start of `bytes` stands for, and its length.
fn escape(bytes: &[u8]) -> Option<(String, usize)> {
    ESCAPE_LENGTHS.into_iter().find_map(|length| {
        let letter = serde_json::from_slice(&[b"\"", bytes.get(..length)?, b"\""].concat()).ok()?;
        Some((letter, length))
    })
}

/// The inside of the array or object that opens at `open`.
fn inside(body: &[u8], open: usize) -> Range<usize> {
    let mut depth = 0;
    let mut at = open;
    while let Some(byte) = body.get(at) {
        match byte {
            b'"' => at = each_letter(body, at + 1, |_, _| ()),
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return open + 1..at,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    open + 1..body.len()
}
