//! Derives a package's file paths, custody chains and three metadata files from its contents.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::{
    Hasher, Id, Status, canonical,
    envelope::Kind,
    provenance::{Custody, Holding, Manifest, Scope},
};

/// The checks listed in `verification.json`. Verifiers compare them word for word.
const BUNDLE_CHECKS: [&str; 4] = [
    "manifest canonical form, schema and identity verified",
    "physical bundle membership exactly matches the manifest",
    "artifact metadata and available content verified",
    "event identities and references verified",
];

pub fn event_path(event: Id) -> String {
    format!("events/sha256/{}.json", event.hex())
}

pub fn record_path(record: Id) -> String {
    format!("artifact_records/sha256/{}.json", record.hex())
}

pub fn content_path(content: Id) -> String {
    format!("artifacts/sha256/{}", content.hex())
}

pub fn custody_path(folder: &str, custody: Id) -> String {
    format!("{folder}/sha256/{}.json", custody.hex())
}

/// Returns the folder name of one package in an export that is split into `count`. `number` counts from 1.
pub fn part_name(number: usize, count: usize) -> String {
    format!("part-{number:04}-of-{count:04}")
}

/// Returns the identity that ties the parts of a split export together. It covers each part's manifest, their order,
/// and whether together they are the whole record. Each part names it in the custody record of its export.
pub fn set_identity(manifests: &[Id], scope: Scope) -> Id {
    let mut hasher = Hasher::default();
    hasher.update(format!("TAPSTONE/PART-SET/v1\0{}\n", scope.word()).as_bytes());
    for manifest in manifests {
        hasher.update(format!("{manifest}\n").as_bytes());
    }
    hasher.id()
}

/// Each subject's custody records, first to last.
pub type Chains = BTreeMap<Id, Vec<Id>>;

/// Orders each subject's custody records. The error is a subject whose records are not one unbranched chain.
pub fn chains(custody: &BTreeMap<Id, Custody>) -> Result<Chains, Id> {
    let mut successors = HashMap::new();
    for (&id, record) in custody {
        if successors.insert((record.subject_identity, record.previous_custody), id).is_some() {
            return Err(record.subject_identity);
        }
    }
    let mut chains = Chains::new();
    for subject in custody.values().map(|record| record.subject_identity) {
        let chain = chains.entry(subject).or_default();
        chain.push(successors.remove(&(subject, chain.last().copied())).ok_or(subject)?);
    }
    Ok(chains)
}

/// Returns the name and content of each metadata file. `statuses` lists the events that are not `RECORDED`.
pub fn metadata(
    identity: Id,
    manifest: &Manifest,
    statuses: &[(Id, Status)],
    chains: &Chains,
) -> [(&'static str, Value); 3] {
    let schemas = json!({
        "canonicalization": canonical::NAME,
        "content_identity": "sha256",
        "contracts": {
            "artifact": Kind::ARTIFACT.schema, "bundle": "provenance.bundle.v1", "custody": Kind::CUSTODY.schema,
            "event": Kind::EVENT.schema, "forensic_package": Kind::PACKAGE.schema, "manifest": Kind::MANIFEST.schema,
        },
        "schema": "provenance.package-schemas.v1",
        "structured_identity": "sha256-with-domain-separation",
    });
    let tip =
        |(subject, chain): (&Id, &Vec<Id>)| json!({"custody_identity": chain.last(), "subject_identity": subject});
    let verification = json!({
        "bundle": {
            "checks": BUNDLE_CHECKS, "errors": [], "integrity_verified": true,
            "known_missing_artifacts": manifest.artifacts.iter().filter(|entry| entry.retention == Holding::Missing).count(),
            "manifest_identity": identity, "manifest_scope": manifest.scope, "schema": "provenance.verification-report.v1",
        },
        "custody": {
            "errors": [], "integrity_verified": true, "record_count": chains.values().map(Vec::len).sum::<usize>(),
            "schema": "provenance.custody-verification-report.v1", "subject_count": chains.len(),
            "tips": chains.iter().map(tip).collect::<Vec<_>>(),
        },
        "schema": "provenance.package-verification-metadata.v1",
    });

    let mut gaps = Vec::new();
    if manifest.scope == Scope::Open {
        gaps.push(json!({"identity": identity, "kind": "OPEN_COLLECTION"}));
    }
    gaps.extend(manifest.artifacts.iter().filter(|entry| entry.retention != Holding::Content).map(
        |entry| json!({"identity": entry.content_identity, "kind": format!("{}_ARTIFACT", entry.retention.word())}),
    ));
    gaps.extend(
        statuses
            .iter()
            .map(|(event, status)| json!({"identity": event, "kind": "EVENT_COLLECTION_STATUS", "status": status})),
    );
    let uncovered = without_custody(identity, manifest, chains);
    let kind = if chains.is_empty() { "CUSTODY_NOT_PRESENT" } else { "PARTIAL_CUSTODY_COVERAGE" };
    if !uncovered.is_empty() {
        gaps.push(json!({"identities": uncovered, "kind": kind}));
    }
    gaps.sort_by_cached_key(|gap| canonical::encode(gap).ok());
    [
        ("schemas.json", schemas),
        ("verification.json", verification),
        ("gaps.json", json!({"gaps": gaps, "schema": "provenance.package-gaps.v1"})),
    ]
}

pub fn without_custody(identity: Id, manifest: &Manifest, chains: &Chains) -> BTreeSet<Id> {
    let subjects = manifest.artifacts.iter().map(|entry| entry.content_identity).chain(manifest.events.iter().copied());
    subjects.chain([identity]).filter(|subject| !chains.contains_key(subject)).collect()
}
