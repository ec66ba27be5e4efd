//! A gate for CI. It passes only what it has established.

mod doubt;
mod tally;

use serde::Serialize;
use tapstone_adapters::secrets::Scanner;
use tapstone_core::event::{Source, Typed};
use tapstone_verify::Verdict as Coverage;

use self::tally::Tally;
use crate::{Entry, Error, Filter, Pattern, Usd, VerifiedReader};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Present,
    Missing,
    Unknown,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Assertion {
    MinCalls(u64),
    MaxCalls(u64),
    OnlyModels(Vec<Pattern>),
    NoFailures,
    NoGaps,
    MaxTokens(u64),
    /// At the reader's prices, with a price for every call.
    MaxCost(Usd),
    /// No call lost input, and none is in doubt.
    NoTruncation,
    /// Only what the proxy saw counts as present.
    Observed,
    NoSecrets(Scanner),
}

/// What is asked of the record.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Demands {
    pub assertions: Vec<Assertion>,
    /// Believe an answer that says that it is a replay, and so no model's.
    pub allow_replayed: bool,
    /// Something must match, as with provtrail's `--enforce`.
    pub enforce: bool,
}

/// What was found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Gate {
    pub state: State,
    pub reason: String,
    /// Of one record that matches.
    pub matched_seq: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// As its flag is named.
    pub assertion: &'static str,
    pub passed: bool,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Each assertion was checked, and holds.
    Passed,
    Failed,
    /// Nothing was asserted, so the state is the whole answer.
    Reported,
    /// Nothing was asserted, but something had to match and nothing does.
    NothingMatches,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Present => "PRESENT",
            Self::Missing => "MISSING",
            Self::Unknown => "UNKNOWN",
        }
    }
}

impl Gate {
    pub fn new(state: State, reason: impl ToString, matched_seq: Option<u64>) -> Self {
        Self { state, reason: reason.to_string(), matched_seq, assertions: Vec::new() }
    }
}

impl Demands {
    pub fn verdict(&self, gate: &Gate) -> Verdict {
        if self.assertions.is_empty() {
            let is_missed = self.enforce && gate.state == State::Missing;
            return if is_missed { Verdict::NothingMatches } else { Verdict::Reported };
        }
        let held = gate.assertions.iter().filter(|finding| finding.passed).count();
        if self.accepts(gate.state) && held == self.assertions.len() { Verdict::Passed } else { Verdict::Failed }
    }

    /// Whether assertions can pass in this state. An empty record passes every "no ...", so it has to be asked for.
    pub fn accepts(&self, state: State) -> bool {
        let expects_none = |assertion: &Assertion| matches!(assertion, Assertion::MinCalls(0) | Assertion::MaxCalls(0));
        match state {
            State::Present => true,
            State::Missing => !self.enforce && self.assertions.iter().any(expects_none),
            State::Unknown => false,
        }
    }
}

impl VerifiedReader {
    pub fn gate(&mut self, filter: &Filter, demands: &Demands) -> Result<Gate, Error> {
        self.read_calls()?;
        let mut tally = Tally::new(filter, demands);
        // What could not be read has no model or path to be chosen by, so the tally applies the rest of the filter.
        self.each(&filter.period_and_session(), |reader, entry| tally.add(reader, &entry))?;

        let others = self.non_exchanges()?;
        for entry in others.iter().filter(|entry| filter.covers(entry)) {
            match entry {
                Entry::Event(event) if event.operation == Source::OPERATION => tally.add_source(event.seq),
                Entry::Run(_) => tally.add_run(),
                _ => {}
            }
        }
        for interruption in self.interruptions(&others, filter) {
            tally.add_interruption(interruption);
        }
        for assertion in &demands.assertions {
            if let Assertion::NoSecrets(scanner) = assertion {
                tally.add_leaks(&self.leaks(scanner, filter)?);
            }
        }
        Ok(tally.conclude())
    }

    /// Each writer that died and whose gap is not declared yet, if it may bear on what `filter` chooses.
    fn interruptions(&self, entries: &[Entry], filter: &Filter) -> Vec<String> {
        let markers = self.unsettled_runs();
        // Another writer may have recovered a run since the verification, in records that we do not see.
        let verifier_found_one = self.verified().report().dimensions.coverage == Coverage::Unknown;
        let mut found = Vec::new();
        let mut is_explained = false;
        for entry in entries {
            let Entry::Run(run) = entry else { continue };
            let marker = markers.iter().find(|(id, _)| *id == run.id);
            let is_dead = marker.map_or(verifier_found_one, |(_, is_alive)| !is_alive);
            if run.until.is_none() && is_dead {
                is_explained = true;
                found.extend(filter.covers(entry).then(|| format!("after run {}, which was interrupted", run.id)));
            }
        }
        // Nothing says when such a writer ran, or in which session.
        for (id, is_alive) in markers {
            if !is_alive && entries.iter().all(|entry| entry.id() != Some(*id)) {
                is_explained = true;
                found.push(format!("of run {id}, which was interrupted and has no records"));
            }
        }
        if verifier_found_one && !is_explained {
            found.push("of a run that is unsettled; see `tapstone verify`".into());
        }
        found
    }
}
