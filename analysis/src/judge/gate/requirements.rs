//! What a gate is asked to establish, and the forms of its answer.

use serde::Serialize;
use strum::IntoStaticStr;
use tapstone_adapters::secrets::Scanner;

use crate::rows::{Pattern, Usd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[serde(rename_all = "UPPERCASE")]
pub enum Presence {
    Present,
    Missing,
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Assertion {
    MinCalls(u64),
    MaxCalls(u64),
    OnlyModels(Vec<Pattern>),
    NoFailures,
    NoGaps,
    MaxTokens(u64),
    /// The calls cost at most this much at the reader's prices, with a price for every call.
    MaxCost(Usd),
    /// Every call is shown to have kept all of its input.
    NoTruncation,
    /// Only what the proxy saw counts as present.
    Observed,
    NoSecrets(Scanner),
}

/// What the gate requires of a ledger.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub assertions: Vec<Assertion>,
    /// Believe an answer that says that it is a replay, and so no model's.
    pub allow_replayed: bool,
    /// The hosts at which the user vouches that no model runs.
    pub no_model_at: Vec<Pattern>,
    /// Something must match, as with provtrail's `--enforce`.
    pub enforce: bool,
}

/// What the gate found.
#[derive(Clone, Debug, Serialize)]
pub struct GateReport {
    pub state: Presence,
    pub reason: String,
    /// What was verified and found, in plain words. Only tapstone's own evidence has this.
    #[serde(skip)]
    pub summary: Option<String>,
    /// The `seq` of one record that matches.
    pub matched_seq: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The name of the assertion's flag.
    pub assertion: &'static str,
    pub passed: bool,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Each assertion was checked, and holds.
    Passed,
    Failed,
    /// Nothing was asserted, so the state is the whole answer.
    Reported,
    /// Nothing was asserted, but something had to match and nothing does.
    NothingMatches,
}

impl Assertion {
    /// Returns whether a model call that could not be parsed could break the assertion.
    pub(super) fn is_limit(&self) -> bool {
        !matches!(self, Self::MinCalls(_) | Self::NoGaps | Self::Observed)
    }
}

impl Presence {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl GateReport {
    pub fn new(state: Presence, reason: impl ToString, matched_seq: Option<u64>) -> Self {
        Self { state, reason: reason.to_string(), matched_seq, summary: None, assertions: Vec::new() }
    }
}

impl Requirements {
    pub fn verdict(&self, gate: &GateReport) -> Verdict {
        if self.assertions.is_empty() {
            let is_missed = self.enforce && gate.state == Presence::Missing;
            return if is_missed { Verdict::NothingMatches } else { Verdict::Reported };
        }
        let held = gate.assertions.iter().filter(|finding| finding.passed).count();
        if self.accepts(gate.state) && held == self.assertions.len() { Verdict::Passed } else { Verdict::Failed }
    }

    /// Returns whether assertions can pass in this state. An empty ledger would pass every "no ..." assertion, so it is
    /// accepted only if an assertion expects zero calls.
    pub fn accepts(&self, state: Presence) -> bool {
        let expects_none = |assertion: &Assertion| matches!(assertion, Assertion::MinCalls(0) | Assertion::MaxCalls(0));
        match state {
            Presence::Present => true,
            Presence::Missing => !self.enforce && self.assertions.iter().any(expects_none),
            Presence::Unknown => false,
        }
    }
}
