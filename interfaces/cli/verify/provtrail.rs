//! `tapstone verify` on a plain provtrail file.

use std::path::Path;

use tapstone_adapters::terminal;
use tapstone_provtrail::Ledger;
use tapstone_supervisor::console;
use tapstone_verify::Options;

use crate::{
    exit::{self, Result},
    invocation,
};

pub fn verify(path: &Path, ledger: &Ledger, check_files: bool, options: &Options, as_json: bool) -> Result {
    // provtrail treats a missing file as valid, but a mistyped folder name must still fail.
    let is_provtrails =
        path.extension().is_some_and(|extension| extension == "jsonl") || invocation::program_name() == "provtrail";
    anyhow::ensure!(is_provtrails || path.exists(), "there is nothing at {}; check the name", path.display());
    let assessment = ledger.assess(check_files, options)?;
    let report = &assessment.report;
    if !report.ok && !is_provtrails {
        console::warn(
            "this is a file, so it was read as a provtrail ledger. All other evidence is a folder: name that",
        );
    }
    if report.record_count == 0 && report.ok {
        console::warn("the file is empty or is not there");
    }
    exit::verdict(report.ok, |out| {
        let records = terminal::count(report.record_count, "record");
        let violations = terminal::count(report.violations.len() as u64 + report.violations_not_listed, "violation");
        match (as_json, report.ok) {
            (true, _) => return terminal::json(out, &assessment),
            (false, true) => writeln!(out, "OK: {records}")?,
            (false, false) => writeln!(out, "FAILED: {violations} in {records}")?,
        }
        report
            .violations
            .iter()
            .try_for_each(|violation| writeln!(out, "  {}", terminal::inline(&violation.to_string())))
    })
}
