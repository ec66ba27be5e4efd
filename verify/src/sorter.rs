//! Sorts any number of items in constant memory, by merging sorted runs from a temporary file.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, Write},
    ops::Range,
};

use crate::platform::FileExt;

/// The memory for items that are not yet in a run, and later for reading all the runs.
const BUFFER_BYTES: usize = if cfg!(test) { 256 } else { 16 << 20 };

/// Items are arrays of `N` bytes, in the order of their bytes.
#[derive(Default)]
pub(crate) struct Sorter<const N: usize> {
    items: Vec<[u8; N]>,
    file: Option<File>,
    /// Where each run lies in the file.
    runs: Vec<Range<u64>>,
    /// The first failure to write a run. [`Self::into_sorted`] returns it.
    error: Option<io::Error>,
}

/// The items of one run that have not been merged yet.
struct Run<const N: usize> {
    unread: Range<u64>,
    buffered: std::vec::IntoIter<[u8; N]>,
}

/// Returns the first `N` of `bytes`.
pub(crate) fn array_of<const N: usize>(bytes: impl IntoIterator<Item = u8>) -> [u8; N] {
    let mut bytes = bytes.into_iter();
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

impl<const N: usize> Sorter<N> {
    pub fn push(&mut self, item: [u8; N]) {
        if self.items.len() >= BUFFER_BYTES / N {
            let written = self.write_run();
            self.error = self.error.take().or(written.err());
            self.items.clear();
        }
        self.items.push(item);
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.items.sort_unstable();
        let mut file = match &self.file {
            Some(file) => file,
            None => &*self.file.insert(tempfile::tempfile()?),
        };
        file.write_all(self.items.as_flattened())?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + (self.items.len() * N) as u64);
        Ok(())
    }

    /// Returns the items in order.
    pub fn into_sorted(mut self) -> io::Result<impl Iterator<Item = io::Result<[u8; N]>>> {
        self.items.sort_unstable();
        let Self { items, file, runs, error, .. } = self;
        error.map_or(Ok(()), Err)?;
        let items_a_read = (BUFFER_BYTES / N / runs.len().max(1)).max(1);
        let mut runs = Vec::from_iter(runs.into_iter().map(|unread| Run { unread, buffered: Vec::new().into_iter() }));
        runs.push(Run { unread: 0..0, buffered: items.into_iter() });
        let mut fronts = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            fronts.extend(run.next(file.as_ref(), items_a_read)?.map(|item| Reverse((item, number))));
        }
        Ok(std::iter::from_fn(move || {
            let Reverse((least, number)) = fronts.pop()?;
            let next = runs[number].next(file.as_ref(), items_a_read);
            Some(next.map(|next| {
                fronts.extend(next.map(|item| Reverse((item, number))));
                least
            }))
        }))
    }
}

impl<const N: usize> Run<N> {
    fn next(&mut self, file: Option<&File>, items_a_read: usize) -> io::Result<Option<[u8; N]>> {
        if let Some(file) = file.filter(|_| self.buffered.len() == 0 && !self.unread.is_empty()) {
            let count = ((self.unread.end - self.unread.start) / N as u64).min(items_a_read as u64);
            let mut items = vec![[0; N]; count as usize];
            file.read_exact_at(items.as_flattened_mut(), self.unread.start)?;
            self.unread.start += count * N as u64;
            self.buffered = items.into_iter();
        }
        Ok(self.buffered.next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_items_comes_back_in_order() {
        for count in [0, 1, 63, 64, 65, 10_000u32] {
            let mut items = Vec::from_iter((0..count).map(|n| (n.wrapping_mul(2_654_435_761) % 5000).to_be_bytes()));
            let mut sorter = Sorter::default();
            items.iter().for_each(|item| sorter.push(*item));
            items.sort();
            assert_eq!(sorter.into_sorted().unwrap().collect::<io::Result<Vec<_>>>().unwrap(), items);
        }
    }
}
