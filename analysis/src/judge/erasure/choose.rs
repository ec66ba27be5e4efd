//! Which entries an erasure is meant for, and which others it bears on.

use std::collections::{BTreeSet, HashSet};

use tapstone_adapters::text::fold;
use tapstone_core::{Id, Record, Tag};

use super::{
    inspect::{API_WITH_CONTEXT, Inspector, SearchTerms, Sighting},
    plan::{ErasureRequest, Plan},
};
use crate::{
    Error,
    read::Reader,
    rows::{Detail, Entry, Filter},
};

/// The entries that an erasure is meant for.
#[derive(Default)]
pub(super) struct Chosen {
    /// Exchanges and runs.
    ids: HashSet<Tag>,
    /// The `seq` of events that belong to neither.
    events: HashSet<u64>,
    /// Artifacts in which a text was seen. They go, whoever else uses them.
    pub holders: HashSet<Id>,
    /// Exchanges and runs with a text somewhere in their streams, all pieces of which are then holders.
    pub streams: HashSet<Tag>,
    /// The `seq` of each entry that has not ended, chosen or not. A text may yet turn up in it.
    pub growing: BTreeSet<u64>,
}

/// The exchange that a record belongs to, or else its run.
pub(super) fn owner(record: &Record) -> Option<Tag> {
    record.exchange().or(record.run())
}

impl Chosen {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.events.is_empty()
    }

    pub fn has(&self, record: &Record) -> bool {
        owner(record).map_or_else(|| self.events.contains(&record.anchor().seq), |id| self.ids.contains(&id))
    }

    fn add(&mut self, entry: &Entry, sighting: Sighting) {
        match entry.id() {
            Some(id) => self.ids.insert(id),
            None => self.events.insert(entry.seq()),
        };
        self.holders.extend(sighting.holders);
        self.streams.extend(entry.id().filter(|_| sighting.in_stream));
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
    if ids.is_empty() && terms.is_empty() {
        return Ok(chosen);
    }
    let mut said = HashSet::new();
    for id in ids {
        let row = reader.index.row(*id)?.ok_or_else(|| Error::NotFound(format!("nothing has the id {id}")))?;
        let detail = reader.read_row(row)?;
        said.extend(turns(reader, &detail)?);
    }
    let ids: HashSet<&Tag> = ids.iter().collect();
    let mut inspector = Inspector::new(terms);
    reader.rows(0, &Filter::default(), |reader, row| {
        chosen.growing.extend((!row.ended).then(|| row.entry.seq()));
        let detail = reader.read_row(row)?;
        let is_looked_at = request.within.as_ref().is_none_or(|filter| filter.admits(&detail.entry));
        let sighting = if is_looked_at { inspector.inspect(reader, &detail)? } else { Sighting::default() };
        plan.media += if sighting.is_found() { 0 } else { sighting.media };
        let is_named = detail.entry.id().is_some_and(|id| ids.contains(&id));
        if is_named || sighting.is_found() {
            chosen.add(&detail.entry, sighting);
            plan.chosen.push(detail.entry);
        } else if let Some(obstacle) = sighting.obstacle {
            plan.unread.push((detail.entry, obstacle));
        } else if !said.is_empty()
            && let turns = turns(reader, &detail)?
            && turns.iter().any(|turn| said.contains(turn))
        {
            said.extend(
                turns.last().filter(|_| {
                    detail.entry.as_exchange().is_some_and(|it| it.api.as_deref() == Some(API_WITH_CONTEXT))
                }),
            );
            plan.repeating.push(detail.entry);
        }
        Ok::<_, Error>(())
    })?;
    Ok(chosen)
}

/// Those of `exchanges` that were not chosen, oldest first.
pub(super) fn others_among(reader: &mut Reader, exchanges: &[Tag], chosen: &Chosen) -> Result<Vec<Entry>, Error> {
    let mut others = Vec::new();
    for id in exchanges.iter().filter(|id| !chosen.ids.contains(id)) {
        others.extend(
            reader
                .index
                .row(*id)?
                .map(|row| row.entry)
                .filter(|it| it.as_exchange().is_some_and(|it| it.erased.is_none())),
        );
    }
    others.sort_by_key(Entry::seq);
    Ok(others)
}

/// A hash of each turn of a call. A system prompt is left out, since every call of an application repeats that.
fn turns(reader: &mut Reader, detail: &Detail) -> Result<Vec<Id>, Error> {
    let Some(call) = reader.read_call(detail)? else { return Ok(Vec::new()) };
    let turns = call.messages.iter().chain(&call.answer).filter(|turn| !["system", "developer"].contains(&&*turn.role));
    let texts = turns.map(|turn| fold(turn.text.as_bytes())).filter(|text| !text.is_empty());
    // Ollama's `context` repeats the earlier turns as token ids.
    let contexts = call.continues.iter().chain(&call.answer_ids).filter(|_| call.api == API_WITH_CONTEXT).cloned();
    Ok(texts.chain(contexts).map(|text| Id::of(text.as_bytes())).collect())
}
