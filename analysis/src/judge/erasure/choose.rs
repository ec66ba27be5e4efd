//! Chooses the entries that an erasure is meant for, and finds the other entries that it affects.

use std::collections::{BTreeSet, HashSet};

use tapstone_adapters::text::fold;
use tapstone_core::{Artifact, Id, Record, Retention, Tag, event::Role};

use super::{
    inspect::{API_WITH_CONTEXT, Inspection, Inspector, SearchTerms},
    plan::{ErasureRequest, Plan},
};
use crate::{
    Error,
    read::{Reader, RecordCursor, RowCursor},
    rows::{Detail, Entry, Filter, unless_damaged},
};

/// A body that this many other entries use is sure to be spared for one of them.
const MAX_SHARERS_CHECKED: usize = 16;
const MAX_IDS_WITH_NEIGHBOURS: usize = 16;

/// The entries that an erasure is meant for.
#[derive(Default)]
pub(super) struct Chosen {
    /// The ids of the chosen exchanges and runs.
    ids: HashSet<Tag>,
    /// The `seq` of each chosen event that belongs to no exchange or run.
    events: HashSet<u64>,
    /// The `seq` of each chosen entry.
    pub seqs: BTreeSet<u64>,
    /// The chosen entries' artifacts, except for heads and the like.
    pub bodies: HashSet<Id>,
    /// The artifacts in which a search term was found. They go even if other lines of format 1 or 2 use them.
    pub holders: HashSet<Id>,
    /// The exchanges and runs with a search term somewhere in their streams. All pieces of those streams are erased.
    pub streams: HashSet<Tag>,
    /// The `seq` of each entry that has not ended, chosen or not. A search term may yet turn up in such an entry.
    pub growing: BTreeSet<u64>,
}

impl Chosen {
    pub fn is_empty(&self) -> bool {
        self.seqs.is_empty()
    }

    pub fn has(&self, record: &Record) -> bool {
        record.owner().map_or_else(|| self.events.contains(&record.anchor().seq), |id| self.ids.contains(&id))
    }

    fn add(&mut self, entry: &Entry, inspection: Inspection) {
        match entry.id() {
            Some(id) => self.ids.insert(id),
            None => self.events.insert(entry.seq()),
        };
        self.seqs.insert(entry.seq());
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
    let mut related = BTreeSet::from_iter(request.events.iter().copied());
    let mut conversations = HashSet::new();
    for id in ids {
        let row = reader.index.row(*id)?.ok_or_else(|| Error::NotFound(format!("nothing has the id {id}")))?;
        related.insert(row.entry.seq());
        if ids.len() <= MAX_IDS_WITH_NEIGHBOURS {
            related.extend(neighbours(reader, row.entry.seq())?);
        }
        conversations.extend(row.entry.as_exchange().and_then(|exchange| exchange.conversation));
        let detail = reader.read_row(row)?;
        chosen_turns.extend(turns(reader, &detail)?);
    }
    for conversation in conversations {
        let calls =
            reader.index.numbers("SELECT seq FROM entry WHERE conversation = ?", [conversation.0.to_be_bytes()])?;
        related.extend(calls.into_iter().map(|seq| seq as u64));
    }
    let ids: HashSet<&Tag> = ids.iter().collect();
    let mut inspector = Inspector::new(terms);
    let everything = Filter::default();
    let mut all = RowCursor::new(0, &everything);
    // A text may be anywhere. Without one, only the named entries, their conversations and their neighbours are read.
    let mut next = |reader: &mut Reader| match terms.is_empty() {
        true => related.pop_first().map(|seq| reader.index.row_at(seq)).transpose(),
        false => all.next(reader),
    };
    while let Some(row) = next(reader)? {
        if !row.ended {
            chosen.growing.insert(row.entry.seq());
        }
        let detail = reader.read_row(row)?;
        let is_looked_at = request.within.as_ref().is_none_or(|filter| filter.admits(&detail.entry));
        let inspection = match is_looked_at {
            true => unless_damaged(inspector.inspect(reader, &detail))?.unwrap_or_else(Inspection::of_damage),
            false => Inspection::default(),
        };
        plan.media += if inspection.is_found() { 0 } else { inspection.media };
        let is_named =
            detail.entry.id().map_or_else(|| request.events.contains(&detail.entry.seq()), |id| ids.contains(&id));
        if is_named || inspection.is_found() {
            let mut records = RecordCursor::new(&detail);
            while let Some(record) = records.next(reader)? {
                chosen.bodies.extend(bodies_of(&record));
            }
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

/// Returns the nearest entries after `seq` and before it. They may repeat its messages without being linked to it.
fn neighbours(reader: &Reader, seq: u64) -> Result<impl Iterator<Item = u64> + use<>, Error> {
    const MOST: i64 = 200;
    const MOST_BYTES: i64 = 32 << 20;
    let side = |comparison: &str, order: &str| {
        let sql = format!(
            "SELECT seq FROM (SELECT seq, total(content_bytes) OVER (ORDER BY seq {order}) AS bytes FROM
                (SELECT seq, content_bytes FROM entry WHERE seq {comparison} ? ORDER BY seq {order} LIMIT ?))
             WHERE bytes <= ?"
        );
        reader.index.numbers(&sql, [seq as i64, MOST, MOST_BYTES])
    };
    Ok(side(">", "ASC")?.into_iter().chain(side("<", "DESC")?).map(|seq| seq as u64))
}

/// The entries of format 3 that were not chosen, but have the same bytes as a chosen entry.
#[derive(Default)]
pub(super) struct Sharers {
    /// Those that lose their content too. Their detail blocks go whole, or they would keep the hash.
    pub erased: Chosen,
    /// The bytes that stay for the others.
    pub spared: HashSet<Id>,
}

pub(super) fn sharers(reader: &mut Reader, chosen: &Chosen, keep_shared: bool) -> Result<Sharers, Error> {
    let mut sharers = Sharers::default();
    let mut users = BTreeSet::new();
    let most = if keep_shared { chosen.seqs.len() + MAX_SHARERS_CHECKED } else { usize::MAX };
    for id in &chosen.bodies {
        users.extend(reader.index.users_of(*id, most)?);
    }
    for seq in &users - &chosen.seqs {
        let row = reader.index.row_at(seq)?;
        reader.each_record_of(&row, |_, record| {
            for id in bodies_of(record).filter(|id| record.block().is_some() && chosen.bodies.contains(id)) {
                if keep_shared {
                    sharers.spared.insert(id);
                } else {
                    sharers.erased.add(&row.entry, Inspection::default());
                }
            }
            Ok(())
        })?;
    }
    Ok(sharers)
}

/// Returns whether a role is that of a head or the like, which many exchanges have in common.
pub(super) fn is_common(role: &Role) -> bool {
    matches!(role, Role::Head | Role::Client | Role::Target | Role::Detail | Role::Framing | Role::Order)
}

fn bodies_of(record: &Record) -> impl Iterator<Item = Id> {
    let is_held = |artifact: &Artifact| artifact.retention == Retention::Content && artifact.len > 0;
    let bodies = record.roles().filter(move |(role, artifact)| !is_common(role) && is_held(artifact));
    bodies.filter_map(|(_, artifact)| Some(artifact.known()?.id))
}

/// Returns the entries that lose content and were neither chosen nor erased before, oldest first.
pub(super) fn others_among(
    reader: &mut Reader,
    exchanges: &[Tag],
    chosen: &Chosen,
    sharers: &Sharers,
) -> Result<Vec<Entry>, Error> {
    let mut others = Vec::new();
    for seq in &sharers.erased.events {
        others.push(reader.index.row_at(*seq)?.entry);
    }
    for id in &sharers.erased.ids {
        others.extend(reader.index.row(*id)?.map(|row| row.entry).filter(|entry| entry.as_exchange().is_none()));
    }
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
    let Some(call) = unless_damaged(reader.read_call(detail))?.flatten() else { return Ok(Vec::new()) };
    let turns = call.messages.iter().chain(&call.answer).filter(|turn| !["system", "developer"].contains(&&*turn.role));
    let texts = turns.map(|turn| fold(turn.text.as_bytes())).filter(|text| !text.is_empty());
    // Ollama's `context` repeats the earlier turns as token ids.
    let contexts = call.continues.iter().chain(&call.answer_ids).filter(|_| call.api == API_WITH_CONTEXT).cloned();
    Ok(texts.chain(contexts).map(|text| Id::of(text.as_bytes())).collect())
}
