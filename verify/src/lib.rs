//! Checks evidence from its format alone, and never writes to it.
//!
//! This crate shares no reading code with the store, on purpose: a fault in one is then caught by the other.

mod artifacts;
mod batches;
mod chain;
mod coverage;
mod files;
mod portable;
mod report;
mod verified;

use std::path::{Path, PathBuf};

pub use files::Error;
pub use portable::{Evidence, Kind, Signer, VerifiedPackage, git, sidecar, verify_evidence};
pub use report::{Dimensions, Erasure, Gap, Report, SignedBy, Verdict, Violation};
use tapstone_core::Anchor;
pub use verified::{Unverified, VerifiedLedger};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Anchors kept elsewhere, each of which the chain must contain.
    pub expect: Vec<Anchor>,
    /// Count gaps, erasures, and anything unsettled or left out as violations.
    pub complete: bool,
    /// If there are any, a signature by one of these keys is required.
    pub signers: Vec<Signer>,
    /// A package's signature and anchor records, if they are not beside it.
    pub signature: Option<PathBuf>,
    pub git_anchor: Option<PathBuf>,
    /// The repository that must hold the anchoring commit.
    pub git_repo: Option<PathBuf>,
    /// The package that a disclosure or a receipt must be of.
    pub package: Option<PathBuf>,
    /// The transfer that a receipt must answer.
    pub transfer: Option<PathBuf>,
}

/// Told how many of how many files have been checked.
pub type Progress<'a> = &'a mut (dyn FnMut(u64, u64) + Send);

/// Recomputes every hash in the ledger at `root`, on every core. An error means that there is nothing here to judge.
pub fn verify_ledger(root: &Path, options: &Options) -> Result<Report, Error> {
    verify_ledger_with_progress(root, options, &mut |_, _| ())
}

pub fn verify_ledger_with_progress(root: &Path, options: &Options, progress: Progress<'_>) -> Result<Report, Error> {
    verify(root, options, true, progress)
}

/// The reference: one file and one line at a time, on this thread. It gives the same report.
pub fn verify_ledger_serially(root: &Path, options: &Options) -> Result<Report, Error> {
    verify(root, options, false, &mut |_, _| ())
}

fn verify(root: &Path, options: &Options, parallel: bool, progress: Progress<'_>) -> Result<Report, Error> {
    let mut findings = report::Findings::default();
    // An erasure holds this lock while it removes what the records before it still name.
    let _no_erasure = std::fs::metadata(root.join("events"))
        .is_ok_and(|events| events.is_dir())
        .then(|| std::fs::File::open(root.join("events")).inspect(|events| drop(events.lock_shared())));
    let files = files::Files::list(root, &mut findings)?;
    let (mut done, total) = (0, (files.packs.len() + files.objects.len() + files.segments.len()) as u64);
    let mut finished_file = || {
        done += 1;
        progress(done, total);
    };
    let mut stored = artifacts::Stored::read(&files, parallel, &mut findings, &mut finished_file);
    let mut coverage = coverage::Coverage::default();
    chain::walk(&files, &options.expect, parallel, &mut findings, &mut finished_file, |record, findings| {
        stored.check_references(record, findings);
        coverage.add(record, findings);
    });
    stored.finish(&mut findings);
    coverage.finish(&files, &mut findings);
    findings.conclude_ledger(options);
    Ok(findings.into_report("ledger", None, options))
}
