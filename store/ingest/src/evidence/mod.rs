//! Lays out a bundle or package as a temporary ledger, so that it can be queried. That ledger is a view, not evidence.

mod proof;
mod view_line;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use tapstone_core::{
    Anchor, Artifact, Id, Micros, canonical,
    envelope::{self, Core},
    exported_facts::{ExportedFacts, MAX_FACTS_BYTES},
    limits::{self, HOW_TO_LIFT},
    package::content_path,
    portable::{MAX_FILES, MAX_RECORD_BYTES, MAX_TOTAL_RECORD_BYTES},
    provenance::{ArtifactRecord, Custody, Event},
};
use tapstone_store::{Ledger, Scratch};
use tapstone_verify::Kind;

use crate::{
    Error,
    error::{at, refuse},
};

const FIRST_SEGMENT: &str = "events/0000000000000001.jsonl";

pub struct EvidenceView {
    folder: Scratch,
    /// Each subject's custody records, oldest first.
    pub custody: HashMap<Id, Vec<Custody>>,
    /// The original identity and content of each event from another program, keyed by the identity of its stand-in.
    pub foreign: HashMap<Id, (Id, Event)>,
}

/// The bundle being read. A damaged bundle can be shown too, so it is not verified, but the verifier's limits apply.
struct BundleFolder {
    bundle: PathBuf,
    files: usize,
    record_bytes: u64,
    facts_bytes: u64,
    /// The length and retention of each artifact that has a record.
    artifacts: HashMap<Id, Artifact>,
}

/// An event that has no line yet.
struct PendingEvent {
    event: Event,
    time: i64,
    /// The event's last output is its facts, as in tapstone's own events. Any other event is given stand-in facts.
    has_facts: bool,
}

fn read_regular_file(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let found = path.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= limit)?;
    let mut bytes = Vec::with_capacity(found.len() as usize);
    File::open(path).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn record_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder.join("sha256")).into_iter().flatten().flatten().map(|file| file.path())
}

impl BundleFolder {
    fn require_within_limits(&self) -> Result<(), Error> {
        let is_over = self.files > MAX_FILES || self.record_bytes.max(self.facts_bytes) > MAX_TOTAL_RECORD_BYTES;
        if is_over && !limits::are_lifted() {
            let folder = self.bundle.display();
            let mebibytes = MAX_TOTAL_RECORD_BYTES >> 20;
            return refuse(format!(
                "{folder} is over the limit of {MAX_FILES} files or {mebibytes} MiB of records; {HOW_TO_LIFT}"
            ));
        }
        Ok(())
    }

    /// Reads one record and counts it against the limits. Returns `None` for a bad record, which verification reports.
    fn read_record<T: Core>(&mut self, file: &Path) -> Result<Option<(Id, T)>, Error> {
        let bytes = read_regular_file(file, MAX_RECORD_BYTES).unwrap_or_default();
        self.files += 1;
        self.record_bytes += bytes.len() as u64;
        self.require_within_limits()?;
        Ok(envelope::open(&bytes).ok())
    }

    /// Returns the content of the event's last output, if it is small enough to be facts and matches its hash.
    fn last_output(&self, event: &Event) -> Option<Vec<u8>> {
        let &id = event.outputs.last()?;
        read_regular_file(&self.bundle.join(content_path(id)), MAX_FACTS_BYTES).filter(|bytes| Id::of(bytes) == id)
    }
}

impl EvidenceView {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Scratch::new().map_err(at(path))?;
        let mut imported = Self { folder, custody: HashMap::new(), foreign: HashMap::new() };
        Ledger::create(imported.root())?;
        let (package, bundle) = match Kind::of(path) {
            Some(Kind::Proof) => return imported.read_proof(path).map(|()| imported),
            Some(Kind::Bundle) => (path.to_owned(), path.to_owned()),
            Some(Kind::Package) => (path.to_owned(), path.join("evidence")),
            Some(Kind::Transfer) => (path.join("package"), path.join("package/evidence")),
            _ => {
                return refuse(format!(
                    "{} is not a ledger, a bundle, one package, a transfer or a proof of an exchange",
                    path.display()
                ));
            }
        };
        let mut source = BundleFolder { bundle, files: 0, record_bytes: 0, facts_bytes: 0, artifacts: HashMap::new() };
        imported.read_custody(&mut source, &package)?;
        imported.link_artifacts(&mut source)?;
        let events = imported.read_events(&mut source)?;
        imported.write_chain(&source, events)?;
        Ok(imported)
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    fn read_custody(&mut self, source: &mut BundleFolder, package: &Path) -> Result<(), Error> {
        for file in record_files(&package.join("custody")) {
            let Some((_, record)) = source.read_record::<Custody>(&file)? else { continue };
            // Most subjects have one record, and a list would otherwise begin with room for four.
            self.custody.entry(record.subject_identity).or_insert_with(|| Vec::with_capacity(1)).push(record);
        }
        for chain in self.custody.values_mut() {
            chain.sort_by_cached_key(|record| (Micros::parse(&record.recorded_at), record.previous_custody.is_some()));
        }
        Ok(())
    }

    fn link_artifacts(&self, source: &mut BundleFolder) -> Result<(), Error> {
        let mut artifacts = HashMap::new();
        for file in record_files(&source.bundle.join("artifact_records")) {
            let Some((_, record)) = source.read_record::<ArtifactRecord>(&file)? else { continue };
            let id = record.content_identity;
            artifacts.insert(id, Artifact::new(id, record.byte_count, record.retention));
        }
        for &id in artifacts.keys() {
            self.link_content(&source.bundle.join(content_path(id)), id)?;
        }
        source.artifacts = artifacts;
        Ok(())
    }

    /// Hard-links or copies `file` into the ledger, which may hold no symbolic link. Returns whether `file` exists.
    fn link_content(&self, file: &Path, id: Id) -> Result<bool, Error> {
        let exists = file.symlink_metadata().is_ok_and(|found| found.is_file());
        let object = self.root().join("objects/sha256").join(id.hex());
        if exists {
            fs::hard_link(file, &object).or_else(|_| fs::copy(file, &object).map(drop)).map_err(at(file))?;
        }
        Ok(exists)
    }

    fn read_events(&self, source: &mut BundleFolder) -> Result<BTreeMap<Id, PendingEvent>, Error> {
        let mut events = BTreeMap::new();
        for file in record_files(&source.bundle.join("events")) {
            let Some((id, event)) = source.read_record(&file)? else { continue };
            events.insert(id, PendingEvent { event, time: 0, has_facts: false });
        }
        for (id, pending) in &mut events {
            let bytes = source.last_output(&pending.event).unwrap_or_default();
            source.facts_bytes += if bytes.starts_with(b"{") { bytes.len() as u64 } else { 0 };
            source.require_within_limits()?;
            let stated = ExportedFacts::read(&bytes).map(|facts| facts.time);
            let captured = self.custody.get(id).and_then(|chain| Micros::parse(&chain[0].recorded_at));
            pending.has_facts = stated.is_some();
            pending.time = stated.unwrap_or(captured.unwrap_or_default().0);
        }
        Ok(events)
    }

    fn write_chain(&mut self, source: &BundleFolder, mut events: BTreeMap<Id, PendingEvent>) -> Result<(), Error> {
        let segment = self.root().join(FIRST_SEGMENT);
        let mut out = BufWriter::new(File::create(&segment).map_err(at(&segment))?);
        let mut head = None;
        // The earliest event is on top.
        let mut stack: Vec<Id> = events.keys().copied().collect();
        stack.sort_by_cached_key(|id| Reverse(events[id].time));
        while let Some(id) = stack.pop() {
            let Some(pending) = events.remove(&id) else { continue };
            // An event comes after those that it points at, whatever their clocks say. Identities allow no cycle.
            let targets = pending.event.relationships.iter().rev().map(|link| link.target);
            let unwritten: Vec<Id> = targets.filter(|target| events.contains_key(target)).collect();
            if unwritten.is_empty() {
                let (line, anchor) = self.encode(source, id, pending, head)?;
                out.write_all(&line).map_err(at(&segment))?;
                head = Some(anchor);
            } else {
                events.insert(id, pending);
                stack.push(id);
                stack.extend(unwritten);
            }
        }
        out.flush().map_err(at(&segment))
    }

    fn encode(
        &mut self,
        source: &BundleFolder,
        id: Id,
        pending: PendingEvent,
        head: Option<Anchor>,
    ) -> Result<(Vec<u8>, Anchor), Error> {
        let PendingEvent { event, time, has_facts } = pending;
        let line =
            |event: &Event, facts: &[u8]| view_line::encode(id, event, facts, Micros(time), &source.artifacts, head);
        match has_facts.then(|| source.last_output(&event)).flatten() {
            Some(facts) => line(&event, &facts),
            None => {
                let roles =
                    [vec!["input".into(); event.inputs.len()], vec!["output".into(); event.outputs.len()]].concat();
                let facts = canonical::encode(&ExportedFacts { time, roles, ..ExportedFacts::default() })
                    .map_err(envelope::Error::from)?;
                let mut stand_in = event.clone();
                stand_in.outputs.push(Id::of(&facts));
                self.foreign.insert(envelope::seal(&stand_in)?.identity, (id, event));
                line(&stand_in, &facts)
            }
        }
    }
}
