//! One entry in full: its events, its two messages, and what they say.

use std::io::{self, BufReader, Read, Write};

use tapstone_adapters::{
    http::{
        self,
        coding::{self, Coding},
        framing,
    },
    model::{Api, Body, Bytes, Call, Depth, Kept},
    process,
};
use tapstone_core::{Artifact, Record, Retention};
use tapstone_store::Position;

use crate::{Entry, Error, Reader, index::Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Request,
    Response,
}

#[derive(Clone, Debug)]
pub struct Detail {
    pub entry: Entry,
    /// Read from the chain and checked again.
    pub records: Vec<Record>,
}

/// A message whose head was seen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    pub head: Artifact,
    pub body: Artifact,
    pub framing: Option<Artifact>,
    pub codings: Vec<Coding>,
    pub masked: bool,
    /// The head is HTTP/2's fields written as lines, and not bytes from the wire.
    pub is_decoded: bool,
    /// Bytes that could not be parsed, of which only the count was kept.
    pub unparsed: u64,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Request, Self::Response];

    pub fn word(self) -> &'static str {
        if self == Self::Request { "request" } else { "response" }
    }

    pub fn sender(self) -> &'static str {
        if self == Self::Request { "client" } else { "server" }
    }

    fn stream_role(self) -> &'static str {
        if self == Self::Request { "sent" } else { "received" }
    }
}

impl Detail {
    pub fn event(&self, side: Side) -> Option<&Record> {
        self.records.iter().find(|record| record.is(if side == Side::Request { http::REQUEST } else { http::RESPONSE }))
    }

    pub fn message(&self, side: Side) -> Option<Message> {
        let event = self.event(side)?;
        Some(Message {
            head: event.artifact("head")?,
            body: event.artifact("body")?,
            framing: event.artifact("framing"),
            codings: event.facts.texts("coding").map(|word| Coding::from_word(word.as_bytes())).collect(),
            masked: event.facts.flag("masked"),
            is_decoded: event.facts.text("head_form").is_some(),
            unparsed: event.facts.count("unparsed").unwrap_or(0),
        })
    }

    /// The end of a tunnel or an upgraded connection.
    pub fn closing(&self) -> Option<&Record> {
        self.records.iter().find(|record| record.is(http::CLOSED))
    }

    /// One direction's bytes after a `101` or a `CONNECT`. A stream that was not kept is one digest-only artifact.
    pub fn stream(&self, side: Side) -> Vec<Artifact> {
        let holds_bytes = |record: &&Record| {
            record.is(http::PIECE) || (record.is(http::CLOSED) && record.facts.text("omitted").is_some())
        };
        self.records.iter().filter(holds_bytes).filter_map(|record| record.artifact(side.stream_role())).collect()
    }

    /// Every artifact with this role, in order.
    pub fn artifacts(&self, role: &str) -> Vec<Artifact> {
        self.records.iter().filter_map(|record| record.artifact(role)).collect()
    }
}

impl Reader {
    pub fn detail(&mut self, entry: &Entry) -> Result<Detail, Error> {
        self.healing(|reader| reader.index.row_at(entry.seq()).and_then(|row| reader.read_row(row)))
    }

    pub(crate) fn read_row(&mut self, row: Row) -> Result<Detail, Error> {
        let mut records = Vec::new();
        for (segment, offset) in row.lines {
            let line = self.snapshot.line_at(Position { segment, offset })?;
            let belongs =
                |record: &Record| row.entry.id().is_none_or(|id| record.exchange().or(record.run()) == Some(id));
            records.push(Record::read(&line).ok().filter(belongs).ok_or(Error::Stale)?);
        }
        Ok(Detail { entry: row.entry, records })
    }

    /// The exchange read as a model call, by this release's readers.
    pub fn call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        self.healing(|reader| reader.read_call(detail))
    }

    pub(crate) fn read_call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        let Some(exchange) = detail.entry.as_exchange().filter(|exchange| !exchange.replayed) else { return Ok(None) };
        let Some(api) = exchange.method.as_deref().and_then(|method| Api::find(method, exchange.path())) else {
            return Ok(None);
        };
        let messages = Side::BOTH.map(|side| detail.message(side));
        let mut bodies = [None, None];
        for (body, message) in bodies.iter_mut().zip(&messages) {
            if let Some(Message { body: artifact, codings, .. }) = message.as_ref().filter(|message| message.is_kept())
            {
                *body =
                    unless_erased(self.stored(*artifact))?.map(|bytes| Body { bytes: Bytes::Stream(bytes), codings });
            }
        }
        if exchange.erased.is_some() && bodies.iter().any(Option::is_none) {
            return Ok(None);
        }
        let [request, response] = bodies;
        let status = exchange.status.filter(|_| messages[1].is_some());
        Ok(api.read(Kept { path: exchange.path(), status, request, response }, Depth::Everything))
    }

    /// Up to `limit` bytes of a body without its content coding, as far as it can be decoded.
    pub fn decoded(&mut self, message: &Message, limit: u64) -> Result<Vec<u8>, Error> {
        self.healing(|reader| reader.read_decoded(message, limit))
    }

    pub(crate) fn read_decoded(&mut self, message: &Message, limit: u64) -> Result<Vec<u8>, Error> {
        let mut plain = Vec::new();
        let _ = coding::decode(self.stored(message.body)?, &message.codings)
            .and_then(|body| body.take(limit).read_to_end(&mut plain));
        Ok(plain)
    }

    /// The recorder's own words on why the exchange failed.
    pub fn failure(&mut self, detail: &Detail) -> Result<Option<String>, Error> {
        let Some(&words) = detail.artifacts("detail").first() else { return Ok(None) };
        Ok(unless_erased(self.content(words))?.map(|words| String::from_utf8_lossy(&words).into_owned()))
    }

    /// The command that a run started, if it started one.
    pub fn command(&mut self, run: &Detail) -> Result<Option<Vec<String>>, Error> {
        let Some(&argv) = run.artifacts("argv").first() else { return Ok(None) };
        Ok(unless_erased(self.content(argv))?.map(|argv| process::decode_argv(&argv)))
    }

    /// Writes a message's exact body or, with `wire`, all of it as it crossed the socket.
    pub fn write_message(&mut self, detail: &Detail, side: Side, wire: bool, out: &mut dyn Write) -> Result<(), Error> {
        let Some(message) = detail.message(side) else {
            // Interim responses may be all that came.
            if let Some(framing) = detail.event(side).and_then(|event| event.artifact("framing")).filter(|_| wire) {
                return Ok(framing::rebuild(
                    b"",
                    &mut io::empty(),
                    Some(BufReader::new(self.open_content(framing)?)),
                    out,
                )?);
            }
            let why = self.failure(detail)?.map(|why| format!(": {why}")).unwrap_or_default();
            return Err(Error::NotKept(format!("the ledger holds no {} for this exchange{why}", side.word())));
        };
        let mut body = self.open_content(message.body)?;
        if wire {
            let framing = message.framing.map(|framing| self.open_content(framing)).transpose()?;
            framing::rebuild(&self.content(message.head)?, &mut body, framing.map(BufReader::new), out)?;
        } else {
            io::copy(&mut body, out)?;
        }
        self.write_all(&detail.stream(side), out)
    }

    pub fn write_all(&mut self, artifacts: &[Artifact], out: &mut dyn Write) -> Result<(), Error> {
        artifacts.iter().try_for_each(|&artifact| Ok(io::copy(&mut self.open_content(artifact)?, out).map(drop)?))
    }
}

impl Message {
    pub fn is_kept(&self) -> bool {
        self.body.retention == Retention::Content
    }
}

/// For a view that goes on without what was erased, or never kept.
pub fn unless_erased<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Erased(_) | Error::NotKept(_)) => Ok(None),
        other => other.map(Some),
    }
}
