//! What calls cost, at the user's own prices. A call that cannot be priced has no cost, which is not a cost of zero.

use std::{
    collections::HashMap,
    ops::Add,
    sync::{LazyLock, OnceLock},
};

use serde_json::{Map, Value};
use tapstone_adapters::model::Call;
use tapstone_core::event::CallKind;

use crate::{
    Exchange, Outcome, Pattern, WarningKind,
    money::{Bill, Usd},
};

/// LiteLLM puts a provider before some names. Each is told by a word in the host or in the name of the API.
const PROVIDERS: &[(&str, &str)] = &[
    ("azure", "azure"),
    ("aiplatform", "vertex_ai"),
    ("vertex", "vertex_ai"),
    ("gemini", "gemini"),
    ("generativelanguage", "gemini"),
    ("bedrock", "bedrock"),
    ("openrouter", "openrouter"),
    ("groq", "groq"),
    ("mistral", "mistral"),
    ("deepseek", "deepseek"),
    ("together", "together_ai"),
    ("fireworks", "fireworks_ai"),
    ("perplexity", "perplexity"),
    ("cerebras", "cerebras"),
    ("cohere", "cohere"),
    ("api.x.ai", "xai"),
    ("ollama", "ollama"),
    (":11434", "ollama"),
];

static ADOPTED: OnceLock<Prices> = OnceLock::new();

/// What one token costs. A missing rate for a part of the input or output is the rate for the rest of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rates {
    pub input: Option<Usd>,
    pub output: Option<Usd>,
    pub cached_input: Option<Usd>,
    pub cache_write: Option<Usd>,
    pub long_cache_write: Option<Usd>,
    pub reasoning: Option<Usd>,
}

#[derive(Clone, Debug, Default)]
pub struct Prices {
    /// The first that matches applies, before any in `listed`.
    own: Vec<(Pattern, Rates)>,
    /// Rates are kept by name in lower case. Each of the rates applies above its count of input tokens, the highest first.
    listed: HashMap<String, Vec<(u64, Rates)>>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BadPrices {
    #[error("it is not a JSON object with an entry for each model, as LiteLLM's price file is: {0}")]
    Form(#[from] serde_json::Error),
    #[error("{key} of {model} is {value}; write a number of dollars that is not negative")]
    Rate { model: String, key: String, value: String },
    #[error("no model in it has an input_cost_per_token or an output_cost_per_token")]
    Empty,
}

impl Bill {
    pub fn of_call(call: &Call) -> Self {
        Self {
            model: call.model.clone(),
            answered_model: call.answered_model.clone(),
            input: call.input_tokens,
            output: call.output_tokens,
            cached: call.cached_input_tokens,
            written: call.cache_write_tokens,
            written_for_long: call.long_cache_write_tokens,
            reasoning: call.reasoning_tokens,
            has_failed: call.fault.is_some(),
            has_not_run: call.error.is_some() && call.answer.is_none() && call.input_tokens.is_none(),
            is_embedding: false,
            billed: call.billed_tokens,
        }
    }

    /// A model may have run, and nobody said on how many tokens.
    pub fn lacks_counts(&self) -> bool {
        self.input.is_none() && self.output.is_none() && !self.has_not_run
    }

    /// The side that has no count may have had any number of tokens.
    pub fn may_be_undercounted(&self) -> bool {
        !self.has_not_run && !self.has_both_counts()
    }

    fn has_both_counts(&self) -> bool {
        self.input.is_some() && (self.output.is_some() || self.is_embedding)
    }
}

impl Exchange {
    pub fn is_embedding(&self) -> bool {
        self.kind.as_deref() == Some(CallKind::Embedding.word())
    }

    /// One for each model call in it.
    pub(crate) fn bills(&self) -> Vec<Bill> {
        if self.socket_calls.is_some() || !self.is_model_call() {
            return self.notes.socket_calls.clone();
        }
        let only_loaded = matches!(self.finish_reason.as_deref(), Some("load" | "unload"));
        // Ollama and Gemini leave out a count that is zero.
        let said_nothing = self.input_tokens.is_some() && self.warnings.contains(&WarningKind::EmptyAnswer);
        vec![Bill {
            model: self.model.clone(),
            answered_model: self.answered_model.clone(),
            input: self.input_tokens,
            output: self.output_tokens.or(said_nothing.then_some(0)),
            cached: self.cached_input_tokens,
            written: self.cache_write_tokens,
            written_for_long: self.notes.long_cache_write_tokens,
            reasoning: self.reasoning_tokens,
            has_failed: self.outcome != Outcome::Complete,
            has_not_run: only_loaded || self.status.is_some_and(|status| status >= 400 && status != 499),
            is_embedding: self.is_embedding(),
            billed: self.notes.billed_tokens,
        }]
    }
}

impl Rates {
    fn cost(&self, bill: &Bill) -> Option<Usd> {
        let [input, output, cached, written, for_long, reasoning] =
            [bill.input, bill.output, bill.cached, bill.written, bill.written_for_long, bill.reasoning]
                .map(Option::unwrap_or_default);
        let [input, output] = bill.billed.unwrap_or([input, output]);
        let cache_write = self.cache_write.or(self.input);
        let parts = [
            (input.saturating_sub(cached).saturating_sub(written), self.input),
            (cached.min(input), self.cached_input.or(self.input)),
            (written.saturating_sub(for_long), cache_write),
            (for_long, self.long_cache_write.or(cache_write)),
            (output.saturating_sub(reasoning), self.output),
            (reasoning, self.reasoning.or(self.output)),
        ];
        let mut used = parts.into_iter().filter(|(count, _)| *count > 0);
        used.try_fold(Usd::default(), |total, (count, rate)| Some(total + rate?.times(count)))
    }

    /// Those of a LiteLLM entry whose keys end in `ending`, and `self` for the others.
    fn with_listed(self, model: &str, entry: &Map<String, Value>, ending: &str) -> Result<Self, BadPrices> {
        let rate = |key: &str, otherwise: Option<Usd>| {
            let key = format!("{key}{ending}");
            let Some(value) = entry.get(&key).filter(|value| !value.is_null()) else { return Ok(otherwise) };
            let dollars = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let refusal = || BadPrices::Rate { model: model.into(), key, value: value.to_string() };
            dollars.and_then(Usd::new).map(Some).ok_or_else(refusal)
        };
        Ok(Self {
            input: rate("input_cost_per_token", self.input)?,
            output: rate("output_cost_per_token", self.output)?,
            cached_input: rate(
                "cache_read_input_token_cost",
                rate("input_cost_per_token_cache_hit", self.cached_input)?,
            )?,
            cache_write: rate("cache_creation_input_token_cost", self.cache_write)?,
            long_cache_write: rate("cache_creation_input_token_cost_above_1hr", self.long_cache_write)?,
            reasoning: rate("output_cost_per_reasoning_token", self.reasoning)?,
        })
    }
}

impl Prices {
    /// Makes these the prices of every reader that this program opens from now on. Only the first call counts.
    pub fn adopt(self) {
        let _ = ADOPTED.set(self);
    }

    pub(crate) fn current() -> &'static Self {
        static NONE: LazyLock<Prices> = LazyLock::new(Prices::default);
        ADOPTED.get().unwrap_or(&NONE)
    }

    pub fn add(&mut self, models: Pattern, rates: Rates) {
        self.own.push((models, rates));
    }

    /// Adds the text of a file in the form of LiteLLM's `model_prices_and_context_window.json`.
    pub fn add_listed(&mut self, json: &str) -> Result<(), BadPrices> {
        let entries: Map<String, Value> = serde_json::from_str(json)?;
        // Its sample has words in the place of numbers.
        for (model, entry) in entries.iter().filter(|(model, _)| *model != "sample_spec") {
            let Some(entry) = entry.as_object() else { continue };
            let base = Rates::default().with_listed(model, entry, "")?;
            if base.input.is_none() && base.output.is_none() {
                continue;
            }
            let threshold = |key: &String| {
                key.strip_prefix("input_cost_per_token_above_")?.strip_suffix("k_tokens")?.parse::<u32>().ok()
            };
            let mut tiers = vec![(0, base)];
            for thousands in entry.keys().filter_map(threshold) {
                let rates = base.with_listed(model, entry, &format!("_above_{thousands}k_tokens"))?;
                tiers.push((u64::from(thousands) * 1000, rates));
            }
            tiers.sort_by_key(|(above, _)| u64::MAX - above);
            self.listed.insert(model.to_lowercase(), tiers);
        }
        if self.listed.is_empty() { Err(BadPrices::Empty) } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.listed.is_empty()
    }

    /// The model that answered decides, if it has a price.
    fn rates(&self, exchange: &Exchange, bill: &Bill) -> Option<Rates> {
        let names = || bill.answered_model.iter().chain(&bill.model);
        let own = names().find_map(|name| self.own.iter().find(|(models, _)| models.matches_model(name)));
        if let Some((_, rates)) = own {
            return Some(*rates);
        }
        let place = [&exchange.origin, &exchange.api].map(|text| text.as_deref().unwrap_or_default()).join(" ");
        let provider = PROVIDERS.iter().find(|(word, _)| place.contains(word)).map(|(_, provider)| provider);
        let tiers = names().find_map(|name| {
            let name = name.trim_end_matches(":latest").to_lowercase();
            provider.and_then(|provider| self.listed.get(&format!("{provider}/{name}"))).or(self.listed.get(&name))
        })?;
        tiers.iter().find(|(above, _)| *above == 0 || bill.input > Some(*above)).map(|(_, rates)| *rates)
    }

    /// `None` if it has no price, or its counts are not all there. A call that ran no model costs nothing.
    pub(crate) fn cost(&self, exchange: &Exchange, bill: &Bill) -> Option<Usd> {
        if self.is_empty() {
            return None;
        }
        let rates = self.rates(exchange, bill);
        let is_free = rates.is_some_and(|rates| [rates.input, rates.output] == [Some(Usd::default()); 2]);
        match rates {
            _ if bill.has_not_run && bill.input.is_none() => Some(Usd::default()),
            Some(rates) if bill.has_both_counts() || is_free => rates.cost(bill),
            _ => None,
        }
    }

    pub(crate) fn apply_to(&self, exchange: &mut Exchange) {
        if !self.is_empty() && exchange.is_model_call() {
            let costs: Option<Vec<Usd>> = exchange.bills().iter().map(|bill| self.cost(exchange, bill)).collect();
            exchange.cost_usd = costs.and_then(|costs| costs.into_iter().reduce(Add::add));
        }
    }
}
