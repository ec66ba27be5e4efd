//! Decides which artifacts to erase, given who uses each. Equal bytes are stored once, so an artifact can have many
//! users.

use std::collections::{BTreeMap, HashMap};

use std::collections::HashSet;
use tapstone_core::{
    Artifact, Id, Micros, Record, Retention, Tag,
    erasure::{Fate, fates},
    event::{Event, Role},
};

use super::{
    choose::{Chosen, Sharers, is_common},
    inspect::SearchTerms,
    plan::{ErasureRequest, Plan},
};
use crate::{Error, read::Reader};

/// When an exchange or event began, and the `seq` of its first record.
type Age = (Micros, u64);

/// What the chain says of one stored artifact.
#[derive(Default)]
struct Use {
    len: u64,
    /// The age of the artifact's newest user.
    age: Age,
    by_chosen: bool,
    /// A search term was found in the artifact.
    holds_text: bool,
    /// An entry that was not chosen uses the artifact as a head or the like, which many exchanges have in common.
    by_others_as_common: bool,
    by_others: bool,
    /// A detail block that stays lists the artifact.
    by_other_block: bool,
    /// A line names the artifact itself, and not through a detail block.
    is_named: bool,
    is_block: bool,
    /// The block holds only the hash of a declared file, which no pruning takes.
    is_declared_hash: bool,
    /// An exchange that uses the artifact is still running, and may yet refer to it again.
    is_in_use: bool,
    /// A crash left the artifact behind.
    is_torn: bool,
    /// The artifact holds a run's retention rules, and is nobody's content.
    is_rules: bool,
}

pub(super) struct Uses {
    by_id: HashMap<Id, Use>,
    /// Whether to erase bytes that belong to no exchange. They could be a copy of anything, so they go whenever
    /// something is chosen or searched for.
    takes_leftovers: bool,
    pub lines_with_text: u64,
    /// The chosen bytes that stay for other exchanges of format 3.
    spared: HashSet<Id>,
}

/// Returns the record's artifacts that take room of their own. Nearly every exchange has an empty one, which takes
/// none.
fn erasable(record: &Record) -> impl Iterator<Item = (&Role, Artifact)> {
    record.members().filter(|(_, artifact)| artifact.retention == Retention::Content && artifact.len > 0)
}

impl Uses {
    pub fn gather(reader: &mut Reader, chosen: &Chosen, sharers: &Sharers, terms: &SearchTerms) -> Result<Self, Error> {
        let takes_leftovers = !chosen.is_empty() || !terms.is_empty();
        let mut uses =
            Self { by_id: HashMap::new(), takes_leftovers, lines_with_text: 0, spared: sharers.spared.clone() };
        let mut last_with_text = None;
        let mut open = HashMap::new();
        reader.each_record(|reader, record| {
            let mut age = (record.time, record.anchor().seq);
            if let Some(exchange) = record.exchange() {
                let (began, artifacts) = open.entry(exchange).or_insert((age, Vec::new()));
                age = *began;
                artifacts.extend(erasable(record).map(|(_, artifact)| artifact.id));
                if record.ends() {
                    open.remove(&exchange);
                }
            }
            let is_a_user = !record.exchange().map_or(Ok(false), |exchange| reader.was_chosen(exchange))?;
            let is_chosen = chosen.has(record) || sharers.erased.has(record);
            uses.add(record, age, chosen, is_chosen, is_a_user);
            if last_with_text != Some(record.anchor()) && names(record).iter().any(|name| terms.are_in(name.as_bytes()))
            {
                last_with_text = Some(record.anchor());
                uses.lines_with_text += 1;
            }
            Ok::<_, Error>(())
        })?;
        for id in open.into_values().flat_map(|(_, artifacts)| artifacts) {
            uses.by_id.entry(id).and_modify(|found| found.is_in_use = true);
        }
        Ok(uses)
    }

    /// Notes the artifacts of `record`. `is_a_user` is false if an earlier erasure chose the record's exchange, since
    /// nothing is spared for the sake of such an exchange.
    fn add(&mut self, record: &Record, age: Age, chosen: &Chosen, is_chosen: bool, is_a_user: bool) {
        for fate in fates(record) {
            if let Fate::Erased(id) = fate {
                self.by_id.remove(&id);
            }
        }

        let has_text_in_stream = record.owner().is_some_and(|id| chosen.streams.contains(&id));
        for (role, artifact) in erasable(record) {
            let found =
                self.by_id.entry(artifact.id).or_insert_with(|| Use { len: artifact.len, age, ..Use::default() });
            let is_piece = matches!(role, Role::Sent | Role::Received | Role::Stdin | Role::Stdout | Role::Stderr);
            let is_listed = record.block().is_some() && *role != Role::DetailBlock;
            found.is_named |= !is_listed;
            found.is_declared_hash |= *role == Role::DetailBlock && record.declares_only_a_hash();
            found.is_block |= *role == Role::DetailBlock;
            found.by_other_block |= is_listed && !is_chosen;
            found.by_chosen |= chosen.bodies.contains(&artifact.id);
            found.age = found.age.max(age);
            found.holds_text |= chosen.holders.contains(&artifact.id) || (is_piece && has_text_in_stream);
            found.is_torn |= *role == Role::Torn;
            found.is_rules |= *role == Role::RetentionRules;
            if is_chosen {
                found.by_chosen = true;
            } else if is_a_user {
                found.by_others = true;
                found.by_others_as_common |= is_common(role);
            }
        }
    }

    /// Fills in the plan's artifacts, and the counts that explain them.
    pub fn decide(&self, reader: &mut Reader, request: &ErasureRequest, plan: &mut Plan) -> Result<(), Error> {
        let by_time = request.unused_since.map(|time| (time, 0));
        let keep_bytes = [request.keep_bytes, self.content_that_fits(reader, request.keep_on_disk)?];
        let oldest_kept = by_time.max(keep_bytes.into_iter().flatten().min().and_then(|it| self.oldest_that_fits(it)));
        let mut gone = BTreeMap::new();
        plan.spared = self.spared.len();
        for (id, found) in &self.by_id {
            let is_leftover = found.is_torn && self.takes_leftovers;
            let is_wanted = found.by_chosen && !found.by_others_as_common;
            let is_spared = is_wanted && (found.by_other_block || (found.by_others && request.keep_shared));
            let is_too_old = Some(found.age) < oldest_kept && !found.is_declared_hash;
            let is_meant = (found.holds_text && !found.by_other_block) || (!found.is_rules && is_wanted && !is_spared);
            if found.is_in_use {
                plan.in_use += usize::from(is_meant);
            } else if is_meant || (!found.is_rules && (is_leftover || is_too_old)) {
                if is_meant {
                    plan.meant.insert(*id);
                }
                gone.insert(*id, found.len);
                if !found.is_named {
                    plan.erasure.unnamed.insert(*id);
                }
                plan.leaves_hashes |= found.is_named && !found.is_block && !found.is_torn;
                plan.scraps += usize::from(found.is_torn);
            } else {
                plan.spared += usize::from(is_spared && !found.is_rules && !self.spared.contains(id));
            }
        }
        let mut leftovers = Vec::new();
        for (id, held) in
            reader.snapshot.holdings()?.into_iter().filter(|(id, held)| held.len > 0 && !self.by_id.contains_key(id))
        {
            match reader.erased_at(id)? {
                Some(_) => plan.erasure.lingering.push(id),
                None => leftovers.push((id, held)),
            }
        }
        // No record names the bodies of an interrupted erasure, so they can be among any leftovers. A live run that
        // still needs one of them stores it again.
        let is_finishing = !plan.erasure.lingering.is_empty();
        let takes_leftovers = self.takes_leftovers || !gone.is_empty();
        for (id, held) in leftovers {
            if is_finishing {
                plan.erasure.lingering.push(id);
            } else if takes_leftovers && !held.is_of_live_run {
                gone.insert(id, held.len);
                plan.scraps += 1;
            } else {
                continue;
            }
            plan.erasure.unnamed.insert(id);
        }
        let as_artifact = |(id, len)| Artifact::new(id, len, Retention::Content);
        plan.erasure.artifacts = gone.into_iter().map(as_artifact).collect();
        Ok(())
    }

    /// Returns how much content, counted uncompressed, is likely to bring the ledger to `limit` bytes on the disk.
    fn content_that_fits(&self, reader: &Reader, limit: Option<u64>) -> Result<Option<u64>, Error> {
        let Some(limit) = limit else { return Ok(None) };
        let (records, content) = reader.ledger().bytes_on_disk()?;
        let room = limit.saturating_sub(records);
        let uncompressed: u128 = self.by_id.values().map(|found| u128::from(found.len)).sum();
        Ok((content > room).then(|| (uncompressed * u128::from(room) / u128::from(content)) as u64))
    }

    /// Returns the age from which on all content fits in `bytes`, or `None` if content of every age fits.
    fn oldest_that_fits(&self, bytes: u64) -> Option<Age> {
        let content = self.by_id.values().filter(|found| !found.is_rules && !found.is_declared_hash);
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

/// Returns each use of one of `artifacts` by an exchange, as the exchange's id and the artifact's index.
pub(super) fn losses(reader: &mut Reader, artifacts: &[Artifact]) -> Result<Vec<(Tag, u32)>, Error> {
    let places: HashMap<Id, u32> = artifacts.iter().map(|artifact| artifact.id).zip(0..).collect();
    let mut losses = Vec::new();
    if places.is_empty() {
        return Ok(losses);
    }
    reader.each_record(|_, record| {
        if let Some(exchange) = record.exchange() {
            let lost = erasable(record).filter_map(|(_, artifact)| places.get(&artifact.id));
            losses.extend(lost.map(|place| (exchange, *place)));
        }
        Ok::<_, Error>(())
    })?;
    Ok(losses)
}

/// Returns the facts of a record that are free text, such as a model's name, and not fixed words of the format.
fn names(record: &Record) -> Vec<String> {
    let of_event = match record.typed() {
        Event::Request(request) => vec![request.method, request.origin],
        Event::RequestPiece(piece) => vec![piece.request.method, piece.request.origin],
        Event::ModelCall(call) => vec![call.model, call.answered_model, call.finish_reason],
        Event::Asked(asked) => vec![asked.origin],
        Event::Declaration(declared) => vec![declared.declared_actor, declared.declared_operation],
        Event::Unknown => record.facts.strings().map(Some).collect(),
        _ => Vec::new(),
    };
    of_event.into_iter().flatten().chain(record.session().map(String::from)).collect()
}
