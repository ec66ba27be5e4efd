//! Matches lines to stored bytes: every artifact that a line keeps must be stored, and every stored one be named.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use tapstone_core::{
    Artifact, Id, Record, Tag,
    erasure::{Fate, fates},
    event,
};

use crate::{
    Erasure,
    code::Code,
    findings::{Dimension::Artifacts, Findings, Place, shortened},
    stored::Stored,
};

pub(crate) struct References {
    stored: Stored,
    /// The first reference to each absent artifact that no erasure has excused yet.
    absent: HashMap<Id, Reference>,
    /// Artifacts that are erased but still stored and not referred to since, each with the `seq` of its erasure.
    lingering: HashMap<Id, u64>,
    /// The distinct names in `absent`. There are few, so the references share them.
    names: HashSet<Arc<str>>,
}

struct Reference {
    seq: u64,
    exchange: Option<Tag>,
    /// The record's operation and the artifact's role.
    name: Arc<str>,
}

impl References {
    pub fn new(stored: Stored) -> Self {
        Self { stored, absent: HashMap::new(), lingering: HashMap::new(), names: HashSet::new() }
    }

    pub fn add(&mut self, record: &Record, findings: &mut Findings) {
        let seq = record.anchor().seq;
        if record.is_a::<event::Erasure>() {
            findings.erasures.push(Erasure { seq, time: record.time, artifacts: record.event.inputs.len() as u64 });
        }
        // Kept artifacts come in the record's own order, so one pass over the roles finds the role of each.
        let mut roles = record.roles();
        for fate in fates(record) {
            match fate {
                Fate::Erased(id) => self.erase(id, seq),
                Fate::Kept(artifact) => {
                    let role = roles.find(|(_, named)| *named == artifact).map_or("", |(role, _)| role);
                    self.keep(artifact, role, record, findings);
                }
            }
        }
    }

    fn erase(&mut self, id: Id, seq: u64) {
        self.absent.remove(&id);
        let is_fragment = self.stored.fragments.contains(&id);
        let is_stored = self.mark_as_named(id).is_some();
        if is_stored || self.stored.superseded.contains(&id) || is_fragment {
            self.lingering.insert(id, seq);
        }
    }

    fn keep(&mut self, artifact: Artifact, role: &str, record: &Record, findings: &mut Findings) {
        if !self.lingering.is_empty() {
            self.lingering.remove(&artifact.id);
        }
        let length = self.mark_as_named(artifact.id);
        if length == Some(artifact.len) {
            return;
        }
        let name = self.shared_name(&record.event.operation, role);
        let reference = Reference { seq: record.anchor().seq, exchange: record.exchange(), name };
        if let Some(length) = length {
            let problem = format!("has {length} bytes, not {}", artifact.len);
            reference.fail(artifact.id, Code::ArtifactLength, &problem, findings);
        } else if self.stored.altered.contains(&artifact.id) {
            reference.fail(artifact.id, Code::ArtifactAltered, "has been altered", findings);
        } else {
            self.absent.entry(artifact.id).or_insert(reference);
        }
    }

    /// Notes that a record names the artifact. Returns its length, if it is stored.
    fn mark_as_named(&mut self, id: Id) -> Option<u64> {
        let held = self.stored.sound.get_mut(&id)?;
        held.is_named = true;
        Some(held.len)
    }

    fn shared_name(&mut self, operation: &str, role: &str) -> Arc<str> {
        let name: Arc<str> = format!("{} {}", shortened(operation), shortened(role)).into();
        let name = self.names.get(&name).cloned().unwrap_or(name);
        self.names.insert(name.clone());
        name
    }

    /// Reports missing and unnamed artifacts. While a run has a marker, unnamed ones may just be ahead of their lines.
    pub fn finish(self, has_markers: bool, findings: &mut Findings) {
        let mut absent = Vec::from_iter(self.absent);
        absent.sort_unstable_by_key(|(id, reference)| (reference.seq, *id));
        for (id, reference) in absent {
            let problem = "is in no pack or object, and no erasure accounts for it";
            reference.fail(id, Code::ArtifactMissing, problem, findings);
        }
        if let Some(seq) = self.lingering.values().min() {
            let note = format!("the erasure at record {seq} was interrupted; `tapstone erase --finish` completes it");
            findings.unsettled.push(note);
        }
        let unnamed = self.stored.sound.iter().filter(|(_, held)| !held.is_named).map(|(id, _)| id);
        if let Some(first) = unnamed.clone().min()
            && !has_markers
            && !findings.lost_lines
        {
            findings.unvouched.push(format!(
                "stored artifacts that no record names: {}, among them {first}; a crash left them, or they were added",
                unnamed.count()
            ));
        }
        if let Some(first) = self.stored.fragments.iter().min()
            && !has_markers
        {
            let count = self.stored.fragments.len();
            findings
                .unvouched
                .push(format!("chunks and recipes that make up no artifact: {count}, among them {first}"));
        }
    }
}

impl Reference {
    fn fail(&self, id: Id, code: Code, problem: &str, findings: &mut Findings) {
        let whose = self.exchange.map(|exchange| format!(" of exchange {exchange}")).unwrap_or_default();
        let message = format!("{}{whose}: artifact {id} {problem}", self.name);
        findings.fail(Artifacts, code, Place::Record(self.seq), message);
    }
}
