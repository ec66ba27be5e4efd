//! One entry in full: its events, its two messages, and what they say.

use std::io::{self, BufReader, Read, Write};

use tapstone_adapters::{
    http::{
        coding::{self, Coding},
        framing,
    },
    model::{Body, Bytes, Call, Depth, Kept},
    process,
};
use tapstone_core::{
    Artifact, Record, Retention,
    event::{self, Omitted, ProcessStarted, Request, Response, Role, StreamClosed, Typed},
};

use crate::{
    Entry, Error, Parts, Reader,
    index::{Line, Row},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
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
    /// Why only the hash of its body was kept.
    pub omitted: Option<Omitted>,
}

impl Side {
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

    pub fn event(&self, side: Side) -> Option<&Record> {
        if side == Side::Request { self.record::<Request>() } else { self.record::<Response>() }
    }

    fn recorded_message(&self, side: Side) -> Option<event::Message> {
        Some(if side == Side::Request { self.get::<Request>()?.message } else { self.get::<Response>()?.message })
    }

    pub fn message(&self, side: Side) -> Option<Message> {
        self.recorded_message(side).and_then(Message::of)
    }
}

pub(crate) fn decoded_start(body: Box<dyn Read + '_>, codings: &[Coding], limit: u64) -> Vec<u8> {
    let mut plain = Vec::new();
    let _ = coding::decode(body, codings).and_then(|body| body.take(limit).read_to_end(&mut plain));
    plain
}

pub(crate) fn artifact_as(record: &Record, wanted: &Role) -> Option<Artifact> {
    record.artifacts_by_role().find(|(role, _)| role == wanted).map(|(_, artifact)| artifact)
}

/// The bytes that `record` adds to a stream. Its end names the whole of it, which counts only if no piece was kept.
pub(crate) fn stream_part(record: &Record, role: &Role) -> Option<Artifact> {
    let repeats_pieces = record.get::<StreamClosed>().is_some_and(|closed| closed.omitted.is_none());
    artifact_as(record, role).filter(|_| !repeats_pieces)
}

impl Reader {
    /// The entry with its records, but for the pieces of its streams, which [`Self::each_record_of`] adds.
    pub fn outline(&mut self, entry: &Entry) -> Result<Detail, Error> {
        self.healing(|reader| reader.index.row_at(entry.seq()).and_then(|row| reader.read_row(row)))
    }

    /// A row holds only if each line that it was made from is still the same.
    pub(crate) fn read_row(&mut self, mut row: Row) -> Result<Detail, Error> {
        self.price(&mut row);
        self.read_unpriced_row(row)
    }

    pub(crate) fn read_unpriced_row(&mut self, row: Row) -> Result<Detail, Error> {
        let records = row.lines.iter().map(|line| self.read_line(*line)).collect::<Result<_, _>>()?;
        Ok(Detail { entry: row.entry, records })
    }

    pub(crate) fn read_line(&mut self, line: Line) -> Result<Record, Error> {
        let record = Record::read(&self.snapshot.line_at(line.position())?);
        record.ok().filter(|record| line.is_of(record)).ok_or(Error::Stale)
    }

    /// Visits all of an entry's records in order, one at a time, until `visit` returns false.
    pub fn each_record_of<E: From<Error>>(
        &mut self,
        detail: &Detail,
        mut visit: impl FnMut(&mut Self, &Record) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut known = detail.records.iter().peekable();
        let mut after = 0;
        loop {
            let lines = self.healing(|reader| reader.index.further_lines(&detail.entry, after))?;
            for line in &lines {
                let further = self.healing(|reader| reader.read_line(*line))?;
                after = further.anchor().seq;
                while let Some(record) = known.next_if(|record| record.anchor().seq < after) {
                    if !visit(self, record)? {
                        return Ok(());
                    }
                }
                // The caller's detail may have the pieces already.
                known.next_if(|record| record.anchor().seq == after);
                if !visit(self, &further)? {
                    return Ok(());
                }
            }
            if lines.is_empty() {
                break;
            }
        }
        for record in known {
            if !visit(self, record)? {
                break;
            }
        }
        Ok(())
    }

    /// Visits the artifacts of one direction of a connection, or of one standard stream, until `visit` returns false.
    /// A stream that was not kept is one digest-only artifact.
    pub fn each_part_of_stream<E: From<Error>>(
        &mut self,
        detail: &Detail,
        role: &Role,
        mut visit: impl FnMut(&mut Self, Artifact) -> Result<bool, E>,
    ) -> Result<(), E> {
        self.each_record_of(detail, |reader, record| {
            stream_part(record, role).map_or(Ok(true), |part| visit(reader, part))
        })
    }

    /// Writes all of such a stream, and returns whether there is one.
    pub fn write_stream(&mut self, detail: &Detail, role: &Role, out: &mut dyn Write) -> Result<bool, Error> {
        let mut exists = false;
        self.each_part_of_stream(detail, role, |reader, part| {
            exists = true;
            reader.write_all(&[part], out).map(|()| true)
        })?;
        Ok(exists)
    }

    /// The exchange read as a model call, by this release's readers. A replayed answer is no model's.
    pub fn call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        self.healing(|reader| reader.read_call(detail))
    }

    pub(crate) fn read_call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        let is_replayed = detail.entry.as_exchange().is_some_and(|exchange| exchange.replayed);
        if is_replayed { Ok(None) } else { self.read_bodies_as_call(detail) }
    }

    /// Reads whichever of the two bodies is still there, whoever answered.
    pub(crate) fn read_bodies_as_call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        self.read_as_call(detail, None)
    }

    /// `request` takes the place of the request's body.
    pub(crate) fn read_as_call(&mut self, detail: &Detail, request: Option<&[u8]>) -> Result<Option<Call>, Error> {
        let Some(exchange) = detail.entry.as_exchange() else { return Ok(None) };
        let Some(api) = exchange.readable_api() else { return Ok(None) };
        let messages = [self.parts(detail, Side::Request)?, self.parts(detail, Side::Response)?];
        let mut bodies = [request.map(|bytes| Body { bytes: Bytes::Memory(bytes), codings: &[] }), None];
        for (body, message) in bodies.iter_mut().zip(&messages) {
            if let (None, Some(parts @ Parts { codings, .. })) = (&body, message) {
                *body = unless_erased(self.stored_body(parts))?.map(|it| Body { bytes: Bytes::Stream(it), codings });
            }
        }
        if exchange.erased.is_some() && bodies.iter().all(Option::is_none) {
            return Ok(None);
        }
        let [request, response] = bodies;
        let status = exchange.status.filter(|_| messages[1].is_some());
        Ok(api.read(Kept { path: exchange.path(), status, request, response }, Depth::Everything))
    }

    /// Up to `limit` bytes of a body without its content coding, as far as it can be decoded.
    pub fn decoded(&mut self, message: &Message, limit: u64) -> Result<Vec<u8>, Error> {
        Ok(decoded_start(self.open_content(message.body)?, &message.codings, limit))
    }

    /// The recorder's own words on why the exchange failed.
    pub fn failure(&mut self, detail: &Detail) -> Result<Option<String>, Error> {
        let Some(words) = detail.records.iter().find_map(|record| record.failure().detail) else { return Ok(None) };
        Ok(unless_erased(self.content(words))?.map(|words| String::from_utf8_lossy(&words).into_owned()))
    }

    /// The command that a run started, if it started one.
    pub fn command(&mut self, run: &Detail) -> Result<Option<Vec<String>>, Error> {
        let Some(argv) = run.get::<ProcessStarted>().and_then(|started| started.argv) else { return Ok(None) };
        Ok(unless_erased(self.content(argv))?.map(|argv| process::decode_argv(&argv)))
    }

    /// Writes a message's exact body or, with `wire`, all of it as it crossed the socket.
    pub fn write_message(&mut self, detail: &Detail, side: Side, wire: bool, out: &mut dyn Write) -> Result<(), Error> {
        let Some(message) = detail.message(side) else {
            if let Some(pieces) = self.parts(detail, side)? {
                return self.write_pieces(&pieces, wire, out);
            }
            // Interim responses may be all that came.
            if let Some(framing) = detail.recorded_message(side).and_then(|message| message.framing).filter(|_| wire) {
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
        self.write_stream(detail, &side.stream_role(), out).map(drop)
    }

    pub fn write_all(&mut self, artifacts: &[Artifact], out: &mut dyn Write) -> Result<(), Error> {
        artifacts.iter().try_for_each(|&artifact| Ok(io::copy(&mut self.open_content(artifact)?, out).map(drop)?))
    }
}

impl Message {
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
