//! Bytes that an event refers to, by their hash.

use crate::{Id, Retention};

/// The hash and length of some bytes, and whether the ledger keeps the bytes themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub id: Id,
    pub len: u64,
    pub retention: Retention,
}

impl Artifact {
    pub fn of(bytes: &[u8]) -> Self {
        Self { id: Id::of(bytes), len: bytes.len() as u64, retention: Retention::Content }
    }
}
