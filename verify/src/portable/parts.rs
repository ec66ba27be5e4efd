//! Checks a split export: a folder of packages that are tied together by the identity of their set.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use tapstone_core::{
    Id, envelope,
    package::{part_name, set_identity},
    portable::{MAX_FILES, MAX_RECORD_BYTES},
    provenance::{Manifest, Scope},
};

use super::{
    bundle::{self, Completeness, MANIFEST},
    package,
    sidecars::{self, GIT_ANCHOR, SIGNATURE},
    tree::{Tree, read_within, unlisted},
};
use crate::{
    Options, Violation,
    code::Code,
    files::open_regular_file,
    findings::{Dimension, Findings, Goal, Place},
    kind::stated_count,
};

/// A summary of one checked part, kept so that only one package is in memory at a time.
struct Part {
    name: String,
    package: Id,
    manifest: Id,
    /// The identity of the set that the part claims to belong to.
    claimed_set: Option<Id>,
    /// A hash of the name of the ledger that the part came from.
    source: Option<Id>,
}

/// Returns each part's folder, in order. Fails unless `folder` holds just the parts of one set and their sidecars.
pub fn part_folders(folder: &Path) -> Result<Vec<PathBuf>, Violation> {
    let mut findings = Findings::default();
    match list(folder, &mut findings) {
        Some(names) => Ok(names.iter().map(|name| folder.join(name)).collect()),
        None => Err(findings.violations.remove(0)),
    }
}

fn names_in(folder: &Path) -> io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        if names.len() == MAX_FILES {
            return Err(io::Error::other(format!("it is over the limit of {MAX_FILES} files")));
        }
        names.insert(entry?.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

/// Returns the names of parts 1 to M, where M is at least 1. Returns `None` only after adding a violation.
fn list(folder: &Path, findings: &mut Findings) -> Option<Vec<String>> {
    let mut unclaimed = match names_in(folder) {
        Ok(names) => names,
        Err(error) => {
            findings.fail(Dimension::Artifacts, Code::UnreadableFile, Place::Whole, error);
            return None;
        }
    };
    let count = unclaimed.iter().filter_map(|name| stated_count(name)).max().unwrap_or(0).max(1);
    let mut parts = Vec::new();
    for name in (1..=count).map(|number| part_name(number, count)) {
        let is_present = unclaimed.remove(&name);
        if !is_present {
            findings.fail(
                Dimension::Coverage,
                Code::FileMissing,
                Place::File(&name),
                "this part of the set is not here",
            );
            return None;
        }
        for kind in [SIGNATURE, GIT_ANCHOR] {
            unclaimed.remove(&format!("{name}.{kind}.json"));
        }
        parts.push(name);
    }
    for name in &unclaimed {
        let problem = "only the parts, their signatures and their anchor records belong in this folder";
        findings.fail(Dimension::Artifacts, Code::UnexpectedFile, Place::File(name), unlisted(name, problem));
    }
    unclaimed.is_empty().then_some(parts)
}

/// Returns the identity of the set, if its parts are sound and tied together.
pub(super) fn check(folder: &Path, options: &Options, findings: &mut Findings) -> Option<Id> {
    let names = list(folder, findings)?;
    let mut parts = Vec::new();
    let mut gaps = HashSet::new();
    let mut without_content = HashSet::new();
    for name in &names {
        let path = folder.join(name);
        let tree = Tree::list(&path, &format!("{name}/"), findings);
        let Some(package) = tree.and_then(|tree| package::check(tree, findings)) else { continue };
        sidecars::check(&path, &package, options, findings);
        gaps.extend(package.bundle.gaps());
        without_content.extend(package.bundle.without_content());
        let export = package.export.as_ref();
        parts.push(Part {
            name: name.clone(),
            package: package.identity(),
            manifest: package.manifest_identity(),
            claimed_set: export.and_then(|export| export.related_identity),
            source: export.and_then(|export| export.source.as_deref()).map(|source| Id::of(source.as_bytes())),
        });
    }
    if parts.len() < names.len() {
        return None;
    }
    let identity = parts.iter().find_map(|part| part.claimed_set);
    let scope = match identity {
        Some(identity) => check_set(&parts, identity, findings)?,
        None => check_untied(&parts, findings)?,
    };
    // One part may have only the hash of what another holds.
    for part in &parts {
        if without_content.is_empty() {
            break;
        }
        for id in reread_manifest(folder, part).iter().flat_map(bundle::with_content) {
            without_content.remove(&id);
        }
    }
    Completeness { scope, gaps: gaps.len(), artifacts_without_content: without_content.len() }.judge(findings);
    findings.establish(Goal::Checked);
    identity
}

/// Returns the scope of the set, if `identity` is that of exactly these parts in this order.
fn check_set(parts: &[Part], identity: Id, findings: &mut Findings) -> Option<Scope> {
    if let Some(outsider) = parts.iter().find(|part| part.claimed_set != Some(identity)) {
        return mismatch(Place::File(&outsider.name), "it is not of the same export as another part", findings);
    }
    let manifests: Vec<Id> = parts.iter().map(|part| part.manifest).collect();
    let scope = [Scope::Closed, Scope::Open].into_iter().find(|&scope| set_identity(&manifests, scope) == identity);
    let problem = "these are not the parts that were exported together: one is missing, repeated or out of place";
    scope.or_else(|| mismatch(Place::Whole, problem, findings))
}

/// Checks parts that name no set, as exports of format 1 may be. They can be sound, but cannot show that none is missing.
fn check_untied(parts: &[Part], findings: &mut Findings) -> Option<Scope> {
    let mut seen = HashSet::new();
    for part in parts {
        let is_new = seen.insert(part.package);
        if !is_new {
            return mismatch(Place::File(&part.name), "it is a copy of an earlier part", findings);
        }
        if part.source != parts[0].source {
            return mismatch(Place::File(&part.name), "it is of another ledger than the first part", findings);
        }
    }
    let note = "nothing ties these parts together, so one may have been left out or replaced; a new export ties them";
    findings.notes.push(note.into());
    Some(Scope::Open)
}

fn mismatch(place: Place<'_>, problem: &str, findings: &mut Findings) -> Option<Scope> {
    findings.fail(Dimension::Coverage, Code::PartsMismatch, place, problem);
    None
}

/// Reads the part's manifest again, and returns it if it is still the one that was checked.
fn reread_manifest(folder: &Path, part: &Part) -> Option<Manifest> {
    let file = open_regular_file(&folder.join(&part.name).join("evidence").join(MANIFEST)).ok()?;
    let (identity, manifest) = envelope::open(&read_within(file, MAX_RECORD_BYTES).ok()?).ok()?;
    (identity == part.manifest).then_some(manifest)
}
