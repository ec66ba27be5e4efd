//! Erasing content: what must hold first, what goes, and the one answer to whether something is erased.
//!
//! [`VerifiedReader::plan_erasure`] chooses entries (`choose`), looking for texts in every form in which a command
//! could show them (`inspect`, `scan`, `join`), and works out which artifacts go with them (`uses`). Only a plan of a
//! verified ledger can be carried out, and the store then deletes the bytes.

mod choose;
mod inspect;
mod join;
mod scan;
mod uses;

use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
};

use rusqlite::params;
use tapstone_core::{
    Anchor, Id, Micros, Record, Tag,
    erasure::{Fate, fates},
    event::ErasureReason,
};
use tapstone_store::{Erasure, Ledger, Losers, Snapshot};
use tapstone_verify::VerifiedLedger;

use self::{inspect::Inspector, scan::Needles, uses::Uses};
use crate::{Entry, Error, Filter, Reader, VerifiedReader};

/// What is to go.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ErasureRequest {
    /// Exchanges, and runs for their command line and standard streams.
    pub ids: Vec<Tag>,
    /// Everything that holds one of these texts.
    pub containing: Vec<String>,
    /// Content that nothing has referred to since.
    pub unused_since: Option<Micros>,
    /// The oldest content, until no more than this is left.
    pub keep_bytes: Option<u64>,
    /// The oldest content, until the ledger is likely to take no more than this on the disk.
    pub keep_on_disk: Option<u64>,
    /// Spare content that something outside the erasure also uses, unless it holds one of the texts.
    pub keep_shared: bool,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    pub erasure: Erasure,
    pub chosen: Vec<Entry>,
    /// Not chosen, but they have the very same bytes, and so lose them.
    pub sharing: Vec<Entry>,
    /// Not chosen, and they keep their own copy of a chosen message.
    pub repeating: Vec<Entry>,
    /// How many artifacts a crash left, which belong to no exchange and could be a copy of any.
    pub scraps: usize,
    /// How many artifacts of the chosen entries stay because of `keep_shared`.
    pub spared: usize,
    /// How many artifacts should go and cannot yet, because an exchange that has them is still running.
    pub in_use: usize,
    /// The artifacts that go because they were asked for, and not for their age or as scraps.
    meant: HashSet<Id>,
    /// How many records have a text in their facts, which cannot be erased.
    pub in_lines: u64,
    /// Entries in which a text could not be looked for everywhere, each with the reason.
    pub unread: Vec<(Entry, String)>,
}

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

impl Plan {
    /// Whether carrying it out would delete nothing.
    pub fn is_empty(&self) -> bool {
        self.erasure.artifacts.is_empty() && self.erasure.lingering.is_empty()
    }

    /// Whether the texts are known to be gone from the whole ledger once it has been carried out.
    pub fn is_thorough(&self) -> bool {
        self.in_lines == 0 && self.in_use == 0 && self.unread.is_empty()
    }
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

impl Reader {
    /// When the artifact was erased, if it was and has not been recorded again since.
    pub fn erased_at(&mut self, id: Id) -> Result<Option<Micros>, Error> {
        self.healing(|reader| reader.erasure_of(id))
    }

    pub(crate) fn erasure_of(&self, id: Id) -> Result<Option<Micros>, Error> {
        if !self.mark.has_erasures {
            return Ok(None);
        }
        Ok(self.index.number("SELECT time FROM erased WHERE id = ?", [id.0])?.map(Micros))
    }

    /// Takes what `record` says into that answer. Records must come in the order of the chain.
    pub(crate) fn note_fates(&mut self, record: &Record) -> Result<(), Error> {
        for fate in fates(record) {
            let db = &self.index.db;
            match fate {
                Fate::Erased(id) => {
                    self.mark.has_erasures = true;
                    db.prepare_cached("INSERT OR REPLACE INTO erased VALUES (?, ?)")?
                        .execute(params![id.0, record.time.0])?;
                    db.prepare_cached("DELETE FROM absent WHERE id = ?")?.execute([id.0])?;
                }
                Fate::Kept(artifact) if self.mark.has_erasures => {
                    db.prepare_cached("DELETE FROM erased WHERE id = ?")?.execute([artifact.id.0])?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
