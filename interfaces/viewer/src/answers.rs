//! The small endpoints (`state`, `find` and `verify`), and helpers that other endpoints share.

use serde::Serialize;
use tapstone_analysis::{Entry, EntryJson, Exchange, Filter, Outcome, Reader};
use tapstone_core::{
    Anchor, Id, Micros, Tag,
    event::{Erasure, LedgerCreated, Typed},
};
use tapstone_verify::Report;

use crate::{Error, Rights, Subject, params::QueryParams};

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
    shows_only_totals: bool,
    /// The server's time, by which the page tells how long a call has been silent.
    now: Micros,

    /// Whether the ledger has nothing to list.
    is_empty: bool,
    /// The URL of the recorder that started this viewer.
    listening: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct FoundEntry {
    seq: u64,
    id: Option<Tag>,
    /// The record that was asked for cannot be read, and this is the entry before it.
    is_neighbour: bool,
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
pub(crate) fn state(subject: &Subject, reader: &mut Reader, rights: Rights) -> Result<LedgerState, Error> {
    let shows_only_totals = rights == Rights::Totals;
    let is_erasure = |entry: &&Entry| matches!(entry, Entry::Event(event) if event.operation == Erasure::OPERATION);
    let others = reader.non_exchanges()?;
    let has_events = others.iter().any(|entry| is_listed_event(subject, entry));
    let alive = reader.unsettled_runs().iter().filter(|(_, is_alive)| *is_alive).count();
    Ok(LedgerState {
        name: if shows_only_totals { String::new() } else { subject.path.to_string_lossy().into_owned() },
        shows_only_totals,
        now: jiff::Timestamp::now().into(),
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

/// Finds an entry by the parameter `record`, or else by `id`, which is the entry's id or the hash of one of its bodies.
pub(crate) fn find(reader: &mut Reader, params: &QueryParams) -> Result<FoundEntry, Error> {
    let id = params.text("id").trim();
    let found = |entry: Entry, is_neighbour| FoundEntry { seq: entry.seq(), id: entry.id(), is_neighbour };
    let entry = match (params.number("record"), id.parse::<Id>()) {
        (Some(seq), _) => match reader.entry_with_record(seq) {
            Err(tapstone_analysis::Error::NotFound(_)) => {
                let before = reader.newest(&Filter { before: Some(seq), ..Filter::default() }, 1)?.pop();
                return Ok(
                    before.map_or(FoundEntry { seq: 0, id: None, is_neighbour: true }, |entry| found(entry, true))
                );
            }
            entry => entry?,
        },
        (None, Ok(hash)) => find_by_body(reader, hash)?,
        (None, Err(_)) => reader.find(id)?,
    };
    Ok(found(entry, false))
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
