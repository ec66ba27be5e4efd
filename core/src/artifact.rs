//! Bytes that an event refers to, by their hash.

use crate::{Id, Retention};

/// The hash and length of some bytes, and whether and where the ledger keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub id: Id,
    pub len: u64,
    pub retention: Retention,
    pub place: Place,
}

/// Where an artifact's bytes are, if they are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In a pack or an object, under the artifact's own hash.
    Own,
    /// Inside the detail block with this hash.
    Inside(Id),
    /// Only a detail block says, and that block was not read. The hash is the block's, and the length means nothing.
    Unknown,
}

impl Artifact {
    pub fn new(id: Id, len: u64, retention: Retention) -> Self {
        Self { id, len, retention, place: Place::Own }
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::new(Id::of(bytes), bytes.len() as u64, Retention::Content)
    }

    /// Returns the hash under which the bytes are stored: the artifact's own, or that of its detail block.
    pub fn member(self) -> Id {
        if let Place::Inside(block) = self.place { block } else { self.id }
    }

    /// Returns the artifact if its hash and length are known. An erasure takes both.
    pub fn known(self) -> Option<Self> {
        Some(self).filter(|artifact| artifact.place != Place::Unknown)
    }
}
