//! Bundles and packages made from a ledger's verified records.

use std::{collections::BTreeSet, path::Path};

use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::VerifiedReader;
use tapstone_core::{
    Artifact, Id, Micros, Retention, canonical, envelope,
    event::{Finalize, Role, Typed},
    package::{self, Chains, custody_path, part_name, set_identity},
    portable::{MAX_MANIFEST_BYTES, Package},
    provenance::{Action, ClockAssurance, Custody, Manifest, Scope},
};
use tapstone_store::{Clock, Ledger};
use tapstone_verify::Options;

use super::{
    contents::Contents,
    instructions,
    packages::verify_evidence,
    secrets::refuse_secrets,
    select::{SelectedRecords, VerifiedLine},
};
use crate::{Error, Selection, error::refuse, note, stage::Stage};

/// Maximum number of files in a package. It keeps `package.json`, which lists them, under its limit of 16 MiB.
pub const MAX_PACKAGE_FILES: usize = 70_000;
/// Each line adds at least its event and the entry for its facts to a manifest.
const MIN_MANIFEST_BYTES_PER_LINE: u64 = 280;
const EXPORTER: &str = concat!("tapstone/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Bundle,
    Package { max_files: usize },
}

#[derive(Debug)]
pub struct Exported {
    /// The identity of the bundle's manifest, or of each package.
    pub identities: Vec<Id>,
    pub exchanges: u64,
    /// The scope of the whole export. If the export is split, each part's own scope is open.
    pub scope: Scope,
    /// The error that kept the export from being recorded in the ledger, if any.
    pub unrecorded: Option<Error>,
}

struct EvidenceWriter<'a> {
    reader: &'a mut VerifiedReader,
    stage: Stage,
    /// The scope of the whole export, and not of one part.
    scope: Scope,
}

/// Writes a bundle or a package to `destination`. Several packages become `part-N-of-M` folders in it. Fails if the
/// scanner `secrets` finds a secret in the content.
pub fn write_evidence(
    reader: &mut VerifiedReader,
    selection: &Selection,
    form: Form,
    secrets: Option<&Scanner>,
    destination: &Path,
) -> Result<Exported, Error> {
    let stage = Stage::new(destination)?;
    let selected = SelectedRecords::of(reader, selection)?;
    let scope = if selected.is_whole { Scope::Closed } else { Scope::Open };
    let exchanges = selected.exchanges;
    let (format, max_files) = match form {
        Form::Bundle => ("bundle", usize::MAX),
        Form::Package { max_files } => ("package", max_files.min(MAX_PACKAGE_FILES)),
    };
    let parts = selected.parts(max_files)?;
    drop(selected);
    if secrets.is_some() {
        let entries = entries_of(reader, parts.iter().flatten())?;
        refuse_secrets(reader, secrets, entries)?;
    }

    let mut writer = EvidenceWriter { reader, stage, scope };
    let identities = match (form, &parts[..]) {
        (Form::Bundle, [lines]) => vec![writer.bundle(lines)?],
        (_, [lines]) => vec![writer.package(lines, "", None)?],
        _ => writer.package_set(&parts)?,
    };
    verify_evidence(&writer.stage.path(""), &Options::default())?;
    writer.stage.publish()?;
    if let Form::Package { .. } = form {
        instructions::write(destination, instructions::FOR_A_PACKAGE)?;
    }
    let root = reader.ledger().root();
    let noted = identities.iter().try_for_each(|&id| note::note_export(root, format, Some(id), destination));
    Ok(Exported { identities, exchanges, scope, unrecorded: noted.err() })
}

/// Returns the `seq` of each entry that has content among `lines`.
fn entries_of<'a>(
    reader: &mut VerifiedReader,
    lines: impl Iterator<Item = &'a VerifiedLine>,
) -> Result<BTreeSet<u64>, Error> {
    let mut entries = BTreeSet::new();
    for line in lines {
        let is_content = |(role, artifact): (&Role, Artifact)| {
            *role != Role::RetentionRules && artifact.retention == Retention::Content
        };
        if let Some(record) = line.read(reader)?.iter().find(|record| record.roles().any(is_content)) {
            entries.extend(reader.entry_of(record)?);
        }
    }
    Ok(entries)
}

impl EvidenceWriter<'_> {
    fn gather<'a>(&mut self, lines: &'a [VerifiedLine]) -> Result<Contents<'a>, Error> {
        Contents::gather(self.reader, lines, self.scope == Scope::Closed)
    }

    /// Writes a bundle, and returns the identity of its manifest.
    fn bundle(&mut self, lines: &[VerifiedLine]) -> Result<Id, Error> {
        require_manifest_fits(lines.len() as u64 * MIN_MANIFEST_BYTES_PER_LINE)?;
        let contents = self.gather(lines)?;
        let manifest = envelope::seal(&contents.manifest(self.scope)?)?;
        require_manifest_fits(manifest.bytes.len() as u64)?;
        self.stage.put("manifest.json", &manifest.bytes[..])?;
        contents.write(self.reader, &mut self.stage, "")?;
        // A bundle has no list of members, so the list is dropped to free memory for verification.
        self.stage.take_members("");
        Ok(manifest.identity)
    }

    /// Writes one package for each part. The set's identity commits to every manifest, so all manifests are computed
    /// before the first part is written.
    fn package_set(&mut self, parts: &[Vec<VerifiedLine>]) -> Result<Vec<Id>, Error> {
        let mut manifests = Vec::new();
        for lines in parts {
            manifests.push(envelope::seal(&self.gather(lines)?.manifest(Scope::Open)?)?.identity);
        }
        let set_id = set_identity(&manifests, self.scope);
        let mut identities = Vec::new();
        for (number, lines) in (1..).zip(parts) {
            let prefix = format!("{}/", part_name(number, parts.len()));
            identities.push(self.package(lines, &prefix, Some(set_id))?);
        }
        Ok(identities)
    }

    /// Writes a package and returns its identity. `set_id` is the identity of its set, if it is one of several parts.
    fn package(&mut self, lines: &[VerifiedLine], prefix: &str, set_id: Option<Id>) -> Result<Id, Error> {
        let contents = self.gather(lines)?;
        let manifest = contents.manifest(if set_id.is_some() { Scope::Open } else { self.scope })?;
        contents.write(self.reader, &mut self.stage, &format!("{prefix}evidence/"))?;
        let identity = self.stage.put_record(|_| format!("{prefix}evidence/manifest.json"), &manifest)?;
        let chains = self.write_custody(&contents, identity, prefix, set_id)?;
        for (name, value) in package::metadata(identity, &manifest, &contents.statuses(), &chains) {
            let bytes = canonical::encode(&value).map_err(envelope::Error::from)?;
            self.stage.put(&format!("{prefix}{name}"), &bytes[..])?;
        }
        let core = Package {
            evidence_manifest_identity: identity,
            evidence_scope: manifest.scope,
            custody_record_count: chains.values().map(|chain| chain.len() as u64).sum(),
            members: self.stage.take_members(prefix),
        };
        let package = self.stage.put_record(|_| format!("{prefix}package.json"), &core)?;
        // This package's `package.json` must not be listed as a member of the next part.
        self.stage.take_members(prefix);
        Ok(package)
    }

    fn write_custody(
        &mut self,
        contents: &Contents<'_>,
        manifest: Id,
        prefix: &str,
        set_id: Option<Id>,
    ) -> Result<Chains, Error> {
        let source = format!("tapstone-ledger:{}", self.reader.ledger_id()?);
        let mut chains = Chains::new();
        let mut put = |subject_identity: Id, action: Action, time: Micros, related_identity: Option<Id>| {
            let chain = chains.entry(subject_identity).or_default();
            let record = Custody {
                action,
                actor: Some(if action == Action::Captured { "tapstone" } else { EXPORTER }.into()),
                clock_assurance: ClockAssurance::Local,
                clock_source: "system-clock".into(),
                previous_custody: chain.last().copied(),
                recorded_at: time.to_string(),
                related_identity,
                source: Some(source.clone()),
                subject_identity,
            };
            chain.push(self.stage.put_record(|id| format!("{prefix}{}", custody_path("custody", id)), &record)?);
            Ok::<_, Error>(())
        };
        for (subject, time) in contents.captures() {
            put(subject, Action::Captured, time, None)?;
        }
        let now = Clock::start().now().wall;
        put(manifest, Action::Verified, now, None)?;
        put(manifest, Action::Exported, now, set_id)?;
        Ok(chains)
    }
}

fn require_manifest_fits(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_MANIFEST_BYTES {
        return refuse(format!(
            "the bundle's manifest would be over the limit of {} MiB; use --format package, which is split into parts",
            MAX_MANIFEST_BYTES >> 20
        ));
    }
    Ok(())
}

/// Returns the manifest that a bundle of the records `from..=to` would have.
pub fn manifest_of(reader: &mut VerifiedReader, from: u64, to: u64, wants_open: bool) -> Result<Manifest, Error> {
    let selected = SelectedRecords::of(reader, &Selection { records: Some(from..=to), ..Selection::default() })?;
    let scope = if selected.is_whole && !wants_open { Scope::Closed } else { Scope::Open };
    let lines = selected.parts(usize::MAX)?.concat();
    Contents::gather(reader, &lines, selected.is_whole)?.manifest(scope)
}

/// Appends a `finalize` event that names the manifest from [`manifest_of`], and returns its identity and scope.
pub fn append_manifest(
    reader: &mut VerifiedReader,
    from: u64,
    to: u64,
    wants_open: bool,
) -> Result<(Id, Scope), Error> {
    let manifest = manifest_of(reader, from, to, wants_open)?;
    let identity = envelope::seal(&manifest)?.identity;
    let event =
        Finalize { identity: Some(identity), scope: Some(manifest.scope), first_seq: Some(from), last_seq: Some(to) };
    let ledger = Ledger::create(reader.ledger().root())?;
    tapstone_store::append(&ledger, event.entry(Clock::start().now()), Vec::new(), None)?;
    Ok((identity, manifest.scope))
}
