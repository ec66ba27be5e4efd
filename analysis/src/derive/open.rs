//! Opens readers. The constructors are in this layer because a reader's rows include what is derived from the bodies.

use std::path::Path;

use tapstone_core::Tag;
use tapstone_store::Ledger;
use tapstone_verify::VerifiedLedger;

use super::pass::DerivePass;
use crate::{
    Error,
    index::Index,
    read::{BodyPass, Progress, Reader, Scope, VerifiedReader},
    rows::Filter,
};

/// Indexing this many records takes about a second.
const MAX_BACKLOG: u64 = 10_000;

fn new_pass() -> Box<dyn BodyPass> {
    Box::<DerivePass>::default()
}

impl Reader {
    /// Opens a ledger and brings its index up to date. Uses a private index if the ledger's own cannot be written.
    pub fn open(root: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let ledger = Ledger::open(root)?;
        let index = Index::shared(&ledger, None).or_else(|_| Index::private())?;
        let mut reader = Self::new(ledger, index, Scope::All, new_pass, Box::new(progress))?;
        reader.with_recovery(Self::catch_up)?;
        Ok(reader)
    }

    /// Opens a reader of the newest `count` records, if the index is so far behind that waiting for it would take long.
    /// What is derived from earlier calls, such as a conversation's id, is missing or incomplete.
    pub fn open_recent(root: &Path, count: u64) -> Option<Self> {
        let ledger = Ledger::open(root).ok()?;
        let derived = Index::shared(&ledger, None).and_then(|index| super::pass::derived_up_to(&index)).unwrap_or(0);
        let mut reader = Self::new(ledger, Index::private().ok()?, Scope::Recent, new_pass, Box::new(drop)).ok()?;
        if reader.snapshot.last_segment() < derived {
            return None;
        }
        let after = reader.snapshot.count_lines().ok()?.checked_sub(count)?;
        if after < derived + MAX_BACKLOG {
            return None;
        }
        reader.skip_past(after).and_then(|()| reader.catch_up()).ok().map(|()| reader)
    }

    /// Brings the index up to date gently, for a recorder. `pause` is called whenever the work can wait.
    pub fn index_gently(root: &Path, pause: impl FnMut() + Send + 'static) -> Result<Self, Error> {
        let ledger = Ledger::open(root)?;
        let index = Index::shared(&ledger, None)?;
        let mut reader = Self::new(ledger, index, Scope::All, new_pass, Box::new(drop))?;
        reader.is_gentle = true;
        reader.pause = Box::new(pause);
        reader.catch_up().map(|()| reader)
    }

    /// Opens a reader of what one run records after the record `after`. The cost does not depend on the ledger's size.
    pub fn open_run(root: &Path, run: Tag, after: u64) -> Result<Self, Error> {
        let scope = Scope::Run { run };
        let mut reader = Self::new(Ledger::open(root)?, Index::private()?, scope, new_pass, Box::new(drop))?;
        reader.index.db().execute_batch("PRAGMA cache_size = -4096")?;
        reader.skip_past(after)?;
        reader.with_recovery(Self::catch_up)?;
        Ok(reader)
    }
}

impl VerifiedReader {
    /// Opens the ledger at `root` for the entries that `filter` chooses. A session, a period or ids limit what is
    /// checked.
    pub fn open_for(
        root: &Path,
        filter: &Filter,
        progress: impl FnMut(Option<Progress>) + Send + 'static,
    ) -> Result<Self, Error> {
        if filter.ids.is_empty() && filter.period_and_session().is_empty() {
            return Self::open(root, progress);
        }
        match Reader::open(root, progress) {
            Ok(reader) => Self::within(reader, filter),
            Err(_) => Self::open(root, drop),
        }
    }

    /// Checks the entries that begin at the record `seq` or later, in the ledger at `root`.
    pub fn check_from(root: &Path, seq: u64) -> Result<(), Error> {
        // For a whole ledger the verifier is quicker than the index, and only the verifier can say what is wrong.
        let is_sound = seq > 1 && Reader::open(root, drop).and_then(|mut it| it.is_sound_from(seq)).unwrap_or(false);
        if !is_sound {
            VerifiedLedger::check(root, &mut |_, _| ()).map_err(Box::new)?;
        }
        Ok(())
    }

    /// Checks what `filter` chooses. If anything is amiss the whole ledger is verified, which finds out what.
    pub fn within(reader: Reader, filter: &Filter) -> Result<Self, Error> {
        Self::of_part(reader, filter).or_else(|reader| Self::open(reader.ledger.root(), reader.progress))
    }

    /// Verifies the whole ledger at `root`, and opens it with an index of its own.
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
        let scope = Scope::Verified(verified.head());
        let mut reader = Reader::new(ledger, Index::private()?, scope, new_pass, Box::new(progress))?;
        reader.with_recovery(Reader::catch_up)?;
        Self::of_whole(reader, verified)
    }
}
