//! Matches lines to stored bytes: every artifact that a line keeps must be stored, and every stored one be named.
//!
//! All mentions of artifacts are sorted, and each artifact is then judged by itself. That takes constant memory.

use std::{
    collections::{BTreeMap, HashMap},
    io,
};

use tapstone_core::{
    Artifact, Id, Record,
    erasure::{Fate, fates},
    event,
};

use crate::{
    Erasure,
    code::Code,
    findings::{Dimension::Artifacts, Findings, MAX_LISTED, Place, shortened},
    mention::{Mention, MentionKind},
    stored::Stored,
};

/// A ledger can have any number of operations and roles. Past this many, a message does not name them.
const MAX_NAMES: usize = 1000;
const RECENT_SLOTS: usize = 1 << 16;

pub(crate) struct References {
    stored: Stored,
    mention_count: u64,
    /// The id and length of recent references, by the id's first two bytes. Many exchanges have the same head, and to
    /// mention it again before it is erased would add nothing.
    recent: Vec<Option<(Id, u64)>>,
    /// The number that stands for each operation and role in a [`Mention`].
    names: HashMap<String, u32>,
    /// The latest name, in a buffer that is used again.
    name: String,
}

/// The mentions of one artifact so far.
struct ArtifactState {
    id: Id,
    has_altered_copy: bool,
    /// A superseded pack or an incomplete recipe holds something of the artifact.
    is_left_in_part: bool,
    stored_len: Option<u64>,
    is_named: bool,
    /// The first reference to the artifact, if it is absent and no erasure has excused that yet.
    absent: Option<Mention>,
    /// The `seq` of the artifact's erasure, if it is still stored and has not been referred to since.
    lingering_since: Option<u64>,
}

/// What the artifacts judged so far add up to.
#[derive(Default)]
struct Totals {
    /// The earliest faulty references by their order, each with the length that is stored, if any is.
    faults: BTreeMap<u64, (Mention, Option<u64>)>,
    faults_not_listed: u64,
    stored: u64,
    first_interrupted_erasure: Option<u64>,
    unnamed: u64,
    first_unnamed: Option<Id>,
}

impl References {
    pub fn new(stored: Stored) -> Self {
        Self { stored, mention_count: 0, recent: vec![None; RECENT_SLOTS], names: HashMap::new(), name: String::new() }
    }

    pub fn add(&mut self, record: &Record, findings: &mut Findings) {
        let seq = record.anchor().seq;
        if record.is_a::<event::Erasure>() {
            findings.erasures.push(Erasure { seq, time: record.time, artifacts: record.event.inputs.len() as u64 });
        }
        // Kept artifacts come in the record's own order, so one pass over the roles finds the role of each.
        let mut roles = record.roles();
        for fate in fates(record) {
            let (id, kind, len, name) = match fate {
                Fate::Erased(id) => {
                    *self.slot(id) = None;
                    (id, MentionKind::Erased, 0, 0)
                }
                Fate::Kept(artifact @ Artifact { id, len, .. }) => {
                    let role = roles.find(|(_, named)| *named == artifact).map_or("", |(role, _)| role);
                    let before = self.slot(id).replace((id, len));
                    // Each exchange that an altered artifact touches is to be named.
                    if before == Some((id, len)) && !self.stored.altered.contains(&id) {
                        continue;
                    }
                    (id, MentionKind::Kept, len, self.number_of(&record.event.operation, role))
                }
            };
            self.mention_count += 1;
            let mention = Mention { id, kind, len, order: self.mention_count, seq, exchange: record.exchange(), name };
            self.stored.mentions.push(mention.encode());
        }
    }

    fn slot(&mut self, id: Id) -> &mut Option<(Id, u64)> {
        &mut self.recent[usize::from(u16::from_be_bytes([id.0[0], id.0[1]]))]
    }

    fn number_of(&mut self, operation: &str, role: &str) -> u32 {
        self.name.clear();
        self.name.extend([&shortened(operation), " ", &shortened(role)]);
        let next = self.names.len() as u32;
        if self.names.len() < MAX_NAMES && !self.names.contains_key(&self.name) {
            self.names.insert(self.name.clone(), next);
        }
        self.names.get(&self.name).copied().unwrap_or(next)
    }

    /// Reports missing and unnamed artifacts. While a run has a marker, unnamed ones may just be ahead of their lines.
    pub fn finish(self, has_markers: bool, findings: &mut Findings) -> io::Result<()> {
        let Stored { mentions, altered, superseded, fragments, .. } = self.stored;
        let mut totals = Totals::default();
        let mut current: Option<ArtifactState> = None;
        for mention in mentions.into_sorted()? {
            let mention = Mention::decode(&mention?);
            if let Some(finished) = current.take_if(|state| state.id != mention.id) {
                totals.add(finished);
            }
            let id = mention.id;
            let state = current.get_or_insert_with(|| ArtifactState {
                id,
                has_altered_copy: altered.contains(&id),
                is_left_in_part: superseded.contains(&id) || fragments.contains(&id),
                stored_len: None,
                is_named: false,
                absent: None,
                lingering_since: None,
            });
            state.add(mention, &mut totals);
        }
        if let Some(last) = current {
            totals.add(last);
        }

        findings.artifacts = totals.stored;
        for (mention, stored_len) in totals.faults.values() {
            let name = self.names.iter().find(|(_, number)| **number == mention.name).map_or("a record", |it| it.0);
            match stored_len {
                Some(len) => {
                    let problem = format!("has {len} bytes, not {}", mention.len);
                    fail(mention, name, Code::ArtifactLength, &problem, findings);
                }
                None if altered.contains(&mention.id) => {
                    fail(mention, name, Code::ArtifactAltered, "has been altered", findings);
                }
                None => {
                    let problem = "is in no pack or object, and no erasure accounts for it";
                    fail(mention, name, Code::ArtifactMissing, problem, findings);
                }
            }
        }
        findings.not_listed += totals.faults_not_listed;
        if let Some(seq) = totals.first_interrupted_erasure {
            let note = format!("the erasure at record {seq} was interrupted; `tapstone erase --finish` completes it");
            findings.unsettled.push(note);
        }
        if let Some(first) = totals.first_unnamed
            && !has_markers
            && !findings.lost_lines
        {
            findings.unvouched.push(format!(
                "stored artifacts that no record names: {}, among them {first}; a crash left them, or they were added",
                totals.unnamed
            ));
        }
        if let Some(first) = fragments.iter().min()
            && !has_markers
        {
            let count = fragments.len();
            findings
                .unvouched
                .push(format!("chunks and recipes that make up no artifact: {count}, among them {first}"));
        }
        Ok(())
    }
}

impl ArtifactState {
    fn add(&mut self, mention: Mention, totals: &mut Totals) {
        self.is_named |= mention.kind != MentionKind::Stored;
        match (mention.kind, self.stored_len) {
            (MentionKind::Stored, _) => self.stored_len = Some(mention.len),
            (MentionKind::Erased, stored_len) => {
                self.absent = None;
                self.lingering_since = (stored_len.is_some() || self.is_left_in_part).then_some(mention.seq);
            }
            (MentionKind::Kept, stored_len) => {
                self.lingering_since = None;
                match stored_len {
                    None if self.has_altered_copy => totals.add_fault(mention, None),
                    None => self.absent = self.absent.or(Some(mention)),
                    Some(len) if len != mention.len => totals.add_fault(mention, stored_len),
                    Some(_) => {}
                }
            }
        }
    }
}

impl Totals {
    fn add(&mut self, artifact: ArtifactState) {
        if let Some(reference) = artifact.absent {
            self.add_fault(reference, None);
        }
        self.first_interrupted_erasure =
            self.first_interrupted_erasure.into_iter().chain(artifact.lingering_since).min();
        self.stored += u64::from(artifact.stored_len.is_some());
        if !artifact.is_named {
            self.unnamed += 1;
            self.first_unnamed.get_or_insert(artifact.id);
        }
    }

    fn add_fault(&mut self, reference: Mention, stored_len: Option<u64>) {
        self.faults.insert(reference.order, (reference, stored_len));
        if self.faults.len() > MAX_LISTED {
            self.faults.pop_last();
            self.faults_not_listed += 1;
        }
    }
}

fn fail(reference: &Mention, name: &str, code: Code, problem: &str, findings: &mut Findings) {
    let whose = reference.exchange.map(|exchange| format!(" of exchange {exchange}")).unwrap_or_default();
    let message = format!("{name}{whose}: artifact {} {problem}", reference.id);
    findings.fail(Artifacts, code, Place::Record(reference.seq), message);
}
