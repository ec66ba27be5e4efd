//! Decides which artifacts to erase, given who uses each. Equal bytes are stored once, so an artifact can have many
//! users.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tapstone_core::{
    Artifact, Id, Record, Retention, Tag,
    event::{Event, Role},
};
use tapstone_store::MAX_UNCHUNKED_BYTES;

use super::{
    age::Age,
    choose::{Chosen, Sharers, is_common},
    inspect::SearchTerms,
    plan::{ErasureRequest, Plan},
};
use crate::{Error, index::Row, read::Reader, rows::unless_damaged};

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
    exchanges: Vec<Tag>,
    /// The artifacts that this block lists as stored.
    listed: Vec<Id>,
}

pub(super) struct Uses<'a> {
    /// Each artifact here has been seen with all of its users.
    by_id: HashMap<Id, Use>,
    chosen: &'a Chosen,
    sharers: &'a Sharers,
    terms: &'a SearchTerms,
    /// The `seq` of each line that has a text in its facts.
    lines_with_text: HashSet<u64>,
    /// The artifacts that go, each with its length.
    gone: BTreeMap<Id, u64>,
}

/// Returns the record's artifacts that take room of their own. Nearly every exchange has an empty one, which takes
/// none.
fn erasable(record: &Record) -> impl Iterator<Item = (&Role, Artifact)> {
    record.members().filter(|(_, artifact)| artifact.retention == Retention::Content && artifact.len > 0)
}

impl<'a> Uses<'a> {
    pub fn new(chosen: &'a Chosen, sharers: &'a Sharers, terms: &'a SearchTerms) -> Self {
        Self { by_id: HashMap::new(), chosen, sharers, terms, lines_with_text: HashSet::new(), gone: BTreeMap::new() }
    }

    pub fn gather_all(&mut self, reader: &mut Reader) -> Result<(), Error> {
        self.by_id.clear();
        let seqs = reader.index.numbers("SELECT seq FROM entry", [])?;
        seqs.into_iter().try_for_each(|seq| self.add_row(reader, seq as u64))
    }

    /// Gathers the artifacts of the entries at `seqs`, with all of their other users.
    pub fn gather(&mut self, reader: &mut Reader, seqs: &BTreeSet<u64>) -> Result<(), Error> {
        seqs.iter().try_for_each(|seq| self.add_row(reader, *seq))?;
        self.by_id.retain(|_, found| !found.is_rules);
        let ids: HashSet<Id> = self.by_id.keys().copied().collect();
        let mut others = BTreeSet::new();
        for (id, _) in self.by_id.iter().filter(|(_, found)| !found.is_block) {
            others.extend(reader.index.users_of(*id, usize::MAX)?);
        }
        others.difference(seqs).try_for_each(|seq| self.add_row(reader, *seq))?;
        self.by_id.retain(|id, _| ids.contains(id));
        Ok(())
    }

    fn add_row(&mut self, reader: &mut Reader, seq: u64) -> Result<(), Error> {
        let row = reader.index.row_at(seq)?;
        let is_a_user = !row.entry.as_exchange().map_or(Ok(false), |exchange| reader.was_chosen(exchange.id))?;
        let mut began = None;
        reader.each_record_of(&row, |reader, record| {
            let age = (record.time, record.anchor().seq);
            let age = if record.exchange().is_some() { *began.get_or_insert(age) } else { age };
            if names(record).iter().any(|name| self.terms.are_in(name.as_bytes())) {
                self.lines_with_text.insert(record.anchor().seq);
            }
            self.add(reader, &row, record, age, is_a_user)
        })
    }

    /// Notes the artifacts of `record`. `is_a_user` is false if an earlier erasure chose the record's exchange, since
    /// nothing is spared for the sake of such an exchange.
    fn add(&mut self, reader: &Reader, row: &Row, record: &Record, age: Age, is_a_user: bool) -> Result<(), Error> {
        let chosen = self.chosen;
        let is_chosen = chosen.has(record) || self.sharers.erased.has(record);

        let has_text_in_stream = record.owner().is_some_and(|id| chosen.streams.contains(&id));
        for (role, artifact) in erasable(record) {
            if reader.was_erased_after(artifact.id, record)? {
                continue;
            }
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
            found.is_in_use |= record.exchange().is_some() && !row.ended;
            found.exchanges.extend(record.exchange().filter(|id| found.exchanges.last() != Some(id)));
            if *role == Role::DetailBlock {
                found.listed.extend(erasable(record).map(|(_, it)| it.id).filter(|id| *id != artifact.id));
            }
            found.is_torn |= *role == Role::Torn;
            found.is_rules |= *role == Role::RetentionRules;
            if is_chosen {
                found.by_chosen = true;
            } else if is_a_user {
                found.by_others = true;
                found.by_others_as_common |= is_common(role);
            }
        }
        Ok(())
    }

    /// Decides which of the artifacts go, and fills in the counts that explain it. Returns whether any does.
    pub fn decide(&mut self, request: &ErasureRequest, oldest_kept: Option<Age>, plan: &mut Plan) -> bool {
        let oldest_kept = oldest_kept.max(request.keep_bytes.and_then(|bytes| self.oldest_that_fits(bytes)));
        self.gone.clear();
        plan.meant.clear();
        plan.in_use = 0;
        plan.scraps = 0;
        plan.spared = self.sharers.spared.len();
        plan.records_with_text = self.lines_with_text.len() as u64;
        for (id, found) in &self.by_id {
            let is_leftover = found.is_torn && self.is_aimed();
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
                self.gone.insert(*id, found.len);
                plan.leaves_hashes |= found.is_named && !found.is_block && !found.is_torn;
                plan.scraps += usize::from(found.is_torn);
            } else {
                plan.spared += usize::from(is_spared && !found.is_rules && !self.sharers.spared.contains(id));
            }
        }
        !self.gone.is_empty()
    }

    /// Returns whether something is chosen or searched for. Bytes that belong to no exchange could be a copy of it.
    pub fn is_aimed(&self) -> bool {
        !self.chosen.is_empty() || !self.terms.is_empty()
    }

    /// Adds the stored content that no record names. This needs the uses of all entries.
    pub fn add_leftovers(&mut self, reader: &mut Reader, has_lost_records: bool, plan: &mut Plan) -> Result<(), Error> {
        let mut leftovers = Vec::new();
        let holdings = reader.snapshot.holdings()?.into_iter();
        for (id, held) in holdings.filter(|(id, held)| held.len > 0 && !self.by_id.contains_key(id)) {
            match reader.erased_at(id)? {
                Some(_) => plan.erasure.lingering.push(id),
                None => leftovers.push((id, held)),
            }
        }
        // No record names the bodies of an interrupted erasure, so they can be among any leftovers. A live run that
        // still needs one of them stores it again.
        let is_finishing = !plan.erasure.lingering.is_empty();
        let takes_leftovers = self.is_aimed() || !self.gone.is_empty();
        for (id, held) in leftovers {
            if has_lost_records && !self.holds_text(reader, id, held.len)? {
                continue;
            } else if is_finishing {
                plan.erasure.lingering.push(id);
            } else if takes_leftovers && !held.is_of_live_run {
                self.gone.insert(id, held.len);
                plan.scraps += 1;
            } else {
                continue;
            }
            plan.erasure.unnamed.insert(id);
        }
        Ok(())
    }

    fn holds_text(&self, reader: &mut Reader, id: Id, len: u64) -> Result<bool, Error> {
        if self.terms.is_empty() {
            return Ok(false);
        }
        let content = unless_damaged(reader.open_content(Artifact::new(id, len, Retention::Content)))?;
        Ok(content.is_some_and(|content| self.terms.are_in_stream(content)))
    }

    /// Fills in the plan's artifacts. Each is checked first, since the erasure's record would excuse any damage to it.
    pub fn finish(self, reader: &mut Reader, plan: &mut Plan) -> Result<(), Error> {
        let mut in_order = Vec::from_iter(self.gone.keys().filter_map(|id| Some((self.by_id.get(id)?.age, *id))));
        in_order.sort_unstable();
        let mut damaged = HashSet::new();
        for (_, id) in in_order {
            let artifact = Artifact::new(id, self.gone[&id], Retention::Content);
            if unless_damaged(reader.open_content(artifact))?.is_none() {
                damaged.insert(id);
            }
        }
        let erasure = &mut plan.erasure;
        for (id, len) in self.gone {
            if let Some(found) = self.by_id.get(&id) {
                let is_damaged = damaged.contains(&id) || found.listed.iter().any(|id| damaged.contains(id));
                if is_damaged && !reader.is_stored(id)? && found.was_given_up(reader)? {
                    continue;
                }
                plan.damaged += usize::from(is_damaged);
                erasure.unnamed.extend((is_damaged || !found.is_named).then_some(id));
                erasure.uses.extend(found.exchanges.iter().map(|exchange| (*exchange, erasure.artifacts.len() as u32)));
            }
            erasure.artifacts.push(Artifact::new(id, len, Retention::Content));
        }
        erasure.keeps_chunks = erasure.artifacts.iter().all(|artifact| {
            artifact.len <= MAX_UNCHUNKED_BYTES || self.by_id.get(&artifact.id).is_some_and(|found| found.is_block)
        });
        Ok(())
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

impl Use {
    /// Returns whether no exchange that uses the artifact is still shown as having it.
    fn was_given_up(&self, reader: &Reader) -> Result<bool, Error> {
        for id in &self.exchanges {
            if reader.index.row(*id)?.is_some_and(|row| row.entry.as_exchange().is_some_and(|it| it.erased.is_none())) {
                return Ok(false);
            }
        }
        Ok(true)
    }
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
