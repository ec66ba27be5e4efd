//! The events and artifacts of some lines, as a bundle has them. Export changes no identity.

use std::collections::{BTreeMap, HashSet};

use tapstone_analysis::VerifiedReader;
use tapstone_core::{
    Artifact, Id, Micros, Record, Retention, Status, canonical, envelope,
    event::Gap,
    package::{content_path, event_path, record_path},
    provenance::{ArtifactRecord, Holding, Manifest, ManifestEntry, Scope},
};

use super::select::Line;
use crate::{Error, stage::Stage};

/// It holds only what a manifest and custody need. The bytes are read again when they are written.
pub(crate) struct Contents<'a> {
    lines: &'a [Line],
    events: BTreeMap<Id, SeenEvent>,
    artifacts: BTreeMap<Id, SeenArtifact>,
}

struct SeenEvent {
    time: Micros,
    status: Status,
}

struct SeenArtifact {
    len: u64,
    first_seen: Micros,
    bytes: Bytes,
}

/// Where an artifact's bytes come from.
#[derive(Clone, Copy, PartialEq)]
enum Bytes {
    Withheld,
    Stored,
    /// An event's facts are in its line, and nowhere else.
    Facts,
}

fn encode_facts(record: &Record) -> Result<Vec<u8>, Error> {
    Ok(canonical::encode(&record.facts).map_err(envelope::Error::from)?)
}

impl<'a> Contents<'a> {
    /// `is_whole` says whether the export, of which `lines` may be one part, is the whole ledger.
    pub fn gather(reader: &mut VerifiedReader, lines: &'a [Line], is_whole: bool) -> Result<Self, Error> {
        let mut contents = Self { lines, events: BTreeMap::new(), artifacts: BTreeMap::new() };
        for line in lines {
            let record = line.read(reader)?;
            let time = record.time;
            // Torn bytes may be of any exchange, so only the whole ledger takes them along.
            let may_leave = is_whole || !record.is_a::<Gap>();
            for artifact in &record.artifacts {
                let unseen = SeenArtifact { len: artifact.len, first_seen: time, bytes: Bytes::Withheld };
                let seen = contents.artifacts.entry(artifact.id).or_insert(unseen);
                let is_wanted = may_leave && artifact.retention == Retention::Content && seen.bytes == Bytes::Withheld;
                if is_wanted && reader.erased_at(artifact.id)?.is_none() {
                    seen.bytes = Bytes::Stored;
                }
            }
            let facts = Artifact::of(&encode_facts(&record)?);
            contents.artifacts.insert(facts.id, SeenArtifact { len: facts.len, first_seen: time, bytes: Bytes::Facts });
            contents.events.insert(record.event_id, SeenEvent { time, status: record.event.collection_status });
        }
        Ok(contents)
    }

    fn records(&self) -> impl Iterator<Item = ArtifactRecord> {
        self.artifacts.iter().map(|(&content_identity, seen)| ArtifactRecord {
            byte_count: seen.len,
            content_identity,
            media_type: "application/octet-stream".into(),
            retention: if seen.bytes == Bytes::Withheld { Retention::DigestOnly } else { Retention::Content },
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

    /// Each event that is not `RECORDED`.
    pub fn statuses(&self) -> Vec<(Id, Status)> {
        let statuses = self.events.iter().map(|(id, seen)| (*id, seen.status));
        statuses.filter(|(_, status)| *status != Status::Recorded).collect()
    }

    /// Each artifact and event, with the time at which it was recorded.
    pub fn captures(&self) -> impl Iterator<Item = (Id, Micros)> {
        let artifacts = self.artifacts.iter().map(|(id, seen)| (*id, seen.first_seen));
        artifacts.chain(self.events.iter().map(|(id, seen)| (*id, seen.time)))
    }

    /// Writes every file of the bundle but its manifest. `prefix` is put before each path.
    pub fn write(&self, reader: &mut VerifiedReader, stage: &mut Stage, prefix: &str) -> Result<(), Error> {
        let mut written_events = HashSet::new();
        let mut written_content = HashSet::new();
        let path_of = |content: Id| format!("{prefix}{}", content_path(content));
        // In the order of the ledger, in which packs are quickest to read.
        for line in self.lines {
            let record = line.read(reader)?;
            if written_events.insert(record.event_id) {
                stage.put_record(|id| format!("{prefix}{}", event_path(id)), &record.event)?;
            }
            let facts = encode_facts(&record)?;
            let facts_id = Id::of(&facts);
            if written_content.insert(facts_id) {
                stage.put(&path_of(facts_id), &facts[..])?;
            }
            for &artifact in record.artifacts.iter().filter(|artifact| artifact.retention == Retention::Content) {
                if self.artifacts[&artifact.id].bytes == Bytes::Stored && written_content.insert(artifact.id) {
                    stage.put(&path_of(artifact.id), reader.open_content(artifact)?)?;
                }
            }
        }
        for record in self.records() {
            stage.put_record(|id| format!("{prefix}{}", record_path(id)), &record)?;
        }
        Ok(())
    }
}
