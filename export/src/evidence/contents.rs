//! Turning ledger lines into the events and artifacts of a bundle. Exporting changes no identity.

use std::collections::{BTreeMap, HashSet};

use tapstone_analysis::VerifiedReader;
use tapstone_core::{
    Artifact, Derivation, DerivedEvent, Id, Micros, Retention, Status, envelope,
    event::Gap,
    package::{content_path, event_path, record_path},
    provenance::{ArtifactRecord, Holding, Manifest, ManifestEntry, Scope},
};

use super::select::VerifiedLine;
use crate::{Error, stage::Stage};

/// What a manifest and custody records need to know about `lines`. The bytes are read again when they are written.
pub(crate) struct Contents<'a> {
    lines: &'a [VerifiedLine],
    events: BTreeMap<Id, EventInfo>,
    artifacts: BTreeMap<Id, ArtifactInfo>,
}

struct EventInfo {
    time: Micros,
    status: Status,
}

struct ArtifactInfo {
    len: u64,
    first_seen: Micros,
    source: ContentSource,
}

/// Where an artifact's bytes come from.
#[derive(Clone, Copy, PartialEq)]
enum ContentSource {
    Withheld,
    Stored,
    /// An event's facts are in its line, and nowhere else.
    Facts,
}

impl<'a> Contents<'a> {
    /// `is_whole` says whether the export, of which `lines` may be one part, is the whole ledger.
    pub fn gather(reader: &mut VerifiedReader, lines: &'a [VerifiedLine], is_whole: bool) -> Result<Self, Error> {
        let mut contents = Self { lines, events: BTreeMap::new(), artifacts: BTreeMap::new() };
        let mut derivation = Derivation::default();
        for line in lines {
            for record in line.read(reader)? {
                // A gap's torn bytes may belong to any exchange, so they are exported only with the whole ledger.
                let may_export = is_whole || !record.is_a::<Gap>();
                contents.add(reader, record.time, derivation.next(&record)?, may_export)?;
            }
        }
        Ok(contents)
    }

    fn add(
        &mut self,
        reader: &mut VerifiedReader,
        time: Micros,
        derived: DerivedEvent,
        may_export: bool,
    ) -> Result<(), Error> {
        for (_, artifact) in derived.artifacts {
            let withheld = ArtifactInfo { len: artifact.len, first_seen: time, source: ContentSource::Withheld };
            let info = self.artifacts.entry(artifact.id).or_insert(withheld);
            if may_export && info.source == ContentSource::Withheld && reader.holds(artifact)? {
                info.source = ContentSource::Stored;
            }
        }
        let facts = Artifact::of(&derived.facts);
        self.artifacts
            .insert(facts.id, ArtifactInfo { len: facts.len, first_seen: time, source: ContentSource::Facts });
        self.events.insert(derived.id, EventInfo { time, status: derived.event.collection_status });
        Ok(())
    }

    fn records(&self) -> impl Iterator<Item = ArtifactRecord> {
        self.artifacts.iter().map(|(&content_identity, info)| ArtifactRecord {
            byte_count: info.len,
            content_identity,
            media_type: "application/octet-stream".into(),
            retention: if info.source == ContentSource::Withheld { Retention::DigestOnly } else { Retention::Content },
        })
    }

    pub fn manifest(&self, scope: Scope) -> Result<Manifest, Error> {
        let mut artifacts = Vec::with_capacity(self.artifacts.len());
        for record in self.records() {
            artifacts.push(ManifestEntry {
                content_identity: record.content_identity,
                record_identity: Some(envelope::seal(&record)?.identity),
                retention: if record.retention == Retention::Content { Holding::Content } else { Holding::DigestOnly },
            });
        }
        Ok(Manifest { artifacts, events: self.events.keys().copied().collect(), scope })
    }

    /// Returns each event whose status is not `RECORDED`.
    pub fn statuses(&self) -> Vec<(Id, Status)> {
        let statuses = self.events.iter().map(|(id, info)| (*id, info.status));
        statuses.filter(|(_, status)| *status != Status::Recorded).collect()
    }

    /// Returns each artifact and event, with the time at which it was recorded.
    pub fn captures(&self) -> impl Iterator<Item = (Id, Micros)> {
        let artifacts = self.artifacts.iter().map(|(id, info)| (*id, info.first_seen));
        artifacts.chain(self.events.iter().map(|(id, info)| (*id, info.time)))
    }

    /// Writes every file of the bundle but its manifest. `prefix` is put before each path.
    pub fn write(&self, reader: &mut VerifiedReader, stage: &mut Stage, prefix: &str) -> Result<(), Error> {
        let mut written_events = HashSet::new();
        let mut written_content = HashSet::new();
        let path_of = |content: Id| format!("{prefix}{}", content_path(content));
        // Lines are visited in ledger order, because packs are quickest to read in that order.
        let mut derivation = Derivation::default();
        for line in self.lines {
            for record in line.read(reader)? {
                let DerivedEvent { id, event, artifacts, facts } = derivation.next(&record)?;
                if written_events.insert(id) {
                    stage.put_record(|id| format!("{prefix}{}", event_path(id)), &event)?;
                }
                let facts_id = Id::of(&facts);
                if written_content.insert(facts_id) {
                    stage.put(&path_of(facts_id), &facts[..])?;
                }
                for (_, artifact) in
                    artifacts.into_iter().filter(|(_, artifact)| artifact.retention == Retention::Content)
                {
                    let is_stored =
                        self.artifacts.get(&artifact.id).is_some_and(|info| info.source == ContentSource::Stored);
                    if is_stored && written_content.insert(artifact.id) {
                        stage.put(&path_of(artifact.id), reader.open_content(artifact)?)?;
                    }
                }
            }
        }
        for record in self.records() {
            stage.put_record(|id| format!("{prefix}{}", record_path(id)), &record)?;
        }
        Ok(())
    }
}
