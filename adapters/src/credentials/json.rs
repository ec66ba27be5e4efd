//! Credentials in JSON, at any depth, and in the JSON and GraphQL that its strings quote.
//!
//! Most bodies have none and must cost little, so nothing is parsed. The search jumps from colon to colon, and looks
//! closer only where a name's last letters or a value's first ones could be a credential's. It reads cut and broken
//! JSON, and streams of documents, in the same way.

use std::ops::Range;

use memchr::memmem;
use wide::u8x16;

use super::{Credential, CredentialSearch, Endpoint, MIN_KEY_LEN, Masker, STAND_IN, Scope, is_named};
use crate::{
    json::lex::{Token, Tokens, container_end},
    names::{Sensitivity, may_end_credential},
    secrets::{rules::may_start_key, shape::is_key_byte},
    text::escapes::unescaped,
};

const MAX_NAME_LEN: usize = 128;
/// How far an object or list is read for the credential that its own name announces.
const MAX_WRAPPER_LEN: usize = 16 << 10;
/// A shorter number is a count or a flag, and no PIN.
const MIN_PIN_LEN: usize = 4;
/// The members of an object such as `"password": {…}` that hold the password itself.
const INNER_NAMES: [&str; 8] = ["value", "data", "raw", "plain", "new", "old", "first", "second"];
/// In a model call, all that lies under one of these members is free text.
const FREE_TEXT: [&str; 27] = [
    "candidates",
    "chathistory",
    "choices",
    "content",
    "contents",
    "context",
    "default",
    "delta",
    "documents",
    "examples",
    "history",
    "input",
    "inputexamples",
    "inputs",
    "instances",
    "instructions",
    "logprobs",
    "message",
    "messages",
    "output",
    "prompt",
    "properties",
    "query",
    "response",
    "system",
    "systeminstruction",
    "toolresults",
];

/// How a string is quoted. JSON within a JSON string has one backslash before each mark, the next layer three.
#[derive(Clone, Copy)]
struct Quoting {
    backslashes: usize,
}

/// Returns the offset of each colon. JSON has one every few bytes, so restarting `memchr` for each would be slower.
fn colons(text: &[u8]) -> impl Iterator<Item = usize> {
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut next_block = 0;
    let mut bits = 0u64;
    std::iter::from_fn(move || {
        while bits == 0 {
            let block = blocks.get(next_block).or((next_block == blocks.len()).then_some(&last))?;
            for (number, lane) in block.as_chunks::<16>().0.iter().enumerate() {
                bits |= u64::from(u8x16::new(*lane).simd_eq(u8x16::splat(b':')).to_bitmask()) << (16 * number);
            }
            next_block += 1;
        }
        let place = 64 * (next_block - 1) + bits.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(place)
    })
}

/// The sensitivity of the first few names. A list of records repeats its names, and classifying a name is slow.
#[derive(Default)]
struct SensitivityCache<'a>(Vec<(&'a [u8], Sensitivity)>);

impl<'a> SensitivityCache<'a> {
    const MAX_ENTRIES: usize = 32;

    fn of(&mut self, name: &'a [u8], masker: &Masker) -> Sensitivity {
        if let Some((_, level)) = self.0.iter().find(|(known, _)| *known == name) {
            return *level;
        }
        let level = masker.level(&unescaped(name));
        if self.0.len() < Self::MAX_ENTRIES {
            self.0.push((name, level));
        }
        level
    }
}

fn backslashes_before(text: &[u8], at: usize) -> usize {
    text[..at].iter().rev().take_while(|&&byte| byte == b'\\').count()
}

impl Quoting {
    /// Returns the quoting of the string that opens at `at`, and the offset where its content starts.
    fn opening(text: &[u8], at: usize) -> Option<(Self, usize)> {
        let backslashes = text.get(at..)?.iter().take(8).position(|&byte| byte != b'\\')?;
        (text[at + backslashes] == b'"').then_some((Self { backslashes }, at + backslashes + 1))
    }

    /// Returns the range of the string content that starts at `start`. A truncated string runs to the end of `text`.
    fn inside(self, text: &[u8], start: usize) -> Range<usize> {
        // Each backslash of the string's own is written as this many.
        let per_backslash = 2 * (self.backslashes + 1);
        for mark in memchr::memchr_iter(b'"', &text[start..]) {
            let count = backslashes_before(&text[start..], mark);
            if count % per_backslash <= self.backslashes {
                return start..start + mark - count % per_backslash;
            }
        }
        start..text.len()
    }
}

/// Skips spaces, and the escaped line ends of JSON that is quoted in a string.
fn after_spaces(text: &[u8], mut at: usize) -> usize {
    loop {
        match text[at..] {
            [b' ' | b'\t' | b'\r' | b'\n', ..] => at += 1,
            [b'\\', b'n' | b'r' | b't', ..] => at += 2,
            _ => return at,
        }
    }
}

/// Returns the content of the string whose closing quote is at `mark`, if it is short enough to be a name.
fn string_before(text: &[u8], mark: usize) -> Option<Range<usize>> {
    let end = mark - backslashes_before(text, mark);
    let start = end.saturating_sub(MAX_NAME_LEN);
    Some(start + text[start..end].iter().rposition(|&byte| byte == b'"')? + 1..end)
}

/// Returns whether the value at `at` is a string, or a list of strings, that starts like a key.
fn may_be_key(text: &[u8], at: usize) -> bool {
    let at = if text.get(at) == Some(&b'[') { after_spaces(text, at + 1) } else { at };
    let start = Quoting::opening(text, at).and_then(|(_, start)| text.get(start..start + MIN_KEY_LEN));
    start.is_some_and(|start| start.iter().all(|&byte| is_key_byte(byte)) || start.starts_with(b"-----"))
}

impl CredentialSearch<'_> {
    pub(super) fn json(&mut self, text: &[u8]) {
        let is_model = self.endpoint() == Endpoint::Model;
        let before = self.found.len();
        let mut is_graphql = None;
        let mut levels = SensitivityCache::default();
        let mut next = 0;
        for colon in colons(text) {
            if colon < next {
                continue;
            }
            let name_end = text[..colon].trim_ascii_end();
            match (name_end, &text[colon + 1..]) {
                (_, [b'/', b'/', ..] | [b'\\', b'/', ..]) => next = self.url_in_body(text, colon),
                ([.., b'\\', b'"'], _) if is_model => {}
                ([name @ .., b'"'], _) => {
                    let value = after_spaces(text, colon + 1);
                    if (may_end_credential(name) || may_be_key(text, value) || !self.masker.extra.is_empty())
                        && let Some(name) = string_before(text, name.len())
                        && let level = levels.of(&text[name.clone()], self.masker)
                        && self.may_be_credential(level, text, &name, value)
                    {
                        next = self.member(text, name, level, value);
                    }
                }
                ([.., last], [b' ' | b'\\' | b'"', ..])
                    if last.is_ascii_alphanumeric() && !is_model && may_end_credential(name_end) =>
                {
                    let is_graphql = *is_graphql.get_or_insert_with(|| has_graphql(text));
                    if is_graphql {
                        next = self.argument(text, name_end, colon);
                    }
                }
                _ => {}
            }
        }
        if is_model && self.scope != Scope::ModelPart && self.found.len() > before {
            self.spare_free_text(text);
        }
    }

    /// Rules out the members that most bodies are full of, such as ids and codes, without reading their values.
    fn may_be_credential(&self, level: Sensitivity, text: &[u8], name: &Range<usize>, value: usize) -> bool {
        let Some((_, start)) = Quoting::opening(text, value) else {
            return level > Sensitivity::AtLogin
                || !matches!(text.get(value), Some(b'0'..=b'9'))
                || is_value(text, name);
        };
        let is_telling = level > Sensitivity::AtLogin
            || (level > Sensitivity::Ordinary && self.scope != Scope::Body(Endpoint::Other));
        let start = &text[start..];
        is_telling
            || is_value(text, name)
            || may_start_key(start)
            || start.starts_with(b"-----")
            || start.starts_with(STAND_IN.as_bytes())
    }

    /// Looks at one member, and returns where the search may go on.
    fn member(&mut self, text: &[u8], name_range: Range<usize>, mut level: Sensitivity, value: usize) -> usize {
        let mut name = unescaped(&text[name_range.clone()]);
        if is_named(&name, "value")
            && let Some(named) = name_beside_value(text, name_range.start)
            && self.masker.level(named) > Sensitivity::Key
        {
            (name, level) = (named.into(), self.masker.level(named));
        }
        if let Some((quoting, start)) = Quoting::opening(text, value) {
            let inside = quoting.inside(text, start);
            return if self.string(&name, level, text, inside.clone()) { inside.end } else { value };
        }
        match text.get(value) {
            Some(b'[' | b'{') if level > Sensitivity::Ordinary => {
                self.wrapper(&name, level, &text[..text.len().min(value + MAX_WRAPPER_LEN)], value);
            }
            Some(b'0'..=b'9') if level >= Sensitivity::Secret => {
                let digits = text[value..].iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count();
                if digits >= MIN_PIN_LEN || matches!(self.scope, Scope::Fixture(_)) {
                    let name = String::from_utf8_lossy(&name).into_owned();
                    // Inside a string, a quotation mark would end that string.
                    let is_number = text.get(name_range.end) == Some(&b'"');
                    self.found.push(Credential { range: value..value + digits, name, is_number });
                }
            }
            _ => {}
        }
        value
    }

    fn string(&mut self, name: &[u8], level: Sensitivity, text: &[u8], inside: Range<usize>) -> bool {
        // The start of a long value tells as much as all of it, unless it is a key of a known shape.
        let value = unescaped(&text[inside.start..inside.end.min(inside.start + MAX_WRAPPER_LEN)]);
        let is_credential = self.is_credential_at(level, name, &value);
        if is_credential {
            self.add(name, inside);
        }
        is_credential
    }

    /// Looks at the strings directly inside the list or object that opens at `open`, as values of `name`.
    fn wrapper(&mut self, name: &[u8], level: Sensitivity, text: &[u8], open: usize) {
        let mut depth = 0;
        let mut is_value = text[open] == b'[';
        for token in Tokens::from(text, open) {
            match token {
                Token::Open if depth > 0 && text[open] == b'[' => return,
                Token::Open => depth += 1,
                Token::Close(_) if depth <= 1 => return,
                Token::Close(_) => depth -= 1,
                Token::Name(inner, _) => {
                    is_value = INNER_NAMES.iter().any(|known| is_named(&text[inner.clone()], known))
                }
                // A list of sentences under `password` says what was wrong with it.
                Token::String(inside) if text[open] == b'[' && text[inside.clone()].contains(&b' ') => {}
                Token::String(inside) if depth == 1 && is_value => drop(self.string(name, level, text, inside)),
                Token::String(_) => {}
            }
        }
    }

    /// Looks at a GraphQL argument such as `password: "…"`, and returns where the search may go on.
    fn argument(&mut self, text: &[u8], before: &[u8], colon: usize) -> usize {
        let length =
            before.iter().rev().take(MAX_NAME_LEN).take_while(|it| it.is_ascii_alphanumeric() || **it == b'_').count();
        let mut name = &before[before.len() - length..];
        if before[..before.len() - length].ends_with(b"\\") {
            name = &name[1..];
        }
        let Some((quoting, mut start)) = Quoting::opening(text, after_spaces(text, colon + 1)) else { return colon };
        // A block string opens with three marks.
        let third_mark = Quoting::opening(text, start).and_then(|(_, second)| Quoting::opening(text, second));
        start =
            third_mark.filter(|(third, _)| third.backslashes == quoting.backslashes).map_or(start, |(_, third)| third);
        let inside = quoting.inside(text, start);
        let ends_outer_string = quoting.backslashes == 0 && text.trim_ascii_start().starts_with(b"{\"");
        if !ends_outer_string && self.string(name, self.masker.level(name), text, inside.clone()) {
            inside.end
        } else {
            colon
        }
    }

    /// Drops what was found in a model's prompt or answer, which is stored exactly.
    fn spare_free_text(&mut self, text: &[u8]) {
        let mut free: Vec<Range<usize>> = Vec::new();
        let mut tokens = Tokens::new(text);
        while let Some(token) = tokens.next() {
            let Token::Name(name, value) = token else { continue };
            let name = unescaped(&text[name]);
            let end = match text.get(value) {
                Some(b'[' | b'{') if FREE_TEXT.iter().any(|known| is_named(&name, known)) => container_end(text, value),
                Some(b'"') => Quoting { backslashes: 0 }.inside(text, value + 1).end,
                _ => continue,
            };
            let is_free = text[value..end].contains(&b' ') || FREE_TEXT.iter().any(|known| is_named(&name, known));
            if is_free && self.masker.level(&name) < Sensitivity::Key {
                free.push(value..end);
                tokens = Tokens::from(text, end + 1);
            }
        }
        self.found.retain(|found| {
            let after = free.partition_point(|range| range.start <= found.range.start);
            after == 0 || free[after - 1].end <= found.range.start
        });
    }
}

fn is_value(text: &[u8], name: &Range<usize>) -> bool {
    text[name.clone()].eq_ignore_ascii_case(b"value") && name_beside_value(text, name.start).is_some()
}

/// Returns the `NAME` in `{"name": "NAME", "value": …}`, given where the second member's name starts.
fn name_beside_value(text: &[u8], name_start: usize) -> Option<&[u8]> {
    let before = text[..name_start - 1 - backslashes_before(text, name_start - 1)].trim_ascii_end();
    let before = before.strip_suffix(b",")?.trim_ascii_end().strip_suffix(b"\"")?;
    Some(&text[string_before(text, before.len())?])
}

fn has_graphql(text: &[u8]) -> bool {
    let start = text.trim_ascii_start();
    let is_bare = start.starts_with(b"{") && !start[1..].trim_ascii_start().starts_with(b"\"");
    is_bare
        || start.starts_with(b"mutation")
        || start.starts_with(b"query")
        || memmem::find(text, b"\"query\"").is_some()
}
