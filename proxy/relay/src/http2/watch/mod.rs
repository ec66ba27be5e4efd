//! Watches both directions of an HTTP/2 connection, and says which exchanges they carry. It does no I/O.
//!
//! The watcher is not an endpoint, and checks only what the record depends on. It leaves windows, settings, pings and
//! priorities to the client and the server. Apart from how bodies are divided, the result is the same however the input
//! was split.

mod event;
mod fields;
pub mod frames;
mod stream;

use std::collections::BTreeMap;

pub use self::event::{Event, FollowError};
use self::{
    event::MAX_STREAMS,
    fields::Fields,
    frames::{Frame, FrameReader, StreamId},
    stream::Stream,
};
use crate::{
    Category,
    Direction::{self, Request, Response},
    Failure,
};

/// The names of the error codes in RFC 9113, section 7.
const ERROR_NAMES: [&str; 14] = [
    "NO_ERROR",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "FLOW_CONTROL_ERROR",
    "SETTINGS_TIMEOUT",
    "STREAM_CLOSED",
    "FRAME_SIZE_ERROR",
    "REFUSED_STREAM",
    "CANCEL",
    "COMPRESSION_ERROR",
    "CONNECT_ERROR",
    "ENHANCE_YOUR_CALM",
    "INADEQUATE_SECURITY",
    "HTTP_1_1_REQUIRED",
];

/// The events that one read caused on one stream.
#[derive(Debug)]
pub struct Step<'a> {
    pub stream: StreamId,
    pub events: Vec<Event<'a>>,
}

pub struct Watcher {
    /// A reader for each direction, indexed by [`Direction`].
    readers: [FrameReader; 2],
    streams: BTreeMap<StreamId, Stream>,
    /// The highest even and the highest odd stream id opened so far.
    highest: [StreamId; 2],
    /// Why the connection is about to close, if either side has given an error as the reason.
    goaway_error: Option<Failure>,
}

impl Watcher {
    pub fn new(max_head: usize) -> Self {
        let readers = [Request, Response].map(|direction| FrameReader::new(direction, max_head));
        Self { readers, streams: BTreeMap::new(), highest: [0; 2], goaway_error: None }
    }

    /// Opens stream 1, which carries the response to the request that asked for the upgrade from HTTP/1.
    pub fn expect_first_answer(&mut self, is_head_request: bool) {
        self.streams.insert(1, Stream::upgraded(is_head_request));
        self.highest[1] = 1;
    }

    pub fn is_between_frames(&self, direction: Direction) -> bool {
        self.readers[direction as usize].is_between_frames()
    }

    /// Reads from the start of `input`, and returns the bytes consumed. `None` asks for more input, unless `is_last`.
    ///
    /// After an error, only [`Self::interrupt_all`] may be called.
    pub fn read<'a>(
        &mut self,
        direction: Direction,
        input: &'a [u8],
        is_last: bool,
    ) -> Result<Option<(usize, Step<'a>)>, FollowError> {
        let reader = &mut self.readers[direction as usize];
        let (taken, frame) = match reader.read(input)? {
            Some(read) => read,
            None if !is_last || input.is_empty() => return Ok(None),
            None if reader.is_unfinished_head(input) => {
                return Err(FollowError::Invalid("it ends within a header block"));
            }
            None => (input.len(), Frame::Other),
        };
        let mut events = Vec::new();
        let stream = self.follow(direction, frame, &mut events)?;
        if self.streams.get(&stream).is_some_and(Stream::is_over) {
            self.streams.remove(&stream);
            events.push(Event::Removed);
        }
        Ok(Some((taken, Step { stream, events })))
    }

    /// Applies `frame` to its stream, appends the resulting events, and returns the stream's id.
    fn follow<'a>(
        &mut self,
        direction: Direction,
        frame: Frame<'a>,
        events: &mut Vec<Event<'a>>,
    ) -> Result<StreamId, FollowError> {
        match frame {
            Frame::Other => Ok(0),
            Frame::Headers { stream, fields, ends } if self.opens(direction, stream, &fields) => {
                self.open(stream, &fields, false, events)?.conclude_frame(Request, ends, events);
                Ok(stream)
            }
            Frame::Promise { stream, fields } if direction == Response && !self.was_opened(stream) => {
                self.open(stream, &fields, true, events)?.conclude_frame(Request, true, events);
                Ok(stream)
            }
            Frame::Promise { .. } => Err(FollowError::Invalid("a push is promised by the client, or on a used stream")),
            Frame::Headers { stream: id, fields, ends } => {
                if let Some(stream) = self.open_stream(id)? {
                    stream.headers(direction, &fields, ends, events)?;
                    stream.conclude_frame(direction, ends, events);
                }
                Ok(id)
            }
            Frame::Data { stream: id, bytes, ends } => {
                if let Some(stream) = self.open_stream(id)? {
                    stream.data(direction, bytes, events)?;
                    stream.conclude_frame(direction, ends, events);
                }
                Ok(id)
            }
            Frame::Reset { stream: id, code } => {
                if let Some(stream) = self.streams.remove(&id) {
                    stream.interrupt(&ended_early(direction, "reset the stream", code), events);
                    events.push(Event::Removed);
                }
                Ok(id)
            }
            Frame::GoAway { code } => {
                if code != 0 {
                    self.goaway_error.get_or_insert_with(|| ended_early(direction, "ended the connection", code));
                }
                Ok(0)
            }
        }
    }

    /// Returns whether `fields` start a request. Reusing a stream id is an error, but a lenient server might answer.
    fn opens(&self, direction: Direction, id: StreamId, fields: &Fields) -> bool {
        let is_request = fields.get(":method").is_some() || !self.was_opened(id);
        direction == Request && is_request && !self.streams.contains_key(&id)
    }

    fn was_opened(&self, id: StreamId) -> bool {
        (1..=self.highest[id as usize % 2]).contains(&id)
    }

    fn open(
        &mut self,
        id: StreamId,
        fields: &Fields,
        is_pushed: bool,
        events: &mut Vec<Event<'_>>,
    ) -> Result<&mut Stream, FollowError> {
        if id == 0 {
            return Err(FollowError::Invalid("a request is on stream 0"));
        }
        if self.streams.len() >= MAX_STREAMS {
            return Err(FollowError::TooManyStreams);
        }
        let stream = Stream::begin(fields, is_pushed, events)?;
        let highest = &mut self.highest[id as usize % 2];
        *highest = id.max(*highest);
        Ok(self.streams.entry(id).or_insert(stream))
    }

    /// Returns stream `id`, or `None` if it is over. Frames sent before a reset still arrive, and receivers drop them.
    fn open_stream(&mut self, id: StreamId) -> Result<Option<&mut Stream>, FollowError> {
        if !self.was_opened(id) {
            return Err(FollowError::Invalid("a frame is on a stream that was never opened"));
        }
        Ok(self.streams.get_mut(&id))
    }

    /// Ends a message after [`Event::LengthReached`], without waiting for its sender's `END_STREAM`.
    pub fn end_at_declared_length(&mut self, direction: Direction, id: StreamId) -> Step<'static> {
        let mut events = Vec::new();
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.end_as_sent(direction, &mut events);
        }
        Step { stream: id, events }
    }

    /// Returns the error that either side gave in a `GOAWAY` frame.
    pub fn goaway_error(&self) -> Option<&Failure> {
        self.goaway_error.as_ref()
    }

    /// Ends every open stream.
    pub fn interrupt_all(&mut self, failure: &Failure) -> Vec<Step<'static>> {
        let mut steps = Vec::new();
        for (id, stream) in std::mem::take(&mut self.streams) {
            let mut events = Vec::new();
            stream.interrupt(failure, &mut events);
            events.push(Event::Removed);
            steps.push(Step { stream: id, events });
        }
        steps
    }
}

fn ended_early(direction: Direction, action: &str, code: u32) -> Failure {
    let side = direction.sender();
    let category = if direction == Request { Category::Aborted } else { Category::Reset };
    let name = ERROR_NAMES.get(code as usize).map_or_else(|| format!("code {code}"), |name| (*name).into());
    Failure::new(side, category, format!("the {} {action} with {name}", side.word()))
}
