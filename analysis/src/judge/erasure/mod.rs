//! Plans and carries out the erasure of content.
//!
//! [`VerifiedReader::plan_erasure`] chooses entries (`choose`), searches them in every form in which a command could
//! show them (`inspect`), and works out which artifacts go with them (`uses`). Only a plan made from a verified ledger
//! can be carried out, and the store then deletes the bytes.

mod choose;
mod inspect;
mod plan;
mod uses;

pub use plan::{ErasureRequest, Plan};

use std::{collections::BTreeSet, path::Path};

use tapstone_adapters::{
    secrets::{Scanner, Secret},
    text::Matcher,
};
use tapstone_core::{Anchor, Micros, Tag, event::ErasureReason};
use tapstone_store::{Clock, Ledger, Snapshot};
use tapstone_verify::VerifiedLedger;

use self::{
    inspect::{Inspector, SearchTerms},
    uses::Uses,
};
use crate::{
    Error,
    query::CallCursor,
    read::{Reader, RowCursor, VerifiedReader},
    rows::{Entry, Filter},
};

/// A plan that was made from a verified ledger, and can be carried out only on that ledger.
pub struct PlannedErasure {
    plan: Plan,
    verified: VerifiedLedger,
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
    pub fn carry_out(&self) -> Result<Erased, Error> {
        let deleted = tapstone_store::delete_content(&self.verified, &self.plan.erasure)?;
        let recorded_again = deleted.recorded_again.intersection(&self.plan.meant).count();
        let may_be_newer = deleted.has_grown && !self.terms.is_empty();
        let newer_holders = if may_be_newer { self.newer_holders()? } else { Vec::new() };
        Ok(Erased { head: deleted.head, recorded_again, newer_holders })
    }

    fn newer_holders(&self) -> Result<Vec<Entry>, Error> {
        let mut holders = Vec::new();
        let mut reader = Reader::open(self.verified.root(), drop)?;
        let planned_at = self.verified.head().map_or(0, |head| head.seq);
        let mut inspector = Inspector::new(&self.terms);
        let first = self.growing.first().map_or(planned_at, |seq| seq - 1);
        let everything = Filter::default();
        let mut rows = RowCursor::new(first, &everything);
        while let Some(row) = rows.next(&mut reader)? {
            if row.entry.seq() > planned_at || self.growing.contains(&row.entry.seq()) {
                let detail = reader.read_row(row)?;
                let inspection = inspector.inspect(&mut reader, &detail)?;
                if inspection.is_found() || inspection.unread_reason.is_some() {
                    holders.push(detail.entry);
                }
            }
        }
        Ok(holders)
    }
}

/// Returns the microseconds since the last record that is at least a day old, if a wrong clock could explain so long a
/// silence. Younger records do not count, since a wrong clock would have dated them too.
fn clock_jump(reader: &mut Reader) -> Result<Option<i64>, Error> {
    const DAY: i64 = 86_400_000_000;
    let now = Clock::start().now().wall.0;
    let mut last = None;
    reader.each_line(|_, _, line| {
        last = last.max(Some(line.last().time.0).filter(|time| *time <= now - DAY));
        Ok::<_, Error>(())
    })?;
    Ok(last.map(|last| now - last).filter(|silence| *silence > 8 * DAY))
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

/// Returns true if the index shows that pruning would take nothing, which saves verifying the ledger.
pub fn has_nothing_to_prune(root: &Path, request: &ErasureRequest) -> bool {
    let Some(reader) = Reader::open_if_indexed(root).filter(|_| request.keep_bytes.is_none()) else { return false };
    let fits = |limit| reader.ledger().bytes_on_disk().is_ok_and(|(records, content)| records + content <= limit);
    let oldest_allowed = request.unused_since.unwrap_or(Micros(i64::MIN + 1));
    reader.first_damage().is_none()
        && reader.unsettled_runs().iter().all(|(_, is_alive)| *is_alive)
        && reader.oldest_content().is_none_or(|oldest| oldest >= oldest_allowed)
        && request.keep_on_disk.is_none_or(fits)
}

/// Recovers the runs that have died, so that an erasure can name their torn bytes. Call this before verifying.
pub fn settle_for_erasure(root: &Path) -> Result<(), Error> {
    let snapshot = Snapshot::take(&Ledger::open(root)?)?;
    if snapshot.unsettled_runs().iter().any(|(_, is_alive)| !is_alive) {
        tapstone_store::recover(&Ledger::create(root)?)?;
    }
    Ok(())
}

impl VerifiedReader {
    pub fn plan_erasure(&mut self, request: &ErasureRequest) -> Result<PlannedErasure, Error> {
        let verified = self.whole().ok_or(Error::Changed)?.clone();
        let matchers = [Matcher::new(&request.containing), Matcher::exact(&request.secrets)];
        let matchers = matchers.into_iter().collect::<Option<_>>().ok_or(Error::NothingToLookFor)?;
        let terms = SearchTerms { matchers, ..SearchTerms::default() };
        let mut plan = Plan::default();
        let chosen = choose::entries(self, request, &terms, &mut plan)?;
        let sharers = choose::sharers(self, &chosen, request.keep_shared)?;
        let seen: BTreeSet<u64> =
            plan.chosen.iter().chain(plan.unread.iter().map(|(entry, _)| entry)).map(Entry::seq).collect();
        plan.unread.extend(request.unsearched.iter().filter(|(entry, _)| !seen.contains(&entry.seq())).cloned());
        let is_pruning = request.unused_since.is_some() || request.keep_bytes.or(request.keep_on_disk).is_some();

        plan.distrusted_jump = if request.distrusts_clock { clock_jump(self)? } else { None };
        let unused_since = request.unused_since.map(|time| Micros(time.0 - plan.distrusted_jump.unwrap_or(0)));
        let request = &ErasureRequest { unused_since, ..request.clone() };

        let uses = Uses::gather(self, &chosen, &sharers, &terms)?;
        plan.records_with_text = uses.lines_with_text;
        uses.decide(self, request, &mut plan)?;
        plan.erasure.chosen = plan.chosen.iter().filter_map(Entry::id).collect();
        plan.erasure.uses = uses::losses(self, &plan.erasure.artifacts)?;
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
        plan.erasure.planned_at = self.head();
        plan.erasure.reason = if is_pruning { ErasureReason::Prune.word() } else { ErasureReason::Erase.word() };
        Ok(PlannedErasure { plan, verified, terms, growing: chosen.growing })
    }
}
