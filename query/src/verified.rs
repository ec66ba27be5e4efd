//! A reader of exactly the records that the verifier checked.

use std::{
    ops::{Deref, DerefMut},
    path::Path,
};

use tapstone_verify::VerifiedLedger;

use crate::{Error, Progress, Reader};

/// The gate, exports, erasure and replay take one of these, so none of them can act on damaged evidence.
///
/// It trusts nothing in `cache/` and writes nothing to the ledger. It never sees a record that was appended after the
/// verification, and fails with [`Error::Changed`] on meeting one that is not what was verified.
pub struct VerifiedReader {
    reader: Reader,
    verified: VerifiedLedger,
}

impl VerifiedReader {
    /// Verifies the ledger at `root`, and opens it.
    pub fn open(root: &Path, mut progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let mut report = |done, total| progress(Some(Progress { stage: "verifying", done, total }));
        let verified = VerifiedLedger::check(root, &mut report).map_err(Box::new)?;
        progress(None);
        Self::of(verified, progress)
    }

    pub fn of(
        verified: VerifiedLedger,
        progress: impl FnMut(Option<Progress>) + Send + 'static,
    ) -> Result<Self, Error> {
        Ok(Self { reader: Reader::pinned(&verified, Box::new(progress))?, verified })
    }

    pub fn verified(&self) -> &VerifiedLedger {
        &self.verified
    }
}

impl Deref for VerifiedReader {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl DerefMut for VerifiedReader {
    fn deref_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }
}
