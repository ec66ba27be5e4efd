//! Questions about *evicted* content, which a size limit took from the ledger and a store may still have.

use rusqlite::params;
use tapstone_core::{Id, event::ErasureReason};

use super::Reader;
use crate::Error;

/// Some erasures with the same reason, summed up.
#[derive(Clone, Copy, Debug)]
pub struct Erasures {
    /// The `seq` of the last of them.
    pub last: u64,
    /// The `seq` of the oldest entry that lost content.
    pub oldest_entry: u64,
}

impl Reader {
    /// Returns whether the artifact was evicted, and has not been erased for any other reason since.
    pub fn is_evicted(&self, id: Id) -> Result<bool, Error> {
        Ok(self.index.number("SELECT seq FROM erased WHERE id = ? AND is_eviction", [id.0])?.is_some())
    }

    /// Returns the `seq` of the first eviction whose content has not all been erased since.
    pub fn first_live_eviction(&self) -> Result<Option<u64>, Error> {
        Ok(self.index.number("SELECT min(seq) FROM erased WHERE is_eviction", [])?.map(|seq| seq as u64))
    }

    /// Returns how many entries have content that is only in a store.
    pub fn count_in_store(&self) -> Result<u64, Error> {
        Ok(self.index.number("SELECT count(*) FROM evicted WHERE seq <= pushed", [])?.unwrap_or(0) as u64)
    }

    pub fn erasures_after(&self, seq: u64, reason: &ErasureReason) -> Result<Option<Erasures>, Error> {
        let number = |what: &str| {
            let sql = format!("SELECT {what} FROM erasure WHERE reason = ? AND seq > ?");
            Ok::<_, Error>(self.index.number(&sql, params![reason.word(), seq as i64])?.map(|it| it as u64))
        };
        let oldest_entry = number("min(oldest_entry)")?.unwrap_or(u64::MAX);
        Ok(number("max(seq)")?.map(|last| Erasures { last, oldest_entry }))
    }
}
