//! Reads many lines in order: the whole chain, for work that must not rest on the index, or those of some entries.

use std::ops::Range;

use rayon::prelude::*;
use tapstone_core::{
    Derivation, DerivedEvent, Id, Line, Record,
    event::{Erasure, LedgerCreated},
};
use tapstone_store::Position;

use super::{Progress, Reader, RecordCursor, Scope};
use crate::{
    Error,
    index::{LineRef, Row},
    rows::Entry,
};

/// A line's facts can take eighty times its length in memory.
const BYTES_AT_ONCE: usize = 1 << 20;

impl Reader {
    /// Visits every line up to [`Self::head`], without its detail block. Fails unless the lines form an unbroken chain
    /// that ends there.
    pub fn each_line<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, Position, Line) -> Result<(), E>,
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
            let records: Vec<_> = lines.par_iter().with_min_len(32).map(|(_, line)| Line::read(line)).collect();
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

    /// Visits each record of an entry, with the artifacts of each detail block that can be read.
    pub(crate) fn each_record_of(
        &mut self,
        row: &Row,
        mut visit: impl FnMut(&mut Self, &Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for at in self.lines_of_row(row)? {
            let mut line = self.with_recovery(|reader| {
                let mut line = reader.bare_line(at)?;
                reader.attach_block(&mut line).map(|()| line)
            })?;
            line.records.drain(..).try_for_each(|record| visit(self, &record))?;
        }
        Ok(())
    }

    /// Returns all lines of an entry, in the order of the chain.
    pub(crate) fn lines_of_row(&mut self, row: &Row) -> Result<Vec<LineRef>, Error> {
        let sql = "SELECT value FROM further_line WHERE entry = ? ORDER BY seq";
        let mut lines: Vec<LineRef> =
            self.with_recovery(|reader| reader.index.values(sql, [row.entry.seq() as i64]))?;
        lines.extend(&row.lines);
        lines.sort_by_key(|line| line.position());
        Ok(lines)
    }

    /// Visits each line of the entries that begin at `seqs` once, in the order of the chain, without its detail block.
    pub fn each_line_of<E: From<Error>>(
        &mut self,
        seqs: impl IntoIterator<Item = u64>,
        mut visit: impl FnMut(Position, Line) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut lines = Vec::new();
        for seq in seqs {
            let row = self.with_recovery(|reader| reader.index.row_at(seq))?;
            lines.append(&mut self.lines_of_row(&row)?);
        }
        lines.sort_by_key(|line| line.position());
        lines.dedup();
        lines.into_iter().try_for_each(|at| visit(at.position(), self.with_recovery(|reader| reader.bare_line(at))?))
    }

    /// Returns the newest event that has this identity, or an artifact with it. The search may read the whole ledger.
    pub fn event_naming(&mut self, id: Id) -> Result<Option<DerivedEvent>, Error> {
        Ok(self.entry_naming(id)?.map(|(_, derived)| derived))
    }

    /// Works as [`Self::event_naming`], and also returns the event's entry.
    pub fn entry_naming(&mut self, id: Id) -> Result<Option<(Entry, DerivedEvent)>, Error> {
        let mut before = i64::MAX;
        loop {
            let sql = "SELECT seq FROM entry WHERE seq < ? ORDER BY seq DESC LIMIT 256";
            let rows: Vec<Row> = self.with_recovery(|reader| reader.index.rows(sql, [before]))?;
            let Some(oldest) = rows.last() else { return Ok(None) };
            before = oldest.entry.seq() as i64;
            for row in rows {
                let detail = self.outline(&row.entry)?;
                let mut records = RecordCursor::new(&detail);
                let mut derivation = Derivation::default();
                while let Some(record) = records.next(self)? {
                    let derived = derivation.next(&record)?;
                    if derived.id == id || derived.event.inputs.contains(&id) || derived.event.outputs.contains(&id) {
                        return Ok(Some((row.entry, derived)));
                    }
                }
            }
        }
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
            let line = Line::read(&line).map_err(|_| Error::Stale)?;
            let record = line.last();
            has_erasure |= record.get::<Erasure>().is_some_and(|erasure| !erasure.is_eviction());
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

    /// Returns the line at `position`, with its artifacts as they stand after all erasures.
    pub fn line_at(&mut self, position: Position) -> Result<Line, Error> {
        self.with_recovery(|reader| {
            let mut line = Line::read(&reader.snapshot.line_at(position)?).map_err(|_| Error::Stale)?;
            reader.resolve(&mut line).map(|()| line)
        })
    }
}
