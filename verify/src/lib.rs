//! Checks evidence from its format alone, and never writes to it.
//!
//! [`verify_ledger`] checks a ledger. [`verify_evidence`] checks whichever [`Kind`] of evidence a folder holds, such as
//! a package or a proof. Both take [`Options`] that say what else to establish, for example a signature by a
//! [`Signer`]. The [`Report`] lists each [`Violation`], and gives a [`Verdict`] on each of its [`Dimensions`].
//!
//! Code that must not act on damaged evidence takes a [`VerifiedLedger`] or a [`VerifiedPackage`], which only this
//! crate can make. [`tlog`] has the formats of checkpoints and proofs.
//!
//! This crate reads files with its own code, separate from the store's, so that a bug in one is caught by the other.

mod artifacts;
mod batches;
mod chain;
mod chunk_table;
mod code;
mod coverage;
mod files;
mod findings;
mod joined;
mod kind;
mod ledger;
mod mention;
mod options;
#[doc(hidden)]
pub mod platform;
mod portable;
mod report;
mod signers;
mod sorter;
mod stored;
mod threads;
pub mod tlog;
mod verdict;
mod verified;
pub mod waiting;

use std::path::Path;

pub use files::Error;
pub use kind::Kind;
pub use options::{Options, Progress};
pub use portable::{Evidence, VerifiedPackage, git, part_folders, sidecar, verify_against, verify_evidence};
pub use report::{Dimensions, Erasure, Gap, HashOnlyRun, Pause, Report, SignedBy, Verdict, Violation};
pub use signers::{NoSigner, Signer};
pub use verified::{Unverified, VerifiedLedger};

use crate::threads::Threads;

/// Recomputes every hash in the ledger at `root`, on every core. An error means that there is nothing here to judge.
pub fn verify_ledger(root: &Path, options: &Options) -> Result<Report, Error> {
    verify_ledger_with_progress(root, options, &mut |_, _| ())
}

pub fn verify_ledger_with_progress(root: &Path, options: &Options, progress: Progress<'_>) -> Result<Report, Error> {
    ledger::verify(root, options, &[], None, Threads::All, progress)
}

/// Verifies one file and one line at a time. This is the reference for [`verify_ledger`], and gives the same report.
pub fn verify_ledger_serially(root: &Path, options: &Options) -> Result<Report, Error> {
    ledger::verify(root, options, &[], None, Threads::One, &mut |_, _| ())
}

/// Works as [`verify_ledger`], and also requires the ledger's id to be `ledger`. Otherwise a different ledger, put in
/// the place of a stored copy, would hide that the copy is gone.
pub fn verify_copy_of(ledger: &str, root: &Path, options: &Options) -> Result<Report, Error> {
    ledger::verify(root, options, &[], Some(ledger), Threads::All, &mut |_, _| ())
}
