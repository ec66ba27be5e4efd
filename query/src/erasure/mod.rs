//! Erasing content: what must hold first, and what goes.
//!
//! [`VerifiedReader::plan_erasure`] chooses entries (`choose`), looking for texts in every form in which a command
//! could show them (`inspect`, `scan`, `join`), and works out which artifacts go with them (`uses`). Only a plan of a
//! verified ledger can be carried out, and the store then deletes the bytes.

mod charset;
mod choose;
mod inspect;
mod join;
mod plan;
mod scan;
mod uses;

pub use plan::{ErasureRequest, Plan};
use std::{collections::BTreeSet, path::Path};

use tapstone_core::{Anchor, event::ErasureReason};
use tapstone_store::{Ledger, Losers, Snapshot};
use tapstone_verify::VerifiedLedger;

use self::{inspect::Inspector, scan::Needles, uses::Uses};
use crate::{Entry, Error, Filter, Reader, VerifiedReader};

/// A plan that was worked out from a verified ledger, and can be carried out on that and no other.
pub struct PlannedErasure {
    plan: Plan,
    verified: VerifiedLedger,
    losers: Losers,
    needles: Needles,
    /// The `seq` of each entry that had not ended.
    growing: BTreeSet<u64>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Erased {
    pub head: Option<Anchor>,
    /// How many artifacts that were asked for stay, because the same bytes were recorded again meanwhile.
    pub recorded_again: usize,
    /// Entries that were recorded, or went on, after the plan was made, and may hold one of the texts.
    pub newer_holders: Vec<Entry>,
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

    /// Runs may go on recording meanwhile.
    pub fn carry_out(&self) -> Result<Erased, Error> {
        let deleted = tapstone_store::delete_content(&self.verified, &self.plan.erasure, &self.losers)?;
        let recorded_again = deleted.recorded_again.intersection(&self.plan.meant).count();
        let may_be_newer = deleted.has_grown && !self.needles.is_empty();
        let newer_holders = if may_be_newer { self.newer_holders()? } else { Vec::new() };
        Ok(Erased { head: deleted.head, recorded_again, newer_holders })
    }

    fn newer_holders(&self) -> Result<Vec<Entry>, Error> {
        let mut holders = Vec::new();
        let mut reader = Reader::open(self.verified.root(), drop)?;
        let planned_at = self.verified.head().map_or(0, |head| head.seq);
        let mut inspector = Inspector::new(&self.needles);
        let first = self.growing.first().map_or(planned_at, |seq| seq - 1);
        reader.rows(first, &Filter::default(), |reader, row| {
            if row.entry.seq() > planned_at || self.growing.contains(&row.entry.seq()) {
                let detail = reader.read_row(row)?;
                let sighting = inspector.inspect(reader, &detail)?;
                holders.extend((sighting.is_found() || sighting.obstacle.is_some()).then_some(detail.entry));
            }
            Ok::<_, Error>(())
        })?;
        Ok(holders)
    }
}

/// Recovers the runs that have died, whose torn bytes an erasure must be able to name. Call it before verifying.
pub fn settle_for_erasure(root: &Path) -> Result<(), Error> {
    let snapshot = Snapshot::take(&Ledger::open(root)?)?;
    if snapshot.unsettled_runs().iter().any(|(_, is_alive)| !is_alive) {
        tapstone_store::recover(&Ledger::create(root)?)?;
    }
    Ok(())
}

impl VerifiedReader {
    pub fn plan_erasure(&mut self, request: &ErasureRequest) -> Result<PlannedErasure, Error> {
        let needles = Needles::new(&request.containing).ok_or(Error::NothingToLookFor)?;
        self.skip_reading_calls();
        let mut plan = Plan::default();
        let chosen = choose::entries(self, &request.ids, &needles, &mut plan)?;
        let is_pruning = request.unused_since.is_some() || request.keep_bytes.or(request.keep_on_disk).is_some();

        let uses = Uses::gather(self, request, &chosen, &needles)?;
        plan.in_lines = uses.lines_with_text;
        uses.decide(self, request, &mut plan)?;
        let mut losers = Losers::default();
        losers.chosen = plan.chosen.iter().filter_map(Entry::id).collect();
        losers.uses = uses::losses(self, &plan.erasure.artifacts)?;
        plan.erasure.exchanges = BTreeSet::from_iter(losers.uses.iter().map(|(id, _)| *id)).into_iter().collect();
        if !is_pruning {
            plan.sharing = choose::others_among(self, &plan.erasure.exchanges, &chosen)?;
        }
        plan.erasure.planned_at = self.head();
        plan.erasure.reason = if is_pruning { ErasureReason::Prune.word() } else { ErasureReason::Erase.word() };
        Ok(PlannedErasure { plan, verified: self.verified().clone(), losers, needles, growing: chosen.growing })
    }
}
