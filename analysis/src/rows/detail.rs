//! One entry in full: its records, and the request and response that they describe.

use tapstone_adapters::http::coding::Coding;
use tapstone_core::{
    Artifact, Record, Retention,
    event::{self, Omitted, Request, Response, Role, StreamClosed, Typed},
};

use super::entry::Entry;
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Response,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub entry: Entry,
    /// The entry's records, read from the chain and checked again. [`Reader::outline`](crate::Reader::outline) leaves
    /// out the pieces of streams.
    pub records: Vec<Record>,
}

/// A request or response whose head was recorded.
#[derive(Clone, Debug)]
pub struct HttpMessage {
    pub head: Artifact,
    pub body: Artifact,
    pub framing: Option<Artifact>,
    pub codings: Vec<Coding>,
    pub masked: bool,
    /// The head is HTTP/2's fields written as lines, and not bytes from the wire.
    pub is_decoded: bool,
    /// The number of bytes that could not be parsed. The bytes themselves were not kept.
    pub unparsed: u64,
    /// Why only the hash of the body was kept.
    pub omitted: Option<Omitted>,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Request, Self::Response];

    pub fn word(self) -> &'static str {
        if self == Self::Request { "request" } else { "response" }
    }

    pub fn sender(self) -> &'static str {
        if self == Self::Request { "client" } else { "server" }
    }

    /// Returns the role of this direction's bytes after a `101` or a `CONNECT`.
    pub fn stream_role(self) -> Role {
        if self == Self::Request { Role::Sent } else { Role::Received }
    }
}

impl Detail {
    /// Returns the entry's first record of the kind `T`.
    pub fn record<T: Typed>(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.is_a::<T>())
    }

    /// Returns the event in the entry's first record of the kind `T`.
    pub fn get<T: Typed>(&self) -> Option<T> {
        self.record::<T>().map(T::read)
    }

    /// Returns whether this is an exported entry whose content had been erased, so that nothing says what it had.
    pub fn was_erased_before_export(&self) -> bool {
        self.records.iter().flat_map(Record::roles).any(|(role, _)| *role == Role::DetailBlock)
    }

    pub fn event(&self, direction: Direction) -> Option<&Record> {
        if direction == Direction::Request { self.record::<Request>() } else { self.record::<Response>() }
    }

    pub(crate) fn recorded_message(&self, direction: Direction) -> Option<event::Message> {
        Some(if direction == Direction::Request {
            self.get::<Request>()?.message
        } else {
            self.get::<Response>()?.message
        })
    }

    pub fn message(&self, direction: Direction) -> Option<HttpMessage> {
        self.recorded_message(direction).and_then(HttpMessage::of)
    }
}

pub(crate) fn artifact_as(record: &Record, wanted: &Role) -> Option<Artifact> {
    record.roles().find(|(role, _)| *role == wanted).map(|(_, artifact)| artifact)
}

/// Returns the bytes that `record` adds to a stream. The closing record names the whole stream, so it counts only if no
/// piece was kept.
pub(crate) fn stream_part(record: &Record, role: &Role) -> Option<Artifact> {
    let repeats_pieces = record.get::<StreamClosed>().is_some_and(|closed| closed.omitted.is_none());
    artifact_as(record, role).filter(|_| !repeats_pieces)
}

impl HttpMessage {
    pub(crate) fn of(message: event::Message) -> Option<Self> {
        Some(Self {
            head: message.head?,
            body: message.body?,
            framing: message.framing,
            codings: message.coding.iter().map(|word| Coding::from_word(word.as_bytes())).collect(),
            masked: message.masked,
            is_decoded: message.head_form.is_some(),
            unparsed: message.unparsed.unwrap_or(0),
            omitted: message.omitted,
        })
    }

    pub fn is_kept(&self) -> bool {
        self.body.retention != Retention::DigestOnly
    }
}

/// Turns the error for erased or never-kept content into `None`, for a view that can go on without that content.
pub fn unless_erased<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Erased(_) | Error::NotKept(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Turns the error for damaged or missing content into `None`, for work that goes on around damage.
pub fn unless_damaged<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(error) if error.is_damage() => Ok(None),
        other => other.map(Some),
    }
}
