//! Chooses the entries that an erasure is meant for, and finds the other entries that it affects.

use std::collections::{BTreeSet, HashSet};

use tapstone_adapters::text::fold;
use tapstone_core::{Id, Record, Tag};

use super::{
    inspect::{API_WITH_CONTEXT, Inspection, Inspector, SearchTerms},
    plan::{ErasureRequest, Plan},
};
use crate::{
    Error,
    read::{Reader, RowCursor},
    rows::{Detail, Entry, Filter},
};

/// The entries that an erasure is meant for.
#[derive(Default)]
pub(super) struct Chosen {
    /// The ids of the chosen exchanges and runs.
    ids: HashSet<Tag>,
    /// The `seq` of each chosen event that belongs to no exchange or run.
    events: HashSet<u64>,
    /// The artifacts in which a search term was found. They are erased, whoever else uses them.
    pub holders: HashSet<Id>,
    /// The exchanges and runs with a search term somewhere in their streams. All pieces of those streams are erased.
    pub streams: HashSet<Tag>,
    /// The `seq` of each entry that has not ended, chosen or not. A search term may yet turn up in such an entry.
    pub growing: BTreeSet<u64>,
}

impl Chosen {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.events.is_empty()
    }

    pub fn has(&self, record: &Record) -> bool {
        record.owner().map_or_else(|| self.events.contains(&record.anchor().seq), |id| self.ids.contains(&id))
    }

    fn add(&mut self, entry: &Entry, inspection: Inspection) {
        match entry.id() {
            Some(id) => self.ids.insert(id),
            None => self.events.insert(entry.seq()),
        };
        self.holders.extend(inspection.holders);
        if inspection.in_stream {
            self.streams.extend(entry.id());
        }
    }
}

/// Fills in the plan's lists of what is chosen, what repeats it and what could not be read.
pub(super) fn entries(
    reader: &mut Reader,
    request: &ErasureRequest,
    terms: &SearchTerms,
    plan: &mut Plan,
) -> Result<Chosen, Error> {
    let mut chosen = Chosen::default();
    let ids = &request.ids;
    if ids.is_empty() && request.events.is_empty() && terms.is_empty() {
        return Ok(chosen);
    }
    let mut chosen_turns = HashSet::new();
    for id in ids {
        let row = reader.index.row(*id)?.ok_or_else(|| Error::NotFound(format!("nothing has the id {id}")))?;
        let detail = reader.read_row(row)?;
        chosen_turns.extend(turns(reader, &detail)?);
    }
    let ids: HashSet<&Tag> = ids.iter().collect();
    let mut inspector = Inspector::new(terms);
    let everything = Filter::default();
    let mut rows = RowCursor::new(0, &everything);
    while let Some(row) = rows.next(reader)? {
        if !row.ended {
            chosen.growing.insert(row.entry.seq());
        }
        let detail = reader.read_row(row)?;
        let is_looked_at = request.within.as_ref().is_none_or(|filter| filter.admits(&detail.entry));
        let inspection = if is_looked_at { inspector.inspect(reader, &detail)? } else { Inspection::default() };
        plan.media += if inspection.is_found() { 0 } else { inspection.media };
        let is_named =
            detail.entry.id().map_or_else(|| request.events.contains(&detail.entry.seq()), |id| ids.contains(&id));
        if is_named || inspection.is_found() {
            chosen.add(&detail.entry, inspection);
            plan.chosen.push(detail.entry);
        } else if let Some(unread_reason) = inspection.unread_reason {
            plan.unread.push((detail.entry, unread_reason));
        } else if !chosen_turns.is_empty()
            && let turns = turns(reader, &detail)?
            && turns.iter().any(|turn| chosen_turns.contains(turn))
        {
            if detail.entry.as_exchange().is_some_and(|exchange| exchange.api.as_deref() == Some(API_WITH_CONTEXT)) {
                chosen_turns.extend(turns.last());
            }
            plan.repeating.push(detail.entry);
        }
    }
    Ok(chosen)
}

/// Returns the entries among `exchanges` that were neither chosen nor erased before, oldest first.
pub(super) fn others_among(reader: &mut Reader, exchanges: &[Tag], chosen: &Chosen) -> Result<Vec<Entry>, Error> {
    let mut others = Vec::new();
    for id in exchanges.iter().filter(|id| !chosen.ids.contains(id)) {
        if let Some(row) = reader.index.row(*id)?
            && row.entry.as_exchange().is_some_and(|exchange| exchange.erased.is_none())
        {
            others.push(row.entry);
        }
    }
    others.sort_by_key(Entry::seq);
    Ok(others)
}

/// Returns a hash of each turn of a call. System prompts are left out, since every call of an application repeats them.
fn turns(reader: &mut Reader, detail: &Detail) -> Result<Vec<Id>, Error> {
    let Some(call) = reader.read_call(detail)? else { return Ok(Vec::new()) };
    let turns = call.messages.iter().chain(&call.answer).filter(|turn| !["system", "developer"].contains(&&*turn.role));
    let texts = turns.map(|turn| fold(turn.text.as_bytes())).filter(|text| !text.is_empty());
    // Ollama's `context` repeats the earlier turns as token ids.
    let contexts = call.continues.iter().chain(&call.answer_ids).filter(|_| call.api == API_WITH_CONTEXT).cloned();
    Ok(texts.chain(contexts).map(|text| Id::of(text.as_bytes())).collect())
}
