//! The records of the exchanges that were just indexed. The pass over their bodies comes next, and takes them from here
//! instead of reading and hashing them again.

use std::{collections::HashMap, sync::Arc};

use tapstone_core::{Id, Record};

use super::{Reader, block_cache::CheckedBlock};
use crate::{
    Error,
    index::{LineRef, Row},
    rows::Detail,
};

const MAX_BYTES: usize = 24 << 20;

#[derive(Default)]
pub(crate) struct FreshEntries {
    by_seq: HashMap<u64, FreshEntry>,
    bytes: usize,
}

/// The lines of an entry's outline, from the first.
#[derive(Default)]
pub(crate) struct FreshEntry {
    lines: Vec<LineRef>,
    records: Vec<Record>,
    blocks: Vec<(Id, Arc<CheckedBlock>)>,
    bytes: usize,
}

impl FreshEntries {
    /// Keeps a record of the line that `row` got last. `block` is the line's detail block, with its first record.
    pub(super) fn add(&mut self, row: &Row, line: LineRef, record: Record, block: Option<(Id, Arc<CheckedBlock>)>) {
        let seq = row.entry.seq();
        let bytes = size_of::<Record>() + line.len as usize + block.as_ref().map_or(0, |(_, block)| block.len());
        if self.bytes + bytes > MAX_BYTES {
            self.take(row);
            return;
        }
        if row.lines.last() != Some(&line) || !(record.is_first() || self.by_seq.contains_key(&seq)) {
            return;
        }
        let entry = self.by_seq.entry(seq).or_default();
        entry.lines.clone_from(&row.lines);
        entry.records.push(record);
        entry.blocks.extend(block);
        entry.bytes += bytes;
        self.bytes += bytes;
    }

    pub fn take(&mut self, row: &Row) -> Option<FreshEntry> {
        let entry = self.by_seq.remove(&row.entry.seq())?;
        self.bytes -= entry.bytes;
        (entry.lines == row.lines).then_some(entry)
    }
}

impl Reader {
    /// Works as [`Self::read_unpriced_row`], but reads nothing if the entry is `fresh`.
    pub(crate) fn read_fresh_row(&mut self, row: Row, fresh: Option<FreshEntry>) -> Result<Detail, Error> {
        let Some(FreshEntry { records, blocks, .. }) = fresh else { return self.read_unpriced_row(row) };
        blocks.into_iter().for_each(|(id, block)| self.blocks.add(id, block));
        Ok(Detail { entry: row.entry, records })
    }
}
