//! The framing artifact, which turns a head and a body back into the bytes that crossed the socket.
//!
//! The artifact has one line for each read from the socket. A line is a JSON array: the microseconds since the exchange
//! began, then what arrived, in order. `null` stands for the head, a number for that many bytes of the body, and a
//! string for itself, one character to a byte.

use std::io::{self, BufRead, Read, Write};

use serde::Deserialize;

/// The limit on a line of the artifact. A line describes one read, so real lines are far shorter.
const MAX_LINE_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Piece {
    Head,
    Body(u64),
    Literal(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub after_micros: u64,
    pub pieces: Vec<Piece>,
}

/// Writes one line of the artifact.
pub struct Line<'a>(&'a mut Vec<u8>);

impl<'a> Line<'a> {
    pub fn begin(out: &'a mut Vec<u8>, after_micros: u64) -> Self {
        out.push(b'[');
        out.extend_from_slice(itoa::Buffer::new().format(after_micros).as_bytes());
        Self(out)
    }

    pub fn head(&mut self) {
        self.0.extend_from_slice(b",null");
    }

    pub fn body(&mut self, count: usize) {
        self.0.push(b',');
        self.0.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
    }

    pub fn literal(&mut self, bytes: &[u8]) {
        self.0.push(b',');
        let text: String = bytes.iter().copied().map(char::from).collect();
        serde_json::to_writer(&mut *self.0, &text).expect("a string encodes into a Vec");
    }

    pub fn end(self) {
        self.0.extend_from_slice(b"]\n");
    }
}

pub fn arrivals(mut framing: impl BufRead) -> impl Iterator<Item = io::Result<Arrival>> {
    std::iter::from_fn(move || next_arrival(&mut framing).transpose())
}

fn next_arrival(framing: &mut impl BufRead) -> io::Result<Option<Arrival>> {
    let mut line = Vec::new();
    match framing.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
        0 => return Ok(None),
        MAX_LINE_BYTES => {
            let limit = MAX_LINE_BYTES >> 20;
            return Err(io::Error::other(format!("a line of the framing is over the limit of {limit} MiB")));
        }
        _ => {}
    }
    let mut pieces = serde_json::from_slice::<Vec<Piece>>(&line)?.into_iter();
    match pieces.next() {
        Some(Piece::Body(after_micros)) => Ok(Some(Arrival { after_micros, pieces: pieces.collect() })),
        _ => Err(io::Error::other("a line of the framing does not start with a time")),
    }
}

impl Arrival {
    /// Writes the bytes of this read as they crossed the socket, taking the body's share from `body`.
    pub fn write(&self, head: &[u8], body: &mut dyn Read, out: &mut dyn Write) -> io::Result<()> {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Head => out.write_all(head),
            Piece::Body(count) if io::copy(&mut body.take(*count), out)? == *count => Ok(()),
            Piece::Body(_) => Err(io::Error::other("the body is shorter than its framing says")),
            Piece::Literal(text) => out.write_all(&text.chars().map(|ch| ch as u8).collect::<Vec<_>>()),
        })
    }
}

/// Writes the whole message. A message with no framing is its head followed by its body.
pub fn rebuild(head: &[u8], body: &mut dyn Read, framing: Option<impl BufRead>, out: &mut dyn Write) -> io::Result<()> {
    match framing {
        Some(framing) => arrivals(framing).try_for_each(|arrival| arrival?.write(head, body, out)),
        None => out.write_all(head).and_then(|()| io::copy(body, out).map(drop)),
    }
}

/// Rewrites `framing` for a body that masking has made `body_len` bytes long. All of the body comes with its last read,
/// since the sizes of its parts would tell how long the masked values were.
pub fn refit(
    framing: impl BufRead,
    old_len: u64,
    body_len: u64,
    mask_trailers: impl Fn(&[u8]) -> Vec<u8>,
    mut write: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut old_end = 0;
    let mut has_head = false;
    let mut is_chunked = false;
    let mut out = Vec::new();
    for arrival in arrivals(framing) {
        let Arrival { after_micros, pieces } = arrival?;
        out.clear();
        let mut line = Line::begin(&mut out, after_micros);
        for piece in pieces {
            match piece {
                Piece::Head => {
                    has_head = true;
                    line.head();
                }
                Piece::Literal(_) if has_head && old_end < old_len => is_chunked = true,
                Piece::Literal(text) => line.literal(&mask_trailers(&Vec::from_iter(text.chars().map(|ch| ch as u8)))),
                Piece::Body(count) => {
                    old_end += count;
                    if count > 0 && old_end == old_len {
                        if is_chunked {
                            line.literal(format!("{body_len:x}\r\n").as_bytes());
                        }
                        line.body(body_len as usize);
                    }
                }
            }
        }
        line.end();
        write(&out);
    }
    Ok(())
}
