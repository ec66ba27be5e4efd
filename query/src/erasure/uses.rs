//! Which artifacts go, given who uses each. Equal bytes are stored once, so one artifact can have many users.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tapstone_core::{
    Artifact, Id, Micros, Record, Retention, Tag,
    erasure::{Fate, fates},
    event::{Erasure, Event, Role, Typed},
};

use super::{
    ErasureRequest, Plan,
    choose::{Chosen, owner},
    scan::Needles,
};
use crate::{Entry, Error, Reader};

/// When an exchange or event began, and the `seq` of its first record.
type Age = (Micros, u64);

/// What the chain says of one stored artifact.
struct Use {
    len: u64,
    /// Of its newest user.
    age: Age,
    by_chosen: bool,
    /// A text was seen in it.
    holds_text: bool,
    /// Something that is not being erased has it as a head or the like, which many exchanges have in common.
    by_others_as_common: bool,
    by_others: bool,
    /// A crash left it.
    is_torn: bool,
    /// It says what a run kept, and is nobody's content.
    is_rules: bool,
}

pub(super) struct Uses {
    by_id: HashMap<Id, Use>,
    /// Bytes that belong to no exchange could be a copy of any, so they go whenever something is chosen.
    takes_scraps: bool,
    pub lines_with_text: u64,
}

/// An empty artifact holds nothing, and nearly every exchange has one.
fn is_erasable(artifact: &Artifact) -> bool {
    artifact.retention == Retention::Content && artifact.len > 0
}

impl Uses {
    pub fn gather(
        reader: &mut Reader,
        request: &ErasureRequest,
        chosen: &Chosen,
        needles: &Needles,
    ) -> Result<Self, Error> {
        let erased_before = chosen_before(reader)?;
        let takes_scraps = !chosen.is_empty() || !request.containing.is_empty();
        let mut uses = Self { by_id: HashMap::new(), takes_scraps, lines_with_text: 0 };
        let mut open = HashMap::new();
        reader.each_record(|_, _, record| {
            let mut age = (record.time, record.anchor().seq);
            if let Some(exchange) = record.exchange() {
                age = *open.entry(exchange).or_insert(age);
                if record.ends() {
                    open.remove(&exchange);
                }
            }
            let is_a_user = record.exchange().is_none_or(|exchange| !erased_before.contains(&exchange));
            uses.add(&record, age, chosen, is_a_user);
            uses.lines_with_text += u64::from(names(&record).iter().any(|name| needles.are_in(name.as_bytes())));
            Ok::<_, Error>(())
        })?;
        Ok(uses)
    }

    /// An exchange that an earlier erasure was meant for is no user: nothing is spared for its sake.
    fn add(&mut self, record: &Record, age: Age, chosen: &Chosen, is_a_user: bool) {
        for fate in fates(record) {
            if let Fate::Erased(id) = fate {
                self.by_id.remove(&id);
            }
        }
        let is_chosen = chosen.has(record);
        let has_text_in_stream = owner(record).is_some_and(|id| chosen.streams.contains(&id));
        for (role, artifact) in record.artifacts_by_role().filter(|(_, artifact)| is_erasable(artifact)) {
            let found = self.by_id.entry(artifact.id).or_insert_with(|| Use::new(artifact.len, age));
            let is_piece = matches!(role, Role::Sent | Role::Received | Role::Stdin | Role::Stdout | Role::Stderr);
            let is_common = matches!(role, Role::Head | Role::Target | Role::Detail | Role::Framing);
            found.age = found.age.max(age);
            found.holds_text |= chosen.holders.contains(&artifact.id) || (is_piece && has_text_in_stream);
            found.is_torn |= role == Role::Torn;
            found.is_rules |= role == Role::RetentionRules;
            if is_chosen {
                found.by_chosen = true;
            } else if is_a_user {
                found.by_others = true;
                found.by_others_as_common |= is_common;
            }
        }
    }

    /// Fills in the plan's artifacts, and the counts that explain them.
    pub fn decide(&self, reader: &mut Reader, request: &ErasureRequest, plan: &mut Plan) -> Result<(), Error> {
        let by_time = request.unused_since.map(|time| (time, 0));
        let oldest_kept = by_time.max(request.keep_bytes.and_then(|bytes| self.oldest_that_fits(bytes)));
        let mut gone = BTreeMap::new();
        for (id, found) in &self.by_id {
            let is_scrap = found.is_torn && self.takes_scraps;
            let is_wanted = found.by_chosen && !found.by_others_as_common;
            let is_spared = is_wanted && found.by_others && request.keep_shared;
            let is_too_old = Some(found.age) < oldest_kept;
            if found.holds_text || (!found.is_rules && (is_scrap || is_too_old || (is_wanted && !is_spared))) {
                gone.insert(*id, found.len);
                plan.scraps += usize::from(found.is_torn);
            } else {
                plan.spared += usize::from(is_spared && !found.is_rules);
            }
        }
        let takes_scraps = self.takes_scraps || !gone.is_empty();
        for (id, len) in all_stored(reader)?.into_iter().filter(|(id, len)| *len > 0 && !self.by_id.contains_key(id)) {
            if reader.erased_at(id)?.is_some() {
                plan.erasure.lingering.push(id);
            } else if takes_scraps {
                gone.insert(id, len);
                plan.scraps += 1;
            }
        }
        let as_artifact = |(id, len)| Artifact { id, len, retention: Retention::Content };
        plan.erasure.artifacts = gone.into_iter().map(as_artifact).collect();
        Ok(())
    }

    /// The age from which on everything fits in `bytes`. `None` if all of it does.
    fn oldest_that_fits(&self, bytes: u64) -> Option<Age> {
        let content = self.by_id.values().filter(|found| !found.is_rules);
        let mut by_age: Vec<(Age, u64)> = content.map(|found| (found.age, found.len)).collect();
        by_age.sort_unstable();
        let mut total = 0;
        for ((time, seq), len) in by_age.into_iter().rev() {
            total += len;
            if total > bytes {
                return Some((time, seq + 1));
            }
        }
        None
    }
}

impl Use {
    fn new(len: u64, age: Age) -> Self {
        Self {
            len,
            age,
            by_chosen: false,
            holds_text: false,
            by_others_as_common: false,
            by_others: false,
            is_torn: false,
            is_rules: false,
        }
    }
}

/// The exchanges that have any of these artifacts.
pub(super) fn losers(reader: &mut Reader, artifacts: &[Artifact]) -> Result<Vec<Tag>, Error> {
    let gone: HashSet<Id> = artifacts.iter().map(|artifact| artifact.id).collect();
    let mut losers = BTreeSet::new();
    reader.each_record(|_, _, record| {
        if record.artifacts.iter().any(|artifact| is_erasable(artifact) && gone.contains(&artifact.id)) {
            losers.extend(record.exchange());
        }
        Ok::<_, Error>(())
    })?;
    Ok(losers.into_iter().collect())
}

/// The exchanges that earlier erasures were meant for.
fn chosen_before(reader: &mut Reader) -> Result<HashSet<Tag>, Error> {
    let mut exchanges = HashSet::new();
    for entry in reader.non_exchanges()? {
        if matches!(&entry, Entry::Event(event) if event.operation == Erasure::OPERATION) {
            exchanges.extend(reader.outline(&entry)?.get::<Erasure>().unwrap_or_default().chosen_exchanges);
        }
    }
    Ok(exchanges)
}

/// The facts that are somebody's words and not the format's.
fn names(record: &Record) -> Vec<String> {
    let of_event = match record.typed() {
        Event::Request(request) => vec![request.method, request.origin],
        Event::RequestPiece(piece) => vec![piece.request.method, piece.request.origin],
        Event::ModelCall(call) => vec![call.model, call.finish_reason],
        Event::Declaration(declared) => vec![declared.declared_actor, declared.declared_operation],
        Event::Unknown => record.facts.0.values().map(|fact| fact.as_str().map(String::from)).collect(),
        _ => Vec::new(),
    };
    of_event.into_iter().flatten().chain(record.session().map(String::from)).collect()
}

/// Every artifact in the ledger's files, whether or not a record names it.
fn all_stored(reader: &mut Reader) -> Result<BTreeMap<Id, u64>, Error> {
    let snapshot = &mut reader.snapshot;
    let mut all = BTreeMap::from_iter(snapshot.objects()?);
    all.extend(snapshot.superseded_members()?.into_iter().map(|member| (member.id, member.len)));
    for pack in snapshot.packs() {
        let (members, _) = snapshot.members(pack, 0)?;
        all.extend(members.into_iter().map(|member| (member.id, member.len)));
    }
    Ok(all)
}
