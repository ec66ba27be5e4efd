//! Conversations, as the calls that the index has linked. A conversation has the id of its first call.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::params;
use serde::Serialize;
use tapstone_core::{Micros, Tag};

use crate::{
    Error,
    index::Row,
    prices::Prices,
    read::Reader,
    rows::{Entry, Exchange, Filter, Outcome, Usd, WarningKind},
};

const PAGE: i64 = 256;
/// So many models and tools of a conversation are named.
const MOST_NAMES: usize = 256;

/// The totals of all of a conversation, whichever of its calls a filter chose.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Conversation {
    pub id: Tag,
    /// When its first call began and its last one ended.
    pub time: Micros,
    pub until: Micros,
    /// The start of the first thing that a person asked in its main thread.
    pub question: Option<String>,
    /// Its model calls.
    pub turns: u64,
    /// How many of those have had content erased.
    pub erased_turns: u64,
    pub models: Vec<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_input_tokens: u64,
    pub calls_without_counts: u64,
    /// This is the cost of the calls that could be priced.
    pub cost_usd: Option<Usd>,
    pub unpriced_calls: u64,
    /// How often each tool was called.
    pub tools: BTreeMap<String, u64>,
    pub failed_tools: u64,
    pub failures: u64,
    /// Those among the failures that the client broke off.
    pub stopped: u64,
    /// How many calls have each warning.
    pub warnings: BTreeMap<WarningKind, u64>,
    pub is_running: bool,
    pub user: Option<String>,
    pub app: Option<String>,
    pub client: Option<String>,
    pub session: Option<String>,
    /// Its latest call.
    pub last: Tag,
    /// The `seq` of its latest call that the filter chose, for paging.
    pub last_seq: u64,
}

/// The calls that follow each other from one first call. A side call or a sub-agent is a thread of its own.
#[derive(Default)]
struct Threads {
    /// Each call has the place of its thread in `all`.
    of_call: HashMap<Tag, usize>,
    all: Vec<Thread>,
}

#[derive(Default)]
struct Thread {
    /// Grows with the thread's turns and tool calls.
    weight: u64,
    offers_tools: bool,
    first_question: Option<String>,
}

impl Threads {
    const MOST_CALLS: usize = 100_000;

    fn add(&mut self, call: &Exchange) {
        if self.of_call.len() == Self::MOST_CALLS {
            return;
        }
        let thread = call.previous.and_then(|previous| self.of_call.get(&previous).copied()).unwrap_or(self.all.len());
        if thread == self.all.len() {
            self.all.push(Thread::default());
        }
        self.of_call.insert(call.id, thread);
        let thread = &mut self.all[thread];
        // A sub-agent can have more turns than the one that started it, but only the main thread hears a person twice.
        thread.weight +=
            1 + call.notes.tools_called.len() as u64 + if call.asks() && call.previous.is_some() { 1000 } else { 0 };
        thread.offers_tools |= call.notes.offers_tools;
        thread.first_question = thread.first_question.take().or_else(|| call.notes.first_question.clone());
    }

    /// Returns the question of the first thread that is more than a side call, such as one for a title.
    fn question(self) -> Option<String> {
        let mut threads = self.all;
        threads.retain(|thread| thread.first_question.is_some());
        // An agent offers tools with its task, and none with a side call.
        if threads.iter().any(|thread| thread.offers_tools) {
            threads.retain(|thread| thread.offers_tools);
        }
        let heaviest = threads.iter().map(|thread| thread.weight).max()?;
        let least = if heaviest >= 1000 { 1000 } else { 2 };
        threads.iter().find(|thread| thread.weight >= least).or(threads.last())?.first_question.clone()
    }
}

impl Conversation {
    fn new(id: Tag, first: &Exchange) -> Self {
        Self {
            id,
            time: first.time,
            until: first.time,
            question: None,
            turns: 0,
            erased_turns: 0,
            models: Vec::new(),
            input_tokens: 0,
            output_tokens: 0,
            cached_input_tokens: 0,
            calls_without_counts: 0,
            cost_usd: None,
            unpriced_calls: 0,
            tools: BTreeMap::new(),
            failed_tools: 0,
            failures: 0,
            stopped: 0,
            warnings: BTreeMap::new(),
            is_running: false,
            user: None,
            app: first.app.clone(),
            client: first.client.clone(),
            session: first.session.clone(),
            last: first.id,
            last_seq: first.seq,
        }
    }

    fn add(&mut self, call: &Exchange, prices: &Prices) {
        self.until = self.until.max(call.ended());
        (self.last, self.last_seq) = (call.id, call.seq);
        self.user = self.user.take().or_else(|| call.user.clone());
        self.is_running |= call.outcome == Outcome::Open;
        self.failed_tools += u64::from(call.notes.failed_tools);
        for bill in call.bills() {
            self.turns += 1;
            self.erased_turns += u64::from(call.erased.is_some());
            self.failures += u64::from(bill.has_failed && call.outcome != Outcome::Open);
            self.stopped += u64::from(bill.has_failed && call.was_stopped());
            self.input_tokens = self.input_tokens.saturating_add(bill.usage.input.unwrap_or(0));
            self.output_tokens = self.output_tokens.saturating_add(bill.usage.output.unwrap_or(0));
            self.cached_input_tokens = self.cached_input_tokens.saturating_add(bill.usage.cached.unwrap_or(0));
            self.calls_without_counts += u64::from(bill.lacks_counts());
            match prices.cost(call, &bill) {
                Ok(cost) => self.cost_usd = Some(self.cost_usd.unwrap_or_default() + cost),
                Err(_) => self.unpriced_calls += 1,
            }
            let is_news = |model: &String| self.models.len() < MOST_NAMES && !self.models.contains(model);
            let model = bill.model.filter(is_news);
            self.models.extend(model);
        }
        for tool in &call.notes.tools_called {
            if self.tools.len() < MOST_NAMES || self.tools.contains_key(tool) {
                *self.tools.entry(tool.clone()).or_default() += 1;
            }
        }
        for warning in &call.warnings {
            *self.warnings.entry(*warning).or_default() += 1;
        }
    }
}

/// Visits the conversations that have a call which `filter` chooses, the most recently active first, until `visit`
/// returns false. With `filter.before`, one that went on after it is left out, so that pages do not repeat it.
pub fn conversations<E: From<Error>>(
    reader: &mut Reader,
    filter: &Filter,
    mut visit: impl FnMut(Conversation) -> Result<bool, E>,
) -> Result<(), E> {
    reader.read_calls()?;
    let floor = reader.floor(filter)?;
    let mut before = filter.before.map_or(i64::MAX, |seq| seq as i64);
    let mut seen = HashSet::new();
    while before as u64 > floor {
        let sql = "SELECT value FROM entry INDEXED BY entry_call WHERE conversation IS NOT NULL AND seq < ? ORDER BY seq DESC LIMIT ?";
        let calls = reader.with_recovery(|reader| reader.index.exchanges(sql, [before, PAGE]))?;
        before = calls.last().map_or(0, |call| call.seq as i64);
        for call in calls {
            let Some(id) = call.conversation.filter(|id| !seen.contains(id)) else { continue };
            let last_seq = call.seq;
            if !filter.admits(&Entry::Exchange(Box::new(call))) {
                continue;
            }
            seen.insert(id);
            if was_on_earlier_page(reader, id, filter)? {
                continue;
            }
            if !visit(Conversation { last_seq, ..conversation(reader, id)? })? {
                return Ok(());
            }
        }
    }
    Ok(())
}

pub fn has_conversations(reader: &mut Reader) -> Result<bool, Error> {
    reader.read_calls()?;
    let sql = "SELECT max(seq) FROM entry INDEXED BY entry_call WHERE conversation IS NOT NULL";
    Ok(reader.with_recovery(|reader| reader.index.number(sql, []))?.is_some())
}

fn was_on_earlier_page(reader: &mut Reader, id: Tag, filter: &Filter) -> Result<bool, Error> {
    let Some(before) = filter.before else { return Ok(false) };
    let unpaged = Filter { before: None, ..filter.clone() };
    let mut is_found = false;
    calls_after(reader, id, before.saturating_sub(1), |_, call| {
        is_found = unpaged.admits(&Entry::Exchange(Box::new(call)));
        Ok::<_, Error>(!is_found)
    })?;
    Ok(is_found)
}

/// The conversation of the exchange that [`find`] finds. `last` is that of the latest call.
pub fn find_conversation(reader: &mut Reader, id: &str) -> Result<Conversation, Error> {
    if id.trim().eq_ignore_ascii_case("last") {
        let mut latest = None;
        conversations(reader, &Filter::default(), |found| Ok::<_, Error>(latest.replace(found).is_some()))?;
        return latest.ok_or_else(|| Error::NotFound("no conversation has been recorded yet".into()));
    }
    let found = reader.find(id)?.as_exchange().and_then(|exchange| exchange.conversation);
    let advice = || Error::NotFound(format!("{} is in no conversation; see `tapstone conversations`", id.trim()));
    conversation(reader, found.ok_or_else(advice)?)
}

pub fn conversation(reader: &mut Reader, id: Tag) -> Result<Conversation, Error> {
    let mut totals = None;
    let mut threads = Threads::default();
    calls_after(reader, id, 0, |reader, call| {
        totals.get_or_insert_with(|| Conversation::new(id, &call)).add(&call, reader.prices);
        threads.add(&call);
        Ok::<_, Error>(true)
    })?;
    let totals = totals.ok_or_else(|| Error::NotFound(format!("there is no conversation {id}")))?;
    Ok(Conversation { question: threads.question(), ..totals })
}

/// Visits a conversation's exchanges after this `seq`, oldest first, until `visit` returns false.
pub(crate) fn calls_after<E: From<Error>>(
    reader: &mut Reader,
    id: Tag,
    mut after: u64,
    mut visit: impl FnMut(&mut Reader, Exchange) -> Result<bool, E>,
) -> Result<(), E> {
    reader.read_calls()?;
    loop {
        let sql = "SELECT value FROM entry WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?";
        let page: Vec<Row> = reader.priced_rows(sql, params![id.0.to_be_bytes(), after as i64, PAGE])?;
        let is_last = page.len() < PAGE as usize;
        for row in page {
            after = row.entry.seq();
            if let Entry::Exchange(call) = row.entry
                && !visit(reader, *call)?
            {
                return Ok(());
            }
        }
        if is_last {
            return Ok(());
        }
    }
}
