//! Bundles and packages made from a ledger's records. Export changes no identity.

use std::{collections::BTreeMap, path::Path};

use tapstone_core::{
    Artifact, Draft, Id, Micros, Retention, Status, canonical, envelope,
    operations::{ACTOR, EXPORT, FINALIZE, GAP},
    package::{self, content_path, custody_path, event_path, record_path},
    portable::Package,
    provenance::{Action, ArtifactRecord, ClockAssurance, Custody, Holding, Manifest, ManifestEntry, Scope},
};
use tapstone_query::Reader;
use tapstone_store::{Clock, Ledger, Position};

use crate::{Error, Selection, handling, select::Selected, stage::Stage, verified};

/// Keeps `package.json`, which lists them, under its limit of 16 MiB.
pub const MAX_PACKAGE_FILES: usize = 70_000;
const US: &str = concat!("tapstone/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Bundle,
    Package { max_files: usize },
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Exported {
    /// The identity of the bundle's manifest, or of each package.
    pub identities: Vec<Id>,
    pub exchanges: u64,
    pub scope: Scope,
    /// Why the export is not in the ledger, if it is not.
    pub unrecorded: Option<Error>,
}

struct Held {
    len: u64,
    retention: Retention,
    /// An event's facts are in its line, and nowhere else.
    facts: Option<Vec<u8>>,
    first_seen: Micros,
}

#[derive(Default)]
struct Part {
    /// Each with its time, and its file if that is wanted.
    events: BTreeMap<Id, (Micros, Vec<u8>)>,
    statuses: Vec<(Id, Status)>,
    artifacts: BTreeMap<Id, Held>,
    /// In the order of the ledger, in which packs are quickest to read.
    stored: Vec<Artifact>,
}

impl Part {
    fn read(
        reader: &mut Reader,
        selected: &Selected,
        positions: &[Position],
        keeps_files: bool,
    ) -> Result<Self, Error> {
        let mut part = Self::default();
        for &position in positions {
            let record = reader.record_at(position)?;
            let facts = canonical::encode(&record.facts).map_err(envelope::Error::from)?;
            for &artifact in &record.artifacts {
                // Torn bytes may be of any exchange, so only the whole ledger takes them along.
                let is_withheld = selected.gone.contains(&artifact.id) || (record.is(GAP) && !selected.is_whole);
                let fresh =
                    Held { len: artifact.len, retention: Retention::DigestOnly, facts: None, first_seen: record.time };
                let held = part.artifacts.entry(artifact.id).or_insert(fresh);
                if artifact.retention == Retention::Content && !is_withheld && held.retention == Retention::DigestOnly {
                    held.retention = Retention::Content;
                    part.stored.push(artifact);
                }
            }
            let of_facts =
                Held { len: facts.len() as u64, retention: Retention::Content, facts: None, first_seen: record.time };
            part.artifacts.insert(Id::of(&facts), Held { facts: keeps_files.then_some(facts), ..of_facts });
            let file = if keeps_files { envelope::seal(&record.event)?.bytes } else { Vec::new() };
            part.events.insert(record.event_id, (record.time, file));
            part.statuses.extend(
                Some((record.event_id, record.event.collection_status))
                    .filter(|(_, status)| *status != Status::Recorded),
            );
        }
        Ok(part)
    }

    fn records(&self) -> impl Iterator<Item = ArtifactRecord> {
        self.artifacts.iter().map(|(&content_identity, held)| ArtifactRecord {
            byte_count: held.len,
            content_identity,
            media_type: "application/octet-stream".into(),
            retention: held.retention,
        })
    }

    fn manifest(&self, scope: Scope) -> Result<Manifest, Error> {
        let entry = |record: ArtifactRecord| {
            let retention = if record.retention == Retention::Content { Holding::Content } else { Holding::DigestOnly };
            Ok(ManifestEntry {
                content_identity: record.content_identity,
                record_identity: Some(envelope::seal(&record)?.identity),
                retention,
            })
        };
        Ok(Manifest {
            artifacts: self.records().map(entry).collect::<Result<_, Error>>()?,
            events: self.events.keys().copied().collect(),
            scope,
        })
    }

    /// Returns the manifest's identity, once the bundle has been verified.
    fn write_bundle(
        &self,
        reader: &mut Reader,
        stage: &mut Stage,
        prefix: &str,
        manifest: &Manifest,
    ) -> Result<Id, Error> {
        for (id, (_, file)) in &self.events {
            stage.put(&format!("{prefix}{}", event_path(*id)), &file[..])?;
        }
        self.records()
            .try_for_each(|record| stage.put_record(|id| format!("{prefix}{}", record_path(id)), &record).map(drop))?;
        for (id, facts) in self.artifacts.iter().filter_map(|(id, held)| Some((id, held.facts.as_ref()?))) {
            stage.put(&format!("{prefix}{}", content_path(*id)), &facts[..])?;
        }
        for artifact in self.stored.iter().filter(|artifact| self.artifacts[&artifact.id].facts.is_none()) {
            stage.put(&format!("{prefix}{}", content_path(artifact.id)), reader.open_content(*artifact)?)?;
        }
        let identity = stage.put_record(|_| format!("{prefix}manifest.json"), manifest)?;
        verified(&stage.path(prefix), &Default::default()).map(|_| identity)
    }

    fn write_package(
        &self,
        reader: &mut Reader,
        stage: &mut Stage,
        prefix: &str,
        manifest: &Manifest,
        source: &str,
    ) -> Result<Id, Error> {
        let identity = self.write_bundle(reader, stage, &format!("{prefix}evidence/"), manifest)?;
        let (checked_at, mut chains) = (Clock::start().now().wall, package::Chains::new());
        let seen = self
            .artifacts
            .iter()
            .map(|(id, held)| (*id, held.first_seen))
            .chain(self.events.iter().map(|(id, (time, _))| (*id, *time)));
        let handled = [Action::Verified, Action::Exported].map(|action| (identity, action, checked_at));
        for (subject_identity, action, time) in seen.map(|(id, time)| (id, Action::Captured, time)).chain(handled) {
            let chain = chains.entry(subject_identity).or_default();
            let custody = Custody {
                action,
                actor: Some(if action == Action::Captured { "tapstone" } else { US }.into()),
                clock_assurance: ClockAssurance::Local,
                clock_source: "system-clock".into(),
                previous_custody: chain.last().copied(),
                recorded_at: time.to_string(),
                related_identity: None,
                source: Some(source.into()),
                subject_identity,
            };
            chain.push(stage.put_record(|id| format!("{prefix}{}", custody_path("custody", id)), &custody)?);
        }
        for (name, value) in package::metadata(identity, manifest, &self.statuses, &chains) {
            stage.put(&format!("{prefix}{name}"), &canonical::encode(&value).map_err(envelope::Error::from)?[..])?;
        }
        let custody_record_count = chains.values().map(|chain| chain.len() as u64).sum();
        let core = Package {
            evidence_manifest_identity: identity,
            evidence_scope: manifest.scope,
            custody_record_count,
            members: stage.take_members(prefix),
        };
        let package = stage.put_record(|_| format!("{prefix}package.json"), &core)?;
        stage.take_members(prefix);
        verified(&stage.path(prefix), &Default::default()).map(|_| package)
    }
}

/// `reader`'s ledger must have been verified. Several packages become `part-N-of-M` folders in `destination`.
pub fn export(reader: &mut Reader, selection: &Selection, form: Form, destination: &Path) -> Result<Exported, Error> {
    let (mut stage, selected) = (Stage::new(destination)?, Selected::of(reader, selection)?);
    let parts = selected.parts(if let Form::Package { max_files } = form {
        max_files.min(MAX_PACKAGE_FILES)
    } else {
        usize::MAX
    })?;
    let scope = if selected.is_whole && parts.len() == 1 { Scope::Closed } else { Scope::Open };
    let source = format!("tapstone-ledger:{}", reader.ledger_id()?);
    let mut identities = Vec::new();
    for (n, positions) in parts.iter().enumerate() {
        let prefix = if parts.len() == 1 { String::new() } else { format!("part-{:04}-of-{:04}/", n + 1, parts.len()) };
        let part = Part::read(reader, &selected, positions, true)?;
        identities.push(match form {
            Form::Bundle => part.write_bundle(reader, &mut stage, &prefix, &part.manifest(scope)?)?,
            Form::Package { .. } => part.write_package(reader, &mut stage, &prefix, &part.manifest(scope)?, &source)?,
        });
    }
    stage.publish()?;
    let format = if form == Form::Bundle { "bundle" } else { "package" };
    let note = |&identity: &Id| {
        handling::append(reader.ledger().root(), EXPORT, destination, |draft| {
            draft.fact("format", format).fact("identity", identity)
        })
    };
    Ok(Exported {
        unrecorded: identities.iter().try_for_each(note).err(),
        identities,
        exchanges: selected.exchanges,
        scope,
    })
}

/// The manifest that a bundle of these records would have.
pub fn manifest(reader: &mut Reader, from: u64, to: u64, wants_open: bool) -> Result<Manifest, Error> {
    let selected = Selected::of(reader, &Selection { records: Some(from..=to), ..Selection::default() })?;
    let scope = if selected.is_whole && !wants_open { Scope::Closed } else { Scope::Open };
    Part::read(reader, &selected, &selected.parts(usize::MAX)?.concat(), false)?.manifest(scope)
}

/// Appends the identity of that [`manifest`], and returns it with its scope.
pub fn finalize(reader: &mut Reader, from: u64, to: u64, wants_open: bool) -> Result<(Id, Scope), Error> {
    let manifest = manifest(reader, from, to, wants_open)?;
    let (identity, scope) = (envelope::seal(&manifest)?.identity, manifest.scope);
    let draft =
        Draft::new(FINALIZE, ACTOR, Clock::start().now()).fact("identity", identity).fact("scope", scope.word());
    let entry = draft.fact("first_seq", from).fact("last_seq", to).finish();
    tapstone_store::append(&Ledger::create(reader.ledger().root())?, vec![entry], &[], None)?;
    Ok((identity, scope))
}
