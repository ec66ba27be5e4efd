//! Verifies evidence with a progress bar, and prints the report.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
};

use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_core::Anchor;
use tapstone_store::Ledger;
use tapstone_verify::{Options, Report, Verdict, Violation, tlog::Published};

use crate::{
    exit::{self, Result},
    progress::Meter,
};

/// Maximum number of violations, gaps, erasures or notes to print. `--json` lists more.
const MAX_LISTED: usize = 20;

pub fn verify_against(path: &Path, options: &Options, published: &[Published]) -> Result<Report> {
    let mut meter = Meter::default();
    match tapstone_verify::verify_against(path, options, published, &mut |done, total| {
        meter.update("verifying", done, total)
    }) {
        Err(tapstone_verify::Error::Inapplicable(problem)) => exit::usage(problem),
        evidence => Ok(evidence?.report),
    }
}

/// Verifies `path` and fails on any violation, for commands that must not go on with damaged evidence.
pub fn require_intact(path: &Path) -> Result<Report> {
    require_intact_up_to(path, Vec::new())
}

/// Returns the records that the ledger at `path` is known to have had: the head that was remembered for it, and the
/// last line of its own anchor file.
pub fn last_seen(settings: &Settings, path: &Path) -> Vec<Anchor> {
    let remembered = Ledger::open(path).ok().and_then(|ledger| ledger.last_seen()).map(|seen| seen.anchor);
    let anchored = tapstone_supervisor::last_anchor(settings).filter(|_| path == settings.ledger);
    remembered.into_iter().chain(anchored).collect()
}

/// Works as [`require_intact`], for a ledger that must also have the records in `last_seen`.
pub fn require_intact_up_to(path: &Path, last_seen: Vec<Anchor>) -> Result<Report> {
    let report = verify_against(path, &Options { last_seen, ..Options::default() }, &[])?;
    match report.violations.first() {
        Some(first) => anyhow::bail!(
            "{} fails verification: {}. `tapstone verify` lists all that is wrong",
            path.display(),
            describe(first)
        ),
        None => Ok(report),
    }
}

fn describe(violation: &Violation) -> String {
    terminal::inline(&violation.to_string())
}

/// Returns the last few of `all`, after saying how many are left out.
fn last_few<'a, T>(out: &mut dyn Write, all: &'a [T], what: &str) -> io::Result<&'a [T]> {
    const SHOWN: usize = 5;
    if all.len() > SHOWN {
        writeln!(out, "there are {} {what}; these are the last {SHOWN}, and --json lists all", all.len())?;
    }
    Ok(&all[all.len().saturating_sub(SHOWN)..])
}

pub fn print(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let violations = report.violations.len() as u64 + report.violations_not_listed;
    let counts =
        [(report.record_count, "record"), (report.exchange_count, "exchange"), (report.artifact_count, "artifact")];
    let is_ledger = report.kind == "ledger";
    let counts = counts
        .iter()
        .filter(|(_, thing)| is_ledger || *thing != "exchange")
        .filter(|(_, thing)| report.kind != "consistency" || *thing == "record")
        .map(|(count, thing)| terminal::count(*count, thing));
    let kind = (!is_ledger).then(|| report.kind.into());
    let counts = Vec::from_iter(kind.into_iter().chain(counts)).join(", ");
    match report.ok {
        true => writeln!(out, "OK: {counts}")?,
        false => writeln!(out, "FAILED: {} in {counts}", terminal::count(violations, "violation"))?,
    }
    for (name, verdict) in report.dimensions.all() {
        // A passing report omits the checks that nobody asked for or that do not apply. `--json` lists them.
        if matches!(verdict, Verdict::NotPresent | Verdict::NotApplicable) && report.ok {
            continue;
        }
        let erasures = terminal::count(report.erasures.len() as u64, "erasure");
        let gaps = terminal::count(report.gaps.len() as u64, "declared gap");
        let remark = match (name, verdict) {
            ("artifacts", Verdict::Partial) if is_ledger => format!("all content is intact, but for {erasures}"),
            ("coverage", _) if !report.gaps.is_empty() => gaps,
            _ => String::new(),
        };
        writeln!(out, "{}", format!("  {name:<10} {:<9} {remark}", verdict.word()).trim_end())?;
    }
    for violation in report.violations.iter().take(MAX_LISTED) {
        writeln!(out, "{}", describe(violation))?;
    }
    if violations > MAX_LISTED as u64 {
        writeln!(out, "and {} more; see --json", violations - MAX_LISTED as u64)?;
    }
    for gap in report.gaps.iter().take(MAX_LISTED) {
        let [from, until] = [gap.from, gap.until].map(|time| time.map_or("?".into(), terminal::local_time));
        writeln!(out, "gap at record {}: {from} to {until} ({})", gap.seq, terminal::inline(&gap.reason))?;
    }
    for erasure in report.erasures.iter().take(MAX_LISTED) {
        writeln!(
            out,
            "erasure at record {}: {} on {}",
            erasure.seq,
            terminal::count(erasure.artifacts, "artifact"),
            terminal::local_time(erasure.time)
        )?;
    }
    for pause in last_few(out, &report.not_recording, "periods in which nothing was recording")? {
        let [from, until] = [pause.from, pause.until].map(terminal::local_time);
        writeln!(out, "not recording: {from} to {until}")?;
    }
    for run in last_few(out, &report.hash_only_runs, "runs that kept only hashes")? {
        let bodies = if run.bodies == 1 { "1 body".into() } else { format!("{} bodies", run.bodies) };
        let began = terminal::local_time(run.began);
        writeln!(out, "only hashes: {bodies} of run {}, which began at {began}", terminal::short_id(run.run))?;
    }
    let signers = BTreeSet::from_iter(report.signatures.iter().map(|signed| (&signed.fingerprint, signed.trusted)));
    for signer in signers {
        match signer {
            (key, true) => writeln!(out, "signed by {key}, a key that you named")?,
            (key, false) => writeln!(out, "signed by an unknown key, {key}; --signer names the keys that you trust")?,
        }
    }
    for note in report.notes.iter().take(MAX_LISTED) {
        writeln!(out, "note: {}", terminal::inline(note))?;
    }
    if let Some(identity) = report.identity.filter(|_| report.ok) {
        writeln!(out, "identity: {identity}")?;
    }
    for note in &report.unsettled {
        writeln!(out, "unsettled: {}", terminal::inline(note))?;
    }
    let Some(head) = report.head.filter(|_| report.ok) else { return Ok(()) };
    if is_ledger && report.dimensions.anchor == Verdict::NotPresent {
        writeln!(
            out,
            "Keep this head somewhere else. With it, `verify --expect HEAD` can later detect a shortened or rewritten ledger."
        )?;
    }
    writeln!(out, "head: {head}")
}
