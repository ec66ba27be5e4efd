//! Finding given texts in a view.

use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::{
    fold::{fold, fold_with_places},
    view::View,
    walk::each_view,
};
use crate::names::{Sensitivity, classify};

/// A value of only letters or only digits, and no longer than this, also occurs where it is no secret.
const MAX_WORD_LEN: usize = 15;
/// How far before such a value a credential's name is looked for.
const NAME_DISTANCE: usize = 40;

/// Texts to look for.
#[derive(Clone)]
pub struct Matcher {
    patterns: AhoCorasick,
    is_exact: bool,
}

impl Matcher {
    /// Matches `texts` in any case, normal form and spacing. `None` if one is blank, and so would be found everywhere.
    pub fn new(texts: &[String]) -> Option<Self> {
        let folded: Vec<String> = texts.iter().map(|text| fold(text.as_bytes())).collect();
        Self::of(&folded, false)
    }

    /// Matches the values of secrets exactly. A value that is an ordinary word counts only where it is used as a
    /// credential, so that a password such as `postgres` does not match every chat about that database.
    pub fn exact(values: &[String]) -> Option<Self> {
        Self::of(values, true)
    }

    fn of(patterns: &[String], is_exact: bool) -> Option<Self> {
        if patterns.iter().any(String::is_empty) {
            return None;
        }
        Some(Self { patterns: AhoCorasick::new(patterns).ok()?, is_exact })
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.patterns_len() == 0
    }

    /// Returns whether any of the texts is in any view of `bytes`.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let mut is_found = false;
        each_view(bytes, "", |view| is_found = is_found || self.is_in_view(view));
        is_found
    }

    pub fn is_in_view(&self, view: &View<'_>) -> bool {
        match self.is_exact {
            _ if self.is_empty() => false,
            true => self.exact_matches(view.bytes).next().is_some(),
            false => self.patterns.is_match(&fold(view.bytes)),
        }
    }

    /// Visits each match in `view`, as the number of its text and its range. Overlapping matches count too.
    pub fn each_match(&self, view: &View<'_>, mut visit: impl FnMut(usize, Range<usize>)) {
        if self.is_exact {
            return self.exact_matches(view.bytes).for_each(|(number, range)| visit(number, range));
        }
        let (folded, place) = fold_with_places(view.bytes);
        for found in self.patterns.find_overlapping_iter(&folded) {
            if let Some(range) = place(found.range()) {
                visit(found.pattern().as_usize(), range);
            }
        }
    }

    fn exact_matches(&self, text: &[u8]) -> impl Iterator<Item = (usize, Range<usize>)> {
        let matches =
            self.patterns.find_overlapping_iter(text).map(|found| (found.pattern().as_usize(), found.range()));
        matches.filter(|(_, range)| !is_word(&text[range.clone()]) || is_used_as_credential(text, range))
    }
}

fn is_word(value: &[u8]) -> bool {
    let is_cased_as_word = value[1..].iter().all(u8::is_ascii_lowercase) && value[0].is_ascii_alphabetic();
    value.len() <= MAX_WORD_LEN && (is_cased_as_word || value.iter().all(u8::is_ascii_digit))
}

/// Returns whether `range` is a URL's password, or follows a credential's name as in `DB_PASS=x` or `password is x`.
fn is_used_as_credential(text: &[u8], range: &Range<usize>) -> bool {
    let before = &text[range.start.saturating_sub(NAME_DISTANCE)..range.start];
    let after = &text[range.end..];
    if before.last().into_iter().chain(after.first()).any(u8::is_ascii_alphanumeric) {
        return false;
    }
    let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let mut words = before.rsplit(|byte| !is_of_name(byte)).filter(|word| !matches!(*word, b"" | b"is" | b"was"));
    let is_named = |name: &[u8]| name == b"-p" || classify(name) >= Sensitivity::Key;
    (before.ends_with(b":") && after.starts_with(b"@")) || words.next().is_some_and(is_named)
}
