//! `tapstone verify`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use tapstone_config::Settings;
use tapstone_core::Anchor;
use tapstone_verify::{Options, Report, Verdict, Violation};

use super::anchors;
use crate::{
    exit::{self, Result},
    text,
};

/// The rest are in `--json`.
const SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to check [default: the ledger]
    path: Option<PathBuf>,
    /// An anchor from `tapstone head`, which the chain must still hold
    #[arg(long, value_name = "ANCHOR", value_parser = anchors::parse)]
    expect: Vec<Anchor>,
    /// A file of such anchors, one a line
    #[arg(long, value_name = "FILE")]
    expect_file: Vec<PathBuf>,
    /// Fail on a declared gap, or on a run that has not ended
    #[arg(long)]
    complete: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let mut options = Options { expect: args.expect.clone(), complete: args.complete };
    for file in &args.expect_file {
        options.expect.extend(anchors::read_file(file)?);
    }
    let report = verify(args.path.as_ref().unwrap_or(&settings.ledger), &options)?;
    exit::verdict(report.ok, |out| if args.json { text::json(out, &report) } else { print(out, &report) })
}

pub fn verify(path: &Path, options: &Options) -> Result<Report> {
    let mut meter = crate::progress::Meter::default();
    Ok(tapstone_verify::verify_ledger_with_progress(path, options, &mut |done, total| {
        meter.update("verifying", done, total)
    })?)
}

/// For commands that must not go on with damaged evidence.
pub fn sound(path: &Path) -> Result<Report> {
    let report = verify(path, &Options::default())?;
    match report.violations.first() {
        Some(first) => anyhow::bail!(
            "{} fails verification: {}. `tapstone verify` lists all that is wrong",
            path.display(),
            describe(first)
        ),
        None => Ok(report),
    }
}

fn describe(Violation { seq_or_line, code, message, file }: &Violation) -> String {
    let place =
        [seq_or_line.map(|seq| format!("record {seq}")), file.clone()].into_iter().flatten().collect::<Vec<_>>();
    text::inline(&format!("{code}{}{}: {message}", if place.is_empty() { "" } else { " at " }, place.join(" in ")))
}

fn print(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let violations = report.violations.len() as u64 + report.violations_not_listed;
    let counts =
        [(report.record_count, "record"), (report.exchange_count, "exchange"), (report.artifact_count, "artifact")];
    let counts = counts.map(|(count, thing)| text::count(count, thing)).join(", ");
    match report.ok {
        true => writeln!(out, "OK: {counts}")?,
        false => writeln!(out, "FAILED: {} in {counts}", text::count(violations, "violation"))?,
    }
    for (name, verdict) in report.dimensions.all() {
        let remark = match (name, verdict) {
            ("anchor", Verdict::NotPresent) => {
                "without --expect, a ledger that was cut short or rewritten whole can pass".into()
            }
            ("coverage", _) if !report.gaps.is_empty() => text::count(report.gaps.len() as u64, "declared gap"),
            _ => String::new(),
        };
        writeln!(out, "{}", format!("  {name:<10} {:<12} {remark}", verdict.word()).trim_end())?;
    }
    for violation in report.violations.iter().take(SHOWN) {
        writeln!(out, "{}", describe(violation))?;
    }
    if violations > SHOWN as u64 {
        writeln!(out, "and {} more; see --json", violations - SHOWN as u64)?;
    }
    for gap in report.gaps.iter().take(SHOWN) {
        let [from, until] = [gap.from, gap.until].map(|time| time.map_or("?".into(), text::local_time));
        writeln!(out, "gap at record {}: {from} to {until} ({})", gap.seq, text::inline(&gap.reason))?;
    }
    report.unsettled.iter().try_for_each(|note| writeln!(out, "unsettled: {}", text::inline(note)))?;
    report.head.filter(|_| report.ok).map_or(Ok(()), |head| writeln!(out, "head: {head}"))
}
