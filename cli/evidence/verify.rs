//! `tapstone verify`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use tapstone_config::Settings;
use tapstone_core::Anchor;
use tapstone_query::VerifiedReader;
use tapstone_verify::{Options, Report, Verdict, Violation, tlog::Published};

use super::anchors;
use crate::{
    agents::plain,
    exit::{self, Result},
    text,
};

/// The rest are in `--json`.
const SHOWN: usize = 20;
const EXPORTED: &str = "Exported evidence";

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, provtrail file, bundle, package, disclosure, transfer, receipt, proof or store's URL [default: the ledger]
    path: Option<PathBuf>,
    /// An anchor from `tapstone head`, which the chain must still hold
    #[arg(long, value_name = "ANCHOR", value_parser = anchors::parse)]
    expect: Vec<Anchor>,
    /// A file of such anchors, one a line
    #[arg(long, value_name = "FILE")]
    expect_file: Vec<PathBuf>,
    /// A file of checkpoints from `head --checkpoint`. A ledger must hold them all, and a proof must be for one
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Fail on a declared gap, an erasure, a run that has not ended, content that no record names, or an export that is only a part
    #[arg(long)]
    complete: bool,
    /// For a provtrail file, also hash the files that it names. Other evidence always has its content checked
    #[arg(long)]
    check_files: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Require a signature by this key: a fingerprint, a public key's file or an allowed-signers file
    #[arg(long, value_name = "KEY", help_heading = EXPORTED)]
    signer: Vec<String>,
    /// The package's signature [default: PATH.signature.json, if it is there]
    #[arg(long, value_name = "FILE", help_heading = EXPORTED)]
    signature: Option<PathBuf>,
    /// The package's anchor record, to check against --git-repo [default: PATH.git-anchor.json, if it is there]
    #[arg(long, value_name = "FILE", help_heading = EXPORTED)]
    anchor: Option<PathBuf>,
    /// The repository that must hold the anchoring commit
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    git_repo: Option<PathBuf>,
    /// The package that a disclosure or receipt must be of
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    package: Option<PathBuf>,
    /// The transfer that a receipt must answer
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    transfer: Option<PathBuf>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let mut options = Options {
        expect: args.expect.clone(),
        complete: args.complete,
        signers: super::signers::read(&args.signer)?,
        signature: args.signature.clone(),
        git_anchor: args.anchor.clone(),
        git_repo: args.git_repo.clone(),
        package: args.package.clone(),
        transfer: args.transfer.clone(),
    };
    let url = args.path.as_ref().and_then(|path| path.to_str()).filter(|path| tapstone_export::remote::is_url(path));
    let plain = plain::at(args.path.as_deref()).filter(|_| url.is_none());
    for file in &args.expect_file {
        let anchors = anchors::read_file(file)?;
        let complaint =
            format!("{} holds no anchor, so it checks nothing; add one with `tapstone head`", file.display());
        match (anchors.is_empty(), &plain) {
            (true, None) => return exit::usage(complaint),
            // provtrail lets this pass, and scripts may rely on that.
            (true, Some(_)) => text::warn(complaint),
            (false, _) => options.expect.extend(anchors),
        }
    }
    let published = super::checkpoints::read(&args.checkpoint)?;
    if let Some(url) = url {
        return crate::share::remote::verify(settings, url, &options, &published, args.json);
    }
    if let Some(file) = plain {
        let others = [&args.signature, &args.anchor, &args.git_repo, &args.package, &args.transfer];
        if !args.signer.is_empty() || !published.is_empty() || others.iter().any(|given| given.is_some()) {
            return exit::usage(
                "this is a file, so it is read as a provtrail ledger, which has no signature; name the package's folder",
            );
        }
        return plain::verify(
            args.path.as_deref().unwrap_or(Path::new("")),
            &file,
            args.check_files,
            &options,
            args.json,
        );
    }
    let report = verify_against(args.path.as_ref().unwrap_or(&settings.ledger), &options, &published)?;
    exit::verdict(report.ok, |out| if args.json { text::json(out, &report) } else { print(out, &report) })
}

pub fn verify(path: &Path, options: &Options) -> Result<Report> {
    verify_against(path, options, &[])
}

pub fn verify_against(path: &Path, options: &Options, published: &[Published]) -> Result<Report> {
    let mut meter = crate::progress::Meter::default();
    match tapstone_verify::verify_against(path, options, published, &mut |done, total| {
        meter.update("verifying", done, total)
    }) {
        Err(tapstone_verify::Error::Inapplicable(problem)) => exit::usage(problem),
        evidence => Ok(evidence?.report),
    }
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

fn describe(violation: &Violation) -> String {
    text::inline(&violation.to_string())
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
        .map(|(count, thing)| text::count(*count, thing));
    let counts = Vec::from_iter((!is_ledger).then(|| report.kind.into()).into_iter().chain(counts)).join(", ");
    match report.ok {
        true => writeln!(out, "OK: {counts}")?,
        false => writeln!(out, "FAILED: {} in {counts}", text::count(violations, "violation"))?,
    }
    for (name, verdict) in report.dimensions.all() {
        let remark = match (name, verdict) {
            ("artifacts", Verdict::Partial) if is_ledger => text::count(report.erasures.len() as u64, "erasure"),
            ("anchor", Verdict::NotPresent) if is_ledger => {
                "without --expect, a ledger that was cut short or rewritten whole can pass".into()
            }
            ("coverage", _) if !report.gaps.is_empty() => text::count(report.gaps.len() as u64, "declared gap"),
            _ => String::new(),
        };
        writeln!(out, "{}", format!("  {name:<10} {:<15} {remark}", verdict.word()).trim_end())?;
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
    for erasure in report.erasures.iter().take(SHOWN) {
        writeln!(
            out,
            "erasure at record {}: {} on {}",
            erasure.seq,
            text::count(erasure.artifacts, "artifact"),
            text::local_time(erasure.time)
        )?;
    }
    for signed in report
        .signatures
        .iter()
        .map(|signed| (&signed.fingerprint, signed.trusted))
        .collect::<std::collections::BTreeSet<_>>()
    {
        match signed {
            (key, true) => writeln!(out, "signed by {key}, a key that you named")?,
            (key, false) => writeln!(out, "signed by an unknown key, {key}; --signer names the keys that you trust")?,
        }
    }
    report.notes.iter().take(SHOWN).try_for_each(|note| writeln!(out, "note: {}", text::inline(note)))?;
    report.identity.filter(|_| report.ok).map_or(Ok(()), |identity| writeln!(out, "identity: {identity}"))?;
    report.unsettled.iter().try_for_each(|note| writeln!(out, "unsettled: {}", text::inline(note)))?;
    report.head.filter(|_| report.ok).map_or(Ok(()), |head| writeln!(out, "head: {head}"))
}

/// Verifies the ledger, showing progress, and reads only what was verified.
pub fn sound_reader(path: &Path) -> Result<VerifiedReader> {
    Ok(VerifiedReader::open(path, crate::progress::Meter::for_index())?)
}
