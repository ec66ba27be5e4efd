//! Fetching the events of one entry, and its two messages.

use std::{
    borrow::Cow,
    io::{self, BufReader, Write},
    iter::Peekable,
    slice, vec,
};

use tapstone_adapters::{
    http::{Head, framing},
    model::{Body, Bytes, Call, Depth, Kept},
    process,
    text::{Decoded, decode},
};
use tapstone_core::{
    Artifact, Record,
    event::{ProcessStarted, Role},
};

use crate::{
    Error,
    index::{Line, Row},
    read::{MessageParts, Reader},
    rows::{
        Entry,
        detail::{Detail, Direction, HttpMessage, stream_part, unless_erased},
    },
};

/// Goes through all of an entry's records in order, the pieces of its streams too. It holds one page of them at most.
pub struct RecordCursor<'a> {
    entry: &'a Entry,
    /// The records that the detail has already.
    known: Peekable<slice::Iter<'a, Record>>,
    /// The lines of pieces that are still to be read. `None` once the index has no more.
    page: Option<vec::IntoIter<Line>>,
    /// The next piece, which waits for the known records before it.
    piece: Option<Record>,
    after: u64,
}

impl<'a> RecordCursor<'a> {
    pub fn new(detail: &'a Detail) -> Self {
        let page = Some(Vec::new().into_iter());
        Self { entry: &detail.entry, known: detail.records.iter().peekable(), page, piece: None, after: 0 }
    }

    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Cow<'a, Record>>, Error> {
        if self.piece.is_none() {
            self.piece = self.read_piece(reader)?;
        }
        let piece_seq = self.piece.as_ref().map_or(u64::MAX, |piece| piece.anchor().seq);
        if let Some(record) = self.known.next_if(|record| record.anchor().seq < piece_seq) {
            return Ok(Some(Cow::Borrowed(record)));
        }
        // The detail may have the pieces already.
        self.known.next_if(|record| record.anchor().seq == piece_seq);
        Ok(self.piece.take().map(Cow::Owned))
    }

    /// Returns the next artifact of one direction of a connection, or of one standard stream. A stream that was not
    /// kept is one digest-only artifact.
    pub fn next_part(&mut self, reader: &mut Reader, role: &Role) -> Result<Option<Artifact>, Error> {
        while let Some(record) = self.next(reader)? {
            if let Some(part) = stream_part(&record, role) {
                return Ok(Some(part));
            }
        }
        Ok(None)
    }

    fn read_piece(&mut self, reader: &mut Reader) -> Result<Option<Record>, Error> {
        while let Some(page) = &mut self.page {
            if let Some(line) = page.next() {
                let piece = reader.with_recovery(|reader| reader.read_line(line))?;
                self.after = piece.anchor().seq;
                return Ok(Some(piece));
            }
            let lines = reader.with_recovery(|reader| reader.index.further_lines(self.entry, self.after))?;
            self.page = (!lines.is_empty()).then(|| lines.into_iter());
        }
        Ok(None)
    }
}

impl Reader {
    /// The entry with its records, but for the pieces of its streams, which [`Self::each_record_of`] adds.
    pub fn outline(&mut self, entry: &Entry) -> Result<Detail, Error> {
        self.with_recovery(|reader| reader.index.row_at(entry.seq()).and_then(|row| reader.read_row(row)))
    }

    /// The `seq` of the entry that `record` belongs to.
    pub fn entry_of(&mut self, record: &Record) -> Result<Option<u64>, Error> {
        let Some(owner) = record.exchange().or(record.run()) else { return Ok(Some(record.anchor().seq)) };
        Ok(self.with_recovery(|reader| reader.index.row(owner))?.map(|row| row.entry.seq()))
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
        let mut record = record.ok().filter(|record| line.is_of(record)).ok_or(Error::Stale)?;
        self.hide_erased(&mut record)?;
        Ok(record)
    }

    /// Visits all of an entry's records in order, one at a time, until `visit` returns false.
    pub fn each_record_of<E: From<Error>>(
        &mut self,
        detail: &Detail,
        mut visit: impl FnMut(&mut Self, &Record) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut records = RecordCursor::new(detail);
        while let Some(record) = records.next(self)? {
            if !visit(self, &record)? {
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
    /// It is for showing, so its secrets are masked.
    pub fn call(&mut self, detail: &Detail) -> Result<Option<Call>, Error> {
        let mut call = self.with_recovery(|reader| reader.read_call(detail))?;
        call.iter_mut().for_each(|call| call.redact(&self.redactor));
        Ok(call)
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

    /// The recorder's own words on why the exchange failed.
    pub fn failure(&mut self, detail: &Detail) -> Result<Option<String>, Error> {
        let Some(words) = detail.records.iter().find_map(|record| record.failure().detail) else { return Ok(None) };
        Ok(unless_erased(self.content(words))?.map(|words| String::from_utf8_lossy(&words).into_owned()))
    }

    /// The command that a run started, if it started one.
    pub fn command(&mut self, run: &Detail) -> Result<Option<Vec<String>>, Error> {
        let Some(argv) = run.get::<ProcessStarted>().and_then(|started| started.argv) else { return Ok(None) };
        Ok(unless_erased(self.content(argv))?.map(|argv| process::decode_argv(&self.redactor.bytes(&argv))))
    }

    /// Writes a message's exact body or, with `wire`, all of it as it crossed the socket.
    pub fn write_message(
        &mut self,
        detail: &Detail,
        side: Direction,
        wire: bool,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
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
