//! Lists conversations, which are the calls that `derive` has linked. A conversation has the id of its first call.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    vec,
};

use rusqlite::params;
use serde::Serialize;
use tapstone_core::{Micros, Tag};

use crate::{
    Error,
    index::Row,
    prices::Prices,
    read::Reader,
    rows::{CacheTotals, Entry, Exchange, Filter, MissCause, Outcome, Usd, WarningKind},
};

const PAGE: i64 = 256;
/// The most models, and the most tools, that are named for one conversation.
const MAX_NAMES: usize = 256;

/// The totals of a whole conversation, whichever of its calls a filter chose.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Conversation {
    pub id: Tag,
    /// When the first call began and the last call ended.
    pub time: Micros,
    pub until: Micros,
    /// The start of the first thing that a person asked in the main thread.
    pub question: Option<String>,
    /// The number of model calls.
    pub turns: u64,
    /// How many of the calls have had content erased.
    pub erased_turns: u64,
    pub models: Vec<String>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_input_tokens: u64,
    pub calls_without_counts: u64,
    /// The cost of the calls that could be priced.
    pub cost_usd: Option<Usd>,
    pub unpriced_calls: u64,
    pub local_calls: u64,
    #[serde(flatten)]
    pub cache: CacheTotals,
    pub timeline: Timeline,
    /// The call that cost most, or that took longest if none has a price.
    pub costliest: Option<Costliest>,
    /// How often each tool was called.
    pub tools: BTreeMap<String, u64>,
    pub failed_tools: u64,
    pub failures: u64,
    /// How many of the failures are calls that the client broke off.
    pub stopped: u64,
    /// How many calls have each warning.
    pub warnings: BTreeMap<WarningKind, u64>,
    pub is_running: bool,
    pub user: Option<String>,
    pub app: Option<String>,
    pub client: Option<String>,
    pub session: Option<String>,
    /// The id of the latest call.
    pub last: Tag,
    /// The `seq` of the latest call that the filter chose, for paging.
    pub last_seq: u64,
}

/// Where a conversation's time went. Time in which calls overlap counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Timeline {
    pub model_micros: u64,
    /// Time in the server's queue.
    pub waiting_micros: u64,
    /// Time between calls, before one that brings the results of tools or goes on by itself.
    pub tool_micros: u64,
    /// Time between calls, before one that brings a person's words.
    pub user_micros: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Costliest {
    pub id: Tag,
    pub turn: u64,
    pub cost_usd: Option<Usd>,
    pub duration_micros: Option<u64>,
    pub cache_miss: Option<MissCause>,
}

impl Timeline {
    /// Returns the time that `call` adds to calls that lasted until `busy_until`.
    pub(super) fn of(call: &Exchange, busy_until: Micros) -> Self {
        let after = |time: Micros| time.0.saturating_sub(busy_until.0).max(0) as u64;
        let pause = after(call.time);
        let started =
            after(Micros(call.time.0.saturating_add_unsigned(call.waited_micros.unwrap_or(0))).min(call.ended()));
        Self {
            model_micros: after(call.ended()) - started,
            waiting_micros: started - pause,
            tool_micros: if call.asks() { 0 } else { pause },
            user_micros: if call.asks() { pause } else { 0 },
        }
    }

    fn add(&mut self, more: Self) {
        self.model_micros += more.model_micros;
        self.waiting_micros += more.waiting_micros;
        self.tool_micros += more.tool_micros;
        self.user_micros += more.user_micros;
    }
}

/// The threads of a conversation. A thread is a chain of linked calls, so a side call or a sub-agent has its own.
#[derive(Default)]
struct Threads {
    /// The index in `all` of each call's thread.
    of_call: HashMap<Tag, usize>,
    all: Vec<Thread>,
}

#[derive(Default)]
struct Thread {
    /// A score that grows with the thread's turns and tool calls.
    weight: u64,
    offers_tools: bool,
    first_question: Option<String>,
}

impl Threads {
    const MAX_CALLS: usize = 100_000;

    fn add(&mut self, call: &Exchange) {
        if self.of_call.len() == Self::MAX_CALLS {
            return;
        }
        let thread = call.previous.and_then(|previous| self.of_call.get(&previous).copied()).unwrap_or(self.all.len());
        if thread == self.all.len() {
            self.all.push(Thread::default());
        }
        self.of_call.insert(call.id, thread);
        let thread = &mut self.all[thread];
        // A sub-agent can have more turns than its parent, but only the main thread gets a second question from a
        // person.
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
            local_calls: 0,
            cache: CacheTotals::default(),
            timeline: Timeline::default(),
            costliest: None,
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
        self.timeline.add(Timeline::of(call, self.until));
        call.add_to(&mut self.cache);
        let Exchange { id, cost_usd, duration_micros, cache_miss, .. } = *call;
        if self.costliest.is_none_or(|most| (cost_usd, duration_micros) > (most.cost_usd, most.duration_micros)) {
            self.costliest = Some(Costliest { id, turn: self.turns + 1, cost_usd, duration_micros, cache_miss });
        }
        self.until = self.until.max(call.ended());
        self.last = call.id;
        self.last_seq = call.seq;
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
                Err(why) if why.is_local() => self.local_calls += 1,
                Err(_) => self.unpriced_calls += 1,
            }
            if let Some(model) = bill.model
                && self.models.len() < MAX_NAMES
                && !self.models.contains(&model)
            {
                self.models.push(model);
            }
        }
        for tool in &call.notes.tools_called {
            if self.tools.len() < MAX_NAMES || self.tools.contains_key(tool) {
                *self.tools.entry(tool.clone()).or_default() += 1;
            }
        }
        for warning in &call.warnings {
            *self.warnings.entry(*warning).or_default() += 1;
        }
    }
}

/// Visits the conversations that have a call which `filter` chooses, the most recently active first, until `visit`
/// returns false. A conversation that went on after `filter.before` is left out, so that pages do not repeat it.
pub fn conversations<E: From<Error>>(
    reader: &mut Reader,
    filter: &Filter,
    mut visit: impl FnMut(Conversation) -> Result<bool, E>,
) -> Result<(), E> {
    reader.ensure_derived()?;
    let floor = reader.floor(filter)?;
    let mut before = filter.before.map_or(i64::MAX, |seq| seq as i64);
    let mut seen = HashSet::new();
    while before as u64 > floor {
        let sql = "SELECT seq FROM entry INDEXED BY entry_call WHERE conversation IS NOT NULL AND seq < ? ORDER BY seq DESC LIMIT ?";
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
    reader.ensure_derived()?;
    let sql = "SELECT max(seq) FROM entry INDEXED BY entry_call WHERE conversation IS NOT NULL";
    Ok(reader.with_recovery(|reader| reader.index.number(sql, []))?.is_some())
}

fn was_on_earlier_page(reader: &mut Reader, id: Tag, filter: &Filter) -> Result<bool, Error> {
    let Some(before) = filter.before else { return Ok(false) };
    let unpaged = Filter { before: None, ..filter.clone() };
    let mut calls = CallCursor::new(id, before.saturating_sub(1));
    while let Some(call) = calls.next(reader)? {
        if unpaged.admits(&Entry::Exchange(Box::new(call))) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the conversation of the exchange that [`Reader::find`] finds. `last` means that of the latest call.
pub fn find_conversation(reader: &mut Reader, id: &str) -> Result<Conversation, Error> {
    if id.trim().eq_ignore_ascii_case("last") {
        let mut latest = None;
        conversations(reader, &Filter::default(), |found| {
            latest = Some(found);
            Ok::<_, Error>(false)
        })?;
        return latest.ok_or_else(|| Error::NotFound("no conversation has been recorded yet".into()));
    }
    let found = reader.find(id)?.as_exchange().and_then(|exchange| exchange.conversation);
    let advice = || Error::NotFound(format!("{} is in no conversation; see `tapstone conversations`", id.trim()));
    conversation(reader, found.ok_or_else(advice)?)
}

pub fn conversation(reader: &mut Reader, id: Tag) -> Result<Conversation, Error> {
    let mut totals = None;
    let mut threads = Threads::default();
    let mut calls = CallCursor::new(id, 0);
    while let Some(call) = calls.next(reader)? {
        totals.get_or_insert_with(|| Conversation::new(id, &call)).add(&call, reader.prices);
        threads.add(&call);
    }
    let totals = totals.ok_or_else(|| Error::NotFound(format!("there is no conversation {id}")))?;
    Ok(Conversation { question: threads.question(), ..totals })
}

/// Goes through a conversation's calls, oldest first.
pub(crate) struct CallCursor {
    conversation: Tag,
    /// The next page starts after this `seq`.
    after: u64,
    page: vec::IntoIter<Row>,
    is_last_page: bool,
}

impl CallCursor {
    pub fn new(conversation: Tag, after: u64) -> Self {
        Self { conversation, after, page: Vec::new().into_iter(), is_last_page: false }
    }

    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Exchange>, Error> {
        loop {
            for row in self.page.by_ref() {
                self.after = row.entry.seq();
                if let Entry::Exchange(call) = row.entry {
                    return Ok(Some(*call));
                }
            }
            if self.is_last_page {
                return Ok(None);
            }
            reader.ensure_derived()?;
            let sql = "SELECT seq FROM entry WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?";
            let page = reader.priced_rows(sql, params![self.conversation.0.to_be_bytes(), self.after as i64, PAGE])?;
            self.is_last_page = page.len() < PAGE as usize;
            self.page = page.into_iter();
        }
    }
}
