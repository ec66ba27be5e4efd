//! Opening a reader. It is done here because a reader's rows include what is derived from the bodies.

use std::path::Path;

use tapstone_core::Tag;
use tapstone_store::Ledger;
use tapstone_verify::VerifiedLedger;

use super::pass::Readings;
use crate::{
    Error,
    index::Index,
    read::{BodyPass, Progress, Reach, Reader, VerifiedReader},
};

fn new_pass() -> Box<dyn BodyPass> {
    Box::<Readings>::default()
}

impl Reader {
    /// Uses the ledger's index and brings it up to date. Where that cannot be written, makes a private one.
    pub fn open(root: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let ledger = Ledger::open(root)?;
        let index = Index::shared(&ledger, None).or_else(|_| Index::private())?;
        let mut reader = Self::new(ledger, index, Reach::All, new_pass, Box::new(progress))?;
        reader.with_recovery(Self::catch_up)?;
        Ok(reader)
    }

    /// Sees only what one run records after the record `after`. Its cost does not depend on the size of the ledger.
    pub fn open_run(root: &Path, run: Tag, after: u64) -> Result<Self, Error> {
        let reach = Reach::Run { run };
        let mut reader = Self::new(Ledger::open(root)?, Index::private()?, reach, new_pass, Box::new(drop))?;
        reader.index.db.execute_batch("PRAGMA cache_size = -4096")?;
        reader.skip_to(after + 1)?;
        reader.with_recovery(Self::catch_up)?;
        Ok(reader)
    }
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
        let ledger = Ledger::open(verified.root())?;
        let reach = Reach::Verified(verified.head());
        let mut reader = Reader::new(ledger, Index::private()?, reach, new_pass, Box::new(progress))?;
        reader.with_recovery(Reader::catch_up)?;
        Self::join(reader, verified)
    }
}
