//! Counts what the assertions are about, and judges each assertion.

use std::collections::{BTreeMap, HashSet};

use tapstone_adapters::{
    model::{is_model_origin, is_package_host},
    terminal,
    terminal::short_id,
};

use super::{
    requirements::{Assertion, Finding, GateReport, Presence, Requirements},
    unread::{self, UnreadReason},
};
use crate::{
    Error,
    prices::{Prices, Unpriced},
    query::Leaks,
    read::Reader,
    rows::{Entry, Exchange, Filter, Match, Outcome, Usd},
};

/// The most origins that are tracked. Past this limit, no exchange is excused for going to a host that serves no model.
const MAX_ORIGINS: usize = 100_000;

/// How often one kind of problem occurred, and a description of the first case.
#[derive(Default)]
struct Violations {
    count: u64,
    first: String,
}

#[derive(Default)]
struct Counts {
    runs: u64,
    exchanges: u64,
    sources: u64,
    last_seq: Option<u64>,
    calls: u64,
    tokens: u64,
    cost: Usd,
    unpriced: Violations,
    truncated: Violations,
    /// Calls for which it is not known whether they lost input.
    unchecked: Violations,
    failed: Violations,
    gaps: Violations,
    /// The gaps in which whole exchanges were or may have been missed.
    blind_gaps: Violations,
    other_models: Violations,
    /// Exchanges that may hide model calls.
    unread: Violations,
    uncounted: Violations,
    secrets: Violations,
    /// Calls whose requests could not be searched for secrets.
    unsearched: Violations,
    /// Exchanges that count as unread only if their host turns out to serve models, by host and port.
    if_model_server: BTreeMap<String, Violations>,
    /// How many tunnels were passed over, by host and port.
    excused_tunnels: BTreeMap<String, u64>,
    /// The hosts and ports that were seen to serve models.
    model_origins: HashSet<String>,
}

pub(super) struct Tally<'a> {
    filter: &'a Filter,
    requirements: &'a Requirements,
    counts: Counts,
}

impl Violations {
    fn add(&mut self, description: String) {
        self.absorb(Self { count: 1, first: description });
    }

    fn absorb(&mut self, others: Self) {
        if self.count == 0 {
            self.first = others.first;
        }
        self.count += others.count;
    }

    fn complaint(&self, what: &str) -> Option<String> {
        (self.count > 0).then(|| format!("{what}: {}, first {}", self.count, self.first))
    }
}

fn named(exchange: &Exchange, remark: &str) -> String {
    format!("{} ({remark})", short_id(exchange.id))
}

/// Returns the origin without its scheme or `:443`, so that a tunnel and an HTTPS request to one host compare equal.
fn host_and_port(exchange: &Exchange) -> String {
    let origin = exchange.origin.as_deref().unwrap_or_default();
    let authority = origin.split_once("://").map_or(origin, |(_, authority)| authority);
    authority.strip_suffix(":443").unwrap_or(authority).into()
}

impl<'a> Tally<'a> {
    pub fn new(filter: &'a Filter, requirements: &'a Requirements) -> Self {
        Self { filter, requirements, counts: Counts::default() }
    }

    pub fn add_run(&mut self) {
        self.counts.runs += 1;
    }

    pub fn add_source(&mut self, seq: u64) {
        let wants_observed =
            self.requirements.assertions.iter().any(|assertion| matches!(assertion, Assertion::Observed));
        if !self.filter.picks_exchanges() && !wants_observed {
            self.counts.sources += 1;
            self.counts.last_seq = self.counts.last_seq.max(Some(seq));
        }
    }

    pub fn add_interruption(&mut self, description: String) {
        self.counts.gaps.add(description.clone());
        self.counts.blind_gaps.add(description);
    }

    pub fn add_leaks(&mut self, leaks: &Leaks) {
        for leak in &leaks.found {
            self.counts.secrets.add(named(&leak.first, &format!("{} {}", leak.secret.name(), leak.secret)));
        }
        if let Some((exchange, why)) = &leaks.first_unread {
            self.counts.unsearched.absorb(Violations { count: leaks.unread, first: named(exchange, why) });
        }
    }

    /// Counts an entry that lies in the filter's period and session.
    pub fn add(&mut self, reader: &mut Reader, entry: &Entry) -> Result<(), Error> {
        match entry {
            Entry::Exchange(exchange) => self.add_exchange(reader, entry, exchange)?,
            Entry::Gap(gap) => {
                let description = format!("from {} ({})", gap.time, gap.reason);
                if gap.exchanges != Some(0) {
                    self.counts.blind_gaps.add(description.clone());
                }
                self.counts.gaps.add(description);
            }
            Entry::Run(_) | Entry::Event(_) => {}
        }
        Ok(())
    }

    fn add_exchange(&mut self, reader: &mut Reader, entry: &Entry, exchange: &Exchange) -> Result<(), Error> {
        let matched = self.filter.judge(exchange, false);
        if matched == Match::Yes {
            self.add_match(exchange, reader.prices);
        }
        if !self.requirements.assertions.iter().any(Assertion::is_limit) {
            return Ok(());
        }
        if exchange.is_model_call() {
            if self.counts.model_origins.len() < MAX_ORIGINS {
                self.counts.model_origins.insert(host_and_port(exchange));
            }
            if matched == Match::Perhaps {
                self.counts.unread.add(named(exchange, "what the filter asks of it is not known"));
            }
            let was_cut = exchange.notes.traffic_failure.is_some() && !exchange.notes.client_left;
            let may_have_more = exchange.notes.has_unread_messages || was_cut || exchange.outcome == Outcome::Open;
            if exchange.socket_calls.is_some() && may_have_more {
                self.add_unread(exchange, UnreadReason::Socket);
            }
        } else if exchange.kind.is_none()
            && let Some(reason) = unread::of(reader, entry, exchange)?
        {
            self.add_unread(exchange, reason);
        }
        Ok(())
    }

    fn add_match(&mut self, exchange: &Exchange, prices: &Prices) {
        let counts = &mut self.counts;
        counts.exchanges += 1;
        counts.last_seq = Some(exchange.seq);
        if exchange.outcome != Outcome::Complete {
            counts.failed.add(named(
                exchange,
                exchange.failure.as_ref().map_or(exchange.outcome.word(), |failure| failure.word()),
            ));
        }
        if !exchange.is_model_call() {
            return;
        }
        let id = || short_id(exchange.id);
        if let Some(warning) = exchange.notes.warnings.iter().find(|found| found.warning.is_truncation()) {
            counts.truncated.add(named(exchange, &format!("{}: {}", warning.warning, warning.message)));
        } else if !exchange.notes.is_input_checked && exchange.status.is_none_or(|status| status < 400) {
            counts.unchecked.add(id());
        }
        for bill in exchange.bills() {
            counts.calls += 1;
            for tokens in [bill.usage.input, bill.usage.output].into_iter().flatten() {
                counts.tokens = counts.tokens.saturating_add(tokens);
            }
            let is_allowed = |model: &str| {
                self.requirements.assertions.iter().any(|assertion| {
                    matches!(assertion, Assertion::OnlyModels(allowed) if allowed.iter().any(|it| it.matches_model(model)))
                })
            };
            let asked = bill.model.as_deref().map_or(Some("unnamed"), |model| (!is_allowed(model)).then_some(model));
            if let Some(model) = asked.or(bill.other_models().find(|model| !is_allowed(model))) {
                counts.other_models.add(named(exchange, model));
            }
            if bill.may_be_undercounted() {
                counts.uncounted.add(id());
            }
            match prices.cost(exchange, &bill) {
                Ok(cost) => counts.cost = counts.cost + cost,
                Err(Unpriced::Local) => {}
                Err(why) => counts.unpriced.add(named(exchange, &why.to_string())),
            }
        }
    }

    fn add_unread(&mut self, exchange: &Exchange, reason: UnreadReason) {
        let is_believed = reason == UnreadReason::ClaimsReplay && self.requirements.allow_replayed;
        if is_believed || self.filter.judge(exchange, reason.hides_requests()) == Match::No {
            return;
        }
        let counts = &mut self.counts;
        let place = host_and_port(exchange);
        let description = named(exchange, &format!("to {place}: {}", reason.explanation()));
        let origin = exchange.origin.as_deref().unwrap_or_default();
        let is_vouched_for = self.requirements.no_model_at.iter().any(|host| host.matches_origin(origin));
        let is_excused = match reason {
            UnreadReason::ClaimsReplay => false,
            UnreadReason::Tunnel => is_vouched_for || is_package_host(origin),
            UnreadReason::UnknownPath => is_vouched_for || !is_model_origin(origin),
            _ => is_vouched_for,
        };
        if is_excused && counts.if_model_server.len() < MAX_ORIGINS {
            if reason == UnreadReason::Tunnel {
                *counts.excused_tunnels.entry(place.clone()).or_default() += 1;
            }
            return counts.if_model_server.entry(place).or_default().add(description);
        }
        // An error from a model would have counted as a failed call, had the exchange been parsed as a call.
        let may_have_failed =
            reason == UnreadReason::ClaimsReplay || exchange.status.is_some_and(|status| status >= 400);
        if may_have_failed && exchange.outcome == Outcome::Complete {
            counts.failed.add(description.clone());
        }
        counts.unread.add(description);
    }

    /// `subject` names what was verified.
    pub fn conclude(mut self, subject: &str) -> GateReport {
        let counts = &mut self.counts;
        for origin in &counts.model_origins {
            if let Some(exchanges) = counts.if_model_server.remove(origin) {
                counts.unread.absorb(exchanges);
            }
        }
        let mut gate = if counts.exchanges + counts.sources > 0 {
            let Counts { exchanges, sources, .. } = counts;
            let reason = format!("{subject} verifies; matching exchanges: {exchanges}, declared sources: {sources}");
            GateReport::new(Presence::Present, reason, counts.last_seq)
        } else {
            let caveat = if counts.gaps.count > 0 { ", but it has a gap there" } else { "" };
            GateReport::new(Presence::Missing, format!("{subject} verifies, and nothing in it matches{caveat}"), None)
        };
        let found = [(counts.exchanges, "exchange"), (counts.sources, "declared source")];
        let found =
            found.into_iter().filter(|(number, _)| *number > 0).map(|(number, thing)| terminal::count(number, thing));
        gate.summary = Some(match (gate.state, counts.gaps.count) {
            (Presence::Present, _) => {
                format!("Found {}, and {subject} is intact.", Vec::from_iter(found).join(" and "))
            }
            (_, 0) => format!("Nothing matches, and {subject} is intact."),
            _ => format!("Nothing matches, and {subject} is intact, but it has a gap there."),
        });
        gate.assertions = self.requirements.assertions.iter().map(|assertion| self.counts.judge(assertion)).collect();
        gate
    }
}

impl Counts {
    /// Returns why no limit can be shown to hold, if the ledger may be missing calls.
    fn blind_spot(&self) -> Option<String> {
        let was_off = self.runs == 0 && self.exchanges == 0;
        let never_recorded = was_off.then(|| "no run was recording in this period and session".into());
        (self.unread.complaint("calls that could not be read"))
            .or(self.blind_gaps.complaint("gaps that may hide calls"))
            .or(never_recorded)
    }

    /// Returns the note about uncounted tunnels that is added to a limit that holds.
    fn caveat(&self) -> String {
        let count: u64 = self.excused_tunnels.values().sum();
        match self.excused_tunnels.keys().next() {
            Some(host) => format!("; not counted: {count} unread to hosts that serve no model, such as {host}"),
            None => String::new(),
        }
    }

    fn judge(&self, assertion: &Assertion) -> Finding {
        let Self { calls, tokens, .. } = *self;
        let above = |count: u64, most: u64| (count > most).then(|| format!("{count}, more than {most}"));
        let limit = |name, complaint: Option<String>, found: String| {
            finding(name, complaint.or(self.blind_spot()), found + &self.caveat())
        };
        match *assertion {
            Assertion::MinCalls(least) => {
                let complaint = (calls < least).then(|| format!("{calls}, fewer than {least}"));
                finding("min-calls", complaint, calls.to_string())
            }
            Assertion::MaxCalls(most) => limit("max-calls", above(calls, most), calls.to_string()),
            Assertion::OnlyModels(_) => {
                limit("only-model", self.other_models.complaint("calls to other models"), "no other".into())
            }
            Assertion::MaxTokens(most) => {
                let what = "calls with no token count (an OpenAI stream needs stream_options.include_usage)";
                limit("max-tokens", above(tokens, most).or(self.uncounted.complaint(what)), tokens.to_string())
            }
            Assertion::NoSecrets(_) => {
                let found = self.secrets.complaint("secrets sent, which `tapstone search --secrets` lists");
                let unsearched = self.unsearched.complaint("requests that could not be searched");
                limit("no-secrets", found.or(unsearched), "none found".into())
            }
            Assertion::MaxCost(most) => {
                let cost = self.cost;
                let is_above = (cost > most).then(|| format!("{cost}, more than {most}"));
                let what = "calls with no price or no token count (see --prices and [[price]])";
                limit("max-cost", is_above.or(self.unpriced.complaint(what)), cost.to_string())
            }
            Assertion::NoTruncation => {
                let what = "calls of which it cannot be told (that takes the request, a token count, and for a long prompt num_ctx or --ask-ollama)";
                let complaint = self.truncated.complaint("calls that lost input").or(self.unchecked.complaint(what));
                limit("no-truncation", complaint, format!("no sign of it; calls looked at: {calls}"))
            }
            Assertion::NoFailures => {
                finding("no-failures", self.failed.complaint("exchanges failed or still open"), "none".into())
            }
            Assertion::NoGaps => finding("no-gaps", self.gaps.complaint("gaps"), "none".into()),
            Assertion::Observed => {
                let complaint = (self.exchanges == 0).then(|| "the proxy saw no exchange".into());
                finding("observed", complaint, self.exchanges.to_string())
            }
        }
    }
}

fn finding(assertion: &'static str, complaint: Option<String>, otherwise: String) -> Finding {
    Finding { assertion, passed: complaint.is_none(), detail: complaint.unwrap_or(otherwise) }
}
