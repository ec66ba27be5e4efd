//! WebSocket messages (RFC 6455, with RFC 7692's compression), read from one direction's kept bytes.

use flate2::{Decompress, FlushDecompress, Status};

/// The most of a message that is read, before and after decompression.
const MAX_MESSAGE: usize = 64 << 20;
/// Senders leave this end of a deflate block out.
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
    begun: Option<(Message, bool)>,
    /// Keeping the window is right whether or not the sender refers to it.
    inflater: Decompress,
}

struct Frame<'a> {
    flags: u8,
    mask: [u8; 4],
    payload: &'a [u8],
    end: usize,
}

impl Message {
    /// A text message, or a close with its code and reason.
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
        Self { buffer: Vec::new(), taken: 0, begun: None, inflater: Decompress::new(false) }
    }
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        self.buffer.extend_from_slice(bytes);
    }

    /// Whether the bytes so far stop within a message.
    pub fn is_midway(&self) -> bool {
        self.taken < self.buffer.len() || self.begun.is_some()
    }

    /// The next whole message. Nothing can be read after an error.
    pub fn next_message(&mut self) -> Result<Option<Message>, Error> {
        while let Some(Frame { flags, mask, payload, end }) = frame(&self.buffer[self.taken..]).transpose()? {
            self.taken += end;
            let payload = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
            let kind = match (flags & 0x3f, &self.begun) {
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
                self.begun.take().unwrap_or((Message { kind, payload: Vec::new() }, flags & 0x40 != 0));
            message.payload.extend(payload);
            match (flags & 0x80 != 0, compressed) {
                _ if message.payload.len() > MAX_MESSAGE => return Err(Error::TooLarge),
                (false, _) => self.begun = Some((message, compressed)),
                (true, false) => return Ok(Some(message)),
                (true, true) => return Ok(Some(Message { payload: self.inflate(message.payload)?, ..message })),
            }
        }
        Ok(None)
    }

    fn inflate(&mut self, mut packed: Vec<u8>) -> Result<Vec<u8>, Error> {
        packed.extend(BLOCK_END);
        let (mut plain, start) = (Vec::new(), self.inflater.total_in());
        loop {
            plain.reserve(packed.len());
            let rest = &packed[(self.inflater.total_in() - start) as usize..];
            match self.inflater.decompress_vec(rest, &mut plain, FlushDecompress::Sync).map_err(|_| Error::Invalid)? {
                _ if plain.len() > MAX_MESSAGE => return Err(Error::TooLarge),
                Status::StreamEnd => break self.inflater.reset(false),
                _ if plain.len() < plain.capacity() && self.inflater.total_in() - start == packed.len() as u64 => break,
                _ => {}
            }
        }
        Ok(plain)
    }
}

/// `None` until all of it is there.
fn frame(bytes: &[u8]) -> Option<Result<Frame<'_>, Error>> {
    let (&[flags, second], rest) = bytes.split_first_chunk()?;
    let (length, rest) = match second & 0x7f {
        126 => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
        127 => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length), rest))?,
        short => (u64::from(short), rest),
    };
    if length > MAX_MESSAGE as u64 {
        return Some(Err(Error::TooLarge));
    }
    let (&mask, rest) = if second & 0x80 == 0 { (&[0; 4], rest) } else { rest.split_first_chunk()? };
    let (payload, after) = rest.split_at_checked(length as usize)?;
    Some(Ok(Frame { flags, mask, payload, end: bytes.len() - after.len() }))
}
