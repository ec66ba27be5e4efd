//! The four core records of PROVENANCE v1.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{
    Id, Micros,
    envelope::{Core, Kind},
};

/// How the recorder came to know something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum EvidenceClass {
    Observed,
    Declared,
    Derived,
}

impl EvidenceClass {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// How well an event was collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum Status {
    Recorded,
    PartiallyRecorded,
    CollectionFailed,
    #[serde(rename = "EVIDENCE_GAP_OPENED")]
    #[strum(serialize = "EVIDENCE_GAP_OPENED")]
    GapOpened,
}

impl Status {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// Whether an artifact's bytes were kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum Retention {
    #[serde(rename = "CONTENT_RETAINED")]
    #[strum(serialize = "CONTENT_RETAINED")]
    Content,
    DigestOnly,
    /// Never stored in a line. A reader sets this where the bytes were erased for this record but remain for another.
    #[serde(skip)]
    #[strum(serialize = "CONTENT_RETAINED")]
    Erased(Micros),
}

impl Serialize for Retention {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

impl Retention {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// What a manifest holds of an artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum Holding {
    #[serde(rename = "CONTENT_RETAINED")]
    #[strum(serialize = "CONTENT_RETAINED")]
    Content,
    DigestOnly,
    Missing,
}

impl Holding {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Scope {
    Open,
    Closed,
}

impl Scope {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum Action {
    Captured,
    Stored,
    Verified,
    Exported,
    Transferred,
    Superseded,
}

impl Action {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE", const_into_str)]
pub enum ClockAssurance {
    Local,
    Network,
    AuthenticatedNetwork,
    SignedAttestation,
}

impl ClockAssurance {
    /// Returns the spelling used in records, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArtifactRecord {
    pub byte_count: u64,
    pub content_identity: Id,
    pub media_type: String,
    pub retention: Retention,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub actor: String,
    pub collection_status: Status,
    pub evidence_class: EvidenceClass,
    pub inputs: Vec<Id>,
    pub operation: String,
    pub outputs: Vec<Id>,
    pub relationships: Vec<Relationship>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Relationship {
    pub kind: String,
    pub target: Id,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub artifacts: Vec<ManifestEntry>,
    pub events: Vec<Id>,
    pub scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestEntry {
    pub content_identity: Id,
    pub record_identity: Option<Id>,
    pub retention: Holding,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Custody {
    pub action: Action,
    pub actor: Option<String>,
    pub clock_assurance: ClockAssurance,
    pub clock_source: String,
    pub previous_custody: Option<Id>,
    pub recorded_at: String,
    pub related_identity: Option<Id>,
    pub source: Option<String>,
    pub subject_identity: Id,
}

pub(crate) fn first_broken<const N: usize>(rules: [(bool, &'static str); N]) -> Option<&'static str> {
    rules.into_iter().find_map(|(holds, rule)| (!holds).then_some(rule))
}

impl Core for ArtifactRecord {
    const KIND: Kind = Kind::ARTIFACT;

    fn broken_rule(&self) -> Option<&'static str> {
        self.media_type.is_empty().then_some("media_type is empty")
    }
}

impl Core for Event {
    const KIND: Kind = Kind::EVENT;

    fn broken_rule(&self) -> Option<&'static str> {
        let has_source = !self.inputs.is_empty() || self.relationships.iter().any(|link| link.kind == "derived_from");
        first_broken([
            (!self.actor.is_empty() && !self.operation.is_empty(), "actor or operation is empty"),
            (self.relationships.iter().all(|link| !link.kind.is_empty()), "a relationship has no kind"),
            (self.evidence_class != EvidenceClass::Derived || has_source, "a DERIVED event names no source"),
        ])
    }
}

impl Core for Manifest {
    const KIND: Kind = Kind::MANIFEST;

    fn broken_rule(&self) -> Option<&'static str> {
        let missing = |entry: &ManifestEntry| entry.retention == Holding::Missing;
        first_broken([
            (
                self.artifacts.is_sorted_by(|a, b| a.content_identity < b.content_identity),
                "artifacts are not sorted and unique",
            ),
            (self.events.is_sorted_by(|a, b| a < b), "events are not sorted and unique"),
            (
                self.artifacts.iter().all(|entry| missing(entry) == entry.record_identity.is_none()),
                "record_identity must be null exactly for a MISSING artifact",
            ),
            (self.scope == Scope::Open || !self.artifacts.iter().any(missing), "a closed manifest misses an artifact"),
        ])
    }
}

impl Core for Custody {
    const KIND: Kind = Kind::CUSTODY;

    fn broken_rule(&self) -> Option<&'static str> {
        let names = [self.actor.as_deref(), self.source.as_deref(), Some(&self.clock_source)];
        first_broken([
            (Micros::parse(&self.recorded_at).is_some(), "recorded_at is not a UTC timestamp"),
            (!names.contains(&Some("")), "actor, source or clock_source is empty"),
            (self.action != Action::Superseded || self.related_identity.is_some(), "SUPERSEDED names no successor"),
        ])
    }
}
