//! `tapstone check`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use tapstone_adapters::terminal;
use tapstone_analysis::{
    Assertion, BadFilter, GateReport, Pattern, Presence, Requirements, Usd, Verdict, VerifiedReader,
};
use tapstone_config::Settings;

use crate::{
    exit::{self, Result},
    flags::{Filters, SecretFlags},
    invocation, open,
    progress::Meter,
};

const ASSERTIONS: &str = "Assertions (with any of these, exit 1 unless all hold and something matched)";

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, or a plain provtrail file [default: as --ledger]
    path: Option<PathBuf>,
    /// Exit 2 if nothing matches, as provtrail does
    #[arg(long)]
    enforce: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// The proxy saw an exchange; declared sources do not count
    #[arg(long, help_heading = ASSERTIONS)]
    observed: bool,
    /// At least N model calls
    #[arg(long, value_name = "N", help_heading = ASSERTIONS)]
    min_calls: Option<u64>,
    /// At most N model calls
    #[arg(long, value_name = "N", help_heading = ASSERTIONS)]
    max_calls: Option<u64>,
    /// No calls to other models than these; * matches anything
    #[arg(long, value_name = "NAME", alias = "only-models", value_delimiter = ',', help_heading = ASSERTIONS)]
    only_model: Vec<Pattern>,
    /// No exchange failed or is still open
    #[arg(long, help_heading = ASSERTIONS)]
    no_failures: bool,
    /// No gap, and no interrupted run
    #[arg(long, help_heading = ASSERTIONS)]
    no_gaps: bool,
    /// At most N tokens in and out, cached and thinking ones included, and a count for every call
    #[arg(long, value_name = "N", help_heading = ASSERTIONS)]
    max_tokens: Option<u64>,
    /// No key or password of a known shape was sent, and every request could be searched
    #[arg(long, help_heading = ASSERTIONS)]
    no_secrets: bool,
    #[command(flatten)]
    secrets: SecretFlags,
    /// At most so many US dollars, and a price for every call
    #[arg(long, value_name = "USD", help_heading = ASSERTIONS)]
    max_cost: Option<Usd>,
    /// Every prompt is shown to have fitted its window
    #[arg(long, help_heading = ASSERTIONS)]
    no_truncation: bool,
    /// No model runs at this host, so its unread traffic breaks no limit; * matches anything
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = ASSERTIONS)]
    no_model_at: Vec<Pattern>,
    /// Believe an answer that says it came from `tapstone replay`, and count it as no model call
    #[arg(long, help_heading = ASSERTIONS)]
    allow_replayed: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let assertions = [
        args.observed.then_some(Assertion::Observed),
        args.min_calls.map(Assertion::MinCalls),
        args.max_calls.map(Assertion::MaxCalls),
        (!args.only_model.is_empty()).then(|| Assertion::OnlyModels(args.only_model.clone())),
        args.no_failures.then_some(Assertion::NoFailures),
        args.no_gaps.then_some(Assertion::NoGaps),
        args.max_tokens.map(Assertion::MaxTokens),
        args.secrets.scanner("--no-secrets", args.no_secrets)?.map(Assertion::NoSecrets),
        args.max_cost.map(Assertion::MaxCost),
        args.no_truncation.then_some(Assertion::NoTruncation),
    ];
    let requirements = Requirements {
        assertions: assertions.into_iter().flatten().collect(),
        allow_replayed: args.allow_replayed,
        no_model_at: args.no_model_at.clone(),
        enforce: args.enforce,
    };

    let gate = evaluate(settings, args, &requirements)?;
    let verdict = requirements.verdict(&gate);
    // provtrail's scripts expect exit code 0 for `UNKNOWN`, but they use only provtrail's files and program name.
    let path = args.path.as_ref().unwrap_or(&settings.ledger);
    let is_tapstone_evidence = tapstone_verify::Kind::of(path).is_some() || path.join("events").is_dir();
    let is_unsound = gate.state == Presence::Unknown
        && is_tapstone_evidence
        && !invocation::is_provtrail()
        && args.filters.parse().is_ok();
    let code = exit::verdict(matches!(verdict, Verdict::Passed | Verdict::Reported) && !is_unsound, |out| {
        if args.json { terminal::json(out, &gate) } else { print(out, &gate, verdict, is_unsound) }
    })?;
    Ok(if verdict == Verdict::NothingMatches { ExitCode::from(2) } else { code })
}

/// Evaluates the requirements. Only wrong usage is an error: any other problem makes the state `UNKNOWN`.
fn evaluate(settings: &Settings, args: &Args, requirements: &Requirements) -> Result<GateReport> {
    let unknown = |error: &dyn ToString| GateReport::new(Presence::Unknown, error.to_string(), None);
    let path = args.path.as_ref().unwrap_or(&settings.ledger);
    let has_assertions = !requirements.assertions.is_empty();
    if let Some(file) = open::provtrail_file(Some(path)) {
        let (times, filter) = args.filters.with_times_apart()?;
        return Ok(
            GateReport::of_provtrail_file(&file, times, &filter, requirements).unwrap_or_else(|error| unknown(&error))
        );
    }
    // Without assertions, `check` acts as provtrail's does, whose scripts expect `UNKNOWN` for an unreadable time.
    if let (Err(refusal @ BadFilter::Time(_)), false) = (args.filters.parse(), has_assertions) {
        return Ok(unknown(&refusal));
    }
    let filter = args.filters.read()?;
    let gate = VerifiedReader::open_for(path, &filter, Meter::for_index())
        .and_then(|mut reader| reader.gate(&filter, requirements));
    Ok(gate.unwrap_or_else(|error| unknown(&error)))
}

/// Prints the result. For provtrail's files and under its name, the last line is as provtrail prints it.
fn print(out: &mut dyn Write, gate: &GateReport, verdict: Verdict, is_unsound: bool) -> io::Result<()> {
    let assertions = terminal::count(gate.assertions.len() as u64, "assertion");
    let failures = gate.assertions.iter().filter(|finding| !finding.passed).count();
    match (verdict, gate.state) {
        (Verdict::Passed, _) => writeln!(out, "PASS: {assertions}")?,
        (Verdict::Failed, Presence::Unknown) => writeln!(out, "FAIL: the ledger could not be checked")?,
        (Verdict::Failed, _) if failures == 0 => writeln!(out, "FAIL: nothing matches")?,
        (Verdict::Failed, _) => writeln!(out, "FAIL: {failures} of {assertions}")?,
        _ => {}
    }
    for finding in &gate.assertions {
        let outcome = if finding.passed { "pass" } else { "FAIL" };
        writeln!(out, "  {outcome}  {}: {}", finding.assertion, terminal::inline(&finding.detail))?;
    }
    match gate.summary.as_ref().filter(|_| !invocation::is_provtrail()) {
        Some(summary) => writeln!(out, "{summary}"),
        None if is_unsound => writeln!(out, "Cannot tell: {}", terminal::inline(&gate.reason)),
        None => writeln!(out, "{}: {}", gate.state.word(), terminal::inline(&gate.reason)),
    }
}
