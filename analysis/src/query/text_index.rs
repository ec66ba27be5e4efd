//! The full-text index: one [`TextFile`] for each stretch of the chain, built when it is missing.

use std::collections::BTreeSet;

use crate::{
    Error,
    index::{FileKind, Part},
    read::{Progress, Reader, Records, SHARE, TEXT_FILE_RECORDS, TextFile, Uncovered, Workers, may_hold_all},
};

const ROWS_AT_ONCE: i64 = 256;
/// The most exchanges of one file that every search reads directly, once they could be indexed.
const MAX_UNINDEXED: usize = 16;

/// Builds a file for `records`, or for as many of the first as fit.
fn build(reader: &mut Reader, records: Records) -> Result<(Records, Vec<Part>), Error> {
    let (first, last) = records.into_inner();
    let mut file = TextFile::default();
    let mut next = first;
    loop {
        let sql = "SELECT seq FROM entry WHERE seq BETWEEN ? AND ? AND +is_exchange ORDER BY seq LIMIT ?";
        let rows = reader.index.rows(sql, [next as i64, last as i64, ROWS_AT_ONCE])?;
        if rows.is_empty() {
            return file.finish(first..=last);
        }
        let add = |reader: &mut Reader| {
            for row in rows {
                next = row.entry.seq() + 1;
                file.add_row(reader, row)?;
                if file.is_full() {
                    break;
                }
            }
            Ok(())
        };
        reader.under_one_lock(add)?;
        if file.is_full() {
            return file.finish(first..=next - 1);
        }
    }
}

/// Returns the stretches up to `head` that need a file, newest first. The newest takes in the small files before it, so
/// that a growing ledger has few files, and each record is indexed a few times at most.
fn missing(mut files: Vec<Records>, head: u64) -> Vec<Records> {
    let mut stretches = Vec::new();
    let mut last = head;
    while last > 0 {
        if let Some(file) = files.pop_if(|file| *file.end() >= last) {
            last = last.min(file.start() - 1);
            continue;
        }
        let window = (last - 1) / TEXT_FILE_RECORDS * TEXT_FILE_RECORDS + 1;
        let mut first = files.last().map_or(0, |file| file.end() + 1).max(window);
        while last == head
            && let Some(small) = files.pop_if(|file| {
                *file.start() >= window && file.end() + 1 == first && first - file.start() <= 2 * (last + 1 - first)
            })
        {
            first = *small.start();
        }
        stretches.push(first..=last);
        last = first - 1;
    }
    stretches
}

/// Builds and stores the files for `stretches`. Returns those records that did not fit into their file.
fn add_files(reader: &mut Reader, stretches: Vec<Records>) -> Result<Vec<Records>, Error> {
    let total = stretches.len() as u64;
    let mut done = 0;
    let mut left = Vec::new();
    let read = |reader: &mut Reader, (): &mut (), records: Records| (*records.end(), build(reader, records));
    let weight = |records: &Records| (records.end() + 1 - records.start()) * SHARE / TEXT_FILE_RECORDS;
    Workers::default().run(
        reader,
        stretches.into_iter().map(|it| (it.clone(), weight(&it))),
        read,
        |reader, (last, built)| {
            let (records, parts) = built?;
            left.extend(Some(records.end() + 1..=last).filter(|rest| !rest.is_empty()));
            let turn = reader.index.begin_turn()?;
            // A file that was built before an erasure must not be stored after it.
            let stored = match reader.index.mark() {
                Ok(mark) if mark.last_erasure != reader.mark.last_erasure => Err(Error::IndexReplaced),
                mark => mark.and_then(|_| reader.index.put_file(FileKind::Text, records, &parts)),
            };
            stored.inspect_err(|_| reader.index.roll_back())?;
            reader.index.commit(turn)?;
            done += 1;
            (reader.progress)(Some(Progress { stage: "indexing text", done, total }));
            (reader.pause)();
            Ok(())
        },
    )?;
    Ok(left)
}

impl Reader {
    /// Brings the text index up to date.
    pub fn index_text(&mut self) -> Result<(), Error> {
        let mut stretches = missing(self.index.file_ranges(FileKind::Text)?, self.mark.head_seq());
        while !stretches.is_empty() {
            stretches = add_files(self, stretches)?;
        }
        (self.progress)(None);
        Ok(())
    }
}

/// Returns every exchange that holds all of the folded `terms`, and perhaps some that do not. Also returns the exchanges
/// that the index cannot answer for.
pub(crate) fn look_up(reader: &mut Reader, terms: &[String]) -> Result<(BTreeSet<u64>, Uncovered), Error> {
    reader.index_text()?;
    let mut found = BTreeSet::new();
    let mut uncovered = Uncovered::default();
    let mut outdated = Vec::new();
    let head = reader.mark.head_seq();
    let files = reader.index.file_ranges(FileKind::Text)?;
    // Another reader may have merged or dropped a file just now, and a hole must not pass for a stretch with no match.
    if !missing(files.clone(), head).is_empty() {
        return Err(Error::IndexReplaced);
    }
    for records in files {
        let file = reader.index.open_file(FileKind::Text, *records.start())?.ok_or(Error::IndexReplaced)?;
        let mut own: Uncovered = file.part(0)?.decode()?;
        if own.last < *records.end() {
            return Err(Error::IndexReplaced);
        }
        if own.unindexed.len() > MAX_UNINDEXED && is_readable_now(reader, &own.unindexed)? {
            outdated.push(records);
        }
        uncovered.unindexed.append(&mut own.unindexed);
        uncovered.unread.append(&mut own.unread);
        found.append(&mut may_hold_all(&file, terms)?);
    }
    add_files(reader, outdated)?;
    // Another reader may have indexed entries that are past the end of our snapshot.
    found.retain(|seq| *seq <= head);
    uncovered.unindexed.retain(|seq| *seq <= head);
    Ok((found, uncovered))
}

fn is_readable_now(reader: &mut Reader, unindexed: &[u64]) -> Result<bool, Error> {
    let row = reader.index.row_at(unindexed[unindexed.len() / 2])?;
    Ok(row.ended && reader.read_unpriced_row(row).and_then(|detail| crate::read::texts(reader, &detail)).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_are_filled_newest_first_and_small_files_are_merged() {
        assert_eq!(missing(vec![], 20_000), [16_385..=20_000, 8193..=16_384, 1..=8192]);
        assert_eq!(missing(vec![1..=8192, 16_385..=20_000], 20_000), [8193..=16_384]);
        assert_eq!(missing(vec![1..=100, 101..=104, 105..=106], 107), [101..=107]);
        assert_eq!(missing(vec![1..=100, 101..=120], 90), []);
    }
}
