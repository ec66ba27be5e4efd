//! What the page asks for, as JSON.

use std::{
    collections::HashMap,
    io::{self, Read},
};

use jiff::tz::TimeZone;
use serde::Serialize;
use tapstone_adapters::http::coding;
use tapstone_core::{
    Anchor,
    event::{Erasure, LedgerCreated, Typed},
};
use tapstone_query::{Entry, EntryJson, Filter, Group, GroupBy, Hit, Reader, Side, Stats, Terms};
use tapstone_verify::Report;

use crate::{Error, Subject};

const PAGE: usize = 100;
const PREVIEW_LETTERS: usize = 200;

#[derive(Serialize)]
pub(crate) struct State {
    name: String,
    head: Option<Anchor>,
    recording: bool,
    interrupted: usize,
    damage: Option<u64>,
    exported: bool,
    erasures: usize,
}

/// A page of the timeline.
#[derive(Serialize)]
pub(crate) struct Entries {
    entries: Vec<Row>,
    more: bool,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten, serialize_with = "as_json")]
    entry: Entry,
    excerpt: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Preview {
    text: Option<String>,
    model: Option<String>,
}

/// A page of a body.
#[derive(Serialize)]
pub(crate) struct Bytes {
    text: String,
    hex: String,
    length: u64,
    codings: Vec<&'static str>,
    next: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Totals {
    models: Stats,
    days: Vec<Group>,
}

/// Takes the place of an answer that cannot be given.
#[derive(Serialize)]
pub(crate) struct Refusal {
    refusal: String,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { refusal: error.to_string() }
    }
}

pub(crate) fn as_json<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    EntryJson::from(entry).serialize(serializer)
}

/// A request's query.
pub(crate) struct Asked(pub HashMap<String, String>);

impl Asked {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.text(name).parse().ok().filter(|number| *number < 1 << 53)
    }

    pub fn side(&self) -> Side {
        if self.text("side") == "request" { Side::Request } else { Side::Response }
    }

    pub fn filter(&self) -> Result<Filter, Error> {
        let mut filter =
            Filter::from_pairs(self.0.iter().map(|(name, value)| (&**name, &**value))).map_err(Error::Refused)?;
        filter.before = self.number("before");
        Ok(filter)
    }
}

/// Changes whenever the timeline may have.
pub(crate) fn state(subject: &Subject, reader: &mut Reader) -> Result<State, Error> {
    let is_erasure = |entry: &&Entry| matches!(entry, Entry::Event(event) if event.operation == Erasure::OPERATION);
    let erasures = reader.non_exchanges()?.iter().filter(is_erasure).count();
    let runs = |alive| reader.unsettled_runs().iter().filter(|run| run.1 == alive).count();
    Ok(State {
        name: subject.path.to_string_lossy().into_owned(),
        head: reader.head(),
        recording: runs(true) > 0,
        interrupted: runs(false),
        damage: reader.first_damage().filter(|_| subject.imported.is_none()),
        exported: subject.imported.is_some(),
        erasures,
    })
}

/// Newest first. A search still shows the gaps, since what it looks for may lie in one.
pub(crate) fn entries(subject: &Subject, reader: &mut Reader, asked: &Asked) -> Result<Entries, Error> {
    let (filter, terms) = (asked.filter()?, Terms::new(&[asked.text("text").into()]));
    let mut found: Vec<(Entry, Option<String>)> = Vec::new();
    match &terms {
        Some(terms) => reader.search(terms, &filter, Some(PAGE + 1), |Hit { entry, excerpt }| {
            found.push((entry, Some(excerpt.unwrap_or_else(|problem| problem))));
            Ok::<_, Error>(())
        })?,
        None => found.extend(reader.newest(&filter, PAGE + 1)?.into_iter().map(|entry| (entry, None))),
    }
    let lists_events = terms.is_none() && !filter.picks_exchanges();
    let belongs = |entry: &Entry| match entry {
        Entry::Gap(_) => terms.is_some(),
        Entry::Event(event) => {
            lists_events && (subject.imported.is_some() || event.seq > 1) && event.operation != LedgerCreated::OPERATION
        }
        _ => false,
    };
    found.extend(
        reader
            .non_exchanges()?
            .into_iter()
            .filter(|entry| belongs(entry) && filter.covers(entry))
            .map(|entry| (entry, None)),
    );
    found.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.seq()));
    let more = found.len() > PAGE;
    Ok(Entries { entries: found.into_iter().take(PAGE).map(|(entry, excerpt)| Row { entry, excerpt }).collect(), more })
}

/// The newest message of a call, and its model, which an open exchange's lines do not have yet.
pub(crate) fn preview(reader: &mut Reader, entry: &Entry) -> Preview {
    let call = reader.outline(entry).and_then(|detail| reader.call(&detail)).ok().flatten();
    let text = call
        .as_ref()
        .and_then(|call| call.messages.last())
        .map(|last| String::from_iter(last.text.chars().take(PREVIEW_LETTERS)));
    Preview { text, model: call.and_then(|call| call.model) }
}

/// Up to `limit` bytes of a body, as text without its content coding, and as hex with it.
pub(crate) fn bytes(
    reader: &mut Reader,
    entry: &Entry,
    side: Side,
    offset: u64,
    limit: u64,
) -> Result<Option<Bytes>, Error> {
    let detail = reader.outline(entry)?;
    let Some(message) = reader.parts(&detail, side)? else { return Ok(None) };
    let page = |limit, mut body: Box<dyn Read + '_>| {
        let mut page = Vec::new();
        let _ = io::copy(&mut body.by_ref().take(offset), &mut io::sink())
            .and_then(|_| body.take(limit).read_to_end(&mut page));
        page
    };
    let exact = page(limit, reader.open_joined(&message.body)?);
    let plain = coding::decode(reader.open_joined(&message.body)?, &message.codings)
        .map(|plain| page(limit + 3, plain))
        .unwrap_or_default();
    // A character belongs to the page on which it starts.
    let boundary = |at: usize| at + plain.iter().skip(at).take(3).take_while(|&&byte| byte & 0xc0 == 0x80).count();
    let text = &plain[if offset > 0 { boundary(0) } else { 0 }..boundary(plain.len().min(limit as usize))];
    let hex: String = exact.iter().map(|byte| format!("{byte:02x}")).collect();
    let more = offset + limit < message.body_len() || (!message.codings.is_empty() && plain.len() as u64 > limit);
    Ok(Some(Bytes {
        text: String::from_utf8_lossy(text).into_owned(),
        hex,
        length: message.body_len(),
        codings: message.codings.iter().map(|coding| coding.word()).collect(),
        next: more.then_some(offset + limit),
    }))
}

pub(crate) fn stats(reader: &mut Reader, filter: &Filter) -> Result<Totals, Error> {
    let models = reader.stats(filter, &GroupBy::Model)?;
    Ok(Totals { models, days: reader.stats(filter, &GroupBy::Day(TimeZone::system()))?.groups })
}

pub(crate) fn verify(subject: &Subject) -> Result<Report, Error> {
    Ok(tapstone_verify::verify_evidence(&subject.path, &Default::default(), &mut |_, _| ())?.report)
}
