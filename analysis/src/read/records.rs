//! Reads records straight from the chain, for work that must not rest on the index.

use std::ops::Range;

use rayon::prelude::*;
use tapstone_core::{
    Id, Record,
    event::{Erasure, LedgerCreated},
};
use tapstone_store::Position;

use super::{Progress, Reader, Scope};
use crate::{Error, index::Row, rows::Entry};

/// A line's facts can take eighty times its length in memory.
const BYTES_AT_ONCE: usize = 1 << 20;

impl Reader {
    /// Visits every record up to [`Self::head`]. Fails unless the records form an unbroken chain that ends there.
    pub fn each_record<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, Position, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let head = self.head();
        let total = self.mark.head_seq();
        let is_verified = self.scope != Scope::All;
        let disagreement = || if is_verified { Error::Changed } else { Error::Stale };
        let mut from = Position::default();
        let mut previous = None;
        while previous != head {
            let lines = self.snapshot.lines_from(from).batch(u64::MAX, BYTES_AT_ONCE, size_of::<Record>());
            let lines = lines.map_err(Error::from)?;
            let (last, line) = lines.last().ok_or_else(disagreement)?;
            from = Position { offset: last.offset + line.len() as u64, ..*last };
            let records: Vec<_> = lines.par_iter().with_min_len(32).map(|(_, line)| Record::read(line)).collect();
            for ((position, _), record) in lines.iter().zip(records) {
                let record = record.ok().filter(|record| record.link.follows(previous) && record.anchor().seq <= total);
                let record = record.ok_or_else(disagreement)?;
                previous = Some(record.anchor());
                (self.progress)(Some(Progress { stage: "reading records", done: record.anchor().seq, total }));
                visit(self, *position, record)?;
                if previous == head {
                    break;
                }
            }
        }
        (self.progress)(None);
        Ok(())
    }

    /// Returns the first record with this event identity, or with an artifact of this content identity. The search may
    /// read the whole chain.
    pub fn record_naming(&mut self, id: Id) -> Result<Option<Record>, Error> {
        let named = format!("_identity\":\"{id}\"");
        let finder = memchr::memmem::Finder::new(&named);
        for found in self.snapshot.lines_from(Position::default()) {
            let (_, line) = found?;
            if let Some(record) = finder.find(&line).and_then(|_| Record::read(&line).ok()) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Returns the exchanges and gaps that end within `offsets` of a segment, and whether an erasure is recorded there.
    /// `segment` is the `seq` of the segment's first record.
    pub fn ended_within(&mut self, segment: u64, offsets: Range<u64>) -> Result<(Vec<Entry>, bool), Error> {
        let mut ends = Vec::new();
        let mut has_erasure = false;
        for found in self.snapshot.lines_from(Position { segment, offset: offsets.start }) {
            let (position, line) = found?;
            if position.segment != segment || !offsets.contains(&position.offset) {
                break;
            }
            let record = Record::read(&line).map_err(|_| Error::Stale)?;
            has_erasure |= record.is_a::<Erasure>();
            if record.ends() || record.gap().is_some() {
                ends.push((record.exchange(), record.anchor().seq));
            }
        }
        let entry = |(exchange, seq): (Option<_>, u64)| {
            self.with_recovery(|reader| match exchange {
                Some(id) => reader.index.row(id)?.ok_or(Error::Stale),
                None => reader.index.row_at(seq),
            })
        };
        let mut rows: Vec<Row> = ends.into_iter().map(entry).collect::<Result<_, _>>()?;
        for row in &mut rows {
            self.price(row);
        }
        Ok((rows.into_iter().map(|row| row.entry).collect(), has_erasure))
    }

    /// Returns the hash of the entry's first record, computed again.
    pub fn record_hash(&mut self, entry: &Entry) -> Result<Id, Error> {
        self.with_recovery(|reader| {
            let first = *reader.index.row_at(entry.seq())?.lines.first().ok_or(Error::Stale)?;
            Ok(reader.read_line(first)?.anchor().record_hash)
        })
    }

    /// Returns the random name in the ledger's first record.
    pub fn ledger_id(&mut self) -> Result<String, Error> {
        let first = self.entry_at(1)?;
        self.outline(&first)?.get::<LedgerCreated>().and_then(|created| created.ledger).ok_or(Error::Stale)
    }

    pub fn record_at(&mut self, position: Position) -> Result<Record, Error> {
        Record::read(&self.snapshot.line_at(position)?).map_err(|_| Error::Stale)
    }
}
