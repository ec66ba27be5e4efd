//! A forensic package: a bundle, its custody, and metadata that must follow from the two.

use std::{collections::BTreeMap, fs::File, io};

use serde_json::Value;
use tapstone_core::{
    Id, canonical,
    package::{self, Chains, content_path, custody_path},
    portable::{Member, Package},
    provenance::{ArtifactRecord, Custody, Event},
};

use super::{
    bundle::{self, Bundle},
    tree::Tree,
};
use crate::{
    Verdict, Violation,
    report::{Dimension, Findings},
};

/// Only verification makes one.
pub struct VerifiedPackage {
    identity: Id,
    envelope: Vec<u8>,
    members: Vec<Member>,
    bundle: Bundle,
    tree: Tree,
}

impl VerifiedPackage {
    /// Checks the package alone, and not the files beside it. Fails with the first violation.
    pub fn open(path: &std::path::Path) -> Result<Self, Violation> {
        let mut findings = Findings::default();
        let package = Tree::list(path, "", &mut findings).and_then(|tree| check(tree, &mut findings));
        package.ok_or_else(|| findings.into_report("package", None, &Default::default()).violations.remove(0))
    }

    pub fn identity(&self) -> Id {
        self.identity
    }

    pub fn manifest_identity(&self) -> Id {
        self.bundle.identity
    }

    /// The bytes of `package.json`, which a signature covers.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    /// Every other file.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// By content identity.
    pub fn records(&self) -> &BTreeMap<Id, ArtifactRecord> {
        &self.bundle.records
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.bundle.events.values()
    }

    pub fn open_member(&self, path: &str) -> io::Result<File> {
        self.tree.open(path)
    }

    pub fn open_content(&self, content: Id) -> io::Result<File> {
        self.tree.open(&format!("evidence/{}", content_path(content)))
    }
}

pub(crate) fn check(tree: Tree, findings: &mut Findings) -> Option<VerifiedPackage> {
    let (identity, core) = tree.record::<Package>("package.json", None, Dimension::Events, findings)?;
    tree.has_members("package.json", &core.members, findings)?;
    tree.has_no_spare_folder(&["evidence", "custody", "custody/sha256"], findings)?;
    let bundle = bundle::check(&tree.within("evidence"), findings)?;
    let (custody, chains) = check_custody(&tree, "custody", findings)?;
    let agrees = (core.evidence_manifest_identity, core.evidence_scope, core.custody_record_count)
        == (bundle.identity, bundle.manifest.scope, custody.len() as u64);
    tree.require(
        agrees,
        Dimension::Events,
        "package.json",
        "it does not describe the manifest and custody that are here",
        findings,
    )?;

    let metadata = package::metadata(bundle.identity, &bundle.manifest, &bundle.statuses(), &chains);
    let belongs = |name: &str| {
        name.starts_with("evidence/")
            || name.starts_with("custody/")
            || metadata.iter().any(|(known, _)| name == *known)
    };
    if let Some(stray) = core.members.iter().find(|member| !belongs(&member.path)) {
        return tree.fail(Dimension::Artifacts, "UNEXPECTED_FILE", &stray.path, "a package has no such file", findings);
    }
    for (name, expected) in metadata {
        let found = canonical::decode::<Value>(&tree.read(name, Dimension::Events, findings)?);
        let agrees = found.is_ok_and(|found| numeric(found) == numeric(expected));
        tree.require(agrees, Dimension::Events, name, "it is not what follows from the package's contents", findings)?;
    }
    findings.find(
        Dimension::Custody,
        match package::without_custody(bundle.identity, &bundle.manifest, &chains) {
            _ if chains.is_empty() => Verdict::NotPresent,
            bare if bare.is_empty() => Verdict::Verified,
            _ => Verdict::Partial,
        },
    );
    Some(VerifiedPackage {
        identity,
        envelope: tree.read("package.json", Dimension::Events, findings)?,
        members: core.members,
        bundle,
        tree,
    })
}

/// The format's reference verifier takes 1 for true in these files, so a package that it accepts is accepted here.
fn numeric(value: Value) -> Value {
    match value {
        Value::Bool(flag) => u8::from(flag).into(),
        Value::Array(items) => items.into_iter().map(numeric).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (key, numeric(value))).collect(),
        other => other,
    }
}

pub(crate) fn check_custody(
    tree: &Tree,
    folder: &str,
    findings: &mut Findings,
) -> Option<(BTreeMap<Id, Custody>, Chains)> {
    let mut records = BTreeMap::new();
    for name in tree.files.keys().filter(|name| name.starts_with(&format!("{folder}/"))) {
        let (id, record) = tree.record(name, None, Dimension::Custody, findings)?;
        tree.require(
            *name == custody_path(folder, id),
            Dimension::Custody,
            name,
            "it is not named after its identity",
            findings,
        )?;
        records.insert(id, record);
    }
    match package::chains(&records) {
        Ok(chains) => Some((records, chains)),
        Err(subject) => tree.fail(
            Dimension::Custody,
            "CUSTODY_BROKEN",
            folder,
            format!("the records of {subject} are not one unbranched chain"),
            findings,
        ),
    }
}
