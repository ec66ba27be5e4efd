//! Matches lines to stored bytes: every artifact that a line keeps must be stored, itself or through the line's detail
//! block, and every stored one must be named.
//!
//! All mentions of artifacts are sorted, and each artifact is then judged by itself. That takes constant memory.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    iter::Peekable,
};

use tapstone_core::{
    Artifact, Id, Line, Record,
    erasure::{Fate, fates},
    event,
};

use crate::{
    Erasure,
    code::Code,
    findings::{Dimension::Artifacts, Findings, MAX_LISTED, MAX_TOUCHED, Place, shortened},
    mention::{BlockKey, Mention, MentionKind, Reference, block_key},
    sorter::{Sorter, array_of},
    stored::Stored,
};

/// A ledger can have any number of operations and roles. Past this many, a message does not name them.
const MAX_NAMES: usize = 1000;
const RECENT_SLOTS: usize = 1 << 16;

pub(crate) struct References {
    stored: Stored,
    mention_count: u64,
    /// The id and length of recent references, by the id's first two bytes. In formats 1 and 2 many exchanges have the
    /// same head, and to mention it again before it is erased would add nothing.
    recent: Vec<Option<(Id, u64)>>,
    /// The number that stands for each operation and role in a [`Mention`].
    names: HashMap<String, u32>,
    /// The latest name, in a buffer that is used again.
    name: String,
    /// The `seq` of each erasure that only made room.
    evictions: HashSet<u64>,
}

/// The mentions of one artifact so far.
struct ArtifactState {
    id: Id,
    is_block: bool,
    has_altered_copy: bool,
    /// A superseded pack or an incomplete recipe holds something of the artifact.
    is_left_in_part: bool,
    stored: Option<Mention>,
    is_named: bool,
    /// The first reference to the artifact that no erasure has excused yet.
    kept: Option<(Mention, Reference)>,
    /// The `seq` of the artifact's erasure, if it is still stored and has not been referred to since.
    lingering_since: Option<u64>,
    /// The `seq` of the eviction that excuses the artifact, which a copy of the ledger may still have.
    evicted_by: Option<u64>,
}

/// What is wrong with an artifact that a record keeps.
#[derive(Clone, Copy)]
enum Problem {
    Absent,
    /// It is stored with this other length.
    Length(u64),
    /// It is a detail block with more or fewer rows than its line has artifacts.
    Rows,
}

/// A faulty artifact that a stored block lists. It is a violation only if a line keeps that block.
struct ListedFault {
    block: BlockKey,
    id: Id,
    len: u64,
    stored_len: Option<u64>,
}

/// What the artifacts judged so far add up to.
#[derive(Default)]
struct Totals {
    /// The earliest faulty references, by their order.
    faults: BTreeMap<(u64, Id), (Mention, Reference, Problem)>,
    faults_not_listed: u64,
    listed_faults: Sorter<64>,
    stored: u64,
    first_interrupted_erasure: Option<u64>,
    unnamed: u64,
    first_unnamed: Option<Id>,
    /// The evictions of which something is really absent.
    real_evictions: HashSet<u64>,
    /// Each reference to an artifact that is absent or altered.
    lost: Vec<(Id, Reference)>,
    first_lost: Option<(Mention, Reference)>,
}

impl References {
    pub fn new(stored: Stored) -> Self {
        Self {
            stored,
            mention_count: 0,
            recent: vec![None; RECENT_SLOTS],
            names: HashMap::new(),
            name: String::new(),
            evictions: HashSet::new(),
        }
    }

    pub fn add(&mut self, line: &Line, findings: &mut Findings) {
        let reference = Reference { seq: line.anchor().seq, exchange: line.last().exchange() };
        if let Some(Artifact { id, len, .. }) = line.block {
            let number = line.block_rows() as u32;
            self.push(Mention {
                is_block: true,
                kind: MentionKind::Kept(reference),
                number,
                ..Mention::stored(id, len)
            });
        }
        for record in line.records.iter().filter(|record| record.block().is_none()) {
            self.add_named(record, reference, findings);
        }
    }

    /// Adds the artifacts that the line itself names.
    fn add_named(&mut self, record: &Record, reference: Reference, findings: &mut Findings) {
        let seq = reference.seq;
        let erasure = record.get::<event::Erasure>();
        let is_eviction = erasure.as_ref().is_some_and(event::Erasure::is_eviction);
        if is_eviction {
            self.evictions.insert(seq);
        }
        if erasure.is_some() {
            findings.erasures.push(Erasure { seq, time: record.time, artifacts: record.inputs as u64 });
        }
        // Kept artifacts come in the record's own order, so one pass over the roles finds the role of each.
        let mut roles = record.roles();
        for fate in fates(record) {
            match fate {
                Fate::Erased(id) => {
                    *self.slot(id) = None;
                    for is_block in [false, true] {
                        self.push(Mention {
                            is_block,
                            kind: MentionKind::Erased(seq),
                            number: is_eviction.into(),
                            ..Mention::stored(id, 0)
                        });
                    }
                }
                Fate::Kept(artifact @ Artifact { id, len, .. }) => {
                    let role = roles.find(|(_, named)| *named == artifact).map_or("", |(role, _)| role.word());
                    let before = self.slot(id).replace((id, len));
                    // Each exchange that an altered artifact touches is to be named.
                    if before != Some((id, len)) || self.stored.altered.contains(&id) {
                        let number = self.number_of(&record.operation, role);
                        self.push(Mention { kind: MentionKind::Kept(reference), number, ..Mention::stored(id, len) });
                    }
                }
            }
        }
    }

    fn push(&mut self, mention: Mention) {
        self.mention_count += 1;
        self.stored.mentions.push(Mention { order: self.mention_count, ..mention }.encode());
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
    pub fn finish(mut self, has_markers: bool, findings: &mut Findings) -> io::Result<()> {
        let mut totals = self.judge_all()?;
        findings.artifacts = totals.stored;
        findings.erasures.retain(|it| !self.evictions.contains(&it.seq) || totals.real_evictions.contains(&it.seq));
        self.report_lost(&mut totals, findings);
        for &(mention, reference, problem) in totals.faults.values() {
            self.report(mention, reference, problem, findings);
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
        if let Some(first) = self.stored.fragments.iter().min()
            && !has_markers
        {
            let count = self.stored.fragments.len();
            findings
                .unvouched
                .push(format!("chunks and recipes that make up no artifact: {count}, among them {first}"));
        }
        Ok(())
    }

    fn judge_all(&mut self) -> io::Result<Totals> {
        let mentions = std::mem::take(&mut self.stored.mentions).into_sorted()?;
        let mut totals = Totals::default();
        let mut mentions = mentions.map(|bytes| bytes.map(|bytes| Mention::decode(&bytes))).peekable();
        while self.judge_next(&mut mentions, false, &mut totals)?.is_some() {}

        let listed_faults = std::mem::take(&mut totals.listed_faults).into_sorted()?;
        let mut listed_faults = listed_faults.map(|bytes| bytes.map(ListedFault::decode)).peekable();
        while let Some(block) = self.judge_next(&mut mentions, true, &mut totals)? {
            let key = block_key(block.id);
            while let Some(fault) = next_if(&mut listed_faults, |fault| fault.block <= key)? {
                totals.real_evictions.extend(block.evicted_by.filter(|_| fault.block == key));
                if let Some((kept, reference)) = block.kept.filter(|_| fault.block == key) {
                    let mention = Mention { id: fault.id, len: fault.len, is_block: false, number: u32::MAX, ..kept };
                    totals.add_fault(mention, reference, fault.stored_len.map_or(Problem::Absent, Problem::Length));
                }
            }
        }
        Ok(totals)
    }

    /// Takes all mentions of the next artifact, if whether it is a detail block agrees with `is_block`.
    fn judge_next(
        &self,
        mentions: &mut Peekable<impl Iterator<Item = io::Result<Mention>>>,
        is_block: bool,
        totals: &mut Totals,
    ) -> io::Result<Option<ArtifactState>> {
        let Some(first) = next_if(mentions, |next| next.is_block == is_block)? else { return Ok(None) };
        let mut state = ArtifactState::new(first, &self.stored);
        state.add(first, totals);
        while let Some(next) = next_if(mentions, |next| (next.id, next.is_block) == (first.id, is_block))? {
            state.add(next, totals);
        }
        totals.add(&state);
        Ok(Some(state))
    }

    /// Lists the exchanges that lack content under the one violation that explains it, or else under a single new one.
    fn report_lost(&self, totals: &mut Totals, findings: &mut Findings) {
        let Some((mention, reference)) = totals.first_lost else { return };
        let are_altered = totals.lost.iter().all(|(id, _)| self.stored.altered.contains(id));
        let is_cause = |violation: &crate::Violation| match violation.file.as_deref() {
            Some(file) if file.starts_with("packs/") || file.starts_with("objects/") => {
                violation.code != Code::UnexpectedFile.word()
                    && (are_altered || violation.code != Code::ArtifactAltered.word())
            }
            _ => violation.code == Code::PackMissing.word(),
        };
        let causes = Vec::from_iter((0..findings.violations.len()).filter(|at| is_cause(&findings.violations[*at])));
        let listed = findings.violations.len();
        if causes.len() != 1 {
            self.report(mention, reference, Problem::Absent, findings);
        }
        totals.lost.sort_by_key(|(_, reference)| reference.seq);
        let mut seen = HashSet::new();
        let exchanges =
            totals.lost.iter().filter_map(|(_, reference)| reference.exchange).filter(|id| seen.insert(*id));
        if let Some(violation) = findings.violations.get_mut(if let [only] = causes[..] { only } else { listed }) {
            violation.exchanges.extend(exchanges);
            violation.seq_or_line.get_or_insert(reference.seq);
        }
    }

    fn report(&self, mention: Mention, reference: Reference, problem: Problem, findings: &mut Findings) {
        let (code, problem) = match problem {
            Problem::Length(len) => (Code::ArtifactLength, format!("has {len} bytes, not {}", mention.len)),
            Problem::Rows => {
                (Code::ArtifactLength, format!("does not list the {} artifacts of its line", mention.number))
            }
            Problem::Absent if self.stored.altered.contains(&mention.id) => {
                (Code::ArtifactAltered, "has been altered".into())
            }
            Problem::Absent => {
                (Code::ArtifactMissing, "is in no pack or object, and no erasure accounts for it".into())
            }
        };
        let named = self.names.iter().find(|(_, number)| **number == mention.number);
        let name = if mention.is_block { "the detail block" } else { named.map_or("content", |(name, _)| name) };
        let whose = reference.exchange.map(|exchange| format!(" of exchange {exchange}")).unwrap_or_default();
        let message = format!("{name}{whose}: artifact {} {problem}", mention.id);
        findings.fail(Artifacts, code, Place::Record(reference.seq), message);
    }
}

/// Takes the next item if it is wanted, or is an error.
fn next_if<T>(
    items: &mut Peekable<impl Iterator<Item = io::Result<T>>>,
    is_wanted: impl Fn(&T) -> bool,
) -> io::Result<Option<T>> {
    items.next_if(|next| next.as_ref().map_or(true, is_wanted)).transpose()
}

impl ArtifactState {
    fn new(Mention { id, is_block, .. }: Mention, stored: &Stored) -> Self {
        Self {
            id,
            is_block,
            has_altered_copy: stored.altered.contains(&id),
            is_left_in_part: stored.superseded.contains(&id) || stored.fragments.contains(&id),
            stored: None,
            is_named: false,
            kept: None,
            lingering_since: None,
            evicted_by: None,
        }
    }

    fn add(&mut self, mention: Mention, totals: &mut Totals) {
        self.is_named |= mention.kind != MentionKind::Stored;
        match mention.kind {
            MentionKind::Stored => self.stored = Some(mention),
            MentionKind::Erased(seq) if mention.number == 1 => {
                self.evicted_by = self.kept.take().map(|_| seq).or(self.evicted_by);
            }
            MentionKind::Erased(seq) => {
                self.evicted_by = None;
                self.kept = None;
                self.lingering_since = (self.stored.is_some() || self.is_left_in_part).then_some(seq);
            }
            MentionKind::Kept(reference) => {
                self.lingering_since = None;
                match self.stored {
                    None if self.has_altered_copy => totals.add_fault(mention, reference, Problem::Absent),
                    Some(stored) if stored.len != mention.len => {
                        totals.add_fault(mention, reference, Problem::Length(stored.len));
                    }
                    Some(stored) if self.is_block && stored.number != mention.number => {
                        totals.add_fault(mention, reference, Problem::Rows);
                    }
                    _ => self.kept = self.kept.or(Some((mention, reference))),
                }
            }
            MentionKind::Listed(block) => {
                self.lingering_since = None;
                let stored_len = self.stored.map(|stored| stored.len);
                if stored_len != Some(mention.len) {
                    totals
                        .listed_faults
                        .push(ListedFault { block, id: self.id, len: mention.len, stored_len }.encode());
                }
            }
        }
    }
}

impl ListedFault {
    fn encode(&self) -> [u8; 64] {
        let numbers = [self.len, self.stored_len.unwrap_or(u64::MAX)].map(u64::to_be_bytes);
        array_of(self.block.into_iter().chain(self.id.0).chain(numbers.into_iter().flatten()))
    }

    fn decode(bytes: [u8; 64]) -> Self {
        let number = |start: usize| u64::from_be_bytes(std::array::from_fn(|at| bytes[start + at]));
        Self {
            block: std::array::from_fn(|at| bytes[at]),
            id: Id(std::array::from_fn(|at| bytes[16 + at])),
            len: number(48),
            stored_len: Some(number(56)).filter(|&len| len != u64::MAX),
        }
    }
}

impl Totals {
    fn add(&mut self, artifact: &ArtifactState) {
        if let (Some((mention, reference)), None) = (artifact.kept, artifact.stored) {
            self.add_fault(mention, reference, Problem::Absent);
        }
        self.first_interrupted_erasure =
            self.first_interrupted_erasure.into_iter().chain(artifact.lingering_since).min();
        self.real_evictions.extend(artifact.evicted_by.filter(|_| artifact.stored.is_none()));
        self.stored += u64::from(artifact.stored.is_some());
        if !artifact.is_named {
            self.unnamed += 1;
            self.first_unnamed.get_or_insert(artifact.id);
        }
    }

    fn add_fault(&mut self, mention: Mention, reference: Reference, problem: Problem) {
        if matches!(problem, Problem::Absent) {
            if self.lost.len() < MAX_TOUCHED {
                self.lost.push((mention.id, reference));
            }
            if self.first_lost.is_none_or(|(first, _)| mention.order < first.order) {
                self.first_lost = Some((mention, reference));
            }
            return;
        }
        self.faults.insert((mention.order, mention.id), (mention, reference, problem));
        if self.faults.len() > MAX_LISTED {
            self.faults.pop_last();
            self.faults_not_listed += 1;
        }
    }
}
