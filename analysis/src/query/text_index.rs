//! The full-text index. Text is cut into *blocks*, which the SQL tables call passages. The index holds no text, only
//! which trigrams each block has and which exchanges use the block.
//!
//! A block is indexed once however often a chat resends it. Blocks are numbered as they first appear, so a history is
//! often a range of numbers, and a range is stored as a few aligned *spans* whose lengths are powers of two. The start
//! of a long history becomes a *bundle*: a block with no text, which uses other blocks as an exchange does.

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use lru::LruCache;
use rusqlite::params;
use serde::{Deserialize, Serialize};
use tapstone_adapters::{model::Call, text::fold};
use tapstone_core::Id;

use crate::{
    Error,
    index::{self, Index, Postings, Row},
    read::{HistoryCache, Progress, Reader, SearchableText, read_what_is_new, searchable_text_with, texts_of_message},
};

/// Texts are cut from their start, so a prompt that grows shares all but its last block with the previous prompt.
const BLOCK_BYTES: usize = 2048;
/// How far a block runs on into the next, so that no search term's first bytes fall between two blocks.
const PROBE_BYTES: usize = 48;
/// An exchange with less text than this is one block. Looking its parts up would cost more than it saves.
const SMALL_EXCHANGE: usize = 4096;
const MAX_SPAN_LOG: u32 = 15;
const EXCHANGES_AT_ONCE: i64 = 256;
const MAX_STEP_TIME: Duration = Duration::from_millis(250);
const CACHED_BLOCKS: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
/// The text of the block that marks exchanges that could not be read in full. No folded text has these characters.
pub(crate) const UNREAD_MARK: &str = "\u{1}\u{2}\u{3}";

#[derive(Default, Serialize, Deserialize)]
struct TextMark {
    after: u64,
    blocks: i64,
    /// The exchanges that were open or unreadable when indexing reached them. Every search reads these directly.
    unindexed: BTreeSet<u64>,
}

#[derive(Default)]
struct Indexing {
    blocks: Blocks,
    retry: Option<Vec<u64>>,
    /// The recent histories, each with the number of its bundle.
    histories: HistoryCache<Option<i64>>,
}

struct Blocks {
    mark: TextMark,
    /// The numbers of recently used blocks, by their hash.
    numbers: LruCache<[u8; 12], i64>,
    batch: Postings,
}

impl Default for Blocks {
    fn default() -> Self {
        Self { mark: TextMark::default(), numbers: LruCache::sparse(CACHED_BLOCKS), batch: Postings::default() }
    }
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
    fn add(&mut self, index: &Index, text: &[u8]) -> Result<i64, Error> {
        self.batch.add(index, self.mark.blocks, text)?;
        self.mark.blocks += 1;
        Ok(self.mark.blocks - 1)
    }

    fn find_or_add(&mut self, index: &Index, text: &[u8]) -> Result<i64, Error> {
        let id = Id::of(text);
        let hash: [u8; 12] = std::array::from_fn(|at| id.0[at]);
        if let Some(&number) = self.numbers.get(&hash) {
            return Ok(number);
        }
        let mut insert = index.db.prepare_cached("INSERT OR IGNORE INTO passage VALUES (?, ?)")?;
        let number = match insert.execute(params![hash, self.mark.blocks])? {
            1 => self.add(index, text)?,
            _ => index.number("SELECT n FROM passage WHERE hash = ?", [hash])?.ok_or(Error::Stale)?,
        };
        self.numbers.put(hash, number);
        Ok(number)
    }

    fn cut(&mut self, index: &Index, texts: impl Iterator<Item = String>) -> Result<BTreeSet<i64>, Error> {
        let mut used = BTreeSet::new();
        for text in texts {
            let folded = fold(text.as_bytes()).into_bytes();
            for start in (0..folded.len()).step_by(BLOCK_BYTES) {
                let end = folded.len().min(start + BLOCK_BYTES + PROBE_BYTES);
                used.insert(self.find_or_add(index, &folded[start..end])?);
            }
        }
        Ok(used)
    }

    fn add_exchange(
        &mut self,
        index: &Index,
        seq: u64,
        history: Option<i64>,
        searched: SearchableText,
    ) -> Result<(), Error> {
        let SearchableText { texts, unread } = searched;
        let mut used = match texts.iter().map(String::len).sum::<usize>() {
            ..SMALL_EXCHANGE => BTreeSet::from([self.add(index, fold(texts.join(" ").as_bytes()).as_bytes())?]),
            _ => self.cut(index, texts.into_iter())?,
        };
        used.extend(history);
        if unread.is_some() {
            used.insert(self.find_or_add(index, UNREAD_MARK.as_bytes())?);
        }
        self.mark.unindexed.remove(&seq);
        note_uses(index, seq as i64, &used)
    }

    fn add_bundle(&mut self, index: &Index, earlier: Option<i64>, settled: &Call) -> Result<i64, Error> {
        let mut used = self.cut(index, settled.messages.iter().flat_map(texts_of_message))?;
        used.extend(earlier);
        let bundle = self.add(index, b"")?;
        note_uses(index, !bundle, &used).map(|()| bundle)
    }
}

/// Stores that `user` uses `blocks`. `user` is an exchange's `seq`, or the bitwise complement of a bundle's number.
fn note_uses(index: &Index, user: i64, blocks: &BTreeSet<i64>) -> Result<(), Error> {
    let mut insert = index.db.prepare_cached("INSERT OR IGNORE INTO passage_use VALUES (?, ?)")?;
    for span in spans(blocks) {
        insert.execute([span, user])?;
    }
    Ok(())
}

/// Brings the text index up to date. Returns the `seq` of each exchange that it does not cover.
pub(crate) fn index_text(reader: &mut Reader) -> Result<BTreeSet<u64>, Error> {
    let mut state = Indexing::default();
    let begin = |reader: &mut Reader, state: &mut Indexing| {
        let mark: TextMark =
            reader.index.values("SELECT value FROM mark WHERE kind = 2", [])?.pop().unwrap_or_default();
        state.retry.get_or_insert_with(|| mark.unindexed.iter().copied().collect());
        state.blocks.mark = mark;
        Ok(())
    };
    let end = |reader: &mut Reader, state: &mut Indexing| {
        state.blocks.batch.write(&reader.index)?;
        reader.index.put_mark(2, &index::encode(&state.blocks.mark))
    };
    reader.in_transactions(&mut state, begin, index_some, end)?;
    Ok(state.blocks.mark.unindexed)
}

fn index_some(reader: &mut Reader, state: &mut Indexing) -> Result<bool, Error> {
    let began = Instant::now();
    if let Some(seq) = state.retry.as_mut().and_then(Vec::pop) {
        let row = reader.index.row_at(seq)?;
        return index_row(reader, row, state).map(|()| true);
    }
    // Another reader may have listed entries that are past the end of our snapshot.
    let sql = "SELECT value FROM entry WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?";
    let range = params![state.blocks.mark.after as i64, reader.mark.head_seq() as i64, EXCHANGES_AT_ONCE];
    let rows: Vec<Row> = reader.index.values(sql, range)?;
    if rows.is_empty() {
        return Ok(false);
    }
    for row in rows {
        state.blocks.mark.after = row.entry.seq();
        index_row(reader, row, state)?;
        // A transaction holds what it has indexed in memory until it commits, so each step is kept short.
        if began.elapsed() > MAX_STEP_TIME {
            break;
        }
    }
    let done = state.blocks.mark.after;
    (reader.progress)(Some(Progress { stage: "indexing text", done, total: reader.mark.head_seq() }));
    Ok(true)
}

fn index_row(reader: &mut Reader, row: Row, state: &mut Indexing) -> Result<(), Error> {
    let seq = row.entry.seq();
    if row.entry.as_exchange().is_none() {
        return Ok(());
    }
    match row.ended.then(|| new_texts(reader, row, state)) {
        Some(Ok((history, texts))) => return state.blocks.add_exchange(&reader.index, seq, history, texts),
        Some(Err(error)) if error.is_index_failure() => return Err(error),
        _ => state.blocks.mark.unindexed.insert(seq),
    };
    Ok(())
}

/// Returns the bundle that stands for the start of the exchange's history, and the exchange's other texts.
fn new_texts(reader: &mut Reader, row: Row, state: &mut Indexing) -> Result<(Option<i64>, SearchableText), Error> {
    let detail = reader.read_row(row)?;
    let bundle = |reader: &mut Reader, earlier, settled: &Call| {
        state.blocks.add_bundle(&reader.index, earlier, settled).map(Some)
    };
    let (history, call) = read_what_is_new(reader, &detail, &mut state.histories, bundle)?;
    Ok((history, searchable_text_with(reader, &detail, call)?))
}

/// Returns every indexed exchange that holds the folded `term`, and perhaps some that do not.
pub(crate) fn may_hold(reader: &Reader, term: &str) -> Result<BTreeSet<u64>, Error> {
    let probe = &term.as_bytes()[..term.len().min(PROBE_BYTES)];
    let mut blocks = Vec::from_iter(reader.index.blocks_with(probe)?);
    let mut using = reader.index.db.prepare_cached("SELECT user FROM passage_use WHERE span = ?")?;
    let mut spans_seen = BTreeSet::new();
    let mut exchanges = BTreeSet::new();
    while let Some(number) = blocks.pop() {
        for span in (0..=MAX_SPAN_LOG).map(|log| span(number, log)) {
            if !spans_seen.insert(span) {
                break;
            }
            for user in using.query_map([span], |row| row.get::<_, i64>(0))? {
                match user? {
                    bundle @ ..0 => blocks.push(!bundle),
                    seq => drop(exchanges.insert(seq as u64)),
                }
            }
        }
    }
    Ok(exchanges)
}
