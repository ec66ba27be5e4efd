//! Parses HTTP/1 bodies: separates content from chunk framing, and finds the last byte.

use super::{Error, Framing, HeadScanner, head::field_slots};
use crate::Part;

#[derive(Clone, Debug)]
pub struct Body {
    state: BodyState,
    /// Bytes so far in the current chunk line.
    line: usize,
    limit: usize,
}

#[derive(Clone, Debug)]
enum BodyState {
    Counted(u64),
    UntilClose,
    SizeStart,
    Size(u64),
    AfterSize(u64),
    Extension(u64),
    SizeLf(u64),
    Chunk(u64),
    ChunkCr,
    ChunkLf,
    Trailers(HeadScanner),
    Done,
}

/// The result of [`Body::advance`]. The first `taken` bytes belong to the body and may be passed on, even when
/// `complete` is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub taken: usize,
    pub complete: Result<bool, Error>,
}

impl Body {
    /// Starts a body. `limit` bounds the size of each chunk line and of the trailer section.
    pub fn new(framing: Framing, limit: usize) -> Self {
        let state = match framing {
            Framing::Length(0) => BodyState::Done,
            Framing::Length(length) => BodyState::Counted(length),
            Framing::Chunked => BodyState::SizeStart,
            Framing::UntilClose => BodyState::UntilClose,
        };
        Self { state, line: 0, limit }
    }

    pub fn ends_by_closing(&self) -> bool {
        matches!(self.state, BodyState::UntilClose)
    }

    /// Consumes what it can from the start of `buffer`, and appends the kind and length of each part to `parts`.
    /// Bytes not taken must be offered again. Only an unfinished trailer section is ever left waiting.
    pub fn advance(&mut self, buffer: &[u8], parts: &mut Vec<(Part, usize)>) -> Progress {
        let mut taken = 0;
        let complete = loop {
            match self.step(&buffer[taken..]) {
                Ok(Some((part, length))) => {
                    taken += length;
                    match parts.last_mut() {
                        Some((last, so_far)) if *last == part => *so_far += length,
                        _ => parts.push((part, length)),
                    }
                }
                Ok(None) => break Ok(matches!(self.state, BodyState::Done)),
                Err(error) => break Err(error),
            }
        };
        Progress { taken, complete }
    }

    fn step(&mut self, rest: &[u8]) -> Result<Option<(Part, usize)>, Error> {
        let Some(&byte) = rest.first() else { return Ok(None) };
        let up_to = |left: u64| usize::try_from(left).map_or(rest.len(), |left| left.min(rest.len()));
        let (next, part, length) = match &mut self.state {
            BodyState::Done => return Ok(None),
            BodyState::UntilClose => (BodyState::UntilClose, Part::Body, rest.len()),
            &mut BodyState::Counted(left) => match left - up_to(left) as u64 {
                0 => (BodyState::Done, Part::Body, up_to(left)),
                left => (BodyState::Counted(left), Part::Body, rest.len()),
            },
            &mut BodyState::Chunk(left) => match left - up_to(left) as u64 {
                0 => (BodyState::ChunkCr, Part::Body, up_to(left)),
                left => (BodyState::Chunk(left), Part::Body, rest.len()),
            },
            BodyState::Trailers(scanner) => {
                let Some(length) = scanner.blank_line(rest, self.limit)? else { return Ok(None) };
                httparse::parse_headers(&rest[..length], &mut field_slots(&rest[..length]))?;
                (BodyState::Done, Part::Trailers, length)
            }
            _ => (self.after_framing_byte(byte)?, Part::Framing, 1),
        };
        self.state = next;
        Ok(Some((part, length)))
    }

    /// Returns the next state. Line ends must be CRLF, because parsers that disagree over a bare LF can be made to see
    /// two different requests.
    fn after_framing_byte(&mut self, byte: u8) -> Result<BodyState, Error> {
        self.line = if byte == b'\n' { 0 } else { self.line + 1 };
        if self.line > self.limit {
            return Err(Error::TooLarge(self.limit));
        }
        let digit = char::from(byte).to_digit(16).map(u64::from);
        Ok(match (&self.state, byte, digit) {
            (BodyState::SizeStart, _, Some(digit)) => BodyState::Size(digit),
            (&BodyState::Size(size), _, Some(digit)) => {
                BodyState::Size(size.checked_mul(16).ok_or(Error::Ambiguous("a chunk size overflows"))? + digit)
            }
            (&(BodyState::Size(size) | BodyState::AfterSize(size)), b' ' | b'\t', _) => BodyState::AfterSize(size),
            (&(BodyState::Size(size) | BodyState::AfterSize(size)), b';', _) => BodyState::Extension(size),
            (&(BodyState::Size(size) | BodyState::AfterSize(size) | BodyState::Extension(size)), b'\r', _) => {
                BodyState::SizeLf(size)
            }
            (&BodyState::Extension(size), b'\t' | 0x20..=0x7e | 0x80.., _) => BodyState::Extension(size),
            (BodyState::SizeLf(0), b'\n', _) => BodyState::Trailers(HeadScanner::for_trailers()),
            (&BodyState::SizeLf(size), b'\n', _) => BodyState::Chunk(size),
            (BodyState::ChunkCr, b'\r', _) => BodyState::ChunkLf,
            (BodyState::ChunkLf, b'\n', _) => BodyState::SizeStart,
            (BodyState::ChunkCr | BodyState::ChunkLf, ..) => {
                return Err(Error::Ambiguous("a chunk does not end in CRLF"));
            }
            _ => return Err(Error::Ambiguous("a chunk size line is invalid")),
        })
    }
}
