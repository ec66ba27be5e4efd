//! Totals and speeds of model calls. Token counts are as the servers declared them.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;

use crate::{
    Error,
    prices::Unpriced,
    read::{EntryCursor, Reader},
    rows::{Bill, CacheTotals, Entry, Exchange, Filter, Outcome, Usd, WarningKind, app_name},
};

/// Tokens that arrive within a shorter time than this show the network's pace and not the model's.
const MIN_MEASURED_MICROS: u64 = 20_000;
/// A higher rate than this also shows the network's pace and not the model's.
const MAX_TOKENS_PER_SECOND: f64 = 10_000.0;
/// The shortest time from which a speed is computed when the server reports the time itself.
const MIN_REPORTED_MICROS: u64 = 1_000;

#[derive(Clone, Debug)]
pub enum Grouping {
    /// Two digests under one name are two groups.
    Model,
    Day(TimeZone),
    Hour(TimeZone),
    Host,
    Session,
    User,
    App,
    Client,
    Conversation,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Stats {
    #[serde(flatten)]
    pub total: Group,
    pub groups: Vec<Group>,
    /// How many exchanges ran no model.
    pub other_exchanges: u64,
    pub gaps: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Group {
    /// The group's values, joined by ` / ` if there are several.
    pub name: Option<String>,
    /// The value for each thing that the calls are grouped by.
    pub keys: Vec<Option<String>>,
    pub model_digest: Option<String>,
    pub calls: u64,
    pub failures: u64,
    /// How many of the failures are calls that the client broke off.
    pub stopped: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    /// Calls that the token totals leave out, because their server gave no count.
    pub calls_without_counts: u64,
    /// The cost of the calls that could be priced.
    pub cost_usd: Option<Usd>,
    pub unpriced_calls: u64,
    /// Calls to local models, which are neither priced nor unpriced.
    pub local_calls: u64,
    #[serde(flatten)]
    pub cache: CacheTotals,
    /// How many calls have each warning.
    pub warnings: BTreeMap<WarningKind, u64>,
    /// Sums of the times that the servers report.
    pub waited_micros: Option<u64>,
    pub load_micros: Option<u64>,
    pub prompt_micros: Option<u64>,
    pub generation_micros: Option<u64>,
    /// The time to the first token and the speed, over the calls that succeeded.
    pub first_token_micros: Option<Percentiles>,
    pub tokens_per_second: Option<Percentiles>,
    #[serde(skip)]
    samples: [Vec<f64>; 2],
}

/// A median and a 95th percentile. Both are taken by nearest rank, so each is a value that was measured.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    pub median: f64,
    pub p95: f64,
}

impl Grouping {
    fn key(&self, call: &Exchange, bill: &Bill) -> Option<String> {
        match self {
            Self::Model => bill.model.as_deref().map(|model| model.trim_end_matches(":latest").into()),
            Self::Day(zone) => Some(zone.to_datetime(call.time.timestamp()).date().to_string()),
            Self::Hour(zone) => Some(zone.to_datetime(call.time.timestamp()).strftime("%Y-%m-%d %H:00").to_string()),
            Self::Host => {
                call.origin.as_deref().map(|origin| origin.split_once("://").map_or(origin, |(_, host)| host).into())
            }
            Self::Session => call.session.clone(),
            Self::User => call.user.clone(),
            Self::App => call.app.as_deref().map(|app| app_name(app).into()),
            Self::Client => call.client.clone(),
            Self::Conversation => call.conversation.map(|id| id.to_string()),
        }
    }
}

impl Exchange {
    /// Returns the speed of generation, by the server's own timing if it gives one. Otherwise a stream's speed is taken
    /// after its first token, so that loading and the prompt do not count. `None` if the time is too short to tell.
    pub fn tokens_per_second(&self) -> Option<f64> {
        let tokens = self.output_tokens.filter(|_| self.socket_calls.is_none() && !self.notes.was_polled)?;
        let rate = |tokens: u64, micros: u64| tokens as f64 * 1e6 / micros as f64;
        if let Some(micros) = self.generation_micros {
            return (tokens > 1 && micros >= MIN_REPORTED_MICROS).then(|| rate(tokens, micros));
        }
        // Hidden reasoning happens before the first token, so a call with reasoning is timed from its start.
        let (tokens, micros) = match self.streamed && self.reasoning_tokens.unwrap_or(0) == 0 {
            true => (tokens.checked_sub(1)?, self.duration_micros?.checked_sub(self.first_token_micros?)?),
            false => (tokens, self.duration_micros?.saturating_sub(self.waited_micros.unwrap_or(0))),
        };
        (tokens > 0 && micros >= MIN_MEASURED_MICROS)
            .then(|| rate(tokens, micros))
            .filter(|rate| *rate <= MAX_TOKENS_PER_SECOND)
    }
}

impl Group {
    fn add_bill(&mut self, call: &Exchange, bill: &Bill, cost: &Result<Usd, Unpriced>) {
        let has_failed = bill.has_failed && call.outcome != Outcome::Open;
        self.calls += 1;
        self.failures += u64::from(has_failed);
        self.stopped += u64::from(has_failed && call.was_stopped());
        for (total, count) in [
            (&mut self.input_tokens, bill.usage.input),
            (&mut self.output_tokens, bill.usage.output),
            (&mut self.cached_input_tokens, bill.usage.cached),
            (&mut self.cache_write_tokens, bill.usage.written),
            (&mut self.reasoning_tokens, bill.usage.reasoning),
        ] {
            *total = total.saturating_add(count.unwrap_or(0));
        }
        self.calls_without_counts += u64::from(bill.lacks_counts());
        match cost {
            Ok(cost) => self.cost_usd = Some(self.cost_usd.unwrap_or_default() + *cost),
            Err(why) if why.is_local() => self.local_calls += 1,
            Err(_) => self.unpriced_calls += 1,
        }
    }

    fn add_times_and_warnings(&mut self, call: &Exchange) {
        for (total, micros) in [
            (&mut self.waited_micros, call.waited_micros),
            (&mut self.load_micros, call.load_micros),
            (&mut self.prompt_micros, call.prompt_micros),
            (&mut self.generation_micros, call.generation_micros),
        ] {
            *total = total.iter().copied().chain(micros).reduce(u64::saturating_add);
        }
        call.add_to(&mut self.cache);
        for warning in &call.warnings {
            *self.warnings.entry(*warning).or_default() += 1;
        }
        if call.outcome == Outcome::Complete && call.socket_calls.is_none() {
            self.samples[0].extend(call.first_token_micros.map(|micros| micros as f64));
            self.samples[1].extend(call.tokens_per_second());
        }
    }

    fn finish(mut self, (keys, model_digest): (Vec<Option<String>>, Option<String>)) -> Self {
        let names = Vec::from_iter(keys.iter().map(|key| key.as_deref().unwrap_or("(none)")));
        let name = keys.iter().any(Option::is_some).then(|| names.join(" / "));
        let [first_token_micros, tokens_per_second] = std::mem::take(&mut self.samples).map(|mut samples| {
            samples.sort_unstable_by(f64::total_cmp);
            let rank = |percent: usize| samples.get((samples.len() * percent).div_ceil(100).checked_sub(1)?).copied();
            Some(Percentiles { median: rank(50)?, p95: rank(95)? })
        });
        Self { name, keys, model_digest, first_token_micros, tokens_per_second, ..self }
    }
}

pub fn stats(reader: &mut Reader, filter: &Filter, by: &[Grouping]) -> Result<Stats, Error> {
    let mut stats = Stats::default();
    let mut groups = BTreeMap::<_, Group>::new();
    let mut entries = EntryCursor::new(filter);
    while let Some(entry) = entries.next(reader)? {
        let Entry::Exchange(call) = entry else {
            stats.gaps += 1;
            continue;
        };
        stats.other_exchanges += u64::from(!call.is_model_call());
        for (place, bill) in call.bills().iter().enumerate() {
            let cost = call
                .cost_usd
                .filter(|_| call.socket_calls.is_none())
                .map_or_else(|| reader.prices.cost(&call, bill), Ok);
            let digest = call.model_digest.clone().filter(|_| by.iter().any(|by| matches!(by, Grouping::Model)));
            let key = (Vec::from_iter(by.iter().map(|by| by.key(&call, bill))), digest);
            for group in [groups.entry(key).or_default(), &mut stats.total] {
                group.add_bill(&call, bill, &cost);
                if place == 0 {
                    group.add_times_and_warnings(&call);
                }
            }
        }
    }
    let groups = groups.into_iter().map(|(key, group)| group.finish(key)).collect();
    Ok(Stats { total: stats.total.finish(Default::default()), groups, ..stats })
}
