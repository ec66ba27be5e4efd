//! A value that shows that a ledger passed verification. Code that must not act on damaged evidence requires one.

use std::path::{Path, PathBuf};

use tapstone_core::Anchor;

use crate::{Error, Options, Progress, Report, Violation};

/// A ledger in which every hash was recomputed and found right, up to [`Self::head`]. Only the verifier makes one.
///
/// The head commits to every record before it, so it pins exactly what was checked, whatever happens to the files.
#[derive(Clone, Debug)]
pub struct VerifiedLedger {
    root: PathBuf,
    report: Report,
}

/// Why there is no [`VerifiedLedger`].
#[derive(Debug, thiserror::Error)]
pub enum Unverified {
    #[error(transparent)]
    Unreadable(#[from] Error),
    #[error("{} fails verification: {first}. `tapstone verify` lists all that is wrong", path.display())]
    Unsound { path: PathBuf, first: Box<Violation> },
}

impl VerifiedLedger {
    /// Verifies the ledger at `root`. Gaps, erasures and unsettled runs are allowed, and are in the report.
    pub fn check(root: &Path, progress: Progress<'_>) -> Result<Self, Unverified> {
        let mut report = crate::verify_ledger_with_progress(root, &Options::default(), progress)?;
        if report.ok {
            return Ok(Self { root: root.into(), report });
        }
        Err(Unverified::Unsound { path: root.into(), first: report.violations.swap_remove(0).into() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the last record that was checked, or `None` if the ledger has no records yet.
    pub fn head(&self) -> Option<Anchor> {
        self.report.head
    }

    pub fn report(&self) -> &Report {
        &self.report
    }
}
