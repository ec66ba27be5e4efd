//! What fills the model's window, in one call and over a conversation. All of it is DERIVED.
//!
//! Only a request's total is counted by the server. If a turn just adds to the one before, the rise in the count is the
//! size of what it added. Otherwise the total is shared out by the token estimator.

mod parts;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    num::NonZeroUsize,
    sync::Arc,
};

use lru::LruCache;
use serde::Serialize;
use tapstone_core::Tag;

use self::parts::Item;
pub use self::parts::Part;
use super::conversations::{CallCursor, Timeline};
use crate::{
    Error,
    read::{HistoryCache, Reader, read_what_is_new, socket_calls},
    rows::{Entry, Exchange, MissCause, Sample, TextSize, TokenEstimator, Usd, unless_damaged},
};

const THREADS_KEPT: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// How many calls before the chosen one are read for the rises in their counts.
const MAX_EARLIER_CALLS: usize = 1000;
/// A rise that is this many times more or less than its estimate shows that the server dropped or added something.
const MAX_SURPRISE: f64 = 2.5;
/// What a picture or file counts as if there is no count to tell.
const USUAL_DATA_TOKENS: f64 = 1000.0;

#[derive(Clone, Debug, Serialize)]
pub struct Context {
    /// The call that `context` describes. For a conversation, that is the one with the largest input.
    pub exchange: Tag,
    /// The server's count, which the tokens in `context` add up to.
    pub input_tokens: Option<u64>,
    pub context_window: Option<u64>,
    pub context: Vec<ContextItem>,
    /// Each part, summed over all of `turns`.
    pub totals: Vec<PartTotal>,
    pub turns: Vec<ContextTurn>,
    /// The tools that were offered in `turns` and never called.
    pub unused_tools: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ContextItem {
    pub part: Part,
    pub name: String,
    /// The MCP server that a tool belongs to.
    pub server: Option<String>,
    pub tokens: u64,
    pub estimated: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartTotal {
    pub part: Part,
    pub tokens: u64,
    /// The part's share of what the input cost, in the calls that could be priced.
    pub cost_usd: Option<Usd>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ContextTurn {
    pub number: u64,
    pub id: Tag,
    pub input_tokens: Option<u64>,
    /// How much larger the input is than that of the call before it in its thread.
    pub growth: Option<i64>,
    pub cached_input_tokens: Option<u64>,
    pub cost_usd: Option<Usd>,
    pub cache_miss: Option<MissCause>,
    pub timeline: Timeline,
    pub parts: BTreeMap<Part, u64>,
}

/// A call's input, with its tokens shared out.
#[derive(Clone, Default)]
struct SizedInput {
    items: Vec<Item>,
    answer: Vec<Item>,
    counted: Option<u64>,
    model: Option<String>,
}

#[derive(Default)]
struct Tally {
    turns: Vec<ContextTurn>,
    totals: BTreeMap<Part, (f64, Option<f64>)>,
    offered: BTreeSet<Arc<str>>,
    called: HashSet<String>,
}

impl Context {
    /// Keeps the `limit` largest items, and as many of the most telling turns.
    pub fn shorten(&mut self, limit: usize) {
        self.context.sort_by_key(|item| u64::MAX - item.tokens);
        self.context.truncate(limit);
        self.turns = self.telling_turns(limit).into_iter().cloned().collect();
        self.unused_tools.truncate(5 * limit);
    }

    /// Returns up to `limit` turns in their order: those that missed the cache, and then those that grew most.
    pub fn telling_turns(&self, limit: usize) -> Vec<&ContextTurn> {
        let mut turns = Vec::from_iter(&self.turns);
        turns.sort_by_key(|turn| {
            (turn.cache_miss.is_none(), -turn.growth.unwrap_or(turn.input_tokens.unwrap_or(0) as i64))
        });
        turns.truncate(limit);
        turns.sort_by_key(|turn| turn.number);
        turns
    }
}

/// Returns the context of one call.
pub fn context_of_call(reader: &mut Reader, call: &Exchange) -> Result<Context, Error> {
    let mut thread = vec![call.clone()];
    while let Some(id) = thread.last().and_then(|last| last.previous).filter(|_| thread.len() <= MAX_EARLIER_CALLS) {
        let Entry::Exchange(earlier) = reader.find(&id.to_string())? else { break };
        thread.push(*earlier);
    }
    context(reader, &mut |_| Ok(thread.pop()), Some(call.id))
}

pub fn context_of_conversation(reader: &mut Reader, id: Tag) -> Result<Context, Error> {
    let mut calls = CallCursor::new(id, 0);
    context(reader, &mut |reader| calls.next(reader), None)
}

type NextCall<'a> = &'a mut dyn FnMut(&mut Reader) -> Result<Option<Exchange>, Error>;

fn context(reader: &mut Reader, next: NextCall<'_>, chosen: Option<Tag>) -> Result<Context, Error> {
    let mut histories = HistoryCache::default();
    let mut known = LruCache::<Tag, Arc<SizedInput>>::new(THREADS_KEPT);
    let mut tally = Tally::default();
    let mut shown: Option<(Exchange, Arc<SizedInput>)> = None;
    let mut busy_until = None;
    let mut number = 0;
    while let Some(call) = next(reader)? {
        let timeline = Timeline::of(&call, busy_until.unwrap_or(call.time));
        busy_until = busy_until.max(Some(call.ended()));
        tally.called.extend(call.notes.tools_called.iter().cloned());
        number += call.socket_calls.unwrap_or(1);
        let earlier = call.previous.and_then(|id| known.get(&id).cloned());
        let sized =
            unless_damaged(reader.with_recovery(|reader| size(reader, &call, earlier.as_deref(), &mut histories)))?;
        let Some(sized) = sized.flatten().map(Arc::new) else { continue };
        let growth =
            sized.counted.zip(earlier.and_then(|it| it.counted)).map(|(now, before)| now as i64 - before as i64);
        let Exchange { id, cached_input_tokens, cost_usd, cache_miss, .. } = call;
        let parts = tally.add(reader, &call, &sized);
        tally.turns.push(ContextTurn {
            number,
            id,
            input_tokens: sized.counted,
            growth,
            cached_input_tokens,
            cost_usd,
            cache_miss,
            timeline,
            parts,
        });
        known.put(id, sized.clone());
        if chosen.map_or(shown.as_ref().is_none_or(|(_, most)| total(&sized.items) >= total(&most.items)), |chosen| {
            chosen == id
        }) {
            shown = Some((call, sized));
        }
    }
    let (call, sized) = shown.ok_or_else(|| {
        Error::NotFound("there is no request to split: it is no model call, or its content is gone".into())
    })?;
    let item = |(item, tokens): (&Item, u64)| ContextItem {
        part: item.part,
        name: reader.redactor.text(&item.name).into_owned(),
        server: mcp_server(&item.name).filter(|_| matches!(item.part, Part::Tool | Part::ToolResult)).map(Into::into),
        tokens,
        estimated: item.is_estimate,
    };
    let total = |(part, (tokens, cost)): (Part, (f64, Option<f64>))| PartTotal {
        part,
        tokens: tokens.round() as u64,
        cost_usd: cost.and_then(Usd::new),
    };
    Ok(Context {
        exchange: call.id,
        input_tokens: sized.counted,
        context_window: call.context_window,
        context: sized.items.iter().zip(whole_tokens(&sized.items)).map(item).collect(),
        totals: tally.totals.into_iter().map(total).collect(),
        unused_tools: tally
            .offered
            .iter()
            .filter(|name| !tally.called.contains(&***name))
            .map(ToString::to_string)
            .collect(),
        turns: tally.turns,
    })
}

fn mcp_server(tool: &str) -> Option<&str> {
    Some(tool.strip_prefix("mcp__")?.split_once("__")?.0)
}

fn total(items: &[Item]) -> f64 {
    items.iter().map(|item| item.tokens).sum()
}

/// Rounds the items' tokens so that their sum stays the same.
fn whole_tokens(items: &[Item]) -> impl Iterator<Item = u64> {
    items.iter().scan(0.0f64, |sum, item| {
        let before = sum.round();
        *sum += item.tokens;
        Some((sum.round() - before) as u64)
    })
}

impl Tally {
    /// Adds a call, and returns its tokens by part. The first tokens were read from the cache, and the next were written.
    fn add(&mut self, reader: &Reader, call: &Exchange, sized: &SizedInput) -> BTreeMap<Part, u64> {
        let rates = reader.prices.input_rates(call);
        let read_until = call.cached_input_tokens.unwrap_or(0) as f64;
        let written_until = read_until + call.cache_write_tokens.unwrap_or(0) as f64;
        let cost_until = |[read, written, fresh]: [f64; 3], end: f64| {
            read * end.min(read_until)
                + written * (end.min(written_until) - read_until).max(0.0)
                + fresh * (end - written_until).max(0.0)
        };
        let mut parts = BTreeMap::new();
        let mut start = 0.0;
        for (item, tokens) in sized.items.iter().zip(whole_tokens(&sized.items)) {
            *parts.entry(item.part).or_default() += tokens;
            let (all_tokens, all_cost) = self.totals.entry(item.part).or_default();
            *all_tokens += item.tokens;
            if let Some(rates) = rates {
                *all_cost.get_or_insert(0.0) += cost_until(rates, start + item.tokens) - cost_until(rates, start);
            }
            start += item.tokens;
            if item.part == Part::Tool && !self.offered.contains(&item.name) {
                self.offered.insert(item.name.clone());
            }
        }
        parts
    }
}

/// Reads a call's items and shares out its tokens. For a WebSocket, this is its last call.
fn size(
    reader: &mut Reader,
    exchange: &Exchange,
    earlier: Option<&SizedInput>,
    histories: &mut HistoryCache<Vec<Item>>,
) -> Result<Option<SizedInput>, Error> {
    let detail = reader.outline(&Entry::Exchange(Box::new(exchange.clone())))?;
    if exchange.socket_calls.is_some() {
        let mut last = earlier.cloned();
        socket_calls(reader, &detail, |_, found| {
            last = Some(SizedInput::of(&found.call, Vec::new(), last.as_ref(), false));
            Ok::<_, Error>(())
        })?;
        return Ok(last);
    }
    let (settled, call) = read_what_is_new(reader, &detail, histories, |_, mut items, new| {
        new.messages.iter().for_each(|message| parts::add_message(&mut items, message));
        Ok(items)
    })?;
    let call = call.filter(|call| call.is_model_call() && !call.messages.is_empty());
    Ok(call.map(|call| SizedInput::of(&call, settled, earlier, exchange.has_lost_input())))
}

impl SizedInput {
    /// `settled` is the start of the history, which `call` lacks.
    fn of(
        call: &tapstone_adapters::model::Call,
        mut settled: Vec<Item>,
        earlier: Option<&Self>,
        has_lost_input: bool,
    ) -> Self {
        call.messages
            .iter()
            .skip(call.system_outside_history)
            .for_each(|message| parts::add_message(&mut settled, message));
        let mut items =
            parts::of_frame(call, call.system_outside_history > 0 || settled.iter().any(|it| it.part == Part::System));
        if let Some(earlier) = earlier.filter(|_| call.continues.is_some()) {
            items.extend(earlier.items.iter().filter(|item| item.is_history()).chain(&earlier.answer).cloned());
        }
        items.append(&mut settled);
        let mut answer = Vec::new();
        call.answer.iter().for_each(|message| parts::add_message(&mut answer, message));
        let mut sized = Self { items, answer, counted: call.input_tokens, model: call.model.clone() };
        if has_lost_input || !earlier.is_some_and(|earlier| sized.extend(earlier)) {
            share_out(&mut sized.items, sized.counted.map(|counted| counted as f64));
        }
        sized
    }

    /// Takes over the sizes of `earlier`, and gives the rise in the count to the new items. Returns false if that cannot be done.
    fn extend(&mut self, earlier: &Self) -> bool {
        let rise = self.counted.zip(earlier.counted).and_then(|(now, before)| now.checked_sub(before));
        let Some((old, new)) = self.items.split_at_mut_checked(earlier.items.len()) else { return false };
        let has_only_grown =
            self.model == earlier.model && old.iter().zip(&earlier.items).all(|(a, b)| a.is_same_as(b));
        let Some(rise) = rise.filter(|_| has_only_grown).map(|rise| rise as f64) else { return false };
        let expected: f64 = new.iter().filter_map(|item| item.size).map(|size| size.usual_tokens()).sum();
        let has_data = new.iter().any(|item| item.size.is_none());
        if rise < expected / MAX_SURPRISE
            || (rise > expected * MAX_SURPRISE + if new.is_empty() { 0.0 } else { 50.0 } && !has_data)
        {
            return false;
        }
        old.clone_from_slice(&earlier.items);
        share_out(new, Some(rise));
        true
    }
}

/// Gives each item its tokens, so that they add up to `counted` if there is a count.
fn share_out(items: &mut [Item], counted: Option<f64>) {
    let mut size = TextSize::default();
    items.iter().filter_map(|item| item.size).for_each(|of_item| size += of_item);
    let data_count = items.iter().filter(|item| item.size.is_none()).count() as f64;
    let mut estimator = TokenEstimator::default();
    // Learning puts the error where the estimate is least sure, such as in the tools and not in prose.
    if let Some(tokens) = counted.filter(|_| data_count == 0.0) {
        estimator.learn(Sample { size, tokens, is_exact: true });
    }
    let unexplained = counted.map(|counted| (counted - estimator.estimate(size).tokens).max(0.0) / data_count.max(1.0));
    let is_estimate = counted.is_none() || items.len() > 1;
    for item in items.iter_mut() {
        item.tokens = item.size.map_or(unexplained.unwrap_or(USUAL_DATA_TOKENS), |size| estimator.tokens(size));
        item.is_estimate = is_estimate;
    }
    let scale = counted.map_or(1.0, |counted| counted / total(items).max(1.0));
    items.iter_mut().for_each(|item| item.tokens *= scale);
}
