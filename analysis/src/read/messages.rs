//! Fetches the records of one entry, and its request and response.

use std::io::{self, BufReader, Write};

use tapstone_adapters::{
    http::{Head, framing},
    model::{Body, Bytes, Call, Depth, Kept},
    process,
    text::{Decoded, decode},
};
use tapstone_core::{
    Artifact, Line, Record,
    event::{ProcessStarted, Role},
};

use super::{Reader, parts::MessageParts, record_cursor::RecordCursor};
use crate::{
    Error,
    index::{LineRef, Row},
    rows::{Detail, Direction, Entry, HttpMessage, unless_erased},
};

impl Reader {
    /// Returns the entry with its records, except for the pieces of its streams. A [`RecordCursor`] adds the pieces.
    pub fn outline(&mut self, entry: &Entry) -> Result<Detail, Error> {
        self.with_recovery(|reader| reader.index.row_at(entry.seq()).and_then(|row| reader.read_row(row)))
    }

    /// Returns the `seq` of the entry that `record` belongs to.
    pub fn entry_of(&mut self, record: &Record) -> Result<Option<u64>, Error> {
        let Some(owner) = record.owner() else { return Ok(Some(record.anchor().seq)) };
        Ok(self.with_recovery(|reader| reader.index.row(owner))?.map(|row| row.entry.seq()))
    }

    /// Prices a row and fetches its records. Fails with [`Error::Stale`] if a line has changed since it was indexed.
    pub(crate) fn read_row(&mut self, mut row: Row) -> Result<Detail, Error> {
        self.price(&mut row);
        self.read_unpriced_row(row)
    }

    pub(crate) fn read_unpriced_row(&mut self, row: Row) -> Result<Detail, Error> {
        let mut records = Vec::new();
        for line in &row.lines {
            records.append(&mut self.read_line(*line)?.records);
        }
        Ok(Detail { entry: row.entry, records })
    }

    pub(crate) fn read_line(&mut self, at: LineRef) -> Result<Line, Error> {
        let mut line = self.bare_line(at)?;
        self.resolve(&mut line)?;
        Ok(line)
    }

    /// Returns a line without its detail block.
    pub(crate) fn bare_line(&mut self, at: LineRef) -> Result<Line, Error> {
        let line = Line::read(&self.snapshot.line_at(at.position())?);
        line.ok().filter(|line| at.is_of(line)).ok_or(Error::Stale)
    }

    /// Gives `line` its artifacts, as they stand after all erasures.
    pub fn resolve(&mut self, line: &mut Line) -> Result<(), Error> {
        self.attach_block(line)?;
        line.records.iter_mut().try_for_each(|record| self.hide_erased(record))
    }

    /// Writes one direction of a connection, or one standard stream. Returns whether the entry has that stream.
    pub fn write_stream(&mut self, detail: &Detail, role: &Role, out: &mut dyn Write) -> Result<bool, Error> {
        let mut exists = false;
        let mut records = RecordCursor::new(detail);
        while let Some(part) = records.next_part(self, role)? {
            exists = true;
            self.write_all(&[part], out)?;
        }
        Ok(exists)
    }

    /// Parses the exchange's bodies as a model call, with secrets masked for display. Returns `None` for a replayed
    /// exchange, which no model answered.
    pub fn call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        let mut call = self.with_recovery(|reader| reader.read_call(detail))?;
        if let Some(call) = &mut call {
            call.redact(&self.redactor);
        }
        Ok(call)
    }

    pub(crate) fn read_call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        let is_replayed = detail.entry.as_exchange().is_some_and(|exchange| exchange.replayed);
        if is_replayed { Ok(None) } else { self.read_bodies_as_call(detail) }
    }

    /// Parses whichever of the two bodies is still in the ledger, even for a replayed exchange.
    pub(crate) fn read_bodies_as_call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        self.read_as_call(detail, None)
    }

    /// Parses the exchange as a call. If `request` is given, it replaces the stored body of the request.
    pub(crate) fn read_as_call(&mut self, detail: &Detail, request: Option<&[u8]>) -> Result<Option<Call>, Error> {
        let Some(exchange) = detail.entry.as_exchange() else { return Ok(None) };
        let Some(api) = exchange.readable_api() else { return Ok(None) };
        let messages = [self.parts(detail, Direction::Request)?, self.parts(detail, Direction::Response)?];
        let mut bodies = [request.map(|bytes| Body { bytes: Bytes::Memory(bytes), codings: &[] }), None];
        for (body, message) in bodies.iter_mut().zip(&messages) {
            if let (None, Some(parts @ MessageParts { codings, .. })) = (&body, message) {
                *body = unless_erased(self.stored_body(parts))?.map(|it| Body { bytes: Bytes::Stream(it), codings });
            }
        }
        if exchange.erased.is_some() && bodies.iter().all(Option::is_none) {
            return Ok(None);
        }
        let [request, response] = bodies;
        let status = exchange.status.filter(|_| messages[1].is_some());
        let mut call = api.read(Kept { path: exchange.path(), status, request, response }, Depth::Everything);
        if let (Some(call), Some(response)) = (&mut call, &messages[1])
            && call.may_have_facts_in_head()
            && let Some(head) = unless_erased(self.stored_bytes(response.head))?
        {
            call.read_head(Head(&head));
        }
        Ok(call)
    }

    /// Returns up to `limit` bytes of a body without its content coding.
    pub fn decoded(&mut self, message: &HttpMessage, limit: u64) -> Result<Decoded, Error> {
        Ok(decode(self.open_content(message.body)?, &message.codings, limit))
    }

    /// Returns the recorder's own explanation of why the exchange failed.
    pub fn failure(&mut self, detail: &Detail) -> Result<Option<String>, Error> {
        let Some(words) = detail.records.iter().find_map(|record| record.failure().detail) else { return Ok(None) };
        Ok(unless_erased(self.content(words))?.map(|words| String::from_utf8_lossy(&words).into_owned()))
    }

    /// Returns the command that a run started, if any.
    pub fn command(&mut self, run: &Detail) -> Result<Option<Vec<String>>, Error> {
        let Some(argv) = run.get::<ProcessStarted>().and_then(|started| started.argv) else { return Ok(None) };
        Ok(unless_erased(self.content(argv))?.map(|argv| process::decode_argv(&self.redactor.bytes(&argv))))
    }

    /// Writes a message's exact body or, with `wire`, all of it as it crossed the socket.
    pub fn write_message(
        &mut self,
        detail: &Detail,
        direction: Direction,
        wire: bool,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
        let Some(message) = detail.message(direction) else {
            if let Some(pieces) = self.parts(detail, direction)? {
                return self.write_pieces(&pieces, wire, out);
            }
            // A response with no final head may still have had interim responses, such as `100 Continue`.
            if let Some(framing) =
                detail.recorded_message(direction).and_then(|message| message.framing).filter(|_| wire)
            {
                return Ok(framing::rebuild(
                    b"",
                    &mut io::empty(),
                    Some(BufReader::new(self.open_content(framing)?)),
                    out,
                )?);
            }
            let why = self.failure(detail)?.map(|why| format!(": {why}")).unwrap_or_default();
            return Err(Error::NotKept(format!("the ledger holds no {} for this exchange{why}", direction.word())));
        };
        let mut body = self.open_content(message.body)?;
        if wire {
            let framing = message.framing.map(|framing| self.open_content(framing)).transpose()?;
            framing::rebuild(&self.content(message.head)?, &mut body, framing.map(BufReader::new), out)?;
        } else {
            io::copy(&mut body, out)?;
        }
        self.write_stream(detail, &direction.stream_role(), out).map(drop)
    }

    pub fn write_all(&mut self, artifacts: &[Artifact], out: &mut dyn Write) -> Result<(), Error> {
        for &artifact in artifacts {
            io::copy(&mut self.open_content(artifact)?, out)?;
        }
        Ok(())
    }
}
