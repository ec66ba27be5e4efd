//! Texts that a model's API has cut into tokens.
//!
//! No vendor is assumed. The strings under one name are joined across a whole stream, and again for each `index`,
//! since the choices and tool calls of one answer can arrive in turns.

use std::{collections::BTreeMap, ops::Range};

use memchr::memmem;

use super::{escapes::unescaped, view::Rewrite};
use crate::json::lex::{Token, Tokens, container_end};

/// The members that spell a text out again as token ids or bytes.
const TOKEN_LISTS: [&[u8]; 3] = [b"context", b"logprobs", b"logprobsResult"];
/// Goes between two joined texts, so that no phrase or key seems to run from one into the next.
const SEPARATOR: &[u8] = b"\n\"\n";

/// A member's name, and the latest `index` if the strings are joined for each.
type Group<'a> = (&'a [u8], Option<&'a [u8]>);

/// Returns the joined strings, still escaped, or `None` if `text` is not a series of JSON documents.
pub(super) fn joined(text: &[u8]) -> Option<Rewrite> {
    let has = |mark: &[u8]| memmem::find(text, mark).is_some();
    let is_one_document =
        text.trim_ascii_start().starts_with(b"{") && ![&b"}\n{"[..], b"}\r\n{", b"}{", b"\x1e{"].into_iter().any(has);
    if is_one_document || !has(b"\":") && !has(b"\" :") {
        return None;
    }
    let mut groups: BTreeMap<Group<'_>, Vec<Range<u32>>> = BTreeMap::new();
    let mut name: &[u8] = b"";
    let mut index: &[u8] = b"0";
    let mut has_several_indexes = false;
    for token in Tokens::new(text) {
        match token {
            Token::Name(range, value) => {
                name = &text[range];
                if name.ends_with(b"index") {
                    let digits = text[value..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                    index = &text[value..value + digits];
                    has_several_indexes |= index != b"0";
                }
            }
            Token::String(range) if !range.is_empty() => {
                for group in [(name, None), (name, Some(index))] {
                    groups.entry(group).or_default().push(range.start as u32..range.end as u32);
                }
            }
            _ => {}
        }
    }
    let mut joined = Rewrite::default();
    for ((_, index), strings) in groups {
        if strings.len() > 1 && (index.is_none() || has_several_indexes) {
            strings.into_iter().for_each(|range| joined.copy(text, range.start as usize..range.end as usize));
            joined.put(SEPARATOR, 0..0);
        }
    }
    (!joined.bytes.is_empty()).then_some(joined)
}

/// Returns the range inside each list of token ids or probabilities in `text`.
pub fn token_lists(text: &[u8]) -> Vec<Range<usize>> {
    let mut lists: Vec<Range<usize>> = Vec::new();
    for token in Tokens::new(text) {
        if let Token::Name(name, value) = token
            && lists.last().is_none_or(|last| last.end <= value)
            && matches!(text.get(value), Some(b'[' | b'{'))
            && TOKEN_LISTS.contains(&&*unescaped(&text[name]))
        {
            let inside = value + 1..container_end(text, value);
            if !inside.is_empty() {
                lists.push(inside);
            }
        }
    }
    lists
}
