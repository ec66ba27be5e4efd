//! `verify`, `head` and `check` on a plain provtrail file.

use std::path::Path;

use serde_json::json;
use tapstone_core::Anchor;
use tapstone_provtrail::{Ledger, Window};
use tapstone_query::{Filter, Gate, State};

use crate::{
    exit::{self, Result},
    text,
};

/// The file that `path` names, if it is not a folder's name.
pub fn at(path: Option<&Path>) -> Option<Ledger> {
    path.filter(|path| !path.is_dir() && (path.exists() || path.extension().is_some())).map(Ledger::new)
}

pub fn verify(path: &Path, ledger: &Ledger, check_files: bool, expect: &[Anchor], as_json: bool) -> Result {
    // provtrail passes a file that is not there. A mistyped folder must not pass with it.
    let is_provtrails =
        path.extension().is_some_and(|extension| extension == "jsonl") || crate::program_name() == "provtrail";
    anyhow::ensure!(is_provtrails || path.exists(), "there is nothing at {}; check the name", path.display());
    let report = ledger.verify(check_files, expect)?;
    if !report.ok && !is_provtrails {
        text::warn("this is a file, so it was read as a provtrail ledger. All other evidence is a folder: name that");
    }
    if report.record_count == 0 && report.ok {
        text::warn("the file is empty or is not there");
    }
    let verdict = |is_checked: bool, otherwise, is_its: fn(&str) -> bool| match report
        .violations
        .iter()
        .any(|violation| is_its(violation.code))
    {
        true => "FAILED",
        false if is_checked => "VERIFIED",
        false => otherwise,
    };
    let mut object = json!(report);
    object["dimensions"] = json!({
        "chain": verdict(report.record_count > 0, "NOT_PRESENT", |code| !code.starts_with("FILE_") && !code.starts_with("ANCHOR_")),
        "artifacts": verdict(check_files, "UNKNOWN", |code| code.starts_with("FILE_")),
        "anchor": verdict(!expect.is_empty(), "NOT_PRESENT", |code| code.starts_with("ANCHOR_")),
        "events": "NOT_APPLICABLE", "coverage": "NOT_APPLICABLE", "custody": "NOT_APPLICABLE", "signature": "NOT_APPLICABLE",
    });
    exit::verdict(report.ok, |out| {
        let (records, violations) =
            (text::count(report.record_count, "record"), text::count(report.violations.len() as u64, "violation"));
        match (as_json, report.ok) {
            (true, _) => return text::json(out, &object),
            (false, true) => writeln!(out, "OK: {records}")?,
            (false, false) => writeln!(out, "FAILED: {violations} in {records}")?,
        }
        report.violations.iter().try_for_each(|violation| writeln!(out, "  {}", text::inline(&violation.to_string())))
    })
}

/// Times are strictly RFC 3339 here, so that a script gets the state that provtrail would give it.
pub fn check(
    ledger: &Ledger,
    [since, until]: [Option<&str>; 2],
    filter: &Filter,
    has_assertions: bool,
) -> Result<Gate> {
    if has_assertions || filter.picks_exchanges() {
        return Ok(Gate::new(
            State::Unknown,
            "a plain provtrail file holds only declarations, so nothing in it was observed",
            None,
        ));
    }
    let (since, until) = (since.map(Window::time).transpose()?, until.map(Window::time).transpose()?);
    Ok(ledger.check(&Window { since, until, session_id: filter.session.clone() }))
}
