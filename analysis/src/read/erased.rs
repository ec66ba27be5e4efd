//! Decides whether content is erased, for every reader.
//!
//! Equal bytes are stored once, so they may remain for one exchange after they were erased for another.

use rusqlite::params;
use tapstone_core::{
    Id, Micros, Record, Retention, Tag,
    erasure::{Fate, fates},
    event::Erasure,
};

use super::Reader;
use crate::Error;

impl Reader {
    /// Returns when the artifact was erased, unless it has been recorded again since.
    pub fn erased_at(&mut self, id: Id) -> Result<Option<Micros>, Error> {
        self.with_recovery(|reader| reader.erasure_of(id))
    }

    pub(crate) fn erasure_of(&self, id: Id) -> Result<Option<Micros>, Error> {
        if self.mark.last_erasure.is_none() {
            return Ok(None);
        }
        Ok(self.index.number("SELECT time FROM erased WHERE id = ? AND NOT is_back", [id.0])?.map(Micros))
    }

    /// Returns whether an erasure after `record` has taken `id`.
    pub(crate) fn was_erased_after(&self, id: Id, record: &Record) -> Result<bool, Error> {
        let seq = record.anchor().seq;
        let sql = "SELECT time FROM erased WHERE id = ? AND seq > ?";
        Ok(self.mark.last_erasure > Some(seq) && self.index.number(sql, params![id.0, seq as i64])?.is_some())
    }

    /// Marks as erased each artifact of `record` that is still in the ledger only because other records use it.
    pub(crate) fn hide_erased(&self, record: &mut Record) -> Result<(), Error> {
        if self.mark.last_erasure < Some(record.anchor().seq) {
            return Ok(());
        }
        let seq = record.anchor().seq as i64;
        let chosen = record.exchange().map(|id| {
            self.index.number("SELECT time FROM chosen WHERE id = ? AND seq > ?", params![id.0.to_be_bytes(), seq])
        });
        let chosen = chosen.transpose()?.flatten();
        for artifact in record.artifacts.iter_mut().filter(|it| it.retention == Retention::Content && it.len > 0) {
            let sql = "SELECT time FROM erased WHERE id = ? AND seq > ?";
            let member = artifact.member();
            if let Some(time) = self.index.number(sql, params![member.0, seq])?.or(chosen) {
                artifact.retention = Retention::Erased(Micros(time));
            }
        }
        Ok(())
    }

    /// Returns whether an earlier erasure chose this exchange.
    pub(crate) fn was_chosen(&self, exchange: Tag) -> Result<bool, Error> {
        let sql = "SELECT time FROM chosen WHERE id = ?";
        Ok(self.mark.last_erasure.is_some() && self.index.number(sql, [exchange.0.to_be_bytes()])?.is_some())
    }

    /// Returns a call's conversation and previous call, if an erasure record has preserved them.
    pub(crate) fn noted_link(&self, call: Tag) -> Result<Option<(Tag, Option<Tag>)>, Error> {
        if self.mark.last_erasure.is_none() {
            return Ok(None);
        }
        let tag = |sql| Ok::<_, Error>(self.index.number(sql, [call.0.to_be_bytes()])?.map(|it| Tag(it as u64)));
        let previous = tag("SELECT previous FROM link WHERE id = ?")?.filter(|previous| *previous != call);
        Ok(tag("SELECT conversation FROM link WHERE id = ?")?.map(|conversation| (conversation, previous)))
    }

    /// Notes in the index what `record` erases or stores again. Records must come in the order of the chain.
    pub(crate) fn note_fates(&mut self, record: &Record) -> Result<(), Error> {
        let db = self.index.db();
        let seq = record.anchor().seq as i64;
        let erasure = record.get::<Erasure>();
        let is_eviction = erasure.as_ref().is_some_and(Erasure::is_eviction);
        let may_be_here = is_eviction && self.ledger.is_pulled();
        if let Some(erasure) = erasure {
            self.mark.last_erasure = Some(record.anchor().seq);
            for id in erasure.chosen_exchanges {
                db.prepare_cached("INSERT OR REPLACE INTO chosen VALUES (?, ?, ?)")?.execute(params![
                    id.0.to_be_bytes(),
                    record.time.0,
                    seq
                ])?;
            }
            for [call, conversation, previous] in erasure.links.as_chunks().0 {
                db.prepare_cached("INSERT OR REPLACE INTO link VALUES (?, ?, ?)")?.execute(params![
                    call.0.to_be_bytes(),
                    conversation.0 as i64,
                    previous.0 as i64
                ])?;
            }
        }
        for fate in fates(record) {
            match fate {
                Fate::Erased(id) if may_be_here && self.is_stored(id)? => {}
                Fate::Erased(id) => {
                    db.prepare_cached("INSERT OR REPLACE INTO erased VALUES (?, ?, ?, false, ?)")?.execute(params![
                        id.0,
                        record.time.0,
                        seq,
                        is_eviction
                    ])?;
                    db.prepare_cached("DELETE FROM absent WHERE id = ?")?.execute([id.0])?;
                }
                Fate::Kept(artifact) if self.mark.last_erasure.is_some() => {
                    db.prepare_cached("UPDATE erased SET is_back = true WHERE id = ?")?.execute([artifact.id.0])?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
