//! Removing one layer of escapes. A function returns `None` if the text has no escape of its kind.

use std::{borrow::Cow, ops::Range};

use super::view::Rewrite;

const ESCAPE_KEY: u8 = 0x1b;
/// Tags and terminal sequences are looked for this far, so that a stray `<` costs no pass over the whole text.
const MAX_TAG_LEN: usize = 1024;
const MAX_SEQUENCE_LEN: usize = 32;

/// What an escape stands for.
enum Meaning {
    Char(char),
    Byte(u8),
    Nothing,
}

/// Appends `text[range]` to `out`, decoded at each of the `marks`. Returns whether any escape was decoded.
fn unescape(
    text: &[u8],
    range: Range<usize>,
    marks: [u8; 2],
    decode: impl Fn(&[u8]) -> Option<(Meaning, usize)>,
    out: &mut Rewrite,
) -> bool {
    let mut copied = range.start;
    for at in memchr::memchr2_iter(marks[0], marks[1], &text[range.clone()]).map(|at| range.start + at) {
        let Some((meaning, length)) = (at >= copied).then(|| decode(&text[at..range.end])).flatten() else { continue };
        out.copy(text, copied..at);
        copied = at + length;
        match meaning {
            Meaning::Char(ch) => out.put(ch.encode_utf8(&mut [0; 4]).as_bytes(), at..copied),
            Meaning::Byte(byte) => out.put(&[byte], at..copied),
            Meaning::Nothing => {}
        }
    }
    out.copy(text, copied..range.end);
    copied > range.start
}

fn unescape_all(text: &[u8], marks: [u8; 2], decode: impl Fn(&[u8]) -> Option<(Meaning, usize)>) -> Option<Rewrite> {
    memchr::memchr2(marks[0], marks[1], text)?;
    let mut out = Rewrite::default();
    unescape(text, 0..text.len(), marks, decode, &mut out).then_some(out)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let add = |sum: u32, digit: &u8| sum.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?);
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

pub(crate) fn json(text: &[u8]) -> Option<Rewrite> {
    unescape_all(text, [b'\\'; 2], |escape| {
        let unit = |at: usize| Some(number(escape.get(at..at + 6)?.strip_prefix(b"\\u")?, 16)? as u16);
        let byte = match *escape.get(1)? {
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            byte @ (b'"' | b'\\' | b'/') => byte,
            _ => {
                let ch = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?;
                let ch = ch.unwrap_or(char::REPLACEMENT_CHARACTER);
                return Some((Meaning::Char(ch), 6 * ch.len_utf16()));
            }
        };
        Some((Meaning::Byte(byte), 2))
    })
}

/// Returns the content of a JSON string without its escapes, whether or not it has any.
pub(crate) fn unescaped(content: &[u8]) -> Cow<'_, [u8]> {
    json(content).map_or(content.into(), |plain| plain.bytes.into())
}

/// Removes a terminal's colour and cursor sequences.
pub(super) fn colours(text: &[u8]) -> Option<Rewrite> {
    unescape_all(text, [ESCAPE_KEY; 2], |escape| {
        let parameters = escape[1..].strip_prefix(b"[")?;
        let end = parameters.iter().take(MAX_SEQUENCE_LEN).position(|byte| (0x40..=0x7e).contains(byte))?;
        Some((Meaning::Nothing, end + 3))
    })
}

/// Removes the tags of XML and HTML, since a word processor splits words across them, and decodes character references.
pub(super) fn markup(text: &[u8]) -> Option<Rewrite> {
    unescape_all(text, [b'<', b'&'], |escape| {
        let near = &escape[..escape.len().min(MAX_TAG_LEN)];
        if escape[0] == b'<' {
            let end = 1 + memchr::memchr2(b'>', b'<', &near[1..])?;
            return (near[end] == b'>' && near[1] != b'!').then_some((Meaning::Nothing, end + 1));
        }
        let end = near.iter().take(MAX_SEQUENCE_LEN).position(|&byte| byte == b';')?;
        let ch = match &near[1..end] {
            b"amp" => '&',
            b"lt" => '<',
            b"gt" => '>',
            b"quot" => '"',
            b"apos" => '\'',
            b"nbsp" => ' ',
            [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
            [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
            _ => return None,
        };
        Some((Meaning::Char(ch), end + 1))
    })
}

fn percent_or_plus(escape: &[u8]) -> Option<(Meaning, usize)> {
    match escape[0] {
        b'+' => Some((Meaning::Byte(b' '), 1)),
        _ => Some((Meaning::Byte(number(escape.get(1..3)?, 16)? as u8), 3)),
    }
}

/// Decodes one name or value of a form.
pub(crate) fn form(text: &[u8]) -> Option<Rewrite> {
    unescape_all(text, [b'%', b'+'], percent_or_plus)
}

/// Gathers the percent-encoded words of `text`, decoded, one to a line. A `+` is a space in a form and itself in a
/// path, so a word that has one is given both ways.
pub(super) fn url_words(text: &[u8]) -> Option<Rewrite> {
    let is_break = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
    let mut out = Rewrite::default();
    let mut end = 0;
    while let Some(at) = memchr::memchr2(b'%', b'+', &text[end..]).map(|at| end + at) {
        let start = text[..at].iter().rposition(is_break).map_or(0, |before| before + 1);
        end = text[at..].iter().position(is_break).map_or(text.len(), |length| at + length);
        let word = &text[start..end];
        let has_percent = memchr::memchr_iter(b'%', word).any(|at| percent_or_plus(&word[at..]).is_some());
        let last_plus = memchr::memrchr(b'+', word);
        let is_form = last_plus.is_some_and(|plus| has_percent || word[..plus].contains(&b'='));
        for (marks, applies) in [([b'%'; 2], has_percent), ([b'%', b'+'], is_form)] {
            if applies {
                unescape(text, start..end, marks, percent_or_plus, &mut out);
                out.put(b"\n", 0..0);
            }
        }
    }
    (!out.bytes.is_empty()).then_some(out)
}
