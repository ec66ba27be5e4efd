//! Finds the strings and brackets of JSON, with their offsets. The lexer never fails, even on truncated or broken JSON.

use std::ops::Range;

pub(crate) enum Token {
    /// The content of a member's name, and the offset where the member's value starts.
    Name(Range<usize>, usize),
    /// The content of any other string.
    String(Range<usize>),
    Open,
    /// A closing bracket, and its offset.
    Close(usize),
}

pub(crate) struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self::from(text, 0)
    }

    pub fn from(text: &'a [u8], at: usize) -> Self {
        Self { text, at }
    }
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let text = self.text;
        let found = self.at + text.get(self.at..)?.iter().position(|byte| b"\"{}[]".contains(byte))?;
        self.at = found + 1;
        Some(match text[found] {
            b'{' | b'[' => Token::Open,
            b'}' | b']' => Token::Close(found),
            _ => {
                let inside = found + 1..string_end(text, found + 1);
                self.at = inside.end + 1;
                match text.get(self.at..).and_then(|rest| rest.trim_ascii_start().strip_prefix(b":")) {
                    Some(value) => Token::Name(inside, text.len() - value.trim_ascii_start().len()),
                    None => Token::String(inside),
                }
            }
        })
    }
}

/// Returns the end of the string content that starts at `at`. A line end also ends a string, so a stray quote spoils
/// only one line.
fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest)) {
        if text[at + found] != b'\\' {
            return at + found;
        }
        at += found + 2;
    }
    text.len()
}

/// Returns the offset of the bracket that closes the one at `open`, or else the end of the text.
pub(crate) fn container_end(text: &[u8], open: usize) -> usize {
    let mut depth = 0;
    for token in Tokens::from(text, open) {
        match token {
            Token::Open => depth += 1,
            Token::Close(at) if depth <= 1 => return at,
            Token::Close(_) => depth -= 1,
            _ => {}
        }
    }
    text.len()
}
