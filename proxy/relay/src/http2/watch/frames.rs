//! Finds the frames in one direction of a connection. The caller owns the buffer.

use super::{
    event::FollowError,
    fields::{Decoder, Fields},
};
use crate::Direction;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
pub const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const HAS_PRIORITY: u8 = 0x20;

const HEADER_LEN: usize = 9;
const PRIORITY_LEN: usize = 5;

pub type StreamId = u32;

/// A frame, or part of one, as far as recording needs to understand it.
pub(super) enum Frame<'a> {
    /// Bytes that the record does not need: a setting, a ping, a window update, padding, or the start of a frame.
    Other,
    /// As much of a `DATA` frame as has arrived.
    Data {
        stream: StreamId,
        bytes: &'a [u8],
        ends: bool,
    },
    Headers {
        stream: StreamId,
        fields: Fields,
        ends: bool,
    },
    Promise {
        stream: StreamId,
        fields: Fields,
    },
    Reset {
        stream: StreamId,
        code: u32,
    },
    GoAway {
        code: u32,
    },
}

pub(super) struct FrameReader {
    state: ReaderState,
    decoder: Decoder,
    max_head: usize,
    /// How far the unfinished header block at the start of the input is known to be whole frames.
    scanned: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReaderState {
    Preface,
    /// The server's first frame must be `SETTINGS`, which shows that the server speaks HTTP/2.
    FirstFrame,
    Between,
    Data {
        stream: StreamId,
        left: usize,
        padding: usize,
        ends: bool,
    },
    Skipping(usize),
}

#[derive(Clone, Copy)]
struct Header {
    length: usize,
    kind: u8,
    flags: u8,
    stream: StreamId,
}

impl Header {
    fn parse(input: &[u8]) -> Option<Self> {
        let &[high, middle, low, kind, flags, ref stream @ ..] = input.first_chunk::<HEADER_LEN>()?;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        Some(Self { length, kind, flags, stream: stream_id(*stream) })
    }

    fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn frame_len(self) -> usize {
        HEADER_LEN + self.length
    }
}

/// Reads a stream id without its first bit, which is reserved and which receivers ignore.
fn stream_id(bytes: [u8; 4]) -> StreamId {
    u32::from_be_bytes(bytes) & 0x7fff_ffff
}

fn word_at(input: &[u8], offset: usize) -> Option<u32> {
    input.get(offset..)?.first_chunk().copied().map(u32::from_be_bytes)
}

impl FrameReader {
    pub fn new(direction: Direction, max_head: usize) -> Self {
        let state = if direction == Direction::Request { ReaderState::Preface } else { ReaderState::FirstFrame };
        Self { state, decoder: Decoder::default(), max_head, scanned: 0 }
    }

    pub fn is_between_frames(&self) -> bool {
        matches!(self.state, ReaderState::FirstFrame | ReaderState::Between)
    }

    /// Returns whether `rest`, which [`Self::read`] did not consume, is the start of a header block.
    pub fn is_unfinished_head(&self, rest: &[u8]) -> bool {
        Header::parse(rest).is_some_and(|header| matches!(header.kind, HEADERS | PUSH_PROMISE))
    }

    /// Reads a frame from the start of `input`, and returns it with the bytes consumed. `None` asks for more input.
    pub fn read<'a>(&mut self, input: &'a [u8]) -> Result<Option<(usize, Frame<'a>)>, FollowError> {
        if input.is_empty() {
            return Ok(None);
        }
        match self.state {
            ReaderState::Preface if input.starts_with(PREFACE) => {
                self.state = ReaderState::Between;
                Ok(Some((PREFACE.len(), Frame::Other)))
            }
            ReaderState::Preface if PREFACE.starts_with(input) => Ok(None),
            ReaderState::Preface => Err(FollowError::Invalid("the client does not start with the HTTP/2 preface")),
            ReaderState::FirstFrame | ReaderState::Between => self.read_frame(input),
            ReaderState::Data { stream, left, padding, ends } => {
                let bytes = &input[..left.min(input.len())];
                let left = left - bytes.len();
                self.state =
                    if left == 0 { skipping(padding) } else { ReaderState::Data { stream, left, padding, ends } };
                Ok(Some((bytes.len(), Frame::Data { stream, bytes, ends: ends && left == 0 })))
            }
            ReaderState::Skipping(left) => {
                let taken = left.min(input.len());
                self.state = skipping(left - taken);
                Ok(Some((taken, Frame::Other)))
            }
        }
    }

    fn read_frame<'a>(&mut self, input: &'a [u8]) -> Result<Option<(usize, Frame<'a>)>, FollowError> {
        let Some(header) = Header::parse(input) else { return Ok(None) };
        if self.state == ReaderState::FirstFrame && header.kind != SETTINGS {
            return Err(FollowError::Invalid("the server does not start with its settings"));
        }
        let (taken, frame) = match header.kind {
            DATA => return self.start_data(header, input),
            HEADERS | PUSH_PROMISE => return self.read_block(header, input),
            CONTINUATION => return Err(FollowError::Invalid("a CONTINUATION frame continues nothing")),
            RST_STREAM if header.length == 4 => {
                let Some(code) = word_at(input, HEADER_LEN) else { return Ok(None) };
                (HEADER_LEN + 4, Frame::Reset { stream: header.stream, code })
            }
            GOAWAY if header.length >= 8 => {
                let Some(code) = word_at(input, HEADER_LEN + 4) else { return Ok(None) };
                (HEADER_LEN + 8, Frame::GoAway { code })
            }
            _ => (HEADER_LEN, Frame::Other),
        };
        self.state = skipping(header.frame_len() - taken);
        Ok(Some((taken, frame)))
    }

    fn start_data<'a>(&mut self, header: Header, input: &'a [u8]) -> Result<Option<(usize, Frame<'a>)>, FollowError> {
        let (taken, padding) = match (header.has(PADDED), input.get(HEADER_LEN)) {
            (false, _) => (HEADER_LEN, 0),
            (true, _) if header.length == 0 => return Err(BAD_PADDING),
            (true, Some(&padding)) => (HEADER_LEN + 1, usize::from(padding)),
            (true, None) => return Ok(None),
        };
        let left = (header.frame_len() - taken).checked_sub(padding).ok_or(BAD_PADDING)?;
        let stream = header.stream;
        let ends = header.has(END_STREAM);
        if left == 0 {
            self.state = skipping(padding);
            return Ok(Some((taken, Frame::Data { stream, bytes: &[], ends })));
        }
        self.state = ReaderState::Data { stream, left, padding, ends };
        Ok(Some((taken, Frame::Other)))
    }

    /// Reads a whole header block with its `CONTINUATION` frames, so that it is recorded before any of it passes.
    fn read_block<'a>(&mut self, first: Header, input: &[u8]) -> Result<Option<(usize, Frame<'a>)>, FollowError> {
        let Some(length) = self.block_len(first, input)? else { return Ok(None) };
        let (promised, fragment) = first_fragment(first, &input[HEADER_LEN..first.frame_len()]).ok_or(BAD_PADDING)?;
        let mut block = fragment.to_vec();
        let mut rest = &input[first.frame_len()..length];
        while let Some(header) = Header::parse(rest) {
            block.extend_from_slice(&rest[HEADER_LEN..header.frame_len()]);
            rest = &rest[header.frame_len()..];
        }
        let fields = self.decoder.decode(&block, self.max_head)?;
        let frame = match promised {
            Some(stream) => Frame::Promise { stream, fields },
            None => Frame::Headers { stream: first.stream, fields, ends: first.has(END_STREAM) },
        };
        Ok(Some((length, frame)))
    }

    fn block_len(&mut self, first: Header, input: &[u8]) -> Result<Option<usize>, FollowError> {
        while let Some(header) = input.get(self.scanned..).and_then(Header::parse) {
            if self.scanned > 0 && (header.kind != CONTINUATION || header.stream != first.stream) {
                return Err(FollowError::Invalid("another frame interrupts a header block"));
            }
            let end = self.scanned + header.frame_len();
            if end > self.max_head {
                return Err(FollowError::HeadTooLarge(self.max_head));
            }
            if end > input.len() {
                break;
            }
            if header.has(END_HEADERS) {
                self.scanned = 0;
                return Ok(Some(end));
            }
            self.scanned = end;
        }
        Ok(None)
    }
}

const BAD_PADDING: FollowError = FollowError::Invalid("a frame is shorter than its padding and fixed fields");

fn skipping(count: usize) -> ReaderState {
    if count == 0 { ReaderState::Between } else { ReaderState::Skipping(count) }
}

/// Returns the promised stream, if any, and the part of the payload that belongs to the header block.
fn first_fragment(header: Header, mut payload: &[u8]) -> Option<(Option<StreamId>, &[u8])> {
    let padding = if header.has(PADDED) { *payload.split_off_first()? } else { 0 };
    let mut promised = None;
    if header.kind == PUSH_PROMISE {
        promised = Some(stream_id(*payload.split_off(..4)?.first_chunk()?));
    } else if header.has(HAS_PRIORITY) {
        payload.split_off(..PRIORITY_LEN)?;
    }
    let length = payload.len().checked_sub(padding.into())?;
    Some((promised, &payload[..length]))
}
