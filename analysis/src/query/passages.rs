//! The full-text index. It holds no text, only which trigrams each *passage* has and which exchanges use it.
//!
//! A passage is indexed once however often a chat resends it. Passages are numbered as they first appear, so a history
//! is often a range of numbers, and a range is stored as a few aligned *spans* whose lengths are powers of two. The
//! start of a long history becomes a *bundle*: a passage with no text, which uses other passages as an exchange does.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use rusqlite::params;
use serde::{Deserialize, Serialize};
use tapstone_adapters::{model::Call, text::fold};
use tapstone_core::Id;

use crate::{
    Error,
    index::{self, Index, Row, trigrams::Postings},
    read::{
        Progress, Reader,
        resent::{self, Resent},
        text::{self, Searched, texts_of_message},
    },
};

/// Cutting from the start makes a prompt that grows share all but its last passage with the one before.
const PASSAGE_BYTES: usize = 2048;
/// A passage runs on this far into the next, so that no probe falls between two.
const PROBE_BYTES: usize = 48;
/// An exchange with less text is one passage. Looking for its parts among the others would cost more than it saves.
const SMALL_EXCHANGE: usize = 4096;
const LONGEST_SPAN_LOG: u32 = 15;
const EXCHANGES_AT_ONCE: i64 = 256;
const LONGEST_STEP: Duration = Duration::from_millis(250);
const REMEMBERED: usize = 200_000;
/// The passage of the exchanges that could not be read in full. No folded text has these characters.
pub(crate) const UNREAD_MARK: &str = "\u{1}\u{2}\u{3}";

#[derive(Default, Serialize, Deserialize)]
struct TextMark {
    after: u64,
    passages: i64,
    /// Open or unreadable when they were met. Every search looks at these itself.
    unindexed: BTreeSet<u64>,
}

#[derive(Default)]
struct Indexing {
    passages: Passages,
    retry: Option<Vec<u64>>,
    /// The number of the bundle for each.
    histories: Resent<Option<i64>>,
}

#[derive(Default)]
struct Passages {
    mark: TextMark,
    numbers: HashMap<[u8; 12], i64>,
    batch: Postings,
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
        let log = (0..=first.trailing_zeros().min(LONGEST_SPAN_LOG)).rfind(is_whole).unwrap_or(0);
        spans.push(span(first, log));
        at += 1 << log;
    }
    spans
}

impl Passages {
    fn add(&mut self, index: &Index, text: &[u8]) -> Result<i64, Error> {
        self.batch.add(index, self.mark.passages, text)?;
        self.mark.passages += 1;
        Ok(self.mark.passages - 1)
    }

    fn find_or_add(&mut self, index: &Index, text: &[u8]) -> Result<i64, Error> {
        let id = Id::of(text);
        let hash: [u8; 12] = std::array::from_fn(|at| id.0[at]);
        if let Some(&number) = self.numbers.get(&hash) {
            return Ok(number);
        }
        let mut insert = index.db.prepare_cached("INSERT OR IGNORE INTO passage VALUES (?, ?)")?;
        let number = match insert.execute(params![hash, self.mark.passages])? {
            1 => self.add(index, text)?,
            _ => index.number("SELECT n FROM passage WHERE hash = ?", [hash])?.ok_or(Error::Stale)?,
        };
        if self.numbers.len() >= REMEMBERED {
            self.numbers.clear();
        }
        self.numbers.insert(hash, number);
        Ok(number)
    }

    fn cut(&mut self, index: &Index, texts: impl Iterator<Item = String>) -> Result<BTreeSet<i64>, Error> {
        let mut used = BTreeSet::new();
        for text in texts {
            let folded = fold(text.as_bytes()).into_bytes();
            for start in (0..folded.len()).step_by(PASSAGE_BYTES) {
                let end = folded.len().min(start + PASSAGE_BYTES + PROBE_BYTES);
                used.insert(self.find_or_add(index, &folded[start..end])?);
            }
        }
        Ok(used)
    }

    fn add_exchange(&mut self, index: &Index, seq: u64, history: Option<i64>, searched: Searched) -> Result<(), Error> {
        let Searched { texts, unread } = searched;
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

/// `user` is an exchange's `seq`, or the complement of a bundle's number.
fn note_uses(index: &Index, user: i64, passages: &BTreeSet<i64>) -> Result<(), Error> {
    let mut insert = index.db.prepare_cached("INSERT OR IGNORE INTO passage_use VALUES (?, ?)")?;
    for span in spans(passages) {
        insert.execute([span, user])?;
    }
    Ok(())
}

/// Returns the exchanges that the index does not cover.
pub(crate) fn index_text(reader: &mut Reader) -> Result<BTreeSet<u64>, Error> {
    let mut state = Indexing::default();
    let begin = |reader: &mut Reader, state: &mut Indexing| {
        let mark: TextMark =
            reader.index.values("SELECT value FROM mark WHERE kind = 2", [])?.pop().unwrap_or_default();
        state.retry.get_or_insert_with(|| mark.unindexed.iter().copied().collect());
        state.passages.mark = mark;
        Ok(())
    };
    let end = |reader: &mut Reader, state: &mut Indexing| {
        state.passages.batch.write(&reader.index)?;
        reader.index.put_mark(2, &index::encode(&state.passages.mark))
    };
    reader.in_transactions(&mut state, begin, index_some, end)?;
    Ok(state.passages.mark.unindexed)
}

fn index_some(reader: &mut Reader, state: &mut Indexing) -> Result<bool, Error> {
    let began = Instant::now();
    if let Some(seq) = state.retry.as_mut().and_then(Vec::pop) {
        let row = reader.index.row_at(seq)?;
        return index_row(reader, row, state).map(|()| true);
    }
    // Another reader may have listed entries that are past the end of our snapshot.
    let sql = "SELECT value FROM entry WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?";
    let range = params![state.passages.mark.after as i64, reader.mark.head_seq() as i64, EXCHANGES_AT_ONCE];
    let rows: Vec<Row> = reader.index.values(sql, range)?;
    if rows.is_empty() {
        return Ok(false);
    }
    for row in rows {
        state.passages.mark.after = row.entry.seq();
        index_row(reader, row, state)?;
        // What a turn has indexed is held in memory until it commits.
        if began.elapsed() > LONGEST_STEP {
            break;
        }
    }
    let done = state.passages.mark.after;
    (reader.progress)(Some(Progress { stage: "indexing text", done, total: reader.mark.head_seq() }));
    Ok(true)
}

fn index_row(reader: &mut Reader, row: Row, state: &mut Indexing) -> Result<(), Error> {
    let seq = row.entry.seq();
    if row.entry.as_exchange().is_none() {
        return Ok(());
    }
    match row.ended.then(|| new_texts(reader, row, state)) {
        Some(Ok((history, texts))) => return state.passages.add_exchange(&reader.index, seq, history, texts),
        Some(Err(error)) if error.is_of_index() => return Err(error),
        _ => state.passages.mark.unindexed.insert(seq),
    };
    Ok(())
}

/// The bundle that stands for the start of its history, and its other texts.
fn new_texts(reader: &mut Reader, row: Row, state: &mut Indexing) -> Result<(Option<i64>, Searched), Error> {
    let detail = reader.read_row(row)?;
    let bundle = |reader: &mut Reader, earlier, settled: &Call| {
        state.passages.add_bundle(&reader.index, earlier, settled).map(Some)
    };
    let (history, call) = resent::read_what_is_new(reader, &detail, &mut state.histories, bundle)?;
    Ok((history, text::texts_with(reader, &detail, call)?))
}

/// Every indexed exchange that holds the folded `term`, and perhaps some that do not.
pub(crate) fn may_hold(reader: &Reader, term: &str) -> Result<BTreeSet<u64>, Error> {
    let probe = &term.as_bytes()[..term.len().min(PROBE_BYTES)];
    let mut passages = Vec::from_iter(reader.index.passages_with(probe)?);
    let mut using = reader.index.db.prepare_cached("SELECT user FROM passage_use WHERE span = ?")?;
    let mut spans_seen = BTreeSet::new();
    let mut exchanges = BTreeSet::new();
    while let Some(number) = passages.pop() {
        for span in (0..=LONGEST_SPAN_LOG).map(|log| span(number, log)) {
            if !spans_seen.insert(span) {
                break;
            }
            for user in using.query_map([span], |row| row.get::<_, i64>(0))? {
                match user? {
                    bundle @ ..0 => passages.push(!bundle),
                    seq => drop(exchanges.insert(seq as u64)),
                }
            }
        }
    }
    Ok(exchanges)
}
