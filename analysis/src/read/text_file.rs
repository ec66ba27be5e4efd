//! One file of the full-text index, for a stretch of the chain. Text is cut into *blocks*. A file holds no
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

use super::{
    HistoryCache, Reader, read_what_is_new,
    text::{SearchableText, searchable_text_with, texts_of_message},
};
use crate::{
    Error,
    index::{IndexFile, Part, Postings, Row, blocks_with},
};

/// Texts are cut from their start, so a prompt that grows shares all but its last block with the previous prompt.
const BLOCK_BYTES: usize = 2048;
/// How far a block runs on into the next, so that no search term's first bytes fall between two blocks.
const PROBE_BYTES: usize = 48;
/// An exchange with less text than this is one block. Looking its parts up would cost more than it saves.
const SMALL_EXCHANGE: usize = 4096;
const MAX_SPAN_LOG: u32 = 15;
/// A file covers at most this many records, and ends sooner if building it takes this much memory.
pub(crate) const TEXT_FILE_RECORDS: u64 = 8192;
const MAX_FILE_MEMORY: usize = 64 << 20;

pub(crate) type Records = RangeInclusive<u64>;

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
    pub last: u64,
    /// They were open or unreadable when they were indexed. Every search reads these directly.
    pub unindexed: Vec<u64>,
    /// Some of their content cannot be read as text.
    pub unread: Vec<u64>,
}

/// An exchange's texts in the form that is indexed.
pub(crate) struct FoldedText {
    texts: Vec<String>,
    is_small: bool,
    has_unread: bool,
}

/// A text file while it is being built.
#[derive(Default)]
pub(crate) struct TextFile {
    histories: HistoryCache<Option<i64>>,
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

impl From<SearchableText> for FoldedText {
    fn from(SearchableText { texts, unread }: SearchableText) -> Self {
        let is_small = texts.iter().map(String::len).sum::<usize>() < SMALL_EXCHANGE;
        let texts = if is_small { vec![texts.join(" ")] } else { texts };
        Self { texts: texts.iter().map(|text| fold(text.as_bytes())).collect(), is_small, has_unread: unread.is_some() }
    }
}

impl TextFile {
    fn add(&mut self, text: &[u8]) -> i64 {
        self.postings.add(self.count, text);
        self.count += 1;
        i64::from(self.count - 1)
    }

    fn cut(&mut self, texts: impl Iterator<Item = String>) -> BTreeSet<i64> {
        let mut used = BTreeSet::new();
        for folded in texts.map(String::into_bytes) {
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

    /// Adds an exchange whose earliest messages, if they are not in `text`, are in the bundle `history`.
    pub fn add_exchange(&mut self, seq: u64, history: Option<i64>, text: FoldedText) {
        let mut used = match text.is_small {
            true => text.texts.iter().map(|whole| self.add(whole.as_bytes())).collect(),
            false => self.cut(text.texts.into_iter()),
        };
        used.extend(history);
        if text.has_unread {
            self.uncovered.unread.push(seq);
        }
        self.note_uses(seq as i64, &used);
    }

    fn add_bundle(&mut self, earlier: Option<i64>, settled: &Call) -> i64 {
        let mut used = self.cut(settled.messages.iter().flat_map(texts_of_message).map(|text| fold(text.as_bytes())));
        used.extend(earlier);
        let bundle = self.add(b"");
        self.note_uses(!bundle, &used);
        bundle
    }

    fn note_uses(&mut self, user: i64, blocks: &BTreeSet<i64>) {
        self.users.of_spans.extend(spans(blocks).into_iter().map(|span| (span, user)));
    }

    /// Reads an exchange, and adds it.
    pub fn add_row(&mut self, reader: &mut Reader, row: Row) -> Result<(), Error> {
        let mut histories = std::mem::take(&mut self.histories);
        let seq = row.entry.seq();
        let texts = row.ended.then(|| {
            let detail = reader.read_unpriced_row(row)?;
            let bundle = |_: &mut Reader, earlier, settled: &Call| Ok(Some(self.add_bundle(earlier, settled)));
            let (history, call) = read_what_is_new(reader, &detail, &mut histories, bundle)?;
            Ok::<_, Error>((history, searchable_text_with(reader, &detail, call.as_ref())?))
        });
        self.histories = histories;
        match texts {
            Some(Ok((history, texts))) => self.add_exchange(seq, history, texts.into()),
            Some(Err(error)) if error.is_index_failure() => return Err(error),
            _ => self.uncovered.unindexed.push(seq),
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.postings.bytes() + 64 * self.numbers.len() + 16 * self.users.of_spans.len() > MAX_FILE_MEMORY
    }

    pub fn finish(mut self, records: Records) -> Result<(Records, Vec<Part>), Error> {
        self.uncovered.last = *records.end();
        self.users.of_spans.sort_unstable();
        Ok((records, self.postings.into_parts([Part::encode(&self.uncovered)?, Part::encode(&self.users)?])?))
    }
}

/// Returns every exchange of `file` that holds all of the folded `terms`, and perhaps some that do not.
pub(crate) fn may_hold_all(file: &IndexFile, terms: &[String]) -> Result<BTreeSet<u64>, Error> {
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
