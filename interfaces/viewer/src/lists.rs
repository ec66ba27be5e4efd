//! The lists of entries and of conversations, a page at a time and newest first. Both show gaps, since what the user
//! looks for may have been lost in one.

use std::cmp::Reverse;

use serde::Serialize;
use tapstone_analysis::{Conversation, Entry, Filter, Hit, Outcome, Reader};

use crate::{
    Error, Subject,
    answers::{as_json, is_interrupted, is_listed_event},
    params::QueryParams,
};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
/// How many of a conversation's open calls are checked to tell whether any is still running.
const MAX_OPEN_CALLS_CHECKED: usize = 16;

#[derive(Serialize)]
pub(crate) struct ListPage {
    entries: Vec<Row>,
    more: bool,
    /// What a search could not read.
    unsearched: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Row {
    Entry(EntryRow),
    Conversation(Box<ConversationRow>),
}

#[derive(Serialize)]
pub(crate) struct EntryRow {
    #[serde(flatten, serialize_with = "as_json")]
    entry: Entry,
    excerpt: Option<String>,
    gist: Option<String>,
    is_interrupted: bool,
    is_altered: bool,
    was_stopped: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "conversation")]
pub(crate) struct ConversationRow {
    #[serde(flatten)]
    conversation: Conversation,
    /// The `seq` by which the row is sorted in the list.
    seq: u64,
    excerpt: Option<String>,
    /// Whether the conversation has open calls, none of which will ever end.
    is_interrupted: bool,
    is_altered: bool,
}

impl EntryRow {
    pub fn new(reader: &Reader, entry: Entry, excerpt: Option<String>) -> Self {
        let exchange = entry.as_exchange();
        Self {
            excerpt,
            gist: exchange.and_then(|it| it.gist()).map(Into::into),
            is_interrupted: exchange.is_some_and(|it| is_interrupted(reader, it)),
            is_altered: reader.has_lost_records(&entry),
            was_stopped: exchange.is_some_and(|it| it.was_stopped()),
            entry,
        }
    }
}

impl ConversationRow {
    pub fn new(reader: &mut Reader, conversation: Conversation) -> Result<Self, Error> {
        let mut row =
            Self { seq: conversation.last_seq, conversation, excerpt: None, is_interrupted: false, is_altered: false };
        if row.conversation.is_running {
            let id = row.conversation.id.to_string();
            let mut open = Filter::from_pairs([("conversation", &*id)]).map_err(Error::Refused)?;
            open.outcomes.push(Outcome::Open);
            let calls = reader.newest(&open, MAX_OPEN_CALLS_CHECKED)?;
            row.is_altered = calls.iter().any(|call| reader.has_lost_records(call));
            row.is_interrupted = calls.iter().filter_map(Entry::as_exchange).all(|call| is_interrupted(reader, call));
        }
        Ok(row)
    }
}

impl ListPage {
    fn of(mut entries: Vec<Row>, limit: usize, unsearched: Option<String>) -> Self {
        entries.sort_by_key(|row| match row {
            Row::Entry(row) => Reverse(row.entry.seq()),
            Row::Conversation(row) => Reverse(row.seq),
        });
        let more = entries.len() > limit;
        entries.truncate(limit);
        Self { entries, more, unsearched }
    }
}

fn limit(params: &QueryParams) -> usize {
    params.number("limit").map_or(DEFAULT_LIMIT, |limit| limit.clamp(1, MAX_LIMIT as u64) as usize)
}

fn unsearched(reader: &mut Reader, params: &QueryParams) -> Result<Option<String>, Error> {
    if params.terms().is_none() {
        return Ok(None);
    }
    Ok(tapstone_analysis::unsearched(reader, &params.filter()?)?)
}

fn excerpt(hit: &Hit) -> Option<String> {
    Some(hit.excerpt.clone().unwrap_or_else(|problem| format!("Not searched: {problem}")))
}

pub(crate) fn entries(subject: &Subject, reader: &mut Reader, params: &QueryParams) -> Result<ListPage, Error> {
    let filter = params.filter()?;
    let terms = params.terms();
    let limit = limit(params);
    let mut found: Vec<(Option<String>, Entry)> = Vec::new();
    match &terms {
        Some(terms) => tapstone_analysis::search(reader, terms, &filter, Some(limit + 1), |hit| {
            found.push((excerpt(&hit), hit.entry));
            Ok::<_, Error>(())
        })?,
        None => found.extend(reader.newest(&filter, limit + 1)?.into_iter().map(|entry| (None, entry))),
    }
    let lists_events = terms.is_none() && !filter.picks_exchanges();
    let belongs = |entry: &Entry| match entry {
        Entry::Gap(_) => terms.is_some(),
        other => lists_events && is_listed_event(subject, other),
    };
    let others = reader.non_exchanges()?.into_iter().filter(|entry| belongs(entry) && filter.covers(entry));
    found.extend(others.map(|entry| (None, entry)));
    let rows = found.into_iter().map(|(excerpt, entry)| Row::Entry(EntryRow::new(reader, entry, excerpt)));
    Ok(ListPage::of(rows.collect(), limit, unsearched(reader, params)?))
}

pub(crate) fn conversations(reader: &mut Reader, params: &QueryParams) -> Result<ListPage, Error> {
    let filter = params.filter()?;
    let limit = limit(params);
    let mut rows = Vec::new();
    if let Some(terms) = params.terms() {
        for hit in tapstone_analysis::search_conversations(reader, &terms, &filter, limit + 1)? {
            let Some(id) = hit.entry.as_exchange().and_then(|exchange| exchange.conversation) else { continue };
            let conversation = tapstone_analysis::conversation(reader, id)?;
            let row = ConversationRow::new(reader, conversation)?;
            rows.push(ConversationRow { seq: hit.entry.seq(), excerpt: excerpt(&hit), ..row });
        }
    } else {
        let mut found = Vec::new();
        tapstone_analysis::conversations(reader, &filter, |conversation| {
            found.push(conversation);
            Ok::<_, Error>(found.len() <= limit)
        })?;
        for conversation in found {
            rows.push(ConversationRow::new(reader, conversation)?);
        }
    }
    let gaps = reader.gaps(&filter)?.into_iter().map(|gap| Row::Entry(EntryRow::new(reader, gap, None)));
    Ok(ListPage::of(
        rows.into_iter().map(|row| Row::Conversation(row.into())).chain(gaps).collect(),
        limit,
        unsearched(reader, params)?,
    ))
}
