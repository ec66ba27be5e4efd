//! Lines read back from a ledger.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::{
    Anchor, Artifact, EvidenceClass, Facts, Hasher, Id, Micros, Retention, Status, canonical,
    chain::{Flaw, Link},
    envelope::{Core, Kind},
    provenance::{Event, Relationship},
};

/// One line of the ledger. Operations and facts that this version does not know are kept as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub link: Link,
    pub event_id: Id,
    pub event: Event,
    /// The event's inputs, then its outputs, without the facts.
    pub artifacts: Vec<Artifact>,
    pub facts: Facts,
    pub time: Micros,
}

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

impl Record {
    /// Reads a line, LF included, and recomputes everything that can be checked within it.
    pub fn read(line: &[u8]) -> Result<Self, Flaw> {
        let text = canonical::check(line).map_err(|error| Flaw::Json(error.to_string()))?;
        let link = Link::read(line)?;
        let shape = |error: serde_json::Error| Flaw::Shape(error.to_string());
        let RawLine { captured_at, content_hash, extra, .. } = serde_json::from_str(text).map_err(shape)?;
        let core: EventCore<'_> = serde_json::from_str(extra.event.core.get()).map_err(shape)?;
        let facts = Facts(serde_json::from_str(extra.facts.get()).map_err(shape)?);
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
            .map(|record| Artifact { id: record.content_identity, len: record.byte_count, retention: record.retention })
            .collect();
        let referenced = core.inputs.iter().chain(&core.outputs);
        require(referenced.eq(artifacts.iter().map(|a| &a.id)), "the artifact records are not those of the event")?;
        let mut hasher = Hasher::default();
        hasher.update(extra.facts.get().as_bytes()).update(b"\n");
        let facts_artifact = Artifact { id: hasher.id(), len: hasher.count(), retention: Retention::Content };
        let named =
            !core.outputs.is_empty() && artifacts.pop() == Some(facts_artifact) && content_hash == facts_artifact.id;
        require(named, "the facts are not the artifact that the line and its event name")?;
        require(facts.words("roles").count() == artifacts.len(), "the roles do not match the artifacts")?;
        let time = Micros::parse(captured_at).filter(|&time| facts.0.get("time") == Some(&time.0.into()));
        let time = time.ok_or(Flaw::Event("captured_at is not the time in the facts"))?;

        let EventCore { actor, collection_status, evidence_class, inputs, operation, outputs, relationships, .. } =
            core;
        let event = Event { actor, collection_status, evidence_class, inputs, operation, outputs, relationships };
        match event.broken_rule() {
            Some(rule) => Err(Flaw::Event(rule)),
            None => Ok(Self { link, event_id, event, artifacts, facts, time }),
        }
    }

    pub fn anchor(&self) -> Anchor {
        self.link.anchor
    }

    /// Returns each artifact except the facts, with its role as the line spells it.
    pub fn roles(&self) -> impl Iterator<Item = (&str, Artifact)> {
        self.facts.words("roles").zip(self.artifacts.iter().copied())
    }
}
