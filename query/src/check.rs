//! A gate for CI. What cannot be established does not pass.

use serde::Serialize;
use tapstone_adapters::model::Api;

use tapstone_core::operations::SOURCE;

use crate::{Entry, Error, Exchange, Filter, Outcome, Pattern, Reader};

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
    /// Only what the proxy saw counts as present.
    Observed,
}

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

/// How many there are of something wrong, and the first of them.
#[derive(Default)]
struct Offenders(u64, String);

#[derive(Default)]
struct Tally {
    exchanges: u64,
    last_seq: Option<u64>,
    calls: u64,
    tokens: u64,
    failed: Offenders,
    gaps: Offenders,
    other_models: Offenders,
    /// Sent to a model API, but open, cut off by a crash, or not kept.
    unread: Offenders,
    uncounted: Offenders,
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

impl Offenders {
    fn add(&mut self, applies: bool, describe: impl FnOnce() -> String) {
        self.0 += u64::from(applies);
        if applies && self.0 == 1 {
            self.1 = describe();
        }
    }

    fn complaint(&self, what: &str) -> Option<String> {
        (self.0 > 0).then(|| format!("{what}: {}, first {}", self.0, self.1))
    }
}

impl Tally {
    fn add(&mut self, exchange: &Exchange, allowed: &[&Pattern]) {
        let (id, is_call) = (&exchange.id.to_string()[..8], exchange.is_model_call());
        self.exchanges += 1;
        self.last_seq = Some(exchange.seq);
        self.calls += u64::from(is_call);
        self.tokens = [exchange.input_tokens, exchange.output_tokens]
            .into_iter()
            .flatten()
            .fold(self.tokens, u64::saturating_add);
        let why = exchange.failure.as_deref().unwrap_or(exchange.outcome.word());
        self.failed.add(exchange.outcome != Outcome::Complete, || format!("{id} ({why})"));
        let is_allowed =
            exchange.model.as_deref().is_some_and(|model| allowed.iter().any(|pattern| pattern.matches_model(model)));
        self.other_models
            .add(is_call && !is_allowed, || format!("{id} ({})", exchange.model.as_deref().unwrap_or("unnamed")));
        self.uncounted.add(is_call && exchange.lacks_counts(), || id.into());
        let is_to_model = exchange.method.as_deref().is_some_and(|method| Api::find(method, exchange.path()).is_some());
        let is_whole = exchange.outcome == Outcome::Complete && exchange.omitted.is_none();
        self.unread.add(is_to_model && exchange.kind.is_none() && !is_whole, || id.into());
    }

    fn judge(&self, assertion: &Assertion) -> Finding {
        let (calls, tokens, unread) = (self.calls, self.tokens, self.unread.complaint("calls that could not be read"));
        let (assertion, complaint, otherwise) = match *assertion {
            Assertion::MinCalls(least) => {
                ("min-calls", (calls < least).then(|| format!("{calls}, fewer than {least}")), calls.to_string())
            }
            Assertion::MaxCalls(most) => (
                "max-calls",
                (calls > most).then(|| format!("{calls}, more than {most}")).or(unread),
                calls.to_string(),
            ),
            Assertion::OnlyModels(_) => {
                ("only-model", self.other_models.complaint("calls to other models").or(unread), "no other".into())
            }
            Assertion::NoFailures => {
                ("no-failures", self.failed.complaint("exchanges failed or still open"), "none".into())
            }
            Assertion::Observed => (
                "observed",
                (self.exchanges == 0).then(|| "the proxy saw no exchange".into()),
                self.exchanges.to_string(),
            ),
            Assertion::NoGaps => ("no-gaps", self.gaps.complaint("gaps"), "none".into()),
            Assertion::MaxTokens(most) => {
                let uncounted = self
                    .uncounted
                    .complaint("calls with no token count (an OpenAI stream needs stream_options.include_usage)");
                (
                    "max-tokens",
                    (tokens > most).then(|| format!("{tokens}, more than {most}")).or(uncounted).or(unread),
                    tokens.to_string(),
                )
            }
        };
        Finding { assertion, passed: complaint.is_none(), detail: complaint.unwrap_or(otherwise) }
    }
}

impl Reader {
    /// The caller must have verified the ledger.
    pub fn check(&mut self, filter: &Filter, assertions: &[Assertion]) -> Result<Gate, Error> {
        let allowed = assertions
            .iter()
            .flat_map(|assertion| if let Assertion::OnlyModels(models) = assertion { &models[..] } else { &[] });
        let (allowed, mut tally) = (Vec::from_iter(allowed), Tally::default());
        self.each(filter, |_, entry| {
            match entry {
                Entry::Exchange(exchange) => tally.add(&exchange, &allowed),
                Entry::Gap(gap) => tally.gaps.add(true, || format!("from {} ({})", gap.time, gap.reason)),
                Entry::Run(_) | Entry::Event(_) => {}
            }
            Ok::<_, Error>(())
        })?;
        let counts_sources =
            !filter.picks_exchanges() && !assertions.iter().any(|assertion| matches!(assertion, Assertion::Observed));
        let mut sources = 0;
        for entry in self.non_exchanges()?.iter().filter(|entry| filter.covers(entry)) {
            if counts_sources && matches!(entry, Entry::Event(event) if event.operation == SOURCE.name) {
                sources += 1;
                tally.last_seq = tally.last_seq.max(Some(entry.seq()));
            }
            let Entry::Run(run) = entry else { continue };
            let is_dead = run.until.is_none() && self.unsettled_runs().contains(&(run.id, false));
            tally.gaps.add(is_dead, || format!("after run {}, which was interrupted", run.id));
        }
        let gate = match (tally.exchanges + sources, tally.gaps.0) {
            (0, 0) => Gate::new(State::Missing, "the ledger verifies, and nothing in it matches", None),
            (0, _) => Gate::new(
                State::Missing,
                "the ledger verifies, and nothing in it matches, but it has a gap there",
                None,
            ),
            _ => {
                let reason = format!(
                    "the ledger verifies; matching exchanges: {}, declared sources: {sources}",
                    tally.exchanges
                );
                Gate::new(State::Present, reason, tally.last_seq)
            }
        };
        Ok(Gate { assertions: assertions.iter().map(|assertion| tally.judge(assertion)).collect(), ..gate })
    }
}
