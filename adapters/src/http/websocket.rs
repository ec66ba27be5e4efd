//! WebSocket messages (RFC 6455, with RFC 7692's compression), read from one direction's kept bytes.

use flate2::{Decompress, FlushDecompress, Status};

/// The maximum size of a message, both before and after decompression.
const MAX_MESSAGE: usize = 64 << 20;
/// The end of a deflate block, which senders leave out.
const BLOCK_END: [u8; 4] = [0, 0, 0xff, 0xff];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// `text`, `binary`, `close`, `ping` or `pong`.
    pub kind: &'static str,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("these bytes are not WebSocket frames")]
    Invalid,
    #[error("a message is over the limit of {} MiB", MAX_MESSAGE >> 20)]
    TooLarge,
}

pub struct Decoder {
    buffer: Vec<u8>,
    taken: usize,
    /// The fragments so far, and whether they are compressed.
    fragments: Option<(Message, bool)>,
    /// The window is kept between messages, which is correct whether or not the sender refers back to it.
    inflater: Decompress,
}

/// What comes before a frame's payload.
struct FrameHeader {
    flags: u8,
    mask: [u8; 4],
    len: usize,
    payload_len: u64,
}

struct Frame<'a> {
    flags: u8,
    mask: [u8; 4],
    payload: &'a [u8],
    end: usize,
}

impl Message {
    /// Returns the text of a text message, or the code and reason of a close message.
    pub fn text(&self) -> Option<String> {
        match (self.kind, self.payload.split_first_chunk()) {
            ("text", _) => Some(String::from_utf8_lossy(&self.payload).into_owned()),
            ("close", Some((code, reason))) => {
                Some(format!("{} {}", u16::from_be_bytes(*code), String::from_utf8_lossy(reason)).trim_end().into())
            }
            _ => None,
        }
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self { buffer: Vec::new(), taken: 0, fragments: None, inflater: Decompress::new(false) }
    }
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        self.buffer.extend_from_slice(bytes);
    }

    /// Returns whether the bytes so far stop within a message.
    pub fn is_midway(&self) -> bool {
        self.taken < self.buffer.len() || self.fragments.is_some()
    }

    /// Returns the next whole message. Nothing can be read after an error.
    pub fn next_message(&mut self) -> Result<Option<Message>, Error> {
        while let Some(Frame { flags, mask, payload, end }) = frame(&self.buffer[self.taken..]).transpose()? {
            self.taken += end;
            let payload = unmasked(payload, mask);
            let kind = match (flags & 0x3f, &self.fragments) {
                (0, Some(_)) => "",
                (1, None) => "text",
                (2, None) => "binary",
                (control @ 8..=10, _) => {
                    let kind = ["close", "ping", "pong"][usize::from(control - 8)];
                    return Ok(Some(Message { kind, payload: payload.collect() }));
                }
                _ => return Err(Error::Invalid),
            };
            let (mut message, compressed) =
                self.fragments.take().unwrap_or((Message { kind, payload: Vec::new() }, flags & 0x40 != 0));
            message.payload.extend(payload);
            match (flags & 0x80 != 0, compressed) {
                _ if message.payload.len() > MAX_MESSAGE => return Err(Error::TooLarge),
                (false, _) => self.fragments = Some((message, compressed)),
                (true, false) => return Ok(Some(message)),
                (true, true) => {
                    message.payload.extend(BLOCK_END);
                    return Ok(Some(Message { payload: self.inflate(&message.payload)?, ..message }));
                }
            }
        }
        Ok(None)
    }

    /// Returns the readable start of the unfinished last message. Nothing can be read afterwards.
    pub fn take_unfinished(&mut self) -> Result<Vec<u8>, Error> {
        let rest = self.buffer.split_off(self.taken);
        let (fragments, mut compressed) = self.fragments.take().unzip();
        let mut payload = fragments.map(|message| message.payload).unwrap_or_default();
        if let Some(header) = header(&rest) {
            compressed.get_or_insert(header.flags & 0x40 != 0);
            payload.extend(unmasked(&rest[header.len..], header.mask));
        }
        if compressed == Some(true) { self.inflate(&payload) } else { Ok(payload) }
    }

    fn inflate(&mut self, packed: &[u8]) -> Result<Vec<u8>, Error> {
        let mut plain = Vec::new();
        let mut rest = packed;
        loop {
            plain.reserve(packed.len().max(BLOCK_END.len()));
            let before = self.inflater.total_in();
            let status =
                self.inflater.decompress_vec(rest, &mut plain, FlushDecompress::Sync).map_err(|_| Error::Invalid)?;
            rest = &rest[(self.inflater.total_in() - before) as usize..];
            if plain.len() > MAX_MESSAGE {
                return Err(Error::TooLarge);
            }
            if status == Status::StreamEnd {
                // More blocks may follow a final one within a message (RFC 7692, 7.2.1).
                self.inflater.reset(false);
                if rest.len() <= BLOCK_END.len() {
                    break;
                }
            } else if plain.len() < plain.capacity() && rest.is_empty() {
                break;
            }
        }
        Ok(plain)
    }
}

fn unmasked(payload: &[u8], mask: [u8; 4]) -> impl Iterator<Item = u8> {
    payload.iter().zip(mask.into_iter().cycle()).map(|(byte, mask)| byte ^ mask)
}

/// Parses a frame's header, or returns `None` until all of it has arrived.
fn header(bytes: &[u8]) -> Option<FrameHeader> {
    let (&[flags, second], rest) = bytes.split_first_chunk()?;
    let (payload_len, rest) = match second & 0x7f {
        126 => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
        127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length), rest))?,
        short => (u64::from(short), rest),
    };
    let (&mask, rest) = if second & 0x80 == 0 { (&[0; 4], rest) } else { rest.split_first_chunk()? };
    Some(FrameHeader { flags, mask, len: bytes.len() - rest.len(), payload_len })
}

/// Parses a frame, or returns `None` until all of it has arrived.
fn frame(bytes: &[u8]) -> Option<Result<Frame<'_>, Error>> {
    let FrameHeader { flags, mask, len, payload_len } = header(bytes)?;
    if payload_len > MAX_MESSAGE as u64 {
        return Some(Err(Error::TooLarge));
    }
    let end = len + payload_len as usize;
    Some(Ok(Frame { flags, mask, payload: bytes.get(len..end)?, end }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::DeflateEncoder};

    use super::*;

    #[test]
    fn what_follows_a_final_block_is_read_too() {
        let finished = |text: &str| {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap()
        };
        let payload = [finished("one, "), finished("two"), vec![0]].concat();
        let frame = [&[0xc1, payload.len() as u8], &payload[..]].concat();
        let mut decoder = Decoder::default();
        for _ in 0..2 {
            decoder.feed(&frame);
            assert_eq!(decoder.next_message().unwrap().unwrap().payload, b"one, two");
        }
    }
}
