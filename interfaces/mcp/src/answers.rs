//! What the tools answer.

use std::{
    io::{self, Write},
    ops::Range,
};

use serde::Serialize;
use serde_json::Value;
use tapstone_analysis::{EntryJson, Group, InputChange, Relation, Shown, Warning};
use tapstone_core::{EvidenceClass, Id, Retention, Tag, provenance::Scope};

use crate::Error;

pub(crate) fn answer(answer: impl Serialize) -> Result<Value, Error> {
    Ok(serde_json::to_value(answer).map_err(io::Error::from)?)
}

/// A list that stops before it is too large for one answer.
pub(crate) struct Page {
    pub items: Vec<Value>,
    limit: usize,
    bytes: usize,
    /// The position of the page's last item in the whole list.
    last: u64,
    has_more: bool,
}

impl Page {
    /// Claude Code refuses an answer of over 25,000 tokens, and hashes take a token for every two characters.
    pub const MAX_BYTES: usize = 36_000;

    pub fn new(limit: usize) -> Self {
        Self { items: Vec::new(), limit, bytes: 0, last: 0, has_more: false }
    }

    /// Adds `item`, shortened if need be. Returns false, and adds nothing, if the page is full.
    pub fn add(&mut self, position: u64, item: impl Serialize) -> Result<bool, Error> {
        let mut item = answer(item)?;
        let mut max_len = Self::MAX_BYTES / 8;
        truncate(&mut item, max_len);
        while item.to_string().len() > Self::MAX_BYTES && max_len > 1 {
            max_len /= 4;
            truncate(&mut item, max_len);
        }
        self.bytes += item.to_string().len();
        self.has_more = !self.items.is_empty() && (self.items.len() == self.limit || self.bytes > Self::MAX_BYTES);
        if !self.has_more {
            self.items.push(item);
            self.last = position;
        }
        Ok(!self.has_more)
    }

    pub fn next_cursor(&self) -> Option<u64> {
        self.has_more.then_some(self.last)
    }
}

/// Cuts each string to `max_len` characters and each list to `max_len` items, and marks where it cut.
fn truncate(value: &mut Value, max_len: usize) {
    const MIN_TEXT_CHARS: usize = 80;
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(max_len.max(MIN_TEXT_CHARS)) {
                text.replace_range(end.., "… (cut; provenance_inspect has all of it)");
            }
        }
        Value::Array(items) => {
            if items.len() > max_len {
                items.truncate(max_len);
                items.push("… (cut; provenance_inspect has all of it)".into());
            }
            items.iter_mut().for_each(|item| truncate(item, max_len));
        }
        Value::Object(members) => members.values_mut().for_each(|member| truncate(member, max_len)),
        _ => {}
    }
}

/// A context with only its largest items and most telling turns, and how many it had of each.
#[derive(Serialize)]
pub(crate) struct Context {
    #[serde(flatten)]
    pub context: tapstone_analysis::Context,
    pub item_count: usize,
    pub turn_count: usize,
}

#[derive(Serialize)]
pub(crate) struct Transcript {
    pub id: Tag,
    pub turn_count: u64,
    pub turns: Vec<Value>,
    pub next_turn: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Turn<'a> {
    number: u64,
    exchange: Tag,
    thread: usize,
    relation: Relation,
    changes: &'a [InputChange],
    messages: &'a [Shown],
    answer: Option<&'a Shown>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    timeline: tapstone_analysis::Timeline,
    warnings: &'a [Warning],
    problem: Option<&'a str>,
}

impl<'a> Turn<'a> {
    pub fn of(turn: &'a tapstone_analysis::Turn) -> Self {
        Self {
            number: turn.number,
            exchange: turn.exchange.id,
            thread: turn.thread,
            relation: turn.relation,
            changes: &turn.changes,
            messages: &turn.messages,
            answer: turn.answer.as_ref(),
            input_tokens: turn.input_tokens,
            output_tokens: turn.output_tokens,
            timeline: turn.timeline,
            warnings: &turn.warnings,
            problem: turn.problem.as_deref(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Recorded {
    pub evidence_class: EvidenceClass,
    pub artifact_identity: Id,
    pub event_identity: Id,
    pub receipt_event_identity: Id,
    pub resource_uri: String,
    pub anchor: String,
}

#[derive(Serialize)]
pub(crate) struct Summary {
    pub record_count: Option<u64>,
    pub head: Option<String>,
    pub verified: bool,
    pub model_calls: Group,
    pub other_exchanges: u64,
    pub gaps: u64,
}

#[derive(Serialize)]
pub(crate) struct Identified {
    pub identity: Id,
    pub kind: &'static str,
    pub resource_uri: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "exchange")]
pub(crate) struct WholeExchange {
    pub exchange: Value,
}

/// A part of the JSON of an exchange that is too long for one answer.
#[derive(Serialize)]
#[serde(tag = "kind", rename = "exchange")]
pub(crate) struct ExchangePage {
    pub identity: Option<Tag>,
    pub json_page: String,
    /// This and the offsets count letters.
    pub total: usize,
    pub next_offset: Option<usize>,
}

#[derive(Serialize)]
pub(crate) struct Results {
    pub results: Vec<Value>,
    pub next_cursor: Option<u64>,
    /// What a search could not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsearched: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Found<'a> {
    #[serde(flatten)]
    pub entry: EntryJson<'a>,
    pub excerpt: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub warning_details: &'a [Warning],
}

/// A report with each long list cut to its first items, and its whole length beside it.
#[derive(Serialize)]
pub(crate) struct Shortened<R> {
    #[serde(flatten)]
    pub report: R,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violations_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gaps_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erasures_total: Option<usize>,
}

#[derive(Serialize)]
pub(crate) struct Finalized {
    pub manifest_identity: Id,
    pub scope: Scope,
    pub last_seq: u64,
    pub resource_uri: String,
}

#[derive(Serialize)]
pub(crate) struct Exported {
    pub destination: String,
    pub identities: Vec<Id>,
    pub scope: Scope,
    pub exchanges: u64,
    /// Why the ledger has no event for this export.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<String>,
}

/// Stands in for an artifact whose bytes are not here.
#[derive(Serialize)]
pub(crate) struct DigestOnly {
    pub content_identity: Id,
    pub byte_count: u64,
    pub retention: Retention,
}

/// A writer of UTF-8 that keeps one range of the characters and counts all of them.
pub(crate) struct CharWindow {
    wanted: Range<usize>,
    pub kept: Vec<u8>,
    pub count: usize,
}

impl CharWindow {
    pub fn new(wanted: Range<usize>) -> Self {
        Self { wanted, kept: Vec::new(), count: 0 }
    }
}

impl Write for CharWindow {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            let starts_char = byte & 0xc0 != 0x80;
            self.count += usize::from(starts_char);
            if self.wanted.contains(&self.count.wrapping_sub(1)) {
                self.kept.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
