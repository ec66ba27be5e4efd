//! `tapstone check`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use tapstone_config::Settings;
use tapstone_query::{Assertion, Gate, Pattern, Period, State};

use crate::{
    agents::plain,
    exit::{self, Result},
    inspect::Filters,
    text,
};

const ASSERTIONS: &str = "Assertions (with any of these, exit 1 unless all hold and something matched)";

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, or a plain provtrail file [default: as --ledger]
    path: Option<PathBuf>,
    /// Exit 2 if the state is MISSING, as provtrail does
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
    /// At most N tokens in and out, and a count for every call. Cached or thinking tokens listed apart are not added
    #[arg(long, value_name = "N", help_heading = ASSERTIONS)]
    max_tokens: Option<u64>,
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
    ];
    let assertions: Vec<Assertion> = assertions.into_iter().flatten().collect();
    let gate = judge(args.path.as_ref().unwrap_or(&settings.ledger), args, &assertions);
    let gate = gate.unwrap_or_else(|error| Gate::new(State::Unknown, error, None));

    // An empty record passes every "no ..." assertion, so it has to be asked for.
    let may_be_empty = args.min_calls == Some(0) || args.max_calls == Some(0);
    let is_known = gate.state == State::Present || (gate.state == State::Missing && may_be_empty && !args.enforce);
    let passed = assertions.is_empty() || (is_known && gate.assertions.iter().all(|finding| finding.passed));
    let code = exit::verdict(passed, |out| {
        if args.json { text::json(out, &gate) } else { print(out, &gate, assertions.is_empty() || is_known) }
    })?;
    Ok(if assertions.is_empty() && args.enforce && gate.state == State::Missing { ExitCode::from(2) } else { code })
}

fn judge(path: &Path, args: &Args, assertions: &[Assertion]) -> Result<Gate> {
    if let Some(file) = plain::at(Some(path)) {
        return plain::check(
            &file,
            args.filters.times(),
            &args.filters.within(Default::default()),
            !assertions.is_empty(),
        );
    }
    let [since, until] = args.filters.times();
    let filter = args.filters.within(Period::parse(since, until, &jiff::ZonedDateTime::now()).map_err(exit::Usage)?);
    Ok(super::verify::sound_reader(path)?.check(&filter, assertions)?)
}

fn print(out: &mut dyn Write, gate: &Gate, is_known: bool) -> io::Result<()> {
    writeln!(out, "{}: {}", gate.state.word(), text::inline(&gate.reason))?;
    if !is_known {
        writeln!(out, "  FAIL  state: an assertion needs PRESENT")?;
    }
    gate.assertions.iter().try_for_each(|finding| {
        writeln!(
            out,
            "  {}  {}: {}",
            if finding.passed { "pass" } else { "FAIL" },
            finding.assertion,
            text::inline(&finding.detail)
        )
    })
}
