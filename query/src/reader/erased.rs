//! The one answer to whether an artifact is erased.

use rusqlite::params;
use tapstone_core::{
    Id, Micros, Record,
    erasure::{Fate, fates},
};

use crate::{Error, Reader};

impl Reader {
    /// When the artifact was erased, if it was and has not been recorded again since.
    pub fn erased_at(&mut self, id: Id) -> Result<Option<Micros>, Error> {
        self.with_recovery(|reader| reader.erasure_of(id))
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
