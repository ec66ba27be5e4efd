//! One entry in full: its events, its two messages, and what they say.

use tapstone_adapters::http::coding::Coding;
use tapstone_core::{
    Artifact, Record, Retention,
    event::{self, Omitted, Request, Response, Role, StreamClosed, Typed},
};

use crate::{Error, rows::Entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Response,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub entry: Entry,
    /// Read from the chain and checked again. [`Reader::outline`] leaves the pieces of streams out.
    pub records: Vec<Record>,
}

/// A message whose head was seen.
#[derive(Clone, Debug)]
pub struct HttpMessage {
    pub head: Artifact,
    pub body: Artifact,
    pub framing: Option<Artifact>,
    pub codings: Vec<Coding>,
    pub masked: bool,
    /// The head is HTTP/2's fields written as lines, and not bytes from the wire.
    pub is_decoded: bool,
    /// Bytes that could not be parsed, of which only the count was kept.
    pub unparsed: u64,
    /// Why only the hash of its body was kept.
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

    /// The role of this direction's bytes after a `101` or a `CONNECT`.
    pub fn stream_role(self) -> Role {
        if self == Self::Request { Role::Sent } else { Role::Received }
    }
}

impl Detail {
    /// Its first record of the kind `T`.
    pub fn record<T: Typed>(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.is_a::<T>())
    }

    /// What that record says.
    pub fn get<T: Typed>(&self) -> Option<T> {
        self.record::<T>().map(T::read)
    }

    pub fn event(&self, side: Direction) -> Option<&Record> {
        if side == Direction::Request { self.record::<Request>() } else { self.record::<Response>() }
    }

    pub(crate) fn recorded_message(&self, side: Direction) -> Option<event::Message> {
        Some(if side == Direction::Request { self.get::<Request>()?.message } else { self.get::<Response>()?.message })
    }

    pub fn message(&self, side: Direction) -> Option<HttpMessage> {
        self.recorded_message(side).and_then(HttpMessage::of)
    }
}

pub(crate) fn artifact_as(record: &Record, wanted: &Role) -> Option<Artifact> {
    record.artifacts_by_role().find(|(role, _)| role == wanted).map(|(_, artifact)| artifact)
}

/// The bytes that `record` adds to a stream. Its end names the whole of it, which counts only if no piece was kept.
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

/// Use this for a view that goes on without what was erased, or never kept.
pub fn unless_erased<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Erased(_) | Error::NotKept(_)) => Ok(None),
        other => other.map(Some),
    }
}
