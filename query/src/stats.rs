//! Totals and speeds of model calls. Token counts are as the servers declared them.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;

use crate::{Entry, Error, Exchange, Filter, Outcome, Reader};

#[derive(Clone, Debug)]
pub enum GroupBy {
    Model,
    Day(TimeZone),
    Session,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    #[serde(flatten)]
    pub total: Group,
    pub groups: Vec<Group>,
    /// Those that ran no model.
    pub other_exchanges: u64,
    pub gaps: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    pub name: Option<String>,
    pub calls: u64,
    pub failures: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Calls that the token totals leave out, because their server gave no count.
    pub calls_without_counts: u64,
    /// Of the calls that succeeded.
    pub first_token_micros: Option<Spread>,
    pub tokens_per_second: Option<Spread>,
    #[serde(skip)]
    samples: [Vec<f64>; 2],
}

/// By nearest rank, so each is a value that was measured.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub median: f64,
    pub p95: f64,
}

impl Exchange {
    /// A stream's speed is taken after its first token, so that loading and the prompt do not count.
    pub fn tokens_per_second(&self) -> Option<f64> {
        let (tokens, micros) = match self.streamed {
            true => (self.output_tokens?.checked_sub(1)?, self.duration_micros?.checked_sub(self.first_token_micros?)?),
            false => (self.output_tokens?, self.duration_micros?),
        };
        (tokens > 0 && micros > 0).then(|| tokens as f64 * 1e6 / micros as f64)
    }

    /// A model may have run, and nobody said on how many tokens.
    pub(crate) fn lacks_counts(&self) -> bool {
        let only_loaded = matches!(self.finish_reason.as_deref(), Some("load" | "unload"));
        self.input_tokens.is_none()
            && self.output_tokens.is_none()
            && self.status.is_none_or(|status| status < 400)
            && !only_loaded
    }
}

impl Group {
    fn add(&mut self, call: &Exchange) {
        self.calls += 1;
        self.failures += u64::from(call.outcome == Outcome::Failed);
        self.input_tokens = self.input_tokens.saturating_add(call.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(call.output_tokens.unwrap_or(0));
        self.calls_without_counts += u64::from(call.lacks_counts());
        if call.outcome == Outcome::Complete {
            self.samples[0].extend(call.first_token_micros.map(|micros| micros as f64));
            self.samples[1].extend(call.tokens_per_second());
        }
    }

    fn finish(mut self, name: Option<String>) -> Self {
        let [first_token_micros, tokens_per_second] = std::mem::take(&mut self.samples).map(|mut samples| {
            samples.sort_unstable_by(f64::total_cmp);
            let rank = |percent: usize| samples.get((samples.len() * percent).div_ceil(100).checked_sub(1)?).copied();
            Some(Spread { median: rank(50)?, p95: rank(95)? })
        });
        Self { name, first_token_micros, tokens_per_second, ..self }
    }
}

impl Reader {
    pub fn stats(&mut self, filter: &Filter, by: &GroupBy) -> Result<Stats, Error> {
        let (mut stats, mut groups) = (Stats::default(), BTreeMap::<Option<String>, Group>::new());
        self.each(filter, |_, entry| {
            match entry {
                Entry::Exchange(call) if call.is_model_call() => {
                    let name = match by {
                        GroupBy::Model => call.model.as_deref().map(|model| model.trim_end_matches(":latest").into()),
                        GroupBy::Day(zone) => Some(zone.to_datetime(call.time.timestamp()).date().to_string()),
                        GroupBy::Session => call.session.clone(),
                    };
                    groups.entry(name).or_default().add(&call);
                    stats.total.add(&call);
                }
                Entry::Exchange(_) => stats.other_exchanges += 1,
                _ => stats.gaps += 1,
            }
            Ok::<_, Error>(())
        })?;
        let groups = groups.into_iter().map(|(name, group)| group.finish(name)).collect();
        Ok(Stats { total: stats.total.finish(None), groups, ..stats })
    }
}
