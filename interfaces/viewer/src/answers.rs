//! The small endpoints (`state`, `preview`, `find` and `verify`), and helpers that other endpoints share.

use serde::Serialize;
use tapstone_analysis::{Entry, EntryJson, Exchange, Filter, Outcome, Reader};
use tapstone_core::{
    Anchor, Id, Micros, Tag,
    event::{Erasure, LedgerCreated, Typed},
};
use tapstone_verify::Report;

use crate::{Error, Subject, params::QueryParams};

const PREVIEW_CHARS: usize = 200;

#[derive(Serialize)]
pub(crate) struct LedgerState {
    name: String,
    head: Option<Anchor>,
    recording: bool,
    interrupted: usize,
    damage: Option<u64>,
    exported: bool,
    erasures: usize,
    has_conversations: bool,

    /// Whether the ledger has nothing to list.
    is_empty: bool,
    /// The URL of the recorder that started this viewer.
    listening: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Preview {
    text: Option<String>,
    model: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct FoundEntry {
    seq: u64,
    id: Option<Tag>,
}

#[derive(Serialize)]
pub(crate) struct Verification {
    #[serde(flatten)]
    report: Report,
    /// When verification began. The report says nothing about later changes.
    checked_at: Micros,
}

/// An error message, sent in place of an answer.
#[derive(Serialize)]
pub(crate) struct Refusal {
    refusal: String,
}

/// An answer, or why there is none.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum OrRefusal<T> {
    Given(T),
    Refused(Refusal),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { refusal: error.to_string() }
    }
}

impl<T> From<Result<T, Error>> for OrRefusal<T> {
    fn from(answer: Result<T, Error>) -> Self {
        answer.map_or_else(|error| Self::Refused(error.into()), Self::Given)
    }
}

pub(crate) fn as_json<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    EntryJson::from(entry).serialize(serializer)
}

/// Returns whether `exchange` has not ended and never will, because its recorder is gone.
pub(crate) fn is_interrupted(reader: &Reader, exchange: &Exchange) -> bool {
    let is_its_recorder = |(run, is_alive): &(Tag, bool)| *is_alive && Some(*run) == exchange.run;
    exchange.outcome == Outcome::Open && !reader.unsettled_runs().iter().any(is_its_recorder)
}

/// Returns a summary of the ledger that changes whenever anything on the page may have changed.
pub(crate) fn state(subject: &Subject, reader: &mut Reader) -> Result<LedgerState, Error> {
    let is_erasure = |entry: &&Entry| matches!(entry, Entry::Event(event) if event.operation == Erasure::OPERATION);
    let others = reader.non_exchanges()?;
    let has_events = others.iter().any(|entry| is_listed_event(subject, entry));
    let alive = reader.unsettled_runs().iter().filter(|(_, is_alive)| *is_alive).count();
    Ok(LedgerState {
        name: subject.path.to_string_lossy().into_owned(),
        head: reader.head(),
        recording: alive > 0,
        interrupted: reader.unsettled_runs().len() - alive,
        damage: reader.first_damage().filter(|_| subject.imported.is_none()),
        exported: subject.imported.is_some(),
        erasures: others.iter().filter(is_erasure).count(),
        has_conversations: tapstone_analysis::has_conversations(reader)?,

        is_empty: !has_events && !reader.has_exchanges()? && !others.iter().any(|it| matches!(it, Entry::Gap(_))),
        listening: subject.recorder.map(|address| format!("http://{address}")),
    })
}

/// Returns the start of a call's newest message, and the call's model.
pub(crate) fn preview(reader: &mut Reader, entry: &Entry) -> Preview {
    let call = reader.outline(entry).and_then(|detail| reader.call(&detail)).ok().flatten();
    let text = call
        .as_ref()
        .and_then(|call| call.messages.last())
        .map(|last| String::from_iter(last.text.chars().take(PREVIEW_CHARS)));
    Preview { text, model: call.and_then(|call| call.model) }
}

/// Finds an entry by the parameter `record`, or else by `id`, which is the entry's id or the hash of one of its bodies.
pub(crate) fn find(reader: &mut Reader, params: &QueryParams) -> Result<FoundEntry, Error> {
    let id = params.text("id").trim();
    let entry = match (params.number("record"), id.parse::<Id>()) {
        (Some(seq), _) => reader.entry_with_record(seq)?,
        (None, Ok(hash)) => find_by_body(reader, hash)?,
        (None, Err(_)) => reader.find(id)?,
    };
    Ok(FoundEntry { seq: entry.seq(), id: entry.id() })
}

fn find_by_body(reader: &mut Reader, hash: Id) -> Result<Entry, Error> {
    let mut found = None;
    for entry in reader.entries(&Filter::default()) {
        let entry = entry?;
        if entry.as_exchange().is_some_and(|it| [it.request_body, it.response_body].contains(&Some(hash))) {
            found = Some(entry);
        }
    }
    if found.is_none() {
        found = reader.entry_naming(hash)?.map(|(entry, _)| entry);
    }
    found.ok_or_else(|| Error::Refused(format!("no exchange has {hash} as a body or a detail block")))
}

pub(crate) fn verify(subject: &Subject) -> Result<Verification, Error> {
    let checked_at = jiff::Timestamp::now().into();
    let report = tapstone_verify::verify_evidence(&subject.path, &Default::default(), &mut |_, _| ())?.report;
    Ok(Verification { report, checked_at })
}

/// Returns whether `entry` is an event outside any exchange, other than the event that begins a ledger.
pub(crate) fn is_listed_event(subject: &Subject, entry: &Entry) -> bool {
    let Entry::Event(event) = entry else { return false };
    (subject.imported.is_some() || event.seq > 1) && event.operation != LedgerCreated::OPERATION
}
