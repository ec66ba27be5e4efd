//! One entry with all that its tabs show. Damage to one artifact must not hide the rest.

use serde::Serialize;
use tapstone_adapters::{model::Call, text::readable_message};
use tapstone_analysis::{
    ArtifactJson, Detail, Direction, Entry, EventJson, Exchange, Reader, RecordCursor, SocketMessageJson, Unseen,
};
use tapstone_core::{Artifact, Derivation, Id, Micros, provenance::Custody};

use crate::{
    Error, Subject,
    call::{CallKeys, ShownMessage},
    diff::ShownWarning,
    fields,
    lists::EntryRow,
    timing::{arrivals, heard_at},
};

const MAX_EVENTS: usize = 200;
const MAX_ARTIFACTS: usize = 50;
const MAX_ARRIVALS: usize = 20_000;
const MAX_SOCKET_MESSAGES: usize = 3000;
/// Maximum total size of a WebSocket's text messages. Messages past the limit are only counted.
const MAX_SOCKET_TEXT_BYTES: usize = 16 << 20;

#[derive(Serialize)]
pub(crate) struct ShownEntry {
    #[serde(flatten)]
    row: EntryRow,
    warning_details: Vec<ShownWarning>,
    /// When the last bytes came, if the exchange has not ended.
    heard_at: Option<Micros>,
    tokens_per_second: Option<f64>,
    #[serde(flatten)]
    content: Content,
    event_count: usize,
    events: Vec<ShownEvent>,
    heads: [Option<ShownHead>; 2],
    /// When each read of the response came, and how many bytes of its body it brought.
    arrivals: Option<Vec<(u64, u64)>>,
}

#[derive(Default, Serialize)]
struct Content {
    /// Why the content could not be read. If this is set, the other fields are empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    argv: Option<Vec<String>>,
    #[serde(flatten)]
    call_keys: CallKeys,
    error: Option<String>,
    problem: Option<String>,
    #[serde(flatten)]
    unseen: Unseen,
    before: Option<TurnBefore>,
    websocket_messages: Option<Vec<SocketMessageJson>>,
    socket_message_count: Option<usize>,
}

#[derive(Serialize)]
struct ShownEvent {
    #[serde(flatten)]
    event: EventJson<ShownArtifact>,
    facts_json: String,
    /// The event's custody records, which only an export has.
    custody: Option<Vec<Custody>>,
}

#[derive(Serialize)]
struct ShownArtifact {
    #[serde(flatten)]
    artifact: ArtifactJson,
    check: &'static str,
    custody: Option<Vec<Custody>>,
    is_input: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ShownHead {
    Read { text: String, masked: bool, decoded: bool },
    Unread { problem: String },
}

#[derive(Serialize)]
struct TurnBefore {
    seq: u64,

    /// How many of the earlier turn's messages this turn sent again.
    resent: usize,
}

impl ShownEntry {
    /// Returns the `seq` of the turn that this entry is compared with.
    pub fn turn_before(&self) -> Option<u64> {
        self.content.before.as_ref().map(|before| before.seq)
    }

    /// Drops what a saved page does not draw. The turn before is named only if `is_on_page` is true of its `seq`.
    pub fn keep_only_what_is_drawn(&mut self, is_on_page: impl FnOnce(u64) -> bool) {
        self.content.before.take_if(|before| !is_on_page(before.seq));
        if self.content.before.is_none() {
            // A missed cache quotes the turn before.
            self.warning_details.retain(|it| it.warning.difference.is_none());
        }
        self.content.call_keys.keep_only_what_is_drawn();
    }

    pub fn messages(&mut self) -> Option<&mut Vec<ShownMessage>> {
        self.content.call_keys.messages()
    }
}

pub(crate) fn describe(subject: &Subject, reader: &mut Reader, entry: &Entry) -> Result<ShownEntry, Error> {
    let detail = reader.outline(entry)?;
    let unreadable = |error: Error| Content { unreadable: Some(error.to_string()), ..Content::default() };
    let content = content(reader, &detail).unwrap_or_else(unreadable);
    let mut events = Vec::new();
    let mut event_count = 0;
    let mut derivation = Derivation::default();
    let mut records = RecordCursor::new(&detail);
    while let Some(record) = records.next(reader)? {
        event_count += 1;
        if events.len() < MAX_EVENTS {
            events.push(event(subject, reader, EventJson::of(&record, &mut derivation)?));
        }
    }
    let heads = Direction::BOTH.map(|direction| head(reader, &detail, direction));
    let arrivals = arrivals(reader, &detail, MAX_ARRIVALS);
    let exchange = detail.entry.as_exchange();
    Ok(ShownEntry {
        warning_details: exchange
            .map(Exchange::warning_details)
            .unwrap_or_default()
            .iter()
            .cloned()
            .map(Into::into)
            .collect(),
        heard_at: heard_at(reader, &detail),
        tokens_per_second: exchange.and_then(Exchange::tokens_per_second),
        row: EntryRow::new(reader, detail.entry, None),
        content,
        event_count,
        events,
        heads,
        arrivals,
    })
}

fn content(reader: &mut Reader, detail: &Detail) -> Result<Content, Error> {
    let call = reader.call(detail)?;
    let reading = tapstone_analysis::reading(reader, detail, call.as_ref())?;
    let mut content =
        Content { argv: reader.command(detail)?, error: reading.error, problem: reading.problem, ..Content::default() };
    add_socket_messages(reader, detail, &mut content)?;
    if let Some(call) = call.as_ref().filter(|call| call.is_model_call()) {
        content.before = turn_before(reader, detail, call)?;
        let unseen = detail.entry.as_exchange().map(|exchange| exchange.unseen(call));
        content.unseen = unseen.unwrap_or_default();
    }
    content.call_keys = CallKeys::of(call);
    Ok(content)
}

fn add_socket_messages(reader: &mut Reader, detail: &Detail, content: &mut Content) -> Result<(), Error> {
    let mut messages = Vec::new();
    let mut count = 0;
    let mut bytes = 0;
    let is_socket = tapstone_analysis::socket_messages(reader, detail, |found| {
        count += 1;
        if count <= MAX_SOCKET_MESSAGES && bytes <= MAX_SOCKET_TEXT_BYTES {
            let text = found.message.as_ref().ok().map(readable_message);
            bytes += text.as_ref().map_or(0, String::len);
            messages.extend((bytes <= MAX_SOCKET_TEXT_BYTES).then(|| SocketMessageJson { text, ..found.into() }));
        }
        Ok::<_, Error>(())
    })?;
    if is_socket {
        content.websocket_messages = Some(messages);
        content.socket_message_count = Some(count);
    }
    Ok(())
}

fn head(reader: &mut Reader, detail: &Detail, direction: Direction) -> Option<ShownHead> {
    let message = reader.parts(detail, direction).ok()??;
    Some(match reader.content(message.head) {
        Ok(head) => {
            let text = String::from_utf8_lossy(&head).into_owned();
            ShownHead::Read { text, masked: message.masked, decoded: message.is_decoded }
        }
        Err(error) => ShownHead::Unread { problem: error.to_string() },
    })
}

fn event(subject: &Subject, reader: &mut Reader, mut event: EventJson) -> ShownEvent {
    let imported = subject.imported.as_ref();
    let custody = |id: Id| imported.map(|imported| imported.custody.get(&id).cloned().unwrap_or_default());

    if let Some(imported) = imported {
        // An export's events are chained only by the import, so their `seq` and hash mean nothing to the user. The
        // import also changes the identity of an event to which it adds facts, so the original identity is shown.
        event.seq = None;
        event.record_hash = None;
        event.event_identity = imported.foreign.get(&event.event_identity).map_or(event.event_identity, |(id, _)| *id);
    }
    let listed = std::mem::take(&mut event.artifacts).into_iter().take(MAX_ARTIFACTS);
    let show = |(n, artifact): (usize, ArtifactJson)| ShownArtifact {
        check: check(reader, artifact.artifact),
        custody: custody(artifact.content_identity),
        is_input: n < event.event.inputs.len(),
        artifact,
    };
    let artifacts = listed.enumerate().map(show).collect();
    let facts_json = fields::indented(&serde_json::to_string(&event.facts).unwrap_or_default());
    ShownEvent { facts_json, custody: custody(event.event_identity), event: event.with_artifacts(artifacts) }
}

fn check(reader: &mut Reader, artifact: Artifact) -> &'static str {
    match reader.open_content(artifact) {
        Ok(_) => "VERIFIED",
        // An export has only the hash of what was erased, beside the record of the erasure.
        Err(tapstone_analysis::Error::NotKept(_)) if matches!(reader.erased_at(artifact.id), Ok(Some(_))) => "ERASED",
        Err(tapstone_analysis::Error::NotKept(_)) => "HASH ONLY",
        Err(tapstone_analysis::Error::Erased(_)) => "ERASED",
        Err(_) => "FAILED",
    }
}

fn turn_before(reader: &mut Reader, detail: &Detail, call: &Call) -> Result<Option<TurnBefore>, Error> {
    let found = tapstone_analysis::turn_before(reader, &detail.entry, call)?;
    Ok(found.map(|(before, resent)| TurnBefore { seq: before.seq(), resent }))
}
