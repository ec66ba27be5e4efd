//! The chain itself, for work that must not rest on the index.

use rayon::prelude::*;
use tapstone_core::{
    Id, Record,
    chain::Link,
    operations::{ERASURE, GAP},
};
use tapstone_store::Position;

use crate::{Entry, Error, Progress, Reader};

const BYTES_AT_ONCE: usize = 2 << 20;

impl Reader {
    /// Visits every record up to [`Self::head`].
    pub fn each_record<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, Position, Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut from, total) = (Position::default(), self.mark.head_seq());
        loop {
            let (mut lines, mut bytes) = (Vec::new(), 0);
            self.snapshot.lines(from, |position, line| {
                lines.push((position, line.to_vec()));
                bytes += line.len();
                Ok::<_, Error>(bytes < BYTES_AT_ONCE)
            })?;
            let Some((last, line)) = lines.last() else { break };
            from = Position { offset: last.offset + line.len() as u64, ..*last };
            let records: Vec<_> =
                lines.par_iter().with_min_len(64).map(|(position, line)| (*position, Record::read(line))).collect();
            for (position, record) in records {
                let record = record.map_err(|_| Error::Stale)?;
                (self.progress)(Some(Progress { stage: "reading records", done: record.anchor().seq, total }));
                if record.anchor().seq <= total {
                    visit(self, position, record)?;
                }
            }
        }
        (self.progress)(None);
        Ok(())
    }

    /// The first record with this event identity, or with an artifact of this content identity. It reads the whole chain.
    pub fn record_naming(&mut self, id: Id) -> Result<Option<Record>, Error> {
        let (mut found, named) = (None, format!("_identity\":\"{id}\""));
        let finder = memchr::memmem::Finder::new(&named);
        self.snapshot.lines(Position::default(), |_, line| {
            found = finder.find(line).and_then(|_| Record::read(line).ok());
            Ok::<_, Error>(found.is_none())
        })?;
        Ok(found)
    }

    /// The exchanges and gaps that end in the segment starting at this `seq`, and whether it has an erasure.
    pub fn ended_in(&mut self, segment: u64) -> Result<(Vec<Entry>, bool), Error> {
        let (mut ends, mut has_erasure) = (Vec::new(), false);
        self.snapshot.lines(Position { segment, offset: 0 }, |position, line| {
            let Some(record) =
                (position.segment == segment).then(|| Record::read(line).map_err(|_| Error::Stale)).transpose()?
            else {
                return Ok::<_, Error>(false);
            };
            has_erasure |= record.is(ERASURE);
            ends.extend((record.ends() || record.is(GAP)).then(|| (record.exchange(), record.anchor().seq)));
            Ok(true)
        })?;
        let entry = |(exchange, seq): (Option<_>, u64)| {
            self.healing(|reader| match exchange {
                Some(id) => reader.index.row(id)?.ok_or(Error::Stale),
                None => reader.index.row_at(seq),
            })
        };
        Ok((ends.into_iter().map(entry).map(|row| row.map(|row| row.entry)).collect::<Result<_, _>>()?, has_erasure))
    }

    /// The hash of the record with the entry's `seq`, computed again.
    pub fn record_hash(&mut self, entry: &Entry) -> Result<Id, Error> {
        self.healing(|reader| {
            let &(segment, offset) = reader.index.row_at(entry.seq())?.lines.first().ok_or(Error::Stale)?;
            let link = Link::read(&reader.snapshot.line_at(Position { segment, offset })?)
                .ok()
                .filter(|link| link.anchor.seq == entry.seq());
            link.map(|link| link.anchor.record_hash).ok_or(Error::Stale)
        })
    }

    /// The random name in its first record.
    pub fn ledger_id(&mut self) -> Result<String, Error> {
        self.record_at(Position { segment: 1, offset: 0 })?.facts.text("ledger").map(Into::into).ok_or(Error::Stale)
    }

    pub fn record_at(&mut self, position: Position) -> Result<Record, Error> {
        Record::read(&self.snapshot.line_at(position)?).map_err(|_| Error::Stale)
    }
}
