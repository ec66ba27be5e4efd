//! Folds away the differences that a person ignores when reading: case, Unicode normalisation and spacing.

use std::{iter::once, ops::Range};

use caseless::Caseless;
use unicode_normalization::{IsNormalized, UnicodeNormalization, char::canonical_combining_class, is_nfc_quick};

use super::view::Rewrite;

/// The characters that take no room: the soft hyphen, the zero-width space, the word joiner and the byte order mark.
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// Returns `text` in one case and one normal form, with each run of spaces and control characters as one space.
pub fn fold(text: &[u8]) -> String {
    let mut folded = Vec::with_capacity(text.len());
    each_folded(text, |bytes, _| folded.extend_from_slice(bytes));
    folded.pop_if(|last| *last == b' ');
    String::from_utf8(folded).unwrap_or_default()
}

/// Folds as [`fold`] does, and also returns a function from a range of the result to its range in `text`.
pub fn fold_with_places(text: &[u8]) -> (String, impl Fn(Range<usize>) -> Option<Range<usize>> + use<>) {
    let mut folded = Rewrite::default();
    each_folded(text, |bytes, source| folded.put(bytes, source));
    (String::from_utf8(std::mem::take(&mut folded.bytes)).unwrap_or_default(), move |range| folded.span(range))
}

fn is_space(ch: char) -> bool {
    ch.is_whitespace() || ch.is_control()
}

/// Returns whether `ch` may merge with the character before it, as an accent or a Korean vowel does.
fn attaches(ch: char) -> bool {
    !ch.is_ascii() && (canonical_combining_class(ch) != 0 || is_nfc_quick(once(ch)) == IsNormalized::Maybe)
}

/// Gives each folded stretch with its range in `text`. Invalid UTF-8 becomes the character that commands print for it.
fn each_folded(text: &[u8], mut put: impl FnMut(&[u8], Range<usize>)) {
    let mut at = 0;
    let mut follows_space = true;
    let mut folded = Vec::new();
    for chunk in text.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some(first) = rest.chars().next() {
            folded.clear();
            let length = match plain_run(rest.as_bytes(), follows_space) {
                0 if is_space(first) => {
                    if !follows_space {
                        folded.push(b' ');
                    }
                    first.len_utf8()
                }
                0 if INVISIBLE.contains(&first) => first.len_utf8(),
                0 => fold_letter(rest, &mut folded),
                length => {
                    folded.extend(rest.bytes().take(length).map(|byte| byte.max(b' ').to_ascii_lowercase()));
                    length
                }
            };
            follows_space = folded.last().map_or(follows_space, |last| *last == b' ');
            put(&folded, at..at + length);
            at += length;
            rest = &rest[length..];
        }
        if !chunk.invalid().is_empty() {
            put("\u{fffd}".as_bytes(), at..at + chunk.invalid().len());
            at += chunk.invalid().len();
            follows_space = false;
        }
    }
}

/// Returns the length of the ASCII at the start of `text` that folds byte for byte. Most texts are nearly all such.
fn plain_run(text: &[u8], mut follows_space: bool) -> usize {
    let ends_run = |&byte: &u8| {
        let is_second_space = std::mem::replace(&mut follows_space, byte <= b' ') & (byte <= b' ');
        is_second_space | (byte >= 0x7f)
    };
    match text.iter().position(ends_run) {
        // An accent may follow the last letter.
        Some(end) if !text[end].is_ascii() => end.saturating_sub(1),
        Some(end) => end,
        None => text.len(),
    }
}

/// Folds the first letter of `text` together with its accents, and returns their length.
fn fold_letter(text: &str, folded: &mut Vec<u8>) -> usize {
    let length = text.char_indices().skip(1).find(|(_, ch)| !attaches(*ch)).map_or(text.len(), |(at, _)| at);
    for ch in text[..length].nfkd().default_case_fold().nfc() {
        folded.extend_from_slice(ch.encode_utf8(&mut [0; 4]).as_bytes());
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_read_alike_fold_alike() {
        for spellings in [
            ["zoë müller", " ZOE\u{308} \r\n\tMU\u{308}LLER ", "Zo\u{200b}ë\u{a0}Mül\u{ad}ler"],
            ["grösse fi", "GRÖẞE ﬁ", "Größe\u{7f} ＦＩ"],
            ["σοφόσ 한", "ΣΟΦΌΣ 한", "σοφός \u{1112}\u{1161}\u{11ab}"],
        ] {
            assert_eq!(spellings.map(|text| fold(text.as_bytes())), [spellings[0]; 3]);
        }
        assert!(!fold("Rene\u{301}".as_bytes()).contains("rene"));
    }
}
