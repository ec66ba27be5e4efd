//! A bundle: a manifest, and exactly the events and artifacts that it lists.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tapstone_core::{
    Id, Status,
    package::{content_path, event_path, record_path},
    portable::Member,
    provenance::{ArtifactRecord, Event, Holding, Manifest, Scope},
};

use super::tree::Tree;
use crate::{
    Verdict,
    report::{
        Dimension::{Artifacts, Coverage, Events},
        Findings,
    },
};

pub(crate) struct Bundle {
    pub identity: Id,
    pub manifest: Manifest,
    /// By content identity.
    pub records: BTreeMap<Id, ArtifactRecord>,
    pub events: BTreeMap<Id, Event>,
}

impl Bundle {
    pub fn statuses(&self) -> Vec<(Id, Status)> {
        self.events
            .iter()
            .map(|(id, event)| (*id, event.collection_status))
            .filter(|(_, status)| *status != Status::Recorded)
            .collect()
    }
}

pub(crate) fn check(tree: &Tree, findings: &mut Findings) -> Option<Bundle> {
    let (identity, manifest) = tree.record::<Manifest>("manifest.json", None, Events, findings)?;
    let retained = || manifest.artifacts.iter().filter(|entry| entry.retention == Holding::Content);
    let mut expected = BTreeSet::from(["manifest.json".into()]);
    expected.extend(manifest.events.iter().copied().map(event_path));
    expected.extend(manifest.artifacts.iter().filter_map(|entry| entry.record_identity).map(record_path));
    expected.extend(retained().map(|entry| content_path(entry.content_identity)));
    tree.has_only(&expected, findings)?;

    let (before, mut records, mut contents) = (findings.count(), BTreeMap::new(), Vec::new());
    for (entry, name) in
        manifest.artifacts.iter().filter_map(|entry| Some((entry, record_path(entry.record_identity?))))
    {
        let Some((_, record)) = tree.record::<ArtifactRecord>(&name, entry.record_identity, Artifacts, findings) else {
            continue;
        };
        let agrees =
            record.content_identity == entry.content_identity && record.retention.word() == entry.retention.word();
        tree.require(agrees, Artifacts, &name, "it is not the record that the manifest describes", findings);
        if entry.retention == Holding::Content {
            contents.push(Member {
                byte_count: record.byte_count,
                content_identity: entry.content_identity,
                path: content_path(entry.content_identity),
            });
        }
        records.insert(entry.content_identity, record);
    }
    tree.have_their_hashes(&contents, findings);

    let (known, mut events) =
        (HashSet::<Id>::from_iter(manifest.artifacts.iter().map(|entry| entry.content_identity)), BTreeMap::new());
    for (id, name) in manifest.events.iter().map(|&id| (id, event_path(id))) {
        let Some((_, event)) = tree.record::<Event>(&name, Some(id), Events, findings) else { continue };
        let has_artifacts = event.inputs.iter().chain(&event.outputs).all(|artifact| known.contains(artifact));
        let has_targets = event
            .relationships
            .iter()
            .all(|link| known.contains(&link.target) || manifest.events.binary_search(&link.target).is_ok());
        tree.require(
            has_artifacts && has_targets,
            Events,
            &name,
            "it refers to something that the manifest does not list",
            findings,
        );
        events.insert(id, event);
    }

    let without_content = manifest.artifacts.len() - retained().count();
    let gaps = events.values().filter(|event| event.collection_status == Status::GapOpened).count();
    let partial_if = |is_partial| if is_partial { Verdict::Partial } else { Verdict::Verified };
    findings.find(Artifacts, partial_if(without_content > 0));
    findings.find(Events, Verdict::Verified);
    findings.find(Coverage, partial_if(gaps > 0 || manifest.scope == Scope::Open));
    let notes = [
        (without_content > 0).then(|| format!("artifacts whose content is not here: {without_content}")),
        (gaps > 0).then(|| format!("declared gaps: {gaps}")),
        (manifest.scope == Scope::Open).then(|| "its scope is open: it does not claim to be the whole record".into()),
    ];
    findings.notes.extend(notes.into_iter().flatten());
    (findings.records, findings.artifacts) =
        (findings.records + events.len() as u64, findings.artifacts + contents.len() as u64);
    (findings.count() == before).then_some(Bundle { identity, manifest, records, events })
}
