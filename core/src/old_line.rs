//! Reads a line of format 1 or 2: a `provtrail/v1` record around one PROVENANCE event.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Artifact, EvidenceClass, Facts, Hasher, Id, Micros, Record, Retention, Status, canonical,
    chain::{Flaw, Link},
    envelope::{Core, Kind},
    provenance::{Event, Relationship},
    record::Form,
    words::Role,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "`Link` checks the ignored members, byte for byte")]
struct RawLine<'a> {
    captured_at: &'a str,
    content_hash: Id,
    #[serde(borrow)]
    extra: Extra<'a>,
    id: IgnoredAny,
    kind: IgnoredAny,
    prev_hash: IgnoredAny,
    record_hash: IgnoredAny,
    schema: IgnoredAny,
    seq: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Extra<'a> {
    #[serde(borrow)]
    artifacts: Vec<ArtifactRecord<'a>>,
    event: Envelope<'a>,
    facts: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArtifactRecord<'a> {
    byte_count: u64,
    canonicalization: &'a str,
    content_identity: Id,
    media_type: &'a str,
    retention: Retention,
    schema: &'a str,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    core: &'a RawValue,
    event_identity: Id,
    self_hash_exclusion: &'a str,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventCore<'a> {
    actor: String,
    canonicalization: &'a str,
    collection_status: Status,
    evidence_class: EvidenceClass,
    inputs: Vec<Id>,
    operation: String,
    outputs: Vec<Id>,
    relationships: Vec<Relationship>,
    schema: &'a str,
}

pub(crate) fn read(line: &[u8]) -> Result<Record, Flaw> {
    let text = canonical::check(line).map_err(|error| Flaw::Json(error.to_string()))?;
    let link = Link::read(line)?;
    let shape = |error: serde_json::Error| Flaw::Shape(error.to_string());
    let RawLine { captured_at, content_hash, extra, .. } = serde_json::from_str(text).map_err(shape)?;
    let core: EventCore<'_> = serde_json::from_str(extra.event.core.get()).map_err(shape)?;
    let facts = Facts::read(extra.facts.get()).map_err(|error| Flaw::Shape(format!("its facts are {error}")))?;
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(Flaw::Event(otherwise)) };

    let known_names = (core.canonicalization, core.schema) == (canonical::NAME, Kind::EVENT.schema)
        && extra.event.self_hash_exclusion == "event_identity"
        && extra.artifacts.iter().all(|record| {
            (record.canonicalization, record.schema, record.media_type)
                == (canonical::NAME, Kind::ARTIFACT.schema, "application/octet-stream")
        });
    require(known_names, "a schema, canonicalization or media type is not that of format 1")?;
    let event_id = Kind::EVENT.identity(extra.event.core.get().as_bytes());
    require(event_id == extra.event.event_identity, "the event's identity does not match its content")?;

    let mut artifacts: Vec<_> = (extra.artifacts.iter())
        .map(|record| Artifact::new(record.content_identity, record.byte_count, record.retention))
        .collect();
    let referenced = core.inputs.iter().chain(&core.outputs);
    require(referenced.eq(artifacts.iter().map(|a| &a.id)), "the artifact records are not those of the event")?;
    let mut hasher = Hasher::default();
    hasher.update(extra.facts.get().as_bytes()).update(b"\n");
    let facts_artifact = Artifact::new(hasher.id(), hasher.count(), Retention::Content);
    let named =
        !core.outputs.is_empty() && artifacts.pop() == Some(facts_artifact) && content_hash == facts_artifact.id;
    require(named, "the facts are not the artifact that the line and its event name")?;
    let roles: Vec<Role> = facts.value("roles");
    require(roles.len() == artifacts.len(), "the roles do not match the artifacts")?;
    let time = Micros::parse(captured_at).filter(|&time| facts.value::<Option<Micros>>("time") == Some(time));
    let time = time.ok_or(Flaw::Event("captured_at is not the time in the facts"))?;

    let EventCore { actor, collection_status, evidence_class, inputs, operation, outputs, relationships, .. } = core;
    let event = Event { actor, collection_status, evidence_class, inputs, operation, outputs, relationships };
    if let Some(rule) = event.broken_rule() {
        return Err(Flaw::Event(rule));
    }
    Ok(Record {
        link,
        operation: event.operation.clone(),
        class: event.evidence_class,
        status: event.collection_status,
        time,
        artifacts,
        inputs: event.inputs.len(),
        roles,
        run: facts.value("run"),
        session: facts.value("session"),
        exchange: facts.value("exchange"),
        ends: facts.value("ends"),
        watermark: facts.value("watermark"),
        facts,
        form: Form::Old(Box::new((event_id, event))),
    })
}
