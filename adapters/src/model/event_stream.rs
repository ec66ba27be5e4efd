//! AWS's binary event stream, turned into JSON documents as it is read.
//!
//! A frame is its length, the length of its headers, a checksum, the headers, a payload and another checksum.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::Value;

use super::body::{Body, Bytes};
use crate::http::coding;

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// AWS's own limit on a frame. Because of the limit a stream starts with a zero byte, which JSON never does.
const MAX_FRAME_LEN: usize = (1 << 24) - 1;

struct FrameDecoder<R> {
    frames: R,
    unread: Cursor<Vec<u8>>,
}

/// The payload of an event that wraps a model's own JSON.
#[derive(Deserialize)]
struct Chunk {
    bytes: String,
}

/// Decodes `body` and converts its frames to JSON. A body that is not an event stream is only decoded.
pub(super) fn unframed(body: Body<'_>) -> io::Result<Body<'_>> {
    let mut plain = BufReader::new(coding::decode(body.bytes.into_reader(), body.codings)?);
    let stream: Box<dyn Read> = match plain.fill_buf()? {
        [0, ..] => Box::new(FrameDecoder { frames: plain, unread: Cursor::default() }),
        _ => Box::new(plain),
    };
    Ok(Body { bytes: Bytes::Stream(stream), codings: &[] })
}

impl<R: BufRead> Read for FrameDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_used_up = self.unread.position() == self.unread.get_ref().len() as u64;
        if is_used_up && !self.frames.fill_buf()?.is_empty() {
            self.unread = Cursor::new(next_document(&mut self.frames)?);
        }
        self.unread.read(buffer)
    }
}

fn damaged() -> io::Error {
    io::Error::other("a frame of its event stream is damaged")
}

/// Verifies the checksum at the end of `bytes`, and returns the bytes before it.
fn checked(bytes: &[u8]) -> io::Result<&[u8]> {
    let (covered, sum) = bytes.split_last_chunk::<CHECKSUM>().ok_or_else(damaged)?;
    if crc32fast::hash(covered).to_be_bytes() == *sum { Ok(covered) } else { Err(damaged()) }
}

/// Reads one frame as JSON. A chunk gives the document that it wraps, an exception goes under `error`, and any other
/// event goes under its name.
fn next_document(frames: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; PRELUDE];
    frames.read_exact(&mut frame)?;
    checked(&frame)?;
    let [length, headers_length] = [0, 4].map(|at| u32::from_be_bytes(std::array::from_fn(|n| frame[at + n])) as usize);
    if !(PRELUDE + CHECKSUM..=MAX_FRAME_LEN).contains(&length) {
        return Err(damaged());
    }
    frame.resize(length, 0);
    frames.read_exact(&mut frame[PRELUDE..])?;
    let (headers, payload) = checked(&frame)?[PRELUDE..].split_at_checked(headers_length).ok_or_else(damaged)?;

    let mut document = match header(headers, ":event-type") {
        Some("chunk") => {
            BASE64_STANDARD.decode(serde_json::from_slice::<Chunk>(payload)?.bytes).map_err(|_| damaged())?
        }
        Some(name) => under(name, payload),
        None if payload.is_empty() => {
            under("error", Value::from(header(headers, ":error-message").unwrap_or("error")).to_string().as_bytes())
        }
        None => under("error", payload),
    };
    document.push(b'\n');
    Ok(document)
}

fn under(name: &str, payload: &[u8]) -> Vec<u8> {
    let payload = if payload.is_empty() { b"{}" } else { payload };
    [b"{", Value::from(name).to_string().as_bytes(), b":", payload, b"}"].concat()
}

/// Returns the value of the frame's header `wanted`, if the value is text.
fn header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a str> {
    loop {
        let name_length = *headers.split_off_first()?;
        let name = headers.split_off(..usize::from(name_length))?;
        // The type of a value says how long it is, or that its length follows.
        let length = match headers.split_off_first()? {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            9 => 16,
            _ => usize::from(u16::from_be_bytes(headers.split_off(..2)?.try_into().ok()?)),
        };
        let value = headers.split_off(..length)?;
        if name == wanted.as_bytes() {
            return str::from_utf8(value).ok();
        }
    }
}
