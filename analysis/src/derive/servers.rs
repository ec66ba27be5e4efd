//! Tracks each model on each Ollama server: its digest, its window, and how it counts tokens.
//!
//! An answer from `/api/ps` is a *load report*. It applies to the calls before and after it, as far as the nearest sign
//! that the model was loaded again.

use std::collections::{HashMap, hash_map};

use rusqlite::params;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tapstone_adapters::model::{OllamaModel, is_ollama_api};
use tapstone_core::Micros;

use super::{
    queue::Queue,
    truncation::{Judgement, TruncationCheck, WindowEvidence},
    warnings::{self, EarlierCalls},
};
use crate::{
    Error,
    index::{self, Index},
    rows::{Exchange, Fingerprint, TokenEstimator},
};

const MAX_UNREPORTED: usize = 256;
/// The most uncertain calls that wait to be checked again, and the most later calls after which each is checked.
const MAX_UNCERTAIN: usize = 16;
const MAX_RECHECKS: u8 = 48;
const MAX_STATES_IN_MEMORY: usize = 256;
/// The least time that a server takes to replace one model with another.
const MIN_SWAP_MICROS: i64 = 20_000;
/// Ollama unloads a model that has been idle for five minutes, unless it is told otherwise.
const IDLE_MICROS: i64 = 300_000_000;
/// How long a model's name is assumed to stand for the digest that it was last listed with.
const NAME_VALID_MICROS: i64 = 3_600_000_000;

/// The states of the models and servers that the current transaction has touched.
#[derive(Default)]
pub(super) struct ServerStates {
    models: HashMap<u64, ModelState>,
    origins: HashMap<u64, OriginState>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct OriginState {
    /// When a model was last pulled, created, copied or deleted on the server.
    changed: Option<Micros>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ModelState {
    /// A call or a list has shown that Ollama serves the model.
    is_ollama: bool,
    /// The latest load report, unless the model has been loaded again since.
    loaded: Option<(Micros, LoadReport)>,
    /// The digest that the model's name last stood for.
    named: Option<(Micros, String)>,
    /// The window of the calls that name no window.
    usual_window: Option<u64>,
    unreported: Vec<UnreportedCall>,
    uncertain: Vec<UncertainCall>,
    before: Option<EarlierCalls>,
    seen: WindowEvidence,
    estimator: TokenEstimator,
    queue: Queue,
    /// The largest window that the model can have.
    max_window: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct LoadReport {
    digest: Option<String>,
    window: Option<u64>,
    gpu_percent: Option<u8>,
}

/// A call that waits for a load report dated between `from` and `until`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct UnreportedCall {
    seq: u64,
    ended: i64,
    from: i64,
    until: i64,
}

/// A call that may have lost input, but whose token estimate was too rough to tell.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct UncertainCall {
    seq: u64,
    rechecks: u8,
}

fn origin_key(origin: Option<&str>) -> u64 {
    Fingerprint::of("origin", origin.unwrap_or_default()).0
}

fn model_key(origin: Option<&str>, name: &str) -> u64 {
    Fingerprint::of(origin.unwrap_or_default(), &name.trim_end_matches(":latest").to_lowercase()).0
}

fn load_state<'a, T: Default + DeserializeOwned>(
    states: &'a mut HashMap<u64, T>,
    index: &Index,
    key: u64,
) -> Result<&'a mut T, Error> {
    Ok(match states.entry(key) {
        hash_map::Entry::Occupied(known) => known.into_mut(),
        hash_map::Entry::Vacant(new) => {
            new.insert(index.values("SELECT value FROM server WHERE key = ?", [key as i64])?.pop().unwrap_or_default())
        }
    })
}

impl ServerStates {
    /// Writes the states to the index, and forgets them.
    pub fn write(&mut self, index: &Index) -> Result<(), Error> {
        let models = self.models.drain().map(|(key, model)| (key, index::encode(&model)));
        let origins = self.origins.drain().map(|(key, origin)| (key, index::encode(&origin)));
        let sql = "INSERT INTO server VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        for (key, value) in models.chain(origins) {
            index.execute(sql, params![key as i64, value])?;
        }
        Ok(())
    }

    fn origin(&mut self, index: &Index, origin: Option<&str>) -> Result<&mut OriginState, Error> {
        if self.models.len() + self.origins.len() > MAX_STATES_IN_MEMORY {
            self.write(index)?;
        }
        load_state(&mut self.origins, index, origin_key(origin))
    }

    /// Returns whether Ollama is known to serve the exchange's model at its origin. `shows_it` adds this call as proof.
    pub fn is_ollama(&mut self, index: &Index, exchange: &Exchange, shows_it: bool) -> Result<bool, Error> {
        let model = self.model(index, exchange)?;
        model.is_ollama |= shows_it;
        Ok(model.is_ollama)
    }

    fn model(&mut self, index: &Index, exchange: &Exchange) -> Result<&mut ModelState, Error> {
        self.origin(index, exchange.origin.as_deref())?;
        load_state(
            &mut self.models,
            index,
            model_key(exchange.origin.as_deref(), exchange.model.as_deref().unwrap_or_default()),
        )
    }

    pub fn queue(&mut self, index: &Index, exchange: &Exchange) -> Result<&mut Queue, Error> {
        Ok(&mut self.model(index, exchange)?.queue)
    }

    pub fn note_max_window(&mut self, index: &Index, exchange: &Exchange, window: u64) -> Result<(), Error> {
        self.model(index, exchange).map(|model| model.max_window = Some(window))
    }

    pub fn note_change(&mut self, index: &Index, exchange: &Exchange) -> Result<(), Error> {
        self.origin(index, exchange.origin.as_deref())?.changed = Some(exchange.ended());
        Ok(())
    }

    /// Notes a list of the models that are loaded or, if `are_loaded` is false, installed.
    pub fn add_model_list(
        &mut self,
        index: &Index,
        origin: Option<&str>,
        time: Micros,
        models: Vec<OllamaModel>,
        are_loaded: bool,
    ) -> Result<(), Error> {
        self.origin(index, origin)?;
        for OllamaModel { name, digest, window, gpu_percent, .. } in models {
            let model = load_state(&mut self.models, index, model_key(origin, &name))?;
            model.is_ollama = true;
            model.named = digest.clone().map(|digest| (time, digest));
            if !are_loaded {
                continue;
            }
            let report = LoadReport { digest, window, gpu_percent };
            let is_loading = model.unreported.iter().any(|call| call.from > time.0);
            for call in std::mem::take(&mut model.unreported) {
                if call.from > time.0 {
                    model.unreported.push(call);
                } else if time.0 <= call.until {
                    let mut row = index.row_at(call.seq)?;
                    if let Some(exchange) = row.exchange_mut() {
                        model.apply_report(exchange, &report);
                    }
                    index.put_derived(&row)?;
                }
            }
            model.loaded = Some((time, report)).filter(|_| !is_loading);
        }
        Ok(())
    }

    /// Fills in an ended call's digest, window and GPU share, and its warnings about lost input and about loading.
    pub fn add_call(&mut self, index: &Index, exchange: &mut Exchange) -> Result<(), Error> {
        let changed = self.origin(index, exchange.origin.as_deref())?.changed;
        let name = exchange.model.clone().unwrap_or_default();
        let model = load_state(&mut self.models, index, model_key(exchange.origin.as_deref(), &name))?;
        let asked_window = exchange.notes.prompt.as_ref().and_then(|prompt| prompt.asked_window);
        let ended = exchange.ended().0;
        let loaded_at = exchange.time.0.saturating_add_unsigned(exchange.load_micros.unwrap_or(0)).min(ended);
        let was_idle =
            |since: i64| exchange.load_micros.is_none() && exchange.time.0.saturating_sub(since) > IDLE_MICROS;
        let last_seen = model.loaded.as_ref().map(|(time, _)| time.0).max(model.before.map(|before| before.ended.0));
        let may_have_loaded = exchange.load_micros >= Some(OllamaModel::MIN_LOAD_MICROS)
            || model.before.is_some_and(|before| before.asked_window != asked_window)
            || last_seen.is_some_and(was_idle);
        let is_outdated = |time: &Micros| Some(*time) < changed;
        model.loaded.take_if(|(time, _)| is_outdated(time) || (may_have_loaded && time.0 < loaded_at));
        model
            .named
            .take_if(|(time, _)| is_outdated(time) || exchange.time.0.saturating_sub(time.0) > NAME_VALID_MICROS);
        let was_changed = |call: &UnreportedCall| changed.is_some_and(|changed| changed.0 > call.ended);
        for earlier in &mut model.unreported {
            if (may_have_loaded && earlier.ended < loaded_at) || was_changed(earlier) {
                earlier.until = earlier.until.min(exchange.time.0.max(earlier.ended).saturating_add(MIN_SWAP_MICROS));
            }
        }

        match model.loaded.clone() {
            Some((_, report)) => model.apply_report(exchange, &report),
            None => {
                exchange.model_digest = model.named.as_ref().map(|(_, digest)| digest.clone());
                exchange.context_window = asked_window.or(model.usual_window);
                model.unreported.retain(|earlier| earlier.seq != exchange.seq);
                // A call that loaded nothing shares the previous call's load, whose report may still be on its way.
                let same_load = model.unreported.last().filter(|earlier| !may_have_loaded && !was_changed(earlier));
                let from = same_load.map_or(loaded_at, |earlier| earlier.from);
                model.unreported.drain(..model.unreported.len().saturating_sub(MAX_UNREPORTED - 1));
                let until = ended.saturating_add(IDLE_MICROS);
                model.unreported.push(UnreportedCall { seq: exchange.seq, ended, from, until });
                model.judge(exchange);
            }
        }
        let is_uncertain = model.learn(exchange);
        model.recheck_uncertain(index, exchange.seq)?;
        if is_uncertain {
            model.uncertain.drain(..model.uncertain.len().saturating_sub(MAX_UNCERTAIN - 1));
            model.uncertain.push(UncertainCall { seq: exchange.seq, rechecks: 0 });
        }
        exchange.add_warnings(model.before.and_then(|before| warnings::of_loading(exchange, asked_window, before)));
        model.before = Some(EarlierCalls::after(model.before, exchange, asked_window));
        Ok(())
    }
}

impl ModelState {
    fn apply_report(&mut self, exchange: &mut Exchange, report: &LoadReport) {
        let asked_window = exchange.notes.prompt.as_ref().and_then(|prompt| prompt.asked_window);
        // A count above the window shows that the report is about another load.
        let is_chat = exchange.notes.prompt.as_ref().is_some_and(|prompt| !prompt.is_embedding);
        let window = report.window.filter(|window| !is_chat || Some(*window) >= exchange.input_tokens);
        exchange.model_digest = report.digest.clone();
        exchange.gpu_percent = report.gpu_percent;
        if let Some(prompt) = &mut exchange.notes.prompt {
            prompt.is_ollama = true;
        }
        exchange.context_window = window.into_iter().chain(asked_window).min();
        // Ollama gives less than was asked for only if the model has no more.
        self.max_window = window.filter(|window| Some(*window) < asked_window).or(self.max_window);
        if asked_window.is_none() {
            self.usual_window = window;
        }
        self.judge(exchange);
    }

    fn check<'a>(&'a self, exchange: &'a Exchange) -> Option<TruncationCheck<'a>> {
        let prompt = exchange.notes.prompt.as_ref()?;
        let is_within = |window: &u64| prompt.is_embedding || Some(*window) >= exchange.input_tokens;
        let seen = match prompt.asked_window {
            None => WindowEvidence { filled: self.seen.filled.filter(is_within), ..self.seen },
            Some(_) => WindowEvidence::default(),
        };
        Some(TruncationCheck {
            prompt,
            counted: exchange.input_tokens,
            generated: exchange.output_tokens.unwrap_or(0),
            window: exchange.context_window.filter(is_within),
            estimator: &self.estimator,
            seen,
            max_window: self.max_window,
            is_native: exchange.api.as_deref().is_some_and(is_ollama_api),
        })
    }

    fn judge(&mut self, exchange: &mut Exchange) {
        let Some(Judgement { warnings, is_judged, tokens, filled, .. }) =
            self.check(exchange).map(|check| check.judge())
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

    /// Checks the uncertain calls again with what has been learnt since, except for the call at `current`.
    fn recheck_uncertain(&mut self, index: &Index, current: u64) -> Result<(), Error> {
        for UncertainCall { seq, rechecks } in std::mem::take(&mut self.uncertain) {
            let mut row = index.row_at(seq)?;
            let Some(exchange) = row.exchange_mut().filter(|_| seq != current) else { continue };
            let judgement = self.check(exchange).map(|check| check.judge()).unwrap_or_default();
            if !judgement.warnings.is_empty() || judgement.is_judged != exchange.notes.is_input_checked {
                self.judge(exchange);
                index.put_derived(&row)?;
            }
            if judgement.is_uncertain && rechecks < MAX_RECHECKS {
                self.uncertain.push(UncertainCall { seq, rechecks: rechecks + 1 });
            }
        }
        Ok(())
    }

    /// Learns the model's window and token rates from a call. Returns whether the call is uncertain.
    fn learn(&mut self, exchange: &Exchange) -> bool {
        let Some(check) = self.check(exchange) else { return false };
        let judgement = check.judge();
        let sample = check.sample(&judgement);
        let Some(prompt) = &exchange.notes.prompt else { return false };
        let is_one_prompt = !prompt.is_embedding || prompt.size.message_count() == 1;
        if let Some(counted) = exchange.input_tokens.filter(|_| prompt.asked_window.is_none() && is_one_prompt) {
            if counted > self.seen.largest.0 {
                let estimate = self.estimator.estimate(prompt.core).tokens as u64;
                self.seen.largest = (counted, estimate.max(counted));
            }
            self.seen.filled.take_if(|window| counted > *window);
            self.usual_window.take_if(|window| counted > *window);
        }
        if let Some(sample) = sample {
            self.estimator.learn(sample);
        }
        judgement.is_uncertain
    }
}
