//! Two runs side by side. A run is a session, or else a conversation.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
};

use serde::Serialize;
use tapstone_analysis::{Entry, Filter, Group, Grouping, Reader, Turn};

use crate::{
    Error,
    diff::{self, DiffPiece},
    transcript::ShownTurn,
};

const MAX_TURNS: usize = 500;
const MAX_RUN_BYTES: usize = 16 << 20;
const MAX_SESSIONS: usize = 200;
/// Two answers that are this long together are reported as different, without a word diff.
const MAX_COMPARED_BYTES: usize = 64 << 10;

#[derive(Serialize)]
pub(crate) struct Comparison {
    runs: [Run; 2],
    pairs: Vec<TurnPair>,
}

#[derive(Serialize)]
struct Run {
    totals: Group,
    turns: Vec<ShownTurn>,
    /// Whether a limit was reached, so that `turns` may not be all of the run's turns.
    is_cut: bool,
    /// Each turn's answer as one text.
    #[serde(skip)]
    answers: Vec<Option<String>>,
    #[serde(skip)]
    filter: Filter,
}

#[derive(Serialize)]
struct TurnPair {
    /// The index of the turn in each run's `turns`.
    places: [Option<usize>; 2],
    /// `None` unless both turns have a whole answer.
    is_same_answer: Option<bool>,
    /// One of the calls failed or has not ended.
    is_unfinished: bool,
    pieces: Vec<DiffPiece>,
}

/// Returns the names of the latest sessions, newest first.
pub(crate) fn sessions(reader: &mut Reader) -> Result<Vec<String>, Error> {
    let mut seen = HashSet::new();
    let entries = reader.non_exchanges()?;
    let runs = entries.iter().rev().filter(|entry| matches!(entry, Entry::Run(_)));
    let names = runs.filter_map(Entry::session).filter(|name| seen.insert(*name));
    Ok(names.take(MAX_SESSIONS).map(Into::into).collect())
}

/// Compares two runs. Each name is `session:NAME`, or the id of a call in a conversation.
pub(crate) fn compare(reader: &mut Reader, names: [&str; 2]) -> Result<Comparison, Error> {
    let runs = [Run::read(reader, names[0])?, Run::read(reader, names[1])?];
    let mut pairs = Vec::new();
    for calls in reader.pair_calls(&runs[0].filter, &runs[1].filter)? {
        let mut left = runs[0].places(calls.before);
        let mut right = runs[1].places(calls.after);
        let count = left.len().max(right.len());
        pairs.extend((0..count).map(|_| TurnPair::new(&runs, [left.next(), right.next()])));
    }
    Ok(Comparison { runs, pairs })
}

impl TurnPair {
    fn new(runs: &[Run; 2], places: [Option<usize>; 2]) -> Self {
        let answer = |run: usize| runs[run].answers[places[run]?].as_deref();
        let answers = answer(0).zip(answer(1));
        let comparable = answers.filter(|(left, right)| left != right && left.len() + right.len() < MAX_COMPARED_BYTES);
        let has_stopped = |run: usize| places[run].is_some_and(|at| runs[run].turns[at].is_unfinished());
        let is_unfinished = has_stopped(0) || has_stopped(1);
        Self {
            places,
            is_unfinished,
            is_same_answer: answers.filter(|_| !is_unfinished).map(|(left, right)| left == right),
            pieces: comparable.map(|(left, right)| diff::words(left, right)).unwrap_or_default(),
        }
    }
}

impl Run {
    fn read(reader: &mut Reader, name: &str) -> Result<Self, Error> {
        let (key, value) = match name.strip_prefix("session:") {
            Some(session) => ("session", session.to_owned()),
            None => ("conversation", tapstone_analysis::find_conversation(reader, name)?.id.to_string()),
        };
        let mut filter = Filter::parse([(key, &*value)]).map_err(|refusal| Error::Refused(refusal.to_string()))?;
        let totals = tapstone_analysis::stats(reader, &filter, &[Grouping::Model])?.total;
        let mut calls = HashSet::new();
        let mut conversations = BTreeSet::new();
        for entry in reader.entries(&filter) {
            let entry = entry?;
            if let Some(id) = entry.as_exchange().and_then(|it| it.conversation).filter(|_| calls.len() < MAX_TURNS) {
                calls.insert(entry.seq());
                conversations.insert(id);
            }
        }
        let mut turns = Vec::new();
        let mut bytes = 0;
        for id in conversations {
            tapstone_analysis::each_turn(reader, id, |turn| {
                if calls.contains(&turn.exchange.seq) {
                    let answer = answer_text(&turn);
                    let shown = ShownTurn::new(turn);
                    bytes += shown.size();
                    turns.push((shown, answer));
                }
                Ok::<_, Error>(bytes < MAX_RUN_BYTES && turns.len() < MAX_TURNS)
            })?;
            if bytes >= MAX_RUN_BYTES {
                break;
            }
        }
        turns.sort_by_key(|(turn, _)| turn.exchange.seq);
        for (turn, _) in &mut turns {
            turn.note_standing(reader)?;
        }
        let is_cut = calls.len().max(turns.len()) >= MAX_TURNS || bytes >= MAX_RUN_BYTES;
        filter.before = Some(turns.last().map_or(0, |(turn, _)| turn.exchange.seq + 1));
        let (turns, answers) = turns.into_iter().unzip();
        Ok(Self { totals, turns, is_cut, answers, filter })
    }

    /// Returns the indexes of an exchange's turns. A WebSocket can have several.
    fn places(&self, entry: Option<Entry>) -> Range<usize> {
        let Some(seq) = entry.map(|entry| entry.seq()) else { return 0..0 };
        let start = self.turns.partition_point(|turn| turn.exchange.seq < seq);
        start..self.turns.partition_point(|turn| turn.exchange.seq <= seq)
    }
}

fn answer_text(turn: &Turn) -> Option<String> {
    let answer = &turn.answer.as_ref()?.message;
    let calls = answer.tool_calls.iter().map(|call| format!("\n{} {}", call.name, call.arguments));
    Some(std::iter::once(answer.text.clone()).chain(calls).collect::<String>().trim().into())
}
