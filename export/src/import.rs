//! A bundle or package, laid out as a temporary ledger so that the read model can show it. It is a view, and not evidence.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tapstone_core::{
    Id, Micros, Retention, canonical,
    envelope::{self, Core},
    package::content_path,
    portable::MAX_RECORD_BYTES,
    provenance::{ArtifactRecord, Custody, Event},
};
use tapstone_store::Ledger;
use tapstone_verify::Kind;
use tempfile::TempDir;

use crate::{Error, at, refuse};

pub struct Imported {
    folder: TempDir,
    /// By subject, in order of time.
    pub custody: HashMap<Id, Vec<Custody>>,
    /// Another program's events as they are, by the identity of the line that stands in for each.
    pub foreign: HashMap<Id, (Id, Event)>,
}

fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file())
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    (is_plain_file(path) && path.metadata().ok()?.len() <= MAX_RECORD_BYTES).then(|| fs::read(path).ok())?
}

/// Those that cannot be read are left to verification to report.
fn records<T: Core>(folder: PathBuf) -> impl Iterator<Item = (Id, T)> {
    fs::read_dir(folder.join("sha256"))
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|file| envelope::open(&read_small(&file.path())?).ok())
}

impl Imported {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (package, bundle) = match Kind::of(path) {
            Some(Kind::Bundle) => (path.to_owned(), path.to_owned()),
            Some(Kind::Package) => (path.to_owned(), path.join("evidence")),
            Some(Kind::Transfer) => (path.join("package"), path.join("package/evidence")),
            _ => return refuse(format!("{} is not a ledger, a bundle, one package or a transfer", path.display())),
        };
        let mut imported =
            Self { folder: tempfile::tempdir().map_err(at(path))?, custody: HashMap::new(), foreign: HashMap::new() };
        for (_, record) in records::<Custody>(package.join("custody")) {
            imported.custody.entry(record.subject_identity).or_default().push(record);
        }
        imported.custody.values_mut().for_each(|chain| {
            chain.sort_by_key(|record| (Micros::parse(&record.recorded_at), record.previous_custody.is_some()))
        });
        Ledger::create(imported.root())?;
        let artifacts: HashMap<Id, _> = records::<ArtifactRecord>(bundle.join("artifact_records"))
            .map(|(_, it)| (it.content_identity, it))
            .collect();
        for &id in artifacts.keys().filter(|&&id| is_plain_file(&bundle.join(content_path(id)))) {
            let (from, to) = (bundle.join(content_path(id)), imported.root().join("objects/sha256").join(id.hex()));
            std::path::absolute(&from).and_then(|from| std::os::unix::fs::symlink(from, to)).map_err(at(path))?;
        }

        let mut events = BTreeMap::new();
        for (id, event) in records::<Event>(bundle.join("events")) {
            events.insert(id, imported.with_facts(id, event, &bundle)?);
        }
        let mut order: Vec<Id> = events.keys().copied().collect();
        order.sort_by_key(|id| std::cmp::Reverse(events[id].1["time"].as_i64()));
        let segment = imported.root().join("events/0000000000000001.jsonl");
        let (mut out, mut head) = (BufWriter::new(fs::File::create(&segment).map_err(at(path))?), None);
        while let Some(id) = order.pop() {
            // An event comes after those that it points at, whatever their clocks say.
            let Some((event, _)) = events.get(&id) else { continue };
            if let Some(link) = event.relationships.iter().find(|link| events.contains_key(&link.target)) {
                order.extend([id, link.target]);
            } else if let Some((event, facts)) = events.remove(&id) {
                let (line, anchor) = tapstone_provtrail::seal(line(&event, &facts, &artifacts)?, head)?;
                out.write_all(&canonical::encode(&line).map_err(envelope::Error::from)?).map_err(at(path))?;
                head = Some(anchor);
            }
        }
        out.flush().map_err(at(path)).map(|()| imported)
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// tapstone's own events end in their facts. Any other is given some.
    fn with_facts(&mut self, id: Id, event: Event, bundle: &Path) -> Result<(Event, Value), Error> {
        let bytes = event
            .outputs
            .last()
            .and_then(|&facts| read_small(&bundle.join(content_path(facts))).filter(|bytes| Id::of(bytes) == facts));
        let facts = bytes.and_then(|bytes| canonical::decode::<Value>(&bytes).ok());
        if let Some(facts) = facts.filter(|facts| facts["time"].is_i64() && facts["roles"].is_array()) {
            return Ok((event, facts));
        }
        let time = self.custody.get(&id).and_then(|chain| Micros::parse(&chain[0].recorded_at)).unwrap_or_default();
        let roles = [vec!["input"; event.inputs.len()], vec!["output"; event.outputs.len()]].concat();
        let (facts, mut stand_in) = (json!({"time": time.0, "roles": roles}), event.clone());
        stand_in.outputs.push(Id::of(&canonical::encode(&facts).map_err(envelope::Error::from)?));
        self.foreign.insert(envelope::seal(&stand_in)?.identity, (id, event));
        Ok((stand_in, facts))
    }
}

fn line(
    event: &Event,
    facts: &Value,
    known: &HashMap<Id, ArtifactRecord>,
) -> Result<serde_json::Map<String, Value>, Error> {
    let bytes = canonical::encode(facts).map_err(envelope::Error::from)?;
    let as_json = |sealed: envelope::Sealed| Ok::<Value, envelope::Error>(serde_json::from_slice(&sealed.bytes)?);
    let record = |&id: &Id| {
        let (byte_count, retention) = match known.get(&id) {
            _ if id == Id::of(&bytes) => (bytes.len() as u64, Retention::Content),
            Some(record) => (record.byte_count, record.retention),
            None => (0, Retention::DigestOnly),
        };
        as_json(envelope::seal(&ArtifactRecord {
            byte_count,
            content_identity: id,
            media_type: "application/octet-stream".into(),
            retention,
        })?)
    };
    let artifacts = event.inputs.iter().chain(&event.outputs).map(record).collect::<Result<Vec<_>, _>>()?;
    let extra = json!({"artifacts": artifacts, "event": as_json(envelope::seal(event)?)?, "facts": facts});
    let time = Micros(facts["time"].as_i64().unwrap_or(0));
    let fields = [
        ("captured_at", json!(time)),
        ("content_hash", json!(Id::of(&bytes))),
        ("extra", extra),
        ("kind", "manual".into()),
    ];
    Ok(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
}
