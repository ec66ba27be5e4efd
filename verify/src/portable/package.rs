//! Checks a forensic package: a bundle, its custody, and metadata that must follow from the two.

use std::{collections::BTreeMap, fs::File, io, path::Path};

use tapstone_core::{
    Id, canonical,
    package::{self, Chains, content_path, custody_path},
    portable::{MAX_RECORD_BYTES, Member, Package},
    provenance::{Action, ArtifactRecord, Custody, Event},
};

use super::{
    bundle::{self, Bundle},
    tree::Tree,
};
use crate::{
    Kind, Options, Verdict, Violation,
    code::Code,
    findings::{Dimension, Findings, Goal},
    verdict,
};

/// A package that passed verification. Only the verifier can make one.
pub struct VerifiedPackage {
    identity: Id,
    envelope: Vec<u8>,
    members: Vec<Member>,
    pub(super) bundle: Bundle,
    /// The custody record of the package's export, which ties it to the other parts of a set.
    pub(super) export: Option<Custody>,
    tree: Tree,
}

impl VerifiedPackage {
    /// Checks the package alone, and not the files beside it. Fails with the first violation.
    pub fn open(path: &Path) -> Result<Self, Violation> {
        let mut findings = Findings::default();
        let package = Tree::list(path, "", &mut findings).and_then(|tree| check(tree, &mut findings));
        if package.is_some() {
            findings.establish(Goal::Checked);
        }
        let mut report = verdict::conclude(findings, Kind::Package, None, &Options::default(), &[]);
        package.filter(|_| report.ok).ok_or_else(|| report.violations.remove(0))
    }

    pub fn identity(&self) -> Id {
        self.identity
    }

    pub fn manifest_identity(&self) -> Id {
        self.bundle.identity
    }

    /// Returns the bytes of `package.json`, which a signature covers.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    /// Returns every file except `package.json`.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Returns the artifact records, keyed by content identity.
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
    // These very bytes are what a signature is later checked against.
    let envelope = tree.read("package.json", Dimension::Events, findings)?;
    let (identity, core) = tree.parse::<Package>(&envelope, "package.json", None, Dimension::Events, findings)?;
    tree.check_members("package.json", &core.members, findings)?;
    tree.check_folder_list(&["evidence", "custody", "custody/sha256"], findings)?;
    let bundle = bundle::check(&tree.within("evidence"), MAX_RECORD_BYTES, findings)?;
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
        return tree.fail(
            Dimension::Artifacts,
            Code::UnexpectedFile,
            &stray.path,
            "a package has no such file",
            findings,
        );
    }
    for (name, expected) in metadata {
        let found = tree.read(name, Dimension::Events, findings)?;
        let agrees = canonical::encode(&expected).is_ok_and(|expected| numeric(&found) == numeric(&expected));
        tree.require(agrees, Dimension::Events, name, "it is not what follows from the package's contents", findings)?;
    }
    findings.add_verdict(
        Dimension::Custody,
        match package::without_custody(bundle.identity, &bundle.manifest, &chains) {
            _ if chains.is_empty() => Verdict::NotPresent,
            bare if bare.is_empty() => Verdict::Verified,
            _ => Verdict::Partial,
        },
    );
    let of_manifest = chains.get(&bundle.identity).into_iter().flatten().map(|id| &custody[id]);
    let export = of_manifest.rev().find(|record| record.action == Action::Exported).cloned();
    Some(VerifiedPackage { identity, envelope, members: core.members, bundle, export, tree })
}

/// Rewrites booleans as 1 and 0 for comparison, because the format's reference verifier accepts either in these files.
fn numeric(json: &[u8]) -> Option<String> {
    Some(canonical::check(json).ok()?.replace("\":true", "\":1").replace("\":false", "\":0"))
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
            Code::CustodyBroken,
            folder,
            format!("the records of {subject} are not one unbranched chain"),
            findings,
        ),
    }
}
