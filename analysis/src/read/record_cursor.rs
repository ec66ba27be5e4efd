//! Goes through the records of one entry, however many pieces its streams have.

use std::{borrow::Cow, collections::VecDeque, iter::Peekable, slice, vec};

use tapstone_core::{Artifact, Record, event::Role};

use super::Reader;
use crate::{
    Error,
    index::LineRef,
    rows::{Detail, Entry, stream_part},
};

/// Goes through all of an entry's records in order, including the pieces of its streams, a page at a time.
pub struct RecordCursor<'a> {
    entry: &'a Entry,
    /// The records that the detail has already.
    known: Peekable<slice::Iter<'a, Record>>,
    /// The lines of pieces that are still to be read. `None` once the index has no more.
    page: Option<vec::IntoIter<LineRef>>,
    /// The records of the next further line, which wait for the known records before them.
    further: VecDeque<Record>,
    after: u64,
}

impl<'a> RecordCursor<'a> {
    pub fn new(detail: &'a Detail) -> Self {
        let page = Some(Vec::new().into_iter());
        Self { entry: &detail.entry, known: detail.records.iter().peekable(), page, further: VecDeque::new(), after: 0 }
    }

    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Cow<'a, Record>>, Error> {
        if self.further.is_empty() {
            self.further = self.read_further(reader)?.into();
        }
        let piece_seq = self.further.front().map_or(u64::MAX, |piece| piece.anchor().seq);
        if let Some(record) = self.known.next_if(|record| record.anchor().seq < piece_seq) {
            return Ok(Some(Cow::Borrowed(record)));
        }
        // The detail may have the pieces already.
        self.known.next_if(|record| record.anchor().seq == piece_seq);
        Ok(self.further.pop_front().map(Cow::Owned))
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

    fn read_further(&mut self, reader: &mut Reader) -> Result<Vec<Record>, Error> {
        while let Some(page) = &mut self.page {
            if let Some(line) = page.next() {
                let piece = reader.with_recovery(|reader| reader.read_line(line))?;
                self.after = piece.anchor().seq;
                return Ok(piece.records);
            }
            let lines = reader.with_recovery(|reader| reader.index.further_lines(self.entry, self.after))?;
            self.page = (!lines.is_empty()).then(|| lines.into_iter());
        }
        Ok(Vec::new())
    }
}
