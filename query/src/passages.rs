//! The full-text index. It holds no text, only which trigrams each *passage* has and which exchanges use it.
//!
//! A passage is indexed once however often a chat resends it. Passages are numbered as they first appear, so a history
//! is a range of numbers, and a range is stored as a few aligned *spans* whose lengths are powers of two.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use rusqlite::params;
use serde::{Deserialize, Serialize};
use tapstone_core::Id;

use crate::{
    Error, Progress, Reader,
    index::{self, Row},
    text::fold,
};

/// Cutting from the start makes a prompt that grows share all but its last passage with the one before.
const PASSAGE_BYTES: usize = 2048;
/// A passage runs on this far into the next, so that no probe falls between two.
const PROBE_BYTES: usize = 48;
/// Lets the last letters of a text start a trigram too. Folded text has no control characters.
const PADDING: &str = "\u{1}\u{1}";
const LONGEST_SPAN_LOG: u32 = 15;
const EXCHANGES_AT_ONCE: i64 = 64;
const LONGEST_STEP: Duration = Duration::from_millis(250);
const REMEMBERED: usize = 200_000;

#[derive(Default, Serialize, Deserialize)]
struct TextMark {
    after: u64,
    passages: i64,
    /// Open or unreadable when they were met. Every search looks at these itself.
    unindexed: BTreeSet<u64>,
}

#[derive(Default)]
struct Indexing {
    mark: TextMark,
    retry: Option<Vec<u64>>,
    numbers: HashMap<[u8; 12], i64>,
}

fn span(first: i64, length_log: u32) -> i64 {
    (first >> length_log) << 4 | i64::from(length_log)
}

fn spans(numbers: &BTreeSet<i64>) -> Vec<i64> {
    let (numbers, mut spans, mut at) = (Vec::from_iter(numbers.iter().copied()), Vec::new(), 0);
    while let Some(&first) = numbers.get(at) {
        let is_whole = |log: &u32| numbers.get(at + (1 << log) - 1) == Some(&(first + (1 << log) - 1));
        let log = (0..=first.trailing_zeros().min(LONGEST_SPAN_LOG)).rfind(is_whole).unwrap_or(0);
        spans.push(span(first, log));
        at += 1 << log;
    }
    spans
}

fn boundary(text: &str, at: usize) -> usize {
    (at.min(text.len())..=text.len()).find(|&at| text.is_char_boundary(at)).unwrap_or(text.len())
}

fn quoted(trigram: &str) -> String {
    format!("\"{}\"", trigram.replace('"', "\"\""))
}

impl Reader {
    /// Returns the exchanges that the index does not cover.
    pub(crate) fn index_text(&mut self) -> Result<BTreeSet<u64>, Error> {
        let mut state = Indexing::default();
        let begin = |reader: &mut Self, state: &mut Indexing| {
            let mark: TextMark =
                reader.index.values("SELECT value FROM mark WHERE kind = 2", [])?.pop().unwrap_or_default();
            if mark.passages != state.mark.passages {
                state.numbers.clear();
            }
            state.retry.get_or_insert_with(|| mark.unindexed.iter().copied().collect());
            state.mark = mark;
            Ok(())
        };
        self.in_turns(&mut state, begin, Self::index_some)?;
        Ok(state.mark.unindexed)
    }

    fn index_some(&mut self, state: &mut Indexing) -> Result<bool, Error> {
        let began = Instant::now();
        if let Some(seq) = state.retry.as_mut().and_then(Vec::pop) {
            let row = self.index.row_at(seq)?;
            self.index_row(row, state)?;
            if !state.mark.unindexed.contains(&seq) {
                self.save_text_mark(state)?;
            }
            return Ok(true);
        }
        // Another reader may have listed entries that are past the end of our snapshot.
        let sql = "SELECT value FROM entry WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?";
        let range = params![state.mark.after as i64, self.mark.head_seq() as i64, EXCHANGES_AT_ONCE];
        let rows: Vec<Row> = self.index.values(sql, range)?;
        if rows.is_empty() {
            return Ok(false);
        }
        for row in rows {
            state.mark.after = row.entry.seq();
            self.index_row(row, state)?;
            // What a turn has indexed is held in memory until it commits.
            if began.elapsed() > LONGEST_STEP {
                break;
            }
        }
        self.save_text_mark(state)?;
        (self.progress)(Some(Progress { stage: "indexing text", done: state.mark.after, total: self.mark.head_seq() }));
        Ok(true)
    }

    fn save_text_mark(&self, state: &Indexing) -> Result<(), Error> {
        self.index.db.execute("INSERT OR REPLACE INTO mark VALUES (2, ?)", [index::encode(&state.mark)])?;
        Ok(())
    }

    fn index_row(&mut self, row: Row, state: &mut Indexing) -> Result<(), Error> {
        let seq = row.entry.seq();
        if row.entry.as_exchange().is_none() {
            return Ok(());
        }
        match row.ended.then(|| self.read_row(row).and_then(|detail| self.texts(&detail))) {
            Some(Ok(texts)) => return self.index_exchange(seq, &texts, state),
            Some(Err(error)) if error.is_of_index() => return Err(error),
            _ => state.mark.unindexed.insert(seq),
        };
        Ok(())
    }

    fn index_exchange(&mut self, seq: u64, texts: &[String], state: &mut Indexing) -> Result<(), Error> {
        let mut used = BTreeSet::new();
        for text in texts.iter().map(|text| fold(text) + PADDING) {
            for start in (0..text.len() - PADDING.len()).step_by(PASSAGE_BYTES) {
                let passage = &text[boundary(&text, start)..boundary(&text, start + PASSAGE_BYTES + PROBE_BYTES + 16)];
                used.insert(self.passage_number(passage, state)?);
            }
        }
        let mut insert = self.index.db.prepare_cached("INSERT OR IGNORE INTO passage_use VALUES (?, ?)")?;
        spans(&used).into_iter().try_for_each(|span| insert.execute([span, seq as i64]).map(drop))?;
        state.mark.unindexed.remove(&seq);
        Ok(())
    }

    fn passage_number(&self, passage: &str, state: &mut Indexing) -> Result<i64, Error> {
        let hash: [u8; 12] = std::array::from_fn({
            let id = Id::of(passage.as_bytes());
            move |at| id.0[at]
        });
        if let Some(&number) = state.numbers.get(&hash) {
            return Ok(number);
        }
        let (db, mut number) = (&self.index.db, state.mark.passages);
        if db.prepare_cached("INSERT OR IGNORE INTO passage VALUES (?, ?)")?.execute(params![hash, number])? == 1 {
            db.prepare_cached("INSERT INTO passage_text (rowid, text) VALUES (?, ?)")?
                .execute(params![number, passage])?;
            state.mark.passages += 1;
        } else {
            number = self.index.number("SELECT n FROM passage WHERE hash = ?", [hash])?.ok_or(Error::Stale)?;
        }
        if state.numbers.len() >= REMEMBERED {
            state.numbers.clear();
        }
        state.numbers.insert(hash, number);
        Ok(number)
    }

    /// Every indexed exchange that holds the folded `term`, and perhaps some that do not.
    pub(crate) fn may_hold(&self, term: &str) -> Result<BTreeSet<u64>, Error> {
        let letters: Vec<char> = term[..boundary(term, PROBE_BYTES)].chars().collect();
        let queries: Vec<String> = if letters.len() >= 3 {
            let trigrams: BTreeSet<String> =
                letters.windows(3).map(|three| quoted(&String::from_iter(three))).collect();
            vec![Vec::from_iter(trigrams).join(" AND ")]
        } else {
            let mut starting =
                self.index.db.prepare_cached("SELECT term FROM trigram WHERE term >= ? AND term <= ?")?;
            let last = format!("{term}{0}{0}", char::MAX);
            starting.query_map([term, &last], |row| Ok(quoted(&row.get::<_, String>(0)?)))?.collect::<Result<_, _>>()?
        };
        let mut holding = self.index.db.prepare_cached("SELECT rowid FROM passage_text WHERE passage_text MATCH ?")?;
        let (mut spans, mut exchanges) = (BTreeSet::new(), BTreeSet::new());
        for query in queries {
            for number in holding.query_map([query], |row| row.get(0))? {
                let number = number?;
                spans.extend((0..=LONGEST_SPAN_LOG).map(|log| span(number, log)));
            }
        }
        let mut using = self.index.db.prepare_cached("SELECT seq FROM passage_use WHERE span = ?")?;
        for span in spans {
            for seq in using.query_map([span], |row| row.get::<_, i64>(0))? {
                exchanges.insert(seq? as u64);
            }
        }
        Ok(exchanges)
    }
}
