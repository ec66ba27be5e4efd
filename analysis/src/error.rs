//! The errors of reading a ledger or its index.

use tapstone_core::Id;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
    #[error("the index failed: {0}. It is disposable: delete the ledger's cache folder and try again")]
    Index(#[from] rusqlite::Error),
    #[error("cannot write the index: {0}")]
    IndexFile(std::io::Error),
    #[error("the index does not agree with the ledger; run `tapstone verify`")]
    Stale,
    #[error("artifact {0} is not in the ledger; run `tapstone verify`")]
    Missing(Id),
    #[error("this content was erased at {0}")]
    Erased(tapstone_core::Micros),
    #[error("{0}")]
    NotKept(String),
    #[error("{0}")]
    NotFound(String),
    #[error("an event cannot be derived: {0}")]
    Derivation(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Unverified(#[from] Box<tapstone_verify::Unverified>),
    #[error("the ledger's records are no longer those that were just verified; run `tapstone verify`")]
    Changed,
    #[error("the chain is broken at record {0}; run `tapstone verify`")]
    ChainBroken(u64),
    #[error("another tapstone has been holding the index for too long")]
    IndexBusy,
    #[error("the index was deleted or changed while it was in use; try again")]
    IndexReplaced,
    #[error("there is no text to look for; a blank one would be found everywhere")]
    NothingToLookFor,
}

impl Error {
    /// Returns whether the index failed. Such an error says nothing about the ledger.
    pub(crate) fn is_index_failure(&self) -> bool {
        matches!(self, Self::Index(_) | Self::IndexFile(_) | Self::IndexBusy | Self::IndexReplaced)
    }

    /// Returns whether another process was in the way, so that trying again is likely to work.
    pub fn is_passing(&self) -> bool {
        self.is_busy() || matches!(self, Self::Stale | Self::IndexReplaced | Self::Store(tapstone_store::Error::Busy))
    }

    /// Returns whether some content is altered, cut or gone, with no erasure to account for it.
    pub fn is_damage(&self) -> bool {
        use tapstone_store::Error::{Altered, Damaged};
        matches!(self, Self::Missing(_) | Self::Store(Altered(_) | Damaged { .. }))
    }

    /// Returns whether the index is sound but locked by another process.
    pub(crate) fn is_busy(&self) -> bool {
        match self {
            Self::Index(error) => error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy),
            other => matches!(other, Self::IndexBusy),
        }
    }
}
