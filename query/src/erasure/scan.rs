//! Looking for texts in bytes of any length, in any case and spacing, and through the escapes of JSON and URLs.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use memchr::memmem::Finder;
use unicode_normalization::UnicodeNormalization;

use crate::words::{fold, fold_letter, is_space};

/// How many bytes are folded at once.
const STEP: usize = 64 << 10;
/// The longest escape: a surrogate pair, as `\ud83d\ude00`.
const LONGEST_ESCAPE: usize = 12;

/// The texts to look for, folded.
pub(super) struct Needles {
    finders: Vec<Finder<'static>>,
    longest: usize,
}

/// A search that is fed its bytes piece by piece. A text may lie across any number of pieces.
#[derive(Clone)]
pub(super) struct Scan<'a> {
    needles: &'a Needles,
    window: Window,
    is_found: bool,
    /// The escapes that have not been met yet. Until one is, decoding it would change nothing.
    unmet: Vec<Escapes>,
    /// The same search through the decoded bytes, for each kind of escape that has been met.
    decoded: Vec<Decoded<'a>>,
}

/// The end of the folded text so far.
#[derive(Clone, Default)]
struct Window {
    folded: Vec<u8>,
    /// The start of a character whose rest is still to come.
    unfinished: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Escapes {
    Json,
    /// A tool call's arguments are JSON inside a JSON string.
    InnerJson,
    Url,
    /// The text is encoded as a URL, with `+` for a space.
    Form,
}

#[derive(Clone)]
struct Decoded<'a> {
    escapes: Escapes,
    /// The start of what may be an escape.
    unfinished: Vec<u8>,
    scan: Scan<'a>,
}

impl Needles {
    /// `None` if one of them is blank, and so would be found everywhere.
    pub fn new(texts: &[String]) -> Option<Self> {
        // An accented letter can be written as one character or as two, and both look the same.
        let spellings = texts.iter().flat_map(|text| [text.clone(), text.nfc().collect(), text.nfd().collect()]);
        let folded: BTreeSet<String> = spellings.map(|text| fold(&text)).collect();
        if folded.iter().any(String::is_empty) {
            return None;
        }
        let finders = folded.iter().map(|text| Finder::new(text).into_owned()).collect();
        Some(Self { finders, longest: folded.iter().map(String::len).max().unwrap_or(0) })
    }

    pub fn is_empty(&self) -> bool {
        self.finders.is_empty()
    }

    pub fn scan(&self) -> Scan<'_> {
        let unmet = vec![Escapes::Json, Escapes::Url, Escapes::Form];
        Scan { needles: self, window: Window::default(), is_found: false, unmet, decoded: Vec::new() }
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        if self.is_empty() {
            return false;
        }
        let mut scan = self.scan();
        scan.push(bytes);
        scan.finish()
    }
}

impl Scan<'_> {
    pub fn push(&mut self, bytes: &[u8]) {
        for step in bytes.chunks(STEP) {
            if self.is_found {
                return;
            }
            self.start_decoding_for(step);
            for decoded in &mut self.decoded {
                decoded.push(step, false);
                self.is_found |= decoded.scan.is_found;
            }
            self.window.push(step);
            let folded = &mut self.window.folded;
            self.is_found |= self.needles.finders.iter().any(|finder| finder.find(folded).is_some());
            folded.drain(..folded.len().saturating_sub(self.needles.longest));
        }
    }

    /// Whether any text was found.
    pub fn finish(self) -> bool {
        let finish = |mut decoded: Decoded<'_>| {
            decoded.push(&[], true);
            decoded.scan.finish()
        };
        self.is_found || self.decoded.into_iter().any(finish)
    }

    fn start_decoding_for(&mut self, bytes: &[u8]) {
        let met = self.unmet.extract_if(.., |escapes| escapes.next_in(bytes).is_some());
        for escapes in met {
            let unmet = if escapes == Escapes::Json { vec![Escapes::InnerJson] } else { Vec::new() };
            let window = self.window.clone();
            let scan = Scan { needles: self.needles, window, is_found: false, unmet, decoded: Vec::new() };
            self.decoded.push(Decoded { escapes, unfinished: Vec::new(), scan });
        }
    }
}

impl Write for Scan<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Window {
    /// Folds as [`fold`] does. Bytes that are not UTF-8 become the character that commands print for them.
    fn push(&mut self, bytes: &[u8]) {
        let mut all = std::mem::take(&mut self.unfinished);
        all.extend_from_slice(bytes);
        let mut chunks = all.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            for letter in chunk.valid().chars() {
                self.push_letter(letter);
            }
            if chunks.peek().is_none() {
                self.unfinished = chunk.invalid().into();
            } else {
                self.folded.extend_from_slice("\u{fffd}".as_bytes());
            }
        }
    }

    fn push_letter(&mut self, letter: char) {
        if letter.is_ascii_graphic() {
            self.folded.push((letter as u8).to_ascii_lowercase());
        } else if !is_space(letter) {
            for lower in fold_letter(letter) {
                self.folded.extend_from_slice(lower.encode_utf8(&mut [0; 4]).as_bytes());
            }
        } else if self.folded.last() != Some(&b' ') {
            self.folded.push(b' ');
        }
    }
}

impl Decoded<'_> {
    fn push(&mut self, bytes: &[u8], is_last: bool) {
        let mut all = std::mem::take(&mut self.unfinished);
        all.extend_from_slice(bytes);
        let mut rest = &all[..];
        let mut plain = Vec::with_capacity(all.len());
        while let Some(at) = self.escapes.next_in(rest) {
            plain.extend_from_slice(&rest[..at]);
            rest = &rest[at..];
            if rest.len() < LONGEST_ESCAPE && !is_last {
                self.unfinished = std::mem::take(&mut rest).into();
            } else {
                rest = &rest[self.escapes.decode(rest, &mut plain)..];
            }
        }
        plain.extend_from_slice(rest);
        self.scan.push(&plain);
    }
}

impl Escapes {
    fn next_in(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Json | Self::InnerJson => memchr::memchr(b'\\', bytes),
            Self::Url => memchr::memchr(b'%', bytes),
            Self::Form => memchr::memchr2(b'%', b'+', bytes),
        }
    }

    /// Decodes the escape that `bytes` start with, and returns its length. What is no escape stands for itself.
    fn decode(self, bytes: &[u8], out: &mut Vec<u8>) -> usize {
        let hex = |range: std::ops::Range<usize>| u16::from_str_radix(str::from_utf8(bytes.get(range)?).ok()?, 16).ok();
        let (byte, length) = match *bytes {
            [b'+', ..] => (b' ', 1),
            [b'%', ..] => hex(1..3).map_or((b'%', 1), |byte| (byte as u8, 3)),
            [_, b'b' | b'f' | b'n' | b'r' | b't', ..] => (b' ', 2),
            [_, byte @ (b'"' | b'\\' | b'/'), ..] => (byte, 2),
            [_, b'u', ..] => {
                let second = hex(8..12).filter(|_| bytes[6..8] == *b"\\u");
                let units = hex(2..6).map(|first| [Some(first), second]).into_iter().flatten().flatten();
                let Some(decoded) = char::decode_utf16(units).next() else {
                    out.push(b'\\');
                    return 1;
                };
                let letter = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
                out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                return 6 * letter.len_utf16();
            }
            _ => (b'\\', 1),
        };
        out.push(byte);
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str, bytes: &[u8]) -> bool {
        let needles = Needles::new(&[text.into()]).unwrap();
        let in_steps = |step: usize| {
            let mut scan = needles.scan();
            bytes.chunks(step).for_each(|piece| scan.push(piece));
            scan.finish()
        };
        assert!((1..=bytes.len()).all(|step| in_steps(step) == in_steps(1)), "{text}");
        in_steps(1)
    }

    #[test]
    fn a_text_is_found_in_each_spelling_wherever_the_bytes_are_split() {
        let text = "Größe \"a+b\" 😀/";
        for spelling in [
            &b"\xff GR\xc3\x96\xc3\x9fE \r\n\t \"A+B\" \xf0\x9f\x98\x80/"[..],
            br#"{"a":"\u0047r\u00F6\u00dfe\n\"a+b\" \ud83d\ude00\/"}"#,
            br#""{\"a\":\"Gr\\u00f6\\u00dfe \\\"a+b\\\" \\ud83d\\ude00/\"}""#,
            b"/Gr%C3%B6%c3%9Fe%20%22a+b%22%20%F0%9F%98%80%2F",
            b"q=Gr%C3%B6%C3%9Fe+%22a%2Bb%22+%F0%9F%98%80%2F",
        ] {
            assert!(found(text, spelling), "{}", String::from_utf8_lossy(spelling));
        }
    }

    #[test]
    fn what_only_looks_alike_is_not_found() {
        for bytes in [&b"the rapist"[..], b"thera\xffpist", br"ther\\u0061pis", b"therapis%", br"therapis\u00"] {
            assert!(!found("therapist", bytes));
        }
        assert!(Needles::new(&[" \u{1}".into()]).is_none());
    }
}
