//! Where each intact chunk lies. A large table is kept in a temporary file, with only every 64th hash in memory.

use std::{
    fs::File,
    io::{self, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tapstone_core::{Id, Tag};

use crate::{
    files::PackKey,
    platform::FileExt,
    sorter::{Sorter, array_of},
};

pub(crate) const SPAN_BYTES: usize = 28;
const ENTRY_BYTES: usize = 32 + SPAN_BYTES;
/// Each page has one word of bits that say which of its chunks a recipe lists.
const PAGE_ENTRIES: usize = u64::BITS as usize;
const MAX_BYTES_IN_MEMORY: usize = if cfg!(test) { 2 * PAGE_ENTRIES * ENTRY_BYTES } else { 8 << 20 };

/// Where the content of a pack member lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub pack: PackKey,
    pub offset: u64,
    pub len: u32,
}

#[derive(Default)]
pub(crate) struct NewChunkTable(Sorter<ENTRY_BYTES>);

/// The entries are sorted by hash. The first `in_file` of them are in the file, and the rest in memory.
#[derive(Default)]
pub(crate) struct ChunkTable {
    /// The first hash of each page, and the page's bits.
    pages: Vec<(Id, AtomicU64)>,
    file: Option<File>,
    in_file: usize,
    in_memory: Vec<[u8; ENTRY_BYTES]>,
}

impl Span {
    pub fn encode(self) -> impl Iterator<Item = u8> {
        let numbers = [self.pack.0.0, self.pack.1, self.offset].into_iter().flat_map(u64::to_be_bytes);
        numbers.chain(self.len.to_be_bytes())
    }

    /// Reads the first [`SPAN_BYTES`] of `bytes`.
    pub fn decode(bytes: &[u8]) -> Self {
        let number = |start: usize| u64::from_be_bytes(std::array::from_fn(|at| bytes[start + at]));
        let len = u32::from_be_bytes(std::array::from_fn(|at| bytes[24 + at]));
        Self { pack: (Tag(number(0)), number(8)), offset: number(16), len }
    }
}

impl NewChunkTable {
    pub fn add(&mut self, id: Id, span: Span) {
        self.0.push(array_of(id.0.into_iter().chain(span.encode())));
    }

    pub fn finish(self) -> io::Result<ChunkTable> {
        let mut table = ChunkTable::default();
        let mut last = None;
        for entry in self.0.into_sorted()? {
            let entry = entry?;
            let id = Id(array_of(entry));
            if last == Some(id) {
                continue;
            }
            last = Some(id);
            if table.in_memory.len().is_multiple_of(PAGE_ENTRIES) {
                table.start_page(id)?;
            }
            table.in_memory.push(entry);
        }
        Ok(table)
    }
}

impl ChunkTable {
    fn start_page(&mut self, first: Id) -> io::Result<()> {
        self.pages.push((first, AtomicU64::new(0)));
        if self.in_memory.len() * ENTRY_BYTES >= MAX_BYTES_IN_MEMORY {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all(self.in_memory.as_flattened())?;
            self.in_file += self.in_memory.len();
            self.in_memory.clear();
        }
        Ok(())
    }

    fn with_page<T>(&self, page: usize, look: impl FnOnce(&[[u8; ENTRY_BYTES]]) -> T) -> io::Result<T> {
        let first = page * PAGE_ENTRIES;
        let Some(file) = self.file.as_ref().filter(|_| first < self.in_file) else {
            let rest = &self.in_memory[first - self.in_file..];
            return Ok(look(&rest[..rest.len().min(PAGE_ENTRIES)]));
        };
        let mut entries = [[0; ENTRY_BYTES]; PAGE_ENTRIES];
        file.read_exact_at(entries.as_flattened_mut(), (first * ENTRY_BYTES) as u64)?;
        Ok(look(&entries))
    }

    /// Returns where a chunk lies, and notes that a recipe lists it.
    pub fn list(&self, id: Id) -> io::Result<Option<Span>> {
        let Some(page) = self.pages.partition_point(|(first, _)| *first <= id).checked_sub(1) else { return Ok(None) };
        self.with_page(page, |entries| {
            let at = entries.binary_search_by(|entry| entry[..32].cmp(&id.0)).ok()?;
            self.pages[page].1.fetch_or(1 << at, Relaxed);
            Some(Span::decode(&entries[at][32..]))
        })
    }

    /// Returns the chunks that no recipe lists.
    pub fn unlisted(&self) -> io::Result<Vec<Id>> {
        let mut unlisted = Vec::new();
        for (page, (_, listed)) in self.pages.iter().enumerate().filter(|(_, (_, it))| it.load(Relaxed) != u64::MAX) {
            self.with_page(page, |entries| {
                let is_unlisted = |(at, _): &(usize, _)| listed.load(Relaxed) >> at & 1 == 0;
                unlisted.extend(entries.iter().enumerate().filter(is_unlisted).map(|(_, entry)| Id(array_of(*entry))));
            })?;
        }
        Ok(unlisted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chunk_is_found_in_the_file_or_in_memory_and_the_rest_are_unlisted() {
        let id = |n: u64| Id::of(&n.to_be_bytes());
        let span = |n: u64| Span { pack: (Tag(n), n + 1), offset: n * 512, len: n as u32 };
        let mut table = NewChunkTable::default();
        (0..1000).chain(0..50).for_each(|n| table.add(id(n), span(n)));
        let table = table.finish().unwrap();
        assert!(table.in_file > 0 && !table.in_memory.is_empty());
        assert!((3..1100).all(|n| table.list(id(n)).unwrap() == (n < 1000).then(|| span(n))));
        let mut expected = [0, 1, 2].map(id);
        expected.sort();
        assert_eq!(table.unlisted().unwrap(), expected);
    }
}
