//! Lists the text blocks that contain each sequence of three bytes.
//!
//! The lists are built in memory and appended to the index a batch at a time. SQLite's own trigram index took ten
//! times as long to build.

use std::collections::BTreeSet;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Index;
use crate::{Error, index};

/// A byte's highest bit is left out, which only adds a few blocks that do not have the text.
const BITS_A_BYTE: u32 = 7;
const TRIGRAM_BITS: u32 = 3 * BITS_A_BYTE;
/// The limits on a batch's memory.
const MAX_ENTRIES: usize = 8 << 20;
const MAX_LISTS: usize = 1 << 18;

/// The trigram lists of the blocks that have not been written to the index yet.
#[derive(Default)]
pub(crate) struct Postings {
    first: Option<i64>,
    /// Each trigram has one more than its place in `lists`.
    places: Vec<u32>,
    lists: Vec<Growing>,
    entries: usize,
}

struct Growing {
    trigram: u32,
    /// The last block in the list, counted from just before the batch's first block.
    last: u16,
    steps: Vec<u16>,
}

#[derive(Serialize, Deserialize)]
struct List {
    before_first: i64,
    steps: Vec<u16>,
}

fn push(trigram: u32, byte: u8) -> u32 {
    (trigram << BITS_A_BYTE | u32::from(byte & 0x7f)) & ((1 << TRIGRAM_BITS) - 1)
}

impl Postings {
    /// Numbers must rise. `text` is followed by two zeros, so that its last bytes start a trigram too.
    pub fn add(&mut self, index: &Index, number: i64, text: &[u8]) -> Result<(), Error> {
        let is_far = self.first.is_some_and(|first| number - first >= i64::from(u16::MAX));
        if is_far || self.entries >= MAX_ENTRIES || self.lists.len() >= MAX_LISTS {
            self.write(index)?;
        }
        if self.places.is_empty() {
            self.places = vec![0; 1 << TRIGRAM_BITS];
        }
        let block = (number - *self.first.get_or_insert(number) + 1) as u16;
        let mut bytes = text.iter().copied().chain([0, 0]);
        let mut trigram = bytes.by_ref().take(2).fold(0, push);
        for byte in bytes {
            trigram = push(trigram, byte);
            let place = &mut self.places[trigram as usize];
            if *place == 0 {
                self.lists.push(Growing { trigram, last: 0, steps: Vec::new() });
                *place = self.lists.len() as u32;
            }
            let list = &mut self.lists[*place as usize - 1];
            if list.last != block {
                list.steps.push(block - list.last);
                list.last = block;
                self.entries += 1;
            }
        }
        Ok(())
    }

    /// Writes the batch. Call this before the index commits.
    pub fn write(&mut self, index: &Index) -> Result<(), Error> {
        let Some(first) = self.first.take() else { return Ok(()) };
        let batch = index.batch_count()?;
        let mut insert = index.db.prepare_cached("INSERT INTO trigram VALUES (?, ?)")?;
        self.lists.sort_unstable_by_key(|list| list.trigram);
        self.entries = 0;
        for Growing { trigram, steps, .. } in self.lists.drain(..) {
            self.places[trigram as usize] = 0;
            insert.execute(params![key(batch, trigram), index::encode(&List { before_first: first - 1, steps })])?;
        }
        Ok(())
    }
}

fn key(batch: i64, trigram: u32) -> i64 {
    batch << TRIGRAM_BITS | i64::from(trigram)
}

impl List {
    fn blocks(&self) -> impl Iterator<Item = i64> {
        self.steps.iter().scan(self.before_first, |number, step| {
            *number += i64::from(*step);
            Some(*number)
        })
    }
}

impl Index {
    fn batch_count(&self) -> Result<i64, Error> {
        Ok(self.number("SELECT max(key) FROM trigram", [])?.map_or(0, |key| (key >> TRIGRAM_BITS) + 1))
    }

    /// Returns every block that has `text`, and perhaps some that do not.
    pub fn blocks_with(&self, text: &[u8]) -> Result<BTreeSet<i64>, Error> {
        let mut found = BTreeSet::new();
        for batch in 0..self.batch_count()? {
            if text.len() >= 3 {
                found.extend(self.with_each_trigram(batch, text)?);
                continue;
            }
            let bound = |filler: u8| key(batch, text.iter().copied().chain([filler; 3]).take(3).fold(0, push));
            let lists: Vec<List> =
                self.values("SELECT list FROM trigram WHERE key BETWEEN ? AND ?", [0, 0x7f].map(bound))?;
            found.extend(lists.iter().flat_map(List::blocks));
        }
        Ok(found)
    }

    fn with_each_trigram(&self, batch: i64, text: &[u8]) -> Result<Vec<i64>, Error> {
        let mut by_size = BTreeSet::new();
        for three in text.windows(3) {
            let key = key(batch, three.iter().copied().fold(0, push));
            let Some(size) = self.number("SELECT length(list) FROM trigram WHERE key = ?", [key])? else {
                return Ok(Vec::new());
            };
            by_size.insert((size, key));
        }
        // The rarest trigrams go first, since they mostly leave nothing to look for in the long lists.
        let mut common: Option<Vec<i64>> = None;
        for (_, key) in by_size {
            let list: List = self.values("SELECT list FROM trigram WHERE key = ?", [key])?.pop().ok_or(Error::Stale)?;
            let is_common = |number: &i64| common.as_ref().is_none_or(|all| all.binary_search(number).is_ok());
            let left: Vec<i64> = list.blocks().filter(is_common).collect();
            if common.insert(left).is_empty() {
                break;
            }
        }
        Ok(common.unwrap_or_default())
    }
}
