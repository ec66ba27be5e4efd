//! How far into the ledger the index has got.

use serde::{Deserialize, Serialize};
use tapstone_core::{Anchor, Id};

/// How far the index has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The last line's segment, offset, length and hash.
    pub last: Option<(u64, u64, u64, Id)>,
    /// How many segments have a line up to there.
    pub segments: usize,
    /// The last sound record's `seq` and hash.
    pub head: Option<(u64, Id)>,
    /// The `seq` at which the chain is first unreadable or broken.
    pub first_damage: Option<u64>,
    pub last_damage: Option<u64>,
    /// The `seq` of the latest erasure. Until there is one, no lookup needs to check for erased content.
    pub last_erasure: Option<u64>,
}

impl Mark {
    pub fn head(&self) -> Option<Anchor> {
        self.head.map(|(seq, record_hash)| Anchor { seq, record_hash })
    }

    pub fn head_seq(&self) -> u64 {
        self.head.map_or(0, |(seq, _)| seq)
    }
}

impl super::Index {
    pub fn mark(&self) -> Result<Mark, crate::Error> {
        Ok(self.values("SELECT value FROM mark WHERE kind = 1", [])?.pop().unwrap_or_default())
    }
}
