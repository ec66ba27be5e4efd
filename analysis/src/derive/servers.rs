//! What is known of each model on each Ollama: its weights, its window, and how it counts tokens.
//!
//! An answer of `/api/ps` is a *sighting*. It holds for the calls before and after it, as far as the next sign of a load.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tapstone_adapters::model::Loaded;
use tapstone_core::Micros;

use super::{
    lost::{Case, Judgement, Seen},
    warnings::{self, Before},
};
use crate::{
    Error,
    index::{self, Index},
    rows::{Exchange, fingerprint::Fingerprint, size::Gauge},
};

const MOST_UNSIGHTED: usize = 256;
/// So many doubtful calls are judged again, each after so many of the calls that follow it.
const MOST_DOUBTFUL: usize = 16;
const MOST_RETRIALS: u8 = 48;
const MOST_HELD: usize = 256;
/// A server takes at least this long, in microseconds, to put another model in the place of one.
const SWAP: i64 = 20_000;
/// Ollama unloads a model that has been idle for five minutes, unless it is told otherwise.
const IDLE: i64 = 300_000_000;
/// For so long a name is taken to stand for the digest that it was last listed with.
const NAME_HOLDS: i64 = 3_600_000_000;

/// The states that one turn at the index has touched.
#[derive(Default)]
pub(super) struct Servers {
    models: HashMap<u64, Model>,
    origins: HashMap<u64, Origin>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Origin {
    /// When a model was last pulled, created, copied or deleted there.
    changed: Option<Micros>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Model {
    /// A call or a list has shown that Ollama serves it.
    is_ollama: bool,
    /// The latest sighting, unless a load has followed it.
    loaded: Option<(Micros, Weights)>,
    /// The digest that its name last stood for.
    named: Option<(Micros, String)>,
    /// The window of the calls that name none.
    usual_window: Option<u64>,
    unsighted: Vec<Unsighted>,
    doubtful: Vec<Doubtful>,
    before: Option<Before>,
    seen: Seen,
    gauge: Gauge,
}

#[derive(Clone, Serialize, Deserialize)]
struct Weights {
    digest: Option<String>,
    window: Option<u64>,
    gpu_percent: Option<u8>,
}

/// A call that waits for a sighting between two times.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Unsighted {
    seq: u64,
    ended: i64,
    from: i64,
    until: i64,
}

/// A call that may have lost input, of a kind of text whose rates were not known well enough.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Doubtful {
    seq: u64,
    retrials: u8,
}

fn origin_key(origin: Option<&str>) -> u64 {
    Fingerprint::of("origin", origin.unwrap_or_default()).0
}

fn model_key(origin: Option<&str>, name: &str) -> u64 {
    Fingerprint::of(origin.unwrap_or_default(), &name.trim_end_matches(":latest").to_lowercase()).0
}

fn held<'a, T: Default + serde::de::DeserializeOwned>(
    states: &'a mut HashMap<u64, T>,
    index: &Index,
    key: u64,
) -> Result<&'a mut T, Error> {
    Ok(match states.entry(key) {
        std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
        std::collections::hash_map::Entry::Vacant(new) => {
            new.insert(index.values("SELECT value FROM server WHERE key = ?", [key as i64])?.pop().unwrap_or_default())
        }
    })
}

impl Servers {
    /// Writes the states to the index, and forgets them.
    pub fn write(&mut self, index: &Index) -> Result<(), Error> {
        let models = self.models.drain().map(|(key, model)| (key, index::encode(&model)));
        let origins = self.origins.drain().map(|(key, origin)| (key, index::encode(&origin)));
        let sql = "INSERT INTO server VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        for (key, value) in models.chain(origins) {
            index.db.prepare_cached(sql)?.execute(rusqlite::params![key as i64, value])?;
        }
        Ok(())
    }

    fn origin(&mut self, index: &Index, origin: Option<&str>) -> Result<&mut Origin, Error> {
        if self.models.len() + self.origins.len() > MOST_HELD {
            self.write(index)?;
        }
        held(&mut self.origins, index, origin_key(origin))
    }

    /// Whether the exchange's model has been seen to be served by Ollama there, as it has if `shows_it`.
    pub fn is_ollama(&mut self, index: &Index, exchange: &Exchange, shows_it: bool) -> Result<bool, Error> {
        let key = model_key(exchange.origin.as_deref(), exchange.model.as_deref().unwrap_or_default());
        self.origin(index, exchange.origin.as_deref())?;
        let model = held(&mut self.models, index, key)?;
        model.is_ollama |= shows_it;
        Ok(model.is_ollama)
    }

    pub fn note_change(&mut self, index: &Index, exchange: &Exchange) -> Result<(), Error> {
        self.origin(index, exchange.origin.as_deref())?.changed = Some(exchange.ended());
        Ok(())
    }

    /// Takes in a list of the models that are loaded, or of those that are installed.
    pub fn sight(
        &mut self,
        index: &Index,
        origin: Option<&str>,
        time: Micros,
        models: Vec<Loaded>,
        are_loaded: bool,
    ) -> Result<(), Error> {
        self.origin(index, origin)?;
        for Loaded { name, digest, window, gpu_percent, .. } in models {
            let model = held(&mut self.models, index, model_key(origin, &name))?;
            model.is_ollama = true;
            model.named = digest.clone().map(|digest| (time, digest));
            if !are_loaded {
                continue;
            }
            let weights = Weights { digest, window, gpu_percent };
            let is_loading = model.unsighted.iter().any(|call| call.from > time.0);
            for call in std::mem::take(&mut model.unsighted) {
                if call.from > time.0 {
                    model.unsighted.push(call);
                } else if time.0 <= call.until {
                    let mut row = index.row_at(call.seq)?;
                    row.exchange_mut().into_iter().for_each(|exchange| model.give_weights(exchange, &weights));
                    index.put_reading(&row)?;
                }
            }
            model.loaded = Some((time, weights)).filter(|_| !is_loading);
        }
        Ok(())
    }

    /// Fills in an ended call's weights, and its warnings about lost input and about loading.
    pub fn add_call(&mut self, index: &Index, exchange: &mut Exchange) -> Result<(), Error> {
        let changed = self.origin(index, exchange.origin.as_deref())?.changed;
        let name = exchange.model.clone().unwrap_or_default();
        let model = held(&mut self.models, index, model_key(exchange.origin.as_deref(), &name))?;
        let asked_window = exchange.notes.prompt.as_ref().and_then(|prompt| prompt.asked_window);
        let ended = exchange.ended().0;
        let loaded_at = exchange.time.0.saturating_add_unsigned(exchange.load_micros.unwrap_or(0)).min(ended);
        let was_idle = |since: i64| exchange.load_micros.is_none() && exchange.time.0.saturating_sub(since) > IDLE;
        let last_seen = model.loaded.as_ref().map(|(time, _)| time.0).max(model.before.map(|before| before.ended.0));
        let may_have_loaded = exchange.load_micros >= Some(Loaded::SHORTEST_LOAD_MICROS)
            || model.before.is_some_and(|before| before.asked_window != asked_window)
            || last_seen.is_some_and(was_idle);
        let is_outdated = |time: &Micros| Some(*time) < changed;
        model.loaded.take_if(|(time, _)| is_outdated(time) || (may_have_loaded && time.0 < loaded_at));
        model.named.take_if(|(time, _)| is_outdated(time) || exchange.time.0.saturating_sub(time.0) > NAME_HOLDS);
        let was_changed = |call: &Unsighted| changed.is_some_and(|changed| changed.0 > call.ended);
        for earlier in &mut model.unsighted {
            if (may_have_loaded && earlier.ended < loaded_at) || was_changed(earlier) {
                earlier.until = earlier.until.min(exchange.time.0.max(earlier.ended).saturating_add(SWAP));
            }
        }

        match model.loaded.clone() {
            Some((_, weights)) => model.give_weights(exchange, &weights),
            None => {
                exchange.model_digest = model.named.as_ref().map(|(_, digest)| digest.clone());
                exchange.context_window = asked_window.or(model.usual_window);
                model.unsighted.retain(|earlier| earlier.seq != exchange.seq);
                // A call that loaded nothing shares the load of the one before, whose sighting may still be on its way.
                let same_load = model.unsighted.last().filter(|earlier| !may_have_loaded && !was_changed(earlier));
                let from = same_load.map_or(loaded_at, |earlier| earlier.from);
                model.unsighted.drain(..model.unsighted.len().saturating_sub(MOST_UNSIGHTED - 1));
                let until = ended.saturating_add(IDLE);
                model.unsighted.push(Unsighted { seq: exchange.seq, ended, from, until });
                model.judge(exchange);
            }
        }
        let is_doubtful = model.learn(exchange);
        model.judge_doubtful(index, exchange.seq)?;
        if is_doubtful {
            model.doubtful.drain(..model.doubtful.len().saturating_sub(MOST_DOUBTFUL - 1));
            model.doubtful.push(Doubtful { seq: exchange.seq, retrials: 0 });
        }
        exchange.add_warnings(model.before.and_then(|before| warnings::of_loading(exchange, asked_window, before)));
        model.before = Some(Before::after(model.before, exchange, asked_window));
        Ok(())
    }
}

impl Model {
    fn give_weights(&mut self, exchange: &mut Exchange, weights: &Weights) {
        let asked_window = exchange.notes.prompt.as_ref().and_then(|prompt| prompt.asked_window);
        // A count above the window shows that the sighting is of another load.
        let is_chat = exchange.notes.prompt.as_ref().is_some_and(|prompt| !prompt.is_embedding);
        let window = weights.window.filter(|window| !is_chat || Some(*window) >= exchange.input_tokens);
        exchange.model_digest = weights.digest.clone();
        exchange.gpu_percent = weights.gpu_percent;
        if let Some(prompt) = &mut exchange.notes.prompt {
            prompt.is_ollama = true;
        }
        exchange.context_window = window.into_iter().chain(asked_window).min();
        if asked_window.is_none() {
            self.usual_window = window;
        }
        self.judge(exchange);
    }

    fn case<'a>(&'a self, exchange: &'a Exchange) -> Option<Case<'a>> {
        let prompt = exchange.notes.prompt.as_ref()?;
        let is_within = |window: &u64| prompt.is_embedding || Some(*window) >= exchange.input_tokens;
        let seen = match prompt.asked_window {
            None => Seen { filled: self.seen.filled.filter(is_within), ..self.seen },
            Some(_) => Seen::default(),
        };
        Some(Case {
            prompt,
            counted: exchange.input_tokens,
            generated: exchange.output_tokens.unwrap_or(0),
            window: exchange.context_window.filter(is_within),
            gauge: &self.gauge,
            seen,
            is_native: exchange.api.as_deref().is_some_and(|api| api.starts_with("ollama.")),
        })
    }

    fn judge(&mut self, exchange: &mut Exchange) {
        let Some(Judgement { warnings, is_judged, tokens, filled, .. }) = self.case(exchange).map(|case| case.judge())
        else {
            return;
        };
        exchange.remove_warnings(|kind| kind.is_truncation());
        exchange.add_warnings(warnings);
        exchange.notes.is_input_checked = is_judged;
        exchange.context_window = filled.or(exchange.context_window);
        if let Some(prompt) = &mut exchange.notes.prompt {
            prompt.tokens = tokens;
            if prompt.asked_window.is_none() {
                self.seen.filled = filled.or(self.seen.filled);
            }
        }
    }

    /// Judges earlier calls again by what has been learnt since, but for the one at `current`.
    fn judge_doubtful(&mut self, index: &Index, current: u64) -> Result<(), Error> {
        for Doubtful { seq, retrials } in std::mem::take(&mut self.doubtful) {
            let mut row = index.row_at(seq)?;
            let Some(exchange) = row.exchange_mut().filter(|_| seq != current) else { continue };
            let judgement = self.case(exchange).map(|case| case.judge()).unwrap_or_default();
            if !judgement.warnings.is_empty() || judgement.is_judged != exchange.notes.is_input_checked {
                self.judge(exchange);
                index.put_reading(&row)?;
            }
            if judgement.is_doubtful && retrials < MOST_RETRIALS {
                self.doubtful.push(Doubtful { seq, retrials: retrials + 1 });
            }
        }
        Ok(())
    }

    /// Returns whether the call is doubtful.
    fn learn(&mut self, exchange: &Exchange) -> bool {
        let Some(case) = self.case(exchange) else { return false };
        let judgement = case.judge();
        let lesson = case.lesson(&judgement);
        let Some(prompt) = &exchange.notes.prompt else { return false };
        let is_one_prompt = !prompt.is_embedding || prompt.size.message_count() == 1;
        if let Some(counted) = exchange.input_tokens.filter(|_| prompt.asked_window.is_none() && is_one_prompt) {
            if counted > self.seen.largest.0 {
                let estimate = self.gauge.estimate(prompt.core).tokens as u64;
                self.seen.largest = (counted, estimate.max(counted));
            }
            self.seen.filled.take_if(|window| counted > *window);
            self.usual_window.take_if(|window| counted > *window);
        }
        if let Some(lesson) = lesson {
            self.gauge.learn(lesson);
        }
        judgement.is_doubtful
    }
}
