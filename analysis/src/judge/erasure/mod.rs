//! Plans and carries out the erasure of content.
//!
//! [`Reader::plan_erasure`] chooses entries (`choose`, `age`), searches them in every form in which a command could show
//! them (`inspect`), and works out which artifacts go with them (`uses`). It reads only those entries and the others that
//! share their content, unless a text is looked for or there may be `leftovers`. The store then deletes the bytes.

mod age;
mod choose;
mod evicted;
mod inspect;
mod leftovers;
mod plan;
mod shrink;
mod uses;

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

pub use plan::{ErasureRequest, Plan};
pub use shrink::Shrunk;
use tapstone_adapters::{
    secrets::{Scanner, Secret},
    text::Matcher,
};
use tapstone_core::{Anchor, Micros, Tag, event::ErasureReason};
use tapstone_store::{Ledger, PackName, Snapshot};

use self::{
    inspect::{Inspector, SearchTerms},
    leftovers::Signs,
    uses::Uses,
};
use crate::{
    Error,
    query::CallCursor,
    read::{Reader, RowCursor},
    rows::{Entry, Filter},
};

/// A plan, with what it takes to carry it out.
pub struct PlannedErasure {
    plan: Plan,
    terms: SearchTerms,
    /// The `seq` of each entry that had not ended.
    growing: BTreeSet<u64>,
}

/// The result of carrying out an erasure.
#[derive(Clone, Debug)]
pub struct Erased {
    pub head: Option<Anchor>,
    /// How many artifacts that were asked for stay, because the same bytes were recorded again meanwhile.
    pub recorded_again: usize,
    /// Entries that were recorded, or went on, after the plan was made, and may hold one of the texts.
    pub newer_holders: Vec<Entry>,
    /// How many packs lost bytes that could not be read, and so may have held what was erased.
    pub damaged_packs: usize,
}

impl Erased {
    pub fn is_thorough(&self) -> bool {
        self.recorded_again == 0 && self.newer_holders.is_empty()
    }
}

impl PlannedErasure {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Deletes the planned content. Runs may go on recording meanwhile.
    pub fn carry_out(&self, reader: &mut Reader) -> Result<Erased, Error> {
        let ledger = reader.ledger.clone();
        let forget = || reader.refresh().and_then(|()| reader.index.clear_rest_of_cache(&ledger));
        let deleted = tapstone_store::delete_content(&ledger, &self.plan.erasure, forget)?;
        let recorded_again = deleted.recorded_again.intersection(&self.plan.meant).count();
        let may_be_newer = deleted.has_grown && !self.terms.is_empty();
        let newer_holders = if may_be_newer { self.newer_holders(reader)? } else { Vec::new() };
        Ok(Erased { head: deleted.head, recorded_again, newer_holders, damaged_packs: deleted.damaged_packs })
    }

    fn newer_holders(&self, reader: &mut Reader) -> Result<Vec<Entry>, Error> {
        let mut holders = Vec::new();
        let planned_at = self.plan.erasure.planned_at.map_or(0, |head| head.seq);
        let mut inspector = Inspector::new(&self.terms);
        let first = self.growing.first().map_or(planned_at, |seq| seq - 1);
        let everything = Filter::default();
        let mut rows = RowCursor::new(first, &everything);
        while let Some(row) = rows.next(reader)? {
            if row.entry.seq() > planned_at || self.growing.contains(&row.entry.seq()) {
                let detail = reader.read_row(row)?;
                let inspection = inspector.inspect(reader, &detail)?;
                if inspection.is_found() || inspection.unread_reason.is_some() {
                    holders.push(detail.entry);
                }
            }
        }
        Ok(holders)
    }
}

/// Returns the links between the calls of each conversation that one of `exchanges` is in, except for links that an
/// earlier erasure has preserved.
fn links(reader: &mut Reader, exchanges: &[Tag]) -> Result<Vec<[Tag; 3]>, Error> {
    if !exchanges.is_empty() {
        reader.ensure_derived()?;
    }
    let mut conversations = BTreeSet::new();
    for id in exchanges {
        conversations.extend(reader.index.row(*id)?.and_then(|row| row.entry.as_exchange()?.conversation));
    }
    let mut links = Vec::new();
    for conversation in conversations {
        let mut calls = CallCursor::new(conversation, 0);
        while let Some(call) = calls.next(reader)? {
            if reader.noted_link(call.id)?.is_none() {
                links.push([call.id, conversation, call.previous.unwrap_or(call.id)]);
            }
        }
    }
    Ok(links)
}

/// Returns the entries that hold a secret, each with one of its secrets. A run's entry stands for its command line and
/// standard streams.
pub fn secrets_in(
    reader: &mut Reader,
    scanner: &Scanner,
    entries: impl IntoIterator<Item = u64>,
) -> Result<Vec<(Entry, Option<Secret>)>, Error> {
    let terms = SearchTerms { scanner: Some(scanner.clone()), ..SearchTerms::default() };
    let mut inspector = Inspector::new(&terms);
    let mut holders = Vec::new();
    for seq in entries {
        let detail = reader.with_recovery(|reader| reader.index.row_at(seq).and_then(|row| reader.read_row(row)))?;
        if inspector.inspect(reader, &detail)?.is_found() {
            holders.push((detail.entry, terms.secret.take()));
        }
    }
    Ok(holders)
}

/// Recovers the runs that have died, so that an erasure can name their torn bytes, and declares any damage at the
/// chain's end. Call this before planning.
pub fn settle_for_erasure(root: &Path) -> Result<(), Error> {
    let ledger = Ledger::open(root)?;
    let has_dead_run = Snapshot::take(&ledger)?.unsettled_runs().iter().any(|(_, is_alive)| !is_alive);
    // Settling writes only if something is amiss, which a user without write access need not learn here.
    match Ledger::create(root).and_then(|ledger| tapstone_store::recover(&ledger)) {
        Err(error) if has_dead_run => Err(error.into()),
        _ => Ok(()),
    }
}

/// Returns the packs that hold nothing of what the plan erases.
fn unaffected_packs(reader: &Reader, plan: &Plan) -> Result<HashSet<PackName>, Error> {
    let mut packs = reader.index.packs()?;
    packs.retain(|_, pack| pack.goes_on_at.is_none() && (plan.erasure.keeps_chunks || !pack.has_chunks));
    for artifact in &plan.erasure.artifacts {
        for place in reader.index.places_of(artifact.id)? {
            packs.remove(&place.pack);
        }
    }
    Ok(packs.into_keys().collect())
}

impl Reader {
    pub fn plan_erasure(&mut self, request: &ErasureRequest) -> Result<PlannedErasure, Error> {
        self.with_recovery(|reader| reader.plan(request))
    }

    fn plan(&mut self, request: &ErasureRequest) -> Result<PlannedErasure, Error> {
        let planned_at = self.head();
        let matchers = [Matcher::new(&request.containing), Matcher::exact(&request.secrets)];
        let matchers = matchers.into_iter().collect::<Option<_>>().ok_or(Error::NothingToLookFor)?;
        let terms = SearchTerms { matchers, ..SearchTerms::default() };
        let mut plan = Plan::default();
        let chosen = choose::entries(self, request, &terms, &mut plan)?;
        let sharers = choose::sharers(self, &chosen, request.keep_shared)?;
        let seen: BTreeSet<u64> =
            plan.chosen.iter().chain(plan.unread.iter().map(|(entry, _)| entry)).map(Entry::seq).collect();
        plan.unread.extend(request.unsearched.iter().filter(|(entry, _)| !seen.contains(&entry.seq())).cloned());
        let is_pruning = request.unused_since.is_some() || request.keep_bytes.or(request.free_bytes).is_some();

        plan.distrusted_jump = if request.distrusts_clock { age::clock_jump(self)? } else { None };
        let by_time = request.unused_since.map(|time| (Micros(time.0 - plan.distrusted_jump.unwrap_or(0)), 0));
        let by_size = request.free_bytes.map(|bytes| age::age_that_frees(self, bytes)).transpose()?;
        let oldest_kept = by_time.max(by_size.map(|age| request.spares_since.map_or(age, |time| age.min((time, 0)))));
        let until =
            if request.keep_bytes.is_some() { Some(Micros(i64::MAX)) } else { oldest_kept.map(|(time, _)| time) };
        let mut seqs = until.map(|time| age::entries_before(self, time)).transpose()?.unwrap_or_default();
        seqs.extend(chosen.seqs.iter().chain(&sharers.erased.seqs));

        let signs = Signs::of(self)?;
        let mut uses = Uses::new(&chosen, &sharers, &terms);
        let mut reads_all = !terms.is_empty() || request.finishes || signs.has_unfinished_erasure;
        if !reads_all {
            uses.gather(self, &seqs)?;
            let takes_some = uses.decide(request, oldest_kept, &mut plan);
            reads_all = signs.has_crash && (takes_some || uses.is_aimed());
        }
        if reads_all {
            uses.gather_all(self)?;
            uses.decide(request, oldest_kept, &mut plan);
            uses.add_leftovers(self, signs.has_lost_records, &mut plan)?;
        }
        uses.finish(self, &mut plan)?;
        let is_eviction = is_pruning && request.unused_since.is_none();
        if !is_eviction {
            let mut seqs =
                request.unused_since.and(by_time).map_or(Ok(Vec::new()), |(time, _)| evicted::before(self, time))?;
            seqs.extend(&chosen.seqs);
            evicted::add_to(&mut plan, self, &seqs)?;
        }
        for id in &plan.erasure.lingering {
            plan.erasure.finishes_eviction |= self.is_evicted(*id)?;
        }
        plan.erasure.takes_damage = plan.damaged > 0 && !is_eviction;
        if reads_all || plan.erasure.takes_damage {
            plan.erasure.keeps_chunks = false;
        } else {
            plan.erasure.unaffected = unaffected_packs(self, &plan)?;
        }
        plan.has_lost_records = signs.has_lost_records && !terms.is_empty();
        plan.erasure.chosen = plan.chosen.iter().filter_map(Entry::id).collect();
        let mut exchanges = BTreeSet::from_iter(plan.erasure.uses.iter().map(|(id, _)| *id));
        // An exchange is erased even if all of its bytes stay for others.
        for exchange in plan.chosen.iter().filter_map(Entry::as_exchange).filter(|it| !chosen.growing.contains(&it.seq))
        {
            if !self.was_chosen(exchange.id)? {
                exchanges.insert(exchange.id);
            }
        }
        plan.erasure.exchanges = exchanges.into_iter().collect();
        plan.erasure.links = links(self, &plan.erasure.exchanges)?;
        if !is_pruning {
            plan.sharing = choose::others_among(self, &plan.erasure.exchanges, &chosen, &sharers)?;
        }
        plan.erasure.planned_at = planned_at;
        plan.erasure.reason = match (is_eviction, is_pruning) {
            (true, _) => ErasureReason::Size.word(),
            (_, true) => ErasureReason::Prune.word(),
            _ => ErasureReason::Erase.word(),
        };
        Ok(PlannedErasure { plan, terms, growing: chosen.growing })
    }
}
