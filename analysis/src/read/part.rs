//! Checks a part of the ledger at a cost that does not depend on the rest.
//!
//! The index has followed the chain link by link up to the present head, and knows the hash of every line. So a line
//! that still has that hash is in the chain. Nothing here explains a fault: the verifier does that.

use std::collections::HashSet;

use tapstone_core::{Place, Tag};
use tapstone_store::Position;

use super::{Reader, RowCursor};
use crate::{
    Error,
    index::Row,
    rows::{Entry, Exchange, Filter, Outcome, unless_damaged},
};

impl Reader {
    /// Returns whether the chain's end is accounted for, and each entry that the filter covers is whole.
    pub(super) fn is_sound_within(&mut self, filter: &Filter) -> Result<bool, Error> {
        let others = self.other_rows()?;
        if self.mark.first_damage.is_some() || !self.has_accounted_end(&others)? {
            return Ok(false);
        }
        let scope = Filter { ids: filter.ids.clone(), ..filter.period_and_session() };
        let mut rows = RowCursor::new(0, &scope);
        while let Some(row) = rows.next(self)? {
            if row.entry.as_exchange().is_some() && scope.admits(&row.entry) && !self.is_sound(&row)? {
                return Ok(false);
            }
        }
        for row in others.iter().filter(|row| scope.ids.is_empty() && scope.covers(&row.entry)) {
            if !self.is_sound(row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether the chain's end is accounted for, and each entry from the record `seq` on is whole.
    pub(crate) fn is_sound_from(&mut self, seq: u64) -> Result<bool, Error> {
        self.last_listed = self.mark.head_seq();
        let others = self.other_rows()?;
        let everything = Filter::default();
        let mut rows = RowCursor::new(seq - 1, &everything);
        while let Some(row) = rows.next(self)? {
            if !self.is_sound(&row)? {
                return Ok(false);
            }
        }
        Ok(self.mark.last_damage < Some(seq) && self.has_accounted_end(&others)?)
    }

    /// Stops listing the entries that the filter covers and that are not whole, and returns them.
    pub(super) fn hide_damaged(&mut self, filter: &Filter) -> Result<Vec<Entry>, Error> {
        let scope = Filter { ids: filter.ids.clone(), ..filter.period_and_session() };
        let mut rows = RowCursor::new(0, &scope);
        let mut damaged = Vec::new();
        while let Some(row) = rows.next(self)? {
            if row.entry.as_exchange().is_some()
                && scope.admits(&row.entry)
                && unless_damaged(self.is_sound(&row))? != Some(true)
            {
                damaged.push(row.entry);
            }
        }
        self.hidden = damaged.iter().map(Entry::seq).collect();
        Ok(damaged)
    }

    /// Returns whether nothing shows that a segment or the end of the ledger is gone or torn, unless a marker explains
    /// it.
    pub(crate) fn has_accounted_end(&mut self, others: &[Row]) -> Result<bool, Error> {
        let mut runs: HashSet<Tag> = self.unsettled_runs().iter().map(|(run, _)| *run).collect();
        let has_markers = !runs.is_empty();
        for row in others {
            match &row.entry {
                Entry::Run(run) if !row.ended && !runs.contains(&run.id) => return Ok(false),
                Entry::Run(run) => runs.insert(run.id),
                Entry::Gap(gap) => gap.run.is_some_and(|run| runs.insert(run)),
                _ => false,
            };
        }
        let Some((segment, offset, len, _)) = self.mark.last else { return Ok(false) };
        let ends_in_a_line = self.snapshot.line_at(Position { segment, offset: offset + len })?.is_empty();
        let has_runs_of_packs = self.snapshot.packs().iter().all(|pack| pack.number == 0 || runs.contains(&pack.run));
        let has_all_segments = self.snapshot.count_segments_up_to(segment) == self.mark.segments;
        Ok((ends_in_a_line || has_markers) && has_runs_of_packs && has_all_segments)
    }

    /// Returns whether one of the entry's records is altered or gone. Its content is not read.
    pub fn has_lost_records(&self, entry: &Entry) -> bool {
        // Only a run that is still going, or has died, leaves an exchange without its end.
        let is_cut_off = |it: &&Exchange| it.outcome == Outcome::Open && self.mark.last_damage > Some(it.seq);
        entry
            .as_exchange()
            .filter(is_cut_off)
            .is_some_and(|it| self.unsettled_runs().iter().all(|(run, _)| Some(*run) != it.run))
    }

    /// Reads each of the entry's lines and artifacts, which checks their hashes.
    fn is_sound(&mut self, row: &Row) -> Result<bool, Error> {
        let is_exchange = row.entry.as_exchange().is_some();
        for (part, at) in (0..).zip(self.lines_of_row(row)?) {
            let line = self.with_recovery(|reader| reader.read_line(at))?;
            let may_be_open = self.unsettled_runs().iter().any(|(run, _)| Some(*run) == line.last().run());
            if is_exchange && (line.part.is_some_and(|stated| stated != part) || !(row.ended || may_be_open)) {
                return Ok(false);
            }
            for artifact in line.records.iter().flat_map(|record| &record.artifacts) {
                if !matches!(artifact.place, Place::Inside(_)) && self.holds(*artifact)? {
                    self.open_content(*artifact)?;
                }
            }
        }
        Ok(true)
    }
}
