//! The warning `cache-miss`: finds input that a server read again although it had it cached, and why.
//!
//! The counts in two rows show a miss. The requests are read only to explain one, so healthy calls cost nothing.

use tapstone_adapters::{
    model::{Call, OllamaModel, is_private_origin},
    terminal::{duration, short_id},
};

use super::prefix::{self, FirstChange};
use crate::{
    Error,
    read::Reader,
    rows::{
        CacheTrace, Difference, Direction, Exchange, MissCause, Warning, WarningKind, unless_damaged, unless_erased,
    },
};

/// A miss is reported if it loses a twentieth of what was cached, and either this many tokens or this much time.
const MIN_LOST_TOKENS: u64 = 2000;
const MIN_LOST_MICROS: u64 = 1_000_000;
/// Less than this can be lost to the end of a template or to a cache's block size.
pub(super) const MIN_TOKENS: u64 = 64;
const MINUTE_MICROS: i64 = 60_000_000;
/// A prompt must take this many times as long as its new part should, before timing alone shows a miss.
const SURE_SLOWDOWN: f64 = 3.0;
const CALLS_SEARCHED: i64 = 256;
const MAX_BODY_BYTES: u64 = 64 << 20;

/// A call, and the call that it continues.
pub(super) struct Turns<'a> {
    pub earlier: &'a Exchange,
    pub later: &'a Exchange,
    /// The later request has all of the earlier one, going by their checksums.
    pub is_unchanged: bool,
    /// How long Ollama takes at most to read a token with this model, if that is known and the server was not busy.
    pub micros_per_token: Option<f64>,
}

pub(super) struct Miss {
    cause: MissCause,
    explanation: String,
    difference: Option<Difference>,
    caused_by: Option<Exchange>,
    lost: u64,
    is_estimate: bool,
}

fn asked_window(call: &Exchange) -> Option<u64> {
    call.notes.prompt.as_ref()?.asked_window
}

fn has_loaded(call: &Exchange) -> bool {
    call.load_micros >= Some(OllamaModel::MIN_LOAD_MICROS)
}

impl Exchange {
    /// Returns whether the server caches only up to the markers in a request.
    fn caches_at_markers(&self) -> bool {
        let is_such_api = self.api.as_deref().is_some_and(|api| !api.starts_with("openai."));
        self.cache_write_tokens.is_some_and(|written| written > 0 || is_such_api)
    }

    /// Returns how long the server took to read `lost` of the `read` tokens that it had to.
    fn time_for(&self, lost: u64, read: u64) -> Option<u64> {
        let until_first_token = self.first_token_micros.filter(|_| self.streamed && self.ran_on_ollama());
        let micros =
            self.prompt_micros.or(until_first_token.map(|it| it.saturating_sub(self.waited_micros.unwrap_or(0))))?;
        Some((micros as f64 * lost as f64 / read.max(lost).max(1) as f64) as u64)
    }

    /// Returns the trace of a call with this `frame` and the checksums of its `history`, after `earlier`.
    pub(super) fn cache_trace(&self, frame: u32, history: &[u32], earlier: Option<&Exchange>) -> CacheTrace {
        let before = earlier.and_then(|earlier| earlier.notes.cache).unwrap_or_default();
        let has_written = self.cache_write_tokens > Some(0);
        CacheTrace {
            frame,
            messages: history.len() as u32,
            history: history.last().copied().unwrap_or(0),
            has_hit: before.has_hit || self.cached_input_tokens > Some(0),
            lasts_an_hour: if has_written {
                self.notes.long_cache_write_tokens > Some(0)
            } else {
                before.lasts_an_hour
            },
        }
    }

    pub(super) fn add_miss(&mut self, miss: Miss) {
        let Miss { cause, explanation, difference, caused_by, lost, is_estimate } = miss;
        let input = self.input_tokens.unwrap_or(0);
        let read = match self.cached_input_tokens.filter(|_| !is_estimate) {
            Some(cached) => input.saturating_sub(cached),
            None => lost,
        };
        self.cache_miss = Some(cause);
        self.cache_lost_tokens = Some(lost);
        self.cache_lost_micros = self.time_for(lost, read);
        let about = if is_estimate { "an estimated " } else { "" };
        let time =
            self.cache_lost_micros.map(|micros| format!(", which took {}", duration(micros))).unwrap_or_default();
        let message =
            format!("The cache missed because {explanation}. The server read {about}{lost} tokens again{time}.");
        self.add_warnings([Warning {
            lost_tokens: Some(lost),
            difference: difference.map(Box::new),
            caused_by: Vec::from_iter(caused_by.map(|call| call.id)),
            ..Warning::new(WarningKind::CacheMiss, message)
        }]);
    }
}

impl Miss {
    fn new(cause: MissCause, explanation: String) -> Self {
        Self { cause, explanation, difference: None, caused_by: None, lost: 0, is_estimate: false }
    }

    fn of_change(FirstChange { cause, difference, .. }: FirstChange) -> Self {
        let Difference { place, before, after } = &difference;
        let quoted =
            |text: &str| if text.is_empty() { "absent".into() } else { format!("“{}”", text.replace('\n', "↵")) };
        let explanation = format!("{place} changed: it was {}, and is now {}", quoted(before), quoted(after));
        Self { difference: Some(difference), ..Self::new(cause, explanation) }
    }
}

impl Turns<'_> {
    fn has_hit(&self) -> bool {
        self.earlier.notes.cache.is_some_and(|trace| trace.has_hit)
    }

    fn idle_minutes(&self) -> i64 {
        self.later.time.0.saturating_sub(self.earlier.time.0) / MINUTE_MICROS
    }

    fn reusable(&self) -> Option<u64> {
        let Self { earlier, later, .. } = self;
        let cached = match earlier.caches_at_markers() {
            true => earlier.cached_input_tokens.unwrap_or(0).saturating_add(earlier.cache_write_tokens?),
            false => earlier.input_tokens?,
        };
        Some(cached.min(later.input_tokens?))
    }

    /// Returns the tokens that the server says it had cached. Gemini leaves out a zero, and some versions of Ollama
    /// always say zero.
    fn counted_as_cached(&self) -> Option<u64> {
        match self.later.cached_input_tokens {
            None if self.has_hit() && self.later.api.as_deref().is_some_and(|api| api.starts_with("gemini.")) => {
                Some(0)
            }
            Some(0) if self.later.ran_on_ollama() && !self.has_hit() && self.later.prompt_micros.is_none() => None,
            count => count,
        }
    }

    fn matters(&self, lost: u64, reusable: u64) -> bool {
        let new = self.later.input_tokens.unwrap_or(0).saturating_sub(reusable);
        let is_slow = self.later.time_for(lost, lost.saturating_add(new)) >= Some(MIN_LOST_MICROS);
        lost > reusable / 20 && (lost >= MIN_LOST_TOKENS || (lost >= MIN_TOKENS && is_slow))
    }

    pub fn find_miss(&self, reader: &mut Reader) -> Result<Option<Miss>, Error> {
        let Some(reusable) = self.reusable().filter(|reusable| self.matters(*reusable, *reusable)) else {
            return Ok(None);
        };
        let miss = match self.counted_as_cached().map(|cached| reusable.saturating_sub(cached)) {
            Some(lost) if self.matters(lost, reusable) => self.explain(reader)?.map(|miss| Miss { lost, ..miss }),
            None if self.later.ran_on_ollama() => self.estimate(reader, reusable)?,
            _ => None,
        };
        Ok(miss.filter(|miss| self.matters(miss.lost, reusable)))
    }

    /// Gives the first cause that holds of a miss that the counts show.
    fn explain(&self, reader: &mut Reader) -> Result<Option<Miss>, Error> {
        if let Some(miss) = self.emptied_cache(reader)? {
            return Ok(Some(miss));
        }
        if let Some(change) = self.change(reader, true)? {
            return Ok(Some(Miss::of_change(change)));
        }
        if let Some(miss) = self.eviction(reader)? {
            return Ok(Some(miss));
        }
        // A server that has never had a hit may have no cache.
        if !self.has_hit() && self.earlier.cache_write_tokens.unwrap_or(0) == 0 {
            return Ok(None);
        }
        Ok(Some(match self.idle_minutes() {
            idle @ 5.. if !self.later.caches_at_markers() && self.later.prompt_micros.is_none() => {
                Miss::new(MissCause::Expired, format!("it probably expired in the {idle} minutes since the last turn"))
            }
            _ => self.unknown(),
        }))
    }

    /// Finds a miss on an Ollama that gives no count, from what changed or else from the time that the prompt took.
    fn estimate(&self, reader: &mut Reader, reusable: u64) -> Result<Option<Miss>, Error> {
        if let Some(miss) = self.emptied_cache(reader)? {
            return Ok(Some(Miss { lost: reusable, is_estimate: true, ..miss }));
        }
        let new = self.later.input_tokens.unwrap_or(0).saturating_sub(reusable) as f64;
        let read = self.later.prompt_micros.zip(self.micros_per_token).map(|(micros, rate)| micros as f64 / rate);
        let by_timing = read.filter(|read| *read > SURE_SLOWDOWN * new).map(|read| ((read - new) as u64).min(reusable));
        let by_timing = by_timing.filter(|lost| *lost > reusable / 4 && self.matters(*lost, reusable));
        if let Some(change) = self.change(reader, by_timing.is_some())? {
            let lost = (reusable as f64 * (1.0 - change.kept_share)) as u64;
            return Ok(Some(Miss { lost, is_estimate: true, ..Miss::of_change(change) }));
        }
        let Some(lost) = by_timing else { return Ok(None) };
        Ok(Some(Miss { lost, is_estimate: true, ..self.eviction(reader)?.unwrap_or_else(|| self.unknown()) }))
    }

    fn unknown(&self) -> Miss {
        let has_reasoned = self.earlier.notes.prompt.as_ref().is_some_and(|prompt| prompt.size.has_reasoning());
        match self.later {
            later if later.has_lost_input() => Miss::new(
                MissCause::MessageChanged,
                "the window is too small, so the server dropped old messages and all that follows moved".into(),
            ),
            later if has_reasoned && later.asks() => Miss::new(
                MissCause::Unknown,
                "of something on the server, perhaps a template that drops earlier reasoning".into(),
            ),
            _ => Miss::new(MissCause::Unknown, "of something on the server: the request only grew".into()),
        }
    }

    /// Returns the causes that leave nothing cached, whatever the request holds.
    fn emptied_cache(&self, reader: &Reader) -> Result<Option<Miss>, Error> {
        let Self { earlier, later, .. } = self;
        if !is_same_model(earlier, later) || earlier.origin != later.origin {
            let name = |call: &Exchange| match earlier.origin == later.origin {
                true => call.model.clone().unwrap_or_default(),
                false => call.origin.clone().unwrap_or_default(),
            };
            return Ok(Some(Miss::new(
                MissCause::ModelChanged,
                format!("the conversation moved from {} to {}", name(earlier), name(later)),
            )));
        }
        let lifetime = if earlier.notes.cache.is_some_and(|trace| trace.lasts_an_hour) { 60 } else { 5 };
        let idle = self.idle_minutes();
        if earlier.caches_at_markers()
            && idle >= lifetime
            && later.cached_input_tokens.unwrap_or(0) < earlier.cached_input_tokens.unwrap_or(0).max(1)
        {
            let explanation = format!("it expired: it lasts {lifetime} minutes, and {idle} passed since the last turn");
            return Ok(Some(Miss::new(MissCause::Expired, explanation)));
        }
        if !later.ran_on_ollama() {
            return Ok(None);
        }
        let window = |call: &Exchange| asked_window(call).map_or("the default".into(), |window| window.to_string());
        let reloaded = |why: String, caused_by| {
            Some(Miss { caused_by, ..Miss::new(MissCause::Reloaded, format!("the model was loaded again, {why}")) })
        };
        if asked_window(earlier) != asked_window(later) {
            return Ok(reloaded(format!("as num_ctx went from {} to {}", window(earlier), window(later)), None));
        }
        let others = if later.seq > earlier.seq + 1 { self.calls_between(reader)? } else { Vec::new() };
        let has_other_window =
            |other: &&Exchange| is_same_model(other, later) && asked_window(other) != asked_window(later);
        if let Some(other) = others.iter().find(has_other_window) {
            return Ok(reloaded(
                format!("as {} asked for another num_ctx ({})", short_id(other.id), window(other)),
                Some(other.clone()),
            ));
        }
        // Finding a loaded model can be slow too, on a busy machine.
        let is_quick = |(micros, rate): (u64, f64)| {
            (micros as f64) < rate * later.input_tokens.unwrap_or(0) as f64 / SURE_SLOWDOWN
        };
        if !has_loaded(later) || later.prompt_micros.zip(self.micros_per_token).is_some_and(is_quick) {
            return Ok(None);
        }
        Ok(match others.into_iter().find(|other| has_loaded(other) && !is_same_model(other, later)) {
            Some(other) => reloaded(
                format!("after {} had loaded {}", short_id(other.id), other.model.as_deref().unwrap_or_default()),
                Some(other),
            ),

            None => reloaded(format!("{idle} minutes after the last turn; raise keep_alive"), None),
        })
    }

    fn eviction(&self, reader: &Reader) -> Result<Option<Miss>, Error> {
        let later = self.later;
        // A private server may be a gateway to a vendor, whose cache would have expired in a long pause.
        let may_evict = later.origin.as_deref().is_some_and(is_private_origin)
            && (later.prompt_micros.is_some() || self.idle_minutes() < 5);
        if later.caches_at_markers() || later.has_lost_input() || !(later.ran_on_ollama() || may_evict) {
            return Ok(None);
        }
        Ok(self.calls_between(reader)?.into_iter().find(|other| is_same_model(other, later)).map(|other| {
            let explanation = format!(
                "the call {} took its place on the server; send side calls to another model",
                short_id(other.id)
            );
            Miss { caused_by: Some(other), ..Miss::new(MissCause::Evicted, explanation) }
        }))
    }

    /// Returns the calls that the same server answered between the two turns, oldest first.
    fn calls_between(&self, reader: &Reader) -> Result<Vec<Exchange>, Error> {
        let sql = "SELECT seq FROM entry WHERE seq > ? AND seq < ? AND +is_exchange ORDER BY seq LIMIT ?";
        let mut calls =
            reader.index.exchanges(sql, [self.earlier.seq as i64, self.later.seq as i64, CALLS_SEARCHED])?;
        calls.retain(|call| call.is_model_call() && call.origin == self.later.origin && call.status == Some(200));
        Ok(calls)
    }

    /// Returns the first change between the requests. `is_sure` says that the cache is known to have missed, which
    /// makes it worth looking for what the checksums leave out.
    fn change(&self, reader: &mut Reader, is_sure: bool) -> Result<Option<FirstChange>, Error> {
        let may_mind_billing_line = !self.later.caches_at_markers()
            && self.later.app.as_deref().is_some_and(|app| app.starts_with("claude-cli"));
        if !self.is_unchanged || may_mind_billing_line {
            let (Some(earlier), Some(later)) = (whole_call(reader, self.earlier)?, whole_call(reader, self.later)?)
            else {
                return Ok(None);
            };
            let change = prefix::first_change(&earlier, &later);
            if let Some(change) =
                prefix::change_of_billing_line(&earlier, &later).filter(|_| may_mind_billing_line).or(change)
            {
                return Ok(Some(change));
            }
        }
        if !is_sure || !self.later.notes.offers_tools {
            return Ok(None);
        }
        let bodies = body(reader, self.earlier)?.zip(body(reader, self.later)?);
        Ok(bodies.and_then(|(earlier, later)| prefix::change_of_key_order(&earlier, &later)))
    }
}

fn is_same_model(a: &Exchange, b: &Exchange) -> bool {
    let name = |call: &'_ Exchange| call.model.as_deref().map(|model| model.trim_end_matches(":latest").to_lowercase());
    name(a) == name(b)
}

fn whole_call(reader: &mut Reader, exchange: &Exchange) -> Result<Option<Call>, Error> {
    let detail = reader.index.row_at(exchange.seq).and_then(|row| reader.read_unpriced_row(row))?;
    Ok(unless_damaged(reader.read_bodies_as_call(&detail))?.flatten().filter(|call| !call.messages.is_empty()))
}

fn body(reader: &mut Reader, exchange: &Exchange) -> Result<Option<Vec<u8>>, Error> {
    let detail = reader.index.row_at(exchange.seq).and_then(|row| reader.read_unpriced_row(row))?;
    let Some(request) = detail.message(Direction::Request) else { return Ok(None) };
    Ok(unless_damaged(unless_erased(reader.decoded(&request, MAX_BODY_BYTES)))?
        .flatten()
        .and_then(|body| body.whole().ok()))
}
