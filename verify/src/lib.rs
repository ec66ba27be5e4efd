//! Checks a ledger from its format alone, and never writes to it.
//!
//! This crate shares no reading code with the store, on purpose: a fault in one is then caught by the other.

mod artifacts;
mod batches;
mod chain;
mod coverage;
mod files;
mod report;

use std::path::Path;

pub use files::Error;
pub use report::{Dimensions, Gap, Report, Verdict, Violation};
use tapstone_core::Anchor;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Anchors kept elsewhere, each of which the chain must contain.
    pub expect: Vec<Anchor>,
    /// Count gaps, and anything unsettled, as violations.
    pub complete: bool,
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
    let files = files::Files::list(root, &mut findings)?;
    let (mut done, total) = (0, (files.packs.len() + files.objects.len() + files.segments.len()) as u64);
    let mut finished_file = || {
        done += 1;
        progress(done, total);
    };
    let stored = artifacts::Stored::read(&files, parallel, &mut findings, &mut finished_file);
    let mut coverage = coverage::Coverage::default();
    let end = chain::walk(&files, &options.expect, parallel, &mut findings, &mut finished_file, |record, findings| {
        stored.check_references(record, findings);
        coverage.add(record, findings);
    });
    coverage.finish(&files, &mut findings);
    Ok(findings.into_report(end, options))
}
