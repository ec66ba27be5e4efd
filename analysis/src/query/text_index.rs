//! The full-text index: one immutable file for each stretch of the chain. Text is cut into *blocks*. A file holds no
//! text, only which trigrams each block has and which exchanges use the block.
//!
//! A file has a block once however often a chat resends it. Blocks are numbered as they first appear, so a history is
//! often a range of numbers, and a range is stored as a few aligned *spans* whose lengths are powers of two. The start
//! of a long history becomes a *bundle*: a block with no text, which uses other blocks as an exchange does.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
};

use serde::{Deserialize, Serialize};
use tapstone_adapters::{model::Call, text::fold};
use tapstone_core::Id;

use crate::{
    Error,
    index::{FileKind, IndexFile, Part, Postings, Row, blocks_with},
    read::{
        HistoryCache, Progress, Reader, SHARE, SearchableText, Workers, read_what_is_new, searchable_text_with,
        texts_of_message,
    },
};

/// Texts are cut from their start, so a prompt that grows shares all but its last block with the previous prompt.
const BLOCK_BYTES: usize = 2048;
/// How far a block runs on into the next, so that no search term's first bytes fall between two blocks.
const PROBE_BYTES: usize = 48;
/// An exchange with less text than this is one block. Looking its parts up would cost more than it saves.
const SMALL_EXCHANGE: usize = 4096;
const MAX_SPAN_LOG: u32 = 15;
/// A file covers at most this many records, and ends sooner if building it takes this much memory.
const FILE_RECORDS: u64 = 8192;
const MAX_FILE_MEMORY: usize = 64 << 20;
const ROWS_AT_ONCE: i64 = 256;
/// The most exchanges of one file that every search reads directly, once they could be indexed.
const MAX_UNINDEXED: usize = 16;

type Records = RangeInclusive<u64>;

/// Who uses the blocks of a text file.
#[derive(Default, Serialize, Deserialize)]
struct Users {
    /// Each span with one of its users: an exchange's `seq`, or the bitwise complement of a bundle's number.
    of_spans: Vec<(i64, i64)>,
}

/// The exchanges that a text file does not cover in full.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Uncovered {
    /// The records after this one belong to other files.
    last: u64,
    /// They were open or unreadable when they were indexed. Every search reads these directly.
    pub unindexed: Vec<u64>,
    /// Some of their content cannot be read as text.
    pub unread: Vec<u64>,
}

/// A text file while it is being built.
#[derive(Default)]
struct Blocks {
    count: u32,
    numbers: HashMap<Id, i64>,
    postings: Postings,
    users: Users,
    uncovered: Uncovered,
}

fn span(first: i64, length_log: u32) -> i64 {
    (first >> length_log) << 4 | i64::from(length_log)
}

fn spans(numbers: &BTreeSet<i64>) -> Vec<i64> {
    let numbers = Vec::from_iter(numbers.iter().copied());
    let mut spans = Vec::new();
    let mut at = 0;
    while let Some(&first) = numbers.get(at) {
        let is_whole = |log: &u32| numbers.get(at + (1 << log) - 1) == Some(&(first + (1 << log) - 1));
        let log = (0..=first.trailing_zeros().min(MAX_SPAN_LOG)).rfind(is_whole).unwrap_or(0);
        spans.push(span(first, log));
        at += 1 << log;
    }
    spans
}

impl Blocks {
    fn add(&mut self, text: &[u8]) -> i64 {
        self.postings.add(self.count, text);
        self.count += 1;
        i64::from(self.count - 1)
    }

    fn cut(&mut self, texts: impl Iterator<Item = String>) -> BTreeSet<i64> {
        let mut used = BTreeSet::new();
        for text in texts {
            let folded = fold(text.as_bytes()).into_bytes();
            for start in (0..folded.len()).step_by(BLOCK_BYTES) {
                let block = &folded[start..folded.len().min(start + BLOCK_BYTES + PROBE_BYTES)];
                let id = Id::of(block);
                let number = self.numbers.get(&id).copied().unwrap_or_else(|| self.add(block));
                self.numbers.insert(id, number);
                used.insert(number);
            }
        }
        used
    }

    fn add_exchange(&mut self, seq: u64, history: Option<i64>, SearchableText { texts, unread }: SearchableText) {
        let mut used = match texts.iter().map(String::len).sum::<usize>() {
            ..SMALL_EXCHANGE => BTreeSet::from([self.add(fold(texts.join(" ").as_bytes()).as_bytes())]),
            _ => self.cut(texts.into_iter()),
        };
        used.extend(history);
        if unread.is_some() {
            self.uncovered.unread.push(seq);
        }
        self.note_uses(seq as i64, &used);
    }

    fn add_bundle(&mut self, earlier: Option<i64>, settled: &Call) -> i64 {
        let mut used = self.cut(settled.messages.iter().flat_map(texts_of_message));
        used.extend(earlier);
        let bundle = self.add(b"");
        self.note_uses(!bundle, &used);
        bundle
    }

    fn note_uses(&mut self, user: i64, blocks: &BTreeSet<i64>) {
        self.users.of_spans.extend(spans(blocks).into_iter().map(|span| (span, user)));
    }

    fn add_row(
        &mut self,
        reader: &mut Reader,
        row: Row,
        histories: &mut HistoryCache<Option<i64>>,
    ) -> Result<(), Error> {
        let seq = row.entry.seq();
        let texts = row.ended.then(|| {
            let detail = reader.read_unpriced_row(row)?;
            let bundle = |_: &mut Reader, earlier, settled: &Call| Ok(Some(self.add_bundle(earlier, settled)));
            let (history, call) = read_what_is_new(reader, &detail, histories, bundle)?;
            Ok::<_, Error>((history, searchable_text_with(reader, &detail, call)?))
        });
        match texts {
            Some(Ok((history, texts))) => self.add_exchange(seq, history, texts),
            Some(Err(error)) if error.is_index_failure() => return Err(error),
            _ => self.uncovered.unindexed.push(seq),
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.postings.bytes() + 64 * self.numbers.len() + 16 * self.users.of_spans.len() > MAX_FILE_MEMORY
    }

    fn finish(mut self, records: Records) -> Result<(Records, Vec<Part>), Error> {
        self.uncovered.last = *records.end();
        self.users.of_spans.sort_unstable();
        Ok((records, self.postings.into_parts([Part::encode(&self.uncovered)?, Part::encode(&self.users)?])?))
    }
}

/// Builds a file for `records`, or for as many of the first as fit.
fn build(reader: &mut Reader, records: Records) -> Result<(Records, Vec<Part>), Error> {
    let (first, last) = records.into_inner();
    let mut blocks = Blocks::default();
    let mut histories = HistoryCache::default();
    let mut next = first;
    loop {
        let sql = "SELECT seq FROM entry WHERE seq BETWEEN ? AND ? AND +is_exchange ORDER BY seq LIMIT ?";
        let rows = reader.index.rows(sql, [next as i64, last as i64, ROWS_AT_ONCE])?;
        if rows.is_empty() {
            return blocks.finish(first..=last);
        }
        for row in rows {
            next = row.entry.seq() + 1;
            blocks.add_row(reader, row, &mut histories)?;
            if blocks.is_full() {
                return blocks.finish(first..=next - 1);
            }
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
        let window = (last - 1) / FILE_RECORDS * FILE_RECORDS + 1;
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
    Workers::default().run(reader, stretches.into_iter().map(|it| (it, SHARE)), read, |reader, (last, built)| {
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
    })?;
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

fn may_hold_all(file: &IndexFile, terms: &[String]) -> Result<BTreeSet<u64>, Error> {
    let mut common: Option<BTreeSet<u64>> = None;
    for term in terms {
        let blocks = blocks_with(file, &term.as_bytes()[..term.len().min(PROBE_BYTES)])?;
        if blocks.is_empty() {
            return Ok(BTreeSet::new());
        }
        let holders = file.part(1)?.decode::<Users>()?.of(blocks.into_iter().map(i64::from).collect());
        common = Some(common.map_or_else(|| holders.clone(), |common| &common & &holders));
    }
    Ok(common.unwrap_or_default())
}

impl Users {
    /// Returns the exchanges that use one of `blocks`, themselves or through bundles.
    fn of(&self, mut blocks: Vec<i64>) -> BTreeSet<u64> {
        let mut spans_seen = BTreeSet::new();
        let mut exchanges = BTreeSet::new();
        while let Some(number) = blocks.pop() {
            for span in (0..=MAX_SPAN_LOG).map(|log| span(number, log)) {
                if !spans_seen.insert(span) {
                    break;
                }
                let from = self.of_spans.partition_point(|(other, _)| *other < span);
                for (_, user) in self.of_spans[from..].iter().take_while(|(other, _)| *other == span) {
                    match *user {
                        bundle @ ..0 => blocks.push(!bundle),
                        seq => drop(exchanges.insert(seq as u64)),
                    }
                }
            }
        }
        exchanges
    }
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
