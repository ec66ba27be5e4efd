//! Telling generated values from what people write.

use crate::names::split_words;

/// A generated value has a stretch at least this long without a separator.
const MIN_STRETCH_LEN: usize = 8;
const MIN_DISTINCT: u32 = 5;
const MAX_WORD_LEN: usize = 15;
/// The texts that manuals and tests write where a key would be.
const PLACEHOLDERS: [&[u8]; 4] = [b"example", b"xxxxxx", b"abcdefgh", b"12345678"];

/// Returns whether `byte` can be part of a key. Keys are written in base64 or a subset, sometimes with dots.
pub(crate) fn is_key_byte(byte: u8) -> bool {
    const KEY_BYTES: [bool; 256] = {
        let mut table = [false; 256];
        let mut byte = 0u8;
        while byte < 128 {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'-'..=b'/' | b'_' | b'+' | b'=' | b'~');
            byte += 1;
        }
        table
    };
    KEY_BYTES[usize::from(byte)]
}

fn stretches(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let distinct = |stretch: &[u8]| stretch.iter().fold(0u128, |seen, byte| seen | 1 << byte).count_ones();
    let stretches = value.split(|byte| !byte.is_ascii_alphanumeric());
    stretches.filter(move |stretch| stretch.len() >= MIN_STRETCH_LEN && distinct(stretch) >= MIN_DISTINCT)
}

/// Returns whether `value` only shows what a key looks like.
pub(crate) fn is_placeholder(value: &[u8]) -> bool {
    let lower = value.to_ascii_lowercase();
    PLACEHOLDERS.iter().any(|mark| memchr::memmem::find(&lower, mark).is_some())
}

/// Returns whether some part of `value` looks generated, and not like words, numbers or a name in a program.
pub(crate) fn is_random(value: &[u8]) -> bool {
    stretches(value).any(|stretch| stretch.iter().any(u8::is_ascii_alphabetic) && !is_mostly_words(stretch))
}

pub(crate) fn has_long_stretch(value: &[u8]) -> bool {
    stretches(value).any(|stretch| stretch.len() > MAX_WORD_LEN)
}

pub(crate) fn is_uuid_or_hash(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
}

fn is_mostly_words(stretch: &[u8]) -> bool {
    let runs = stretch.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let numbers = runs.filter(|run| run[0].is_ascii_digit()).count();
    let in_words: usize = split_words(stretch).filter(|word| can_be_spoken(word)).map(<[u8]>::len).sum();
    numbers <= 1 && in_words * 3 >= stretch.len() * 2
}

fn can_be_spoken(word: &[u8]) -> bool {
    let is_vowel = |byte: &u8| b"aeiouy".contains(&byte.to_ascii_lowercase());
    let vowels = word.iter().filter(|byte| is_vowel(byte)).count();
    (2..=MAX_WORD_LEN).contains(&word.len())
        && vowels * 6 >= word.len()
        && word.split(is_vowel).all(|run| run.len() <= 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_people_write_is_not_random() {
        for value in [
            "os.environ.get",
            "invalid_credentials",
            "AuthGateway.enroll",
            "gpt-4o-mini-2024-07-18",
            "getBase64EncodedString",
            "1700000000000",
            "your-api-key-goes-here",
            "aaaaaaaaaaaaaaaa",
        ] {
            assert!(!is_random(value.as_bytes()), "{value}");
        }
    }
}
