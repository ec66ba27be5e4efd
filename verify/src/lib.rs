//! Checks a ledger from its format alone, and never writes to it.
//!
//! This crate shares no reading code with the store, on purpose: a fault in one is then caught by the other.

mod artifacts;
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

/// Recomputes every hash in the ledger at `root`. An error means that there is nothing here to judge.
pub fn verify_ledger(root: &Path, options: &Options) -> Result<Report, Error> {
    let mut findings = report::Findings::default();
    let files = files::Files::list(root, &mut findings)?;
    let mut stored = artifacts::Stored::read(&files, &mut findings);
    let mut coverage = coverage::Coverage::default();
    let end = chain::walk(&files, &options.expect, &mut findings, |record, findings| {
        stored.check_references(record, findings);
        coverage.add(record, findings);
    });
    coverage.finish(&files, &mut findings);
    Ok(findings.into_report(end, options))
}
