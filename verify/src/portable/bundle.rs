//! Checks a bundle: a manifest, and exactly the events and artifacts that it lists.

use std::collections::BTreeMap;

use tapstone_core::{
    Id, Status,
    package::{content_path, event_path, record_path},
    portable::Member,
    provenance::{ArtifactRecord, Event, Holding, Manifest, Scope},
};

use super::tree::Tree;
use crate::{
    Verdict,
    findings::{
        Dimension::{Artifacts, Coverage, Events},
        Findings, Goal,
    },
};

pub(super) const MANIFEST: &str = "manifest.json";

pub(crate) struct Bundle {
    pub identity: Id,
    pub manifest: Manifest,
    /// The artifact records, keyed by content identity.
    pub records: BTreeMap<Id, ArtifactRecord>,
    pub events: BTreeMap<Id, Event>,
}

/// How much of the record a bundle, or a set of them, holds.
pub(crate) struct Completeness {
    pub scope: Scope,
    pub gaps: usize,
    pub artifacts_without_content: usize,
}

impl Bundle {
    /// Returns each event that is not `RECORDED`, with its status.
    pub fn statuses(&self) -> Vec<(Id, Status)> {
        let statuses = self.events.iter().map(|(id, event)| (*id, event.collection_status));
        statuses.filter(|(_, status)| *status != Status::Recorded).collect()
    }

    pub fn gaps(&self) -> impl Iterator<Item = Id> {
        self.events.iter().filter(|(_, event)| event.collection_status == Status::GapOpened).map(|(id, _)| *id)
    }

    pub fn without_content(&self) -> impl Iterator<Item = Id> {
        let absent = self.manifest.artifacts.iter().filter(|entry| entry.retention != Holding::Content);
        absent.map(|entry| entry.content_identity)
    }

    pub fn completeness(&self) -> Completeness {
        Completeness {
            scope: self.manifest.scope,
            gaps: self.gaps().count(),
            artifacts_without_content: self.without_content().count(),
        }
    }
}

impl Completeness {
    pub fn judge(&self, findings: &mut Findings) {
        let lacks_content = self.artifacts_without_content > 0;
        let lacks_events = self.gaps > 0 || self.scope == Scope::Open;
        findings.add_verdict(Artifacts, if lacks_content { Verdict::Partial } else { Verdict::Verified });
        findings.add_verdict(Coverage, if lacks_events { Verdict::Partial } else { Verdict::Verified });
        if lacks_content {
            findings.notes.push(format!("artifacts whose content is not here: {}", self.artifacts_without_content));
        }
        if self.gaps > 0 {
            findings.notes.push(format!("declared gaps: {}", self.gaps));
        }
        if self.scope == Scope::Open {
            findings.notes.push("its scope is open: it does not claim to be the whole record".into());
        }
        if !lacks_content && !lacks_events {
            findings.establish(Goal::Complete);
        }
    }
}

pub(super) fn with_content(manifest: &Manifest) -> impl Iterator<Item = Id> {
    let retained = manifest.artifacts.iter().filter(|entry| entry.retention == Holding::Content);
    retained.map(|entry| entry.content_identity)
}

/// Checks that the bundle is sound. [`Completeness::judge`] decides how complete it is.
pub(crate) fn check(tree: &Tree, manifest_limit: u64, findings: &mut Findings) -> Option<Bundle> {
    let bytes = tree.read_up_to(manifest_limit, MANIFEST, Events, findings)?;
    let (identity, manifest) = tree.parse::<Manifest>(&bytes, MANIFEST, None, Events, findings)?;
    drop(bytes);
    let event_files = manifest.events.iter().copied().map(event_path);
    let record_files = manifest.artifacts.iter().filter_map(|entry| entry.record_identity).map(record_path);
    let content_files = with_content(&manifest).map(content_path);
    tree.check_file_list(event_files.chain(record_files).chain(content_files).chain([MANIFEST.into()]), findings)?;

    let before = findings.count();
    let records = check_artifacts(tree, &manifest, findings);
    let events = check_events(tree, &manifest, findings);
    findings.add_verdict(Events, Verdict::Verified);
    findings.records += events.len() as u64;
    (findings.count() == before).then_some(Bundle { identity, manifest, records, events })
}

fn check_artifacts(tree: &Tree, manifest: &Manifest, findings: &mut Findings) -> BTreeMap<Id, ArtifactRecord> {
    let mut records = BTreeMap::new();
    let mut contents = Vec::new();
    for entry in &manifest.artifacts {
        let Some(name) = entry.record_identity.map(record_path) else { continue };
        let Some((_, record)) = tree.record::<ArtifactRecord>(&name, entry.record_identity, Artifacts, findings) else {
            continue;
        };
        let content_identity = entry.content_identity;
        let agrees = record.content_identity == content_identity && record.retention.word() == entry.retention.word();
        tree.require(agrees, Artifacts, &name, "it is not the record that the manifest describes", findings);
        if entry.retention == Holding::Content {
            let path = content_path(content_identity);
            contents.push(Member { byte_count: record.byte_count, content_identity, path });
        }
        records.insert(content_identity, record);
    }
    tree.check_hashes(&contents, findings);
    findings.artifacts += contents.len() as u64;
    records
}

fn check_events(tree: &Tree, manifest: &Manifest, findings: &mut Findings) -> BTreeMap<Id, Event> {
    let is_artifact = |id: &Id| manifest.artifacts.binary_search_by_key(id, |entry| entry.content_identity).is_ok();
    let is_event = |id: &Id| manifest.events.binary_search(id).is_ok();
    let mut events = BTreeMap::new();
    for &id in &manifest.events {
        let name = event_path(id);
        let Some((_, event)) = tree.record::<Event>(&name, Some(id), Events, findings) else { continue };
        let has_artifacts = event.inputs.iter().chain(&event.outputs).all(is_artifact);
        let has_targets = event.relationships.iter().all(|link| is_artifact(&link.target) || is_event(&link.target));
        let otherwise = "it refers to something that the manifest does not list";
        tree.require(has_artifacts && has_targets, Events, &name, otherwise, findings);
        events.insert(id, event);
    }
    events
}
