//! A price file in the form of LiteLLM's. A rate's key is its unit, then a length of prompt, then a tier, as in
//! `input_cost_per_token_above_200k_tokens_priority`.

use std::collections::HashMap;

use serde_json::{Map, Value};
use tapstone_adapters::model::{Billing, Unit};

use crate::rows::{Exchange, Usd};

/// A word in the host or in the API's name, and the provider that LiteLLM then puts before a model's name.
const PROVIDERS: &[(&str, &str)] = &[
    (".ai.azure.com", "azure_ai"),
    ("azure", "azure"),
    ("azure", "azure_ai"),
    ("aiplatform", "vertex_ai"),
    ("vertex", "vertex_ai"),
    ("gemini", "gemini"),
    ("generativelanguage", "gemini"),
    ("bedrock-mantle", "bedrock_mantle"),
    ("bedrock", "bedrock"),
    ("githubcopilot", "github_copilot"),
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
const SEARCH: &str = "search_cost";
const GROUNDING_QUERY: &str = "grounding_query_cost";

#[derive(Debug, thiserror::Error)]
pub enum BadPrices {
    #[error("it is not a JSON object with an entry for each model, as LiteLLM's price file is: {0}")]
    Form(#[from] serde_json::Error),
    #[error("{key} of {model} is {value}; write a number of dollars that is not negative")]
    Rate { model: String, key: String, value: String },
    #[error("no model in it has an input_cost_per_token or an output_cost_per_token")]
    Empty,
}

/// One model's entry in the price file.
#[derive(Clone, Debug, Default)]
pub(super) struct Listing {
    rates: HashMap<String, Usd>,
    /// The multiplier of all rates for each speed or region.
    factors: HashMap<String, f64>,
    /// The entry has further tables of rates, by date or by length.
    has_other_tables: bool,
}

fn key_of(unit: Unit) -> &'static str {
    match unit {
        Unit::Input => "input_cost_per_token",
        Unit::CachedInput => "cache_read_input_token_cost",
        Unit::CacheWrite => "cache_creation_input_token_cost",
        Unit::HourCacheWrite => "cache_creation_input_token_cost_above_1hr",
        Unit::HalfDayCacheWrite => "cache_creation_input_token_cost_above_12hr",
        Unit::AudioInput => "input_cost_per_audio_token",
        Unit::CachedAudioInput => "cache_read_input_audio_token_cost",
        Unit::ImageInput => "input_cost_per_image_token",
        Unit::VideoInput => "input_cost_per_video_token",
        Unit::Output => "output_cost_per_token",
        Unit::Reasoning => "output_cost_per_reasoning_token",
        Unit::AudioOutput => "output_cost_per_audio_token",
        Unit::ImageOutput => "output_cost_per_image_token",
        Unit::VideoOutput => "output_cost_per_video_token",
        Unit::Search => SEARCH,
        Unit::GroundingQuery => GROUNDING_QUERY,
        // A fee for each picture depends on its size and quality, which are not read.
        Unit::Picture => "",
    }
}

pub(super) fn parse(json: &str) -> Result<HashMap<String, Listing>, BadPrices> {
    let entries: Map<String, Value> = serde_json::from_str(json)?;
    let mut listed = HashMap::new();
    // The file's sample has words in the place of numbers.
    for (model, entry) in entries.iter().filter(|(model, _)| *model != "sample_spec") {
        let listing = Listing::parse(model, entry)?;
        if [Unit::Input, Unit::Output].iter().any(|unit| listing.rates.contains_key(key_of(*unit))) {
            listed.insert(model.to_lowercase(), listing);
        }
    }
    if listed.is_empty() { Err(BadPrices::Empty) } else { Ok(listed) }
}

/// Returns the entry for the first of `names` that is listed, with or without the exchange's provider and region.
pub(super) fn find<'a>(
    listed: &'a HashMap<String, Listing>,
    exchange: &Exchange,
    names: &[&str],
) -> Option<&'a Listing> {
    if listed.is_empty() {
        return None;
    }
    let origin = exchange.origin.as_deref().unwrap_or_default();
    let place = format!("{origin} {}", exchange.api.as_deref().unwrap_or_default());
    // The file prices Ollama's models at zero, which is true only of local models.
    let is_applicable =
        |provider: &&str| *provider != "ollama" || (exchange.remote_host.is_none() && !origin.ends_with("ollama.com"));
    let providers = PROVIDERS.iter().filter(|(word, _)| place.contains(word)).map(|(_, provider)| *provider);
    let region = origin.split('.').nth(1).unwrap_or_default();
    let prefixes =
        providers.filter(is_applicable).flat_map(|provider| [format!("{provider}/{region}/"), format!("{provider}/")]);
    let prefixes: Vec<String> = prefixes.chain([String::new()]).collect();
    names.iter().find_map(|name| {
        let name = name.trim_end_matches(":latest").to_lowercase();
        // An ARN ends in the model's own id.
        let id = name.strip_prefix("arn:").and_then(|arn| Some(arn.rsplit_once('/')?.1)).unwrap_or(&name);
        listed
            .get(&name)
            .filter(|_| id != name)
            .or_else(|| prefixes.iter().find_map(|prefix| listed.get(&format!("{prefix}{id}"))))
    })
}

impl Listing {
    fn parse(model: &str, entry: &Value) -> Result<Self, BadPrices> {
        let mut listing = Self::default();
        let members = entry.as_object().into_iter().flatten();
        for (key, value) in members.chain(entry["provider_specific_entry"].as_object().into_iter().flatten()) {
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
            let is_rate = key.contains("cost")
                && ["input_cost", "output_cost", "cache_"].iter().any(|start| key.starts_with(start));
            if is_rate && !value.is_null() {
                let refusal = || BadPrices::Rate { model: model.into(), key: key.clone(), value: value.to_string() };
                listing.rates.insert(key.clone(), number.and_then(Usd::new).ok_or_else(refusal)?);
            } else if let Some(factor) = number.filter(|_| key.contains("multiplier") || entry.get(key).is_none()) {
                listing.factors.insert(key.clone(), factor);
            }
        }
        if let Some(&rate) = listing.rates.get("input_cost_per_token_cache_hit") {
            listing.rates.entry(key_of(Unit::CachedInput).into()).or_insert(rate);
        }
        // Where a search's fee depends on the size of its context, no single rate is right.
        let fees = entry["search_context_cost_per_query"].as_object().into_iter().flat_map(Map::values);
        let fees: Vec<Option<Usd>> = fees.map(|fee| fee.as_f64().and_then(Usd::new)).collect();
        if let Some(&Some(fee)) = fees.first().filter(|first| fees.iter().all(|fee| fee == *first)) {
            listing.rates.insert(SEARCH.into(), fee);
            if entry["web_search_billing_unit"] == "per_query" {
                listing.rates.insert(GROUNDING_QUERY.into(), fee);
            }
        }
        listing.has_other_tables = ["tiered_pricing", "scheduled_pricing"].iter().any(|key| entry.get(key).is_some());
        Ok(listing)
    }

    pub fn is_free(&self) -> bool {
        let has_both = [Unit::Input, Unit::Output].iter().all(|unit| self.rates.contains_key(key_of(*unit)));
        has_both && !self.has_other_tables && self.rates.values().all(|rate| *rate == Usd::default())
    }

    /// Returns whether the input or the output is charged by the piece, the second or the request, and not by the
    /// token.
    pub fn has_other_fee(&self) -> bool {
        let charges = |prefix: &str, by_token: bool| {
            let is_such = |key: &String| key.starts_with(prefix) && key.contains("token") == by_token;
            self.rates.iter().any(|(key, rate)| is_such(key) && *rate > Usd::default())
        };
        self.has_other_tables
            || ["input", "output"].iter().any(|prefix| charges(prefix, false) && !charges(prefix, true))
    }

    /// Returns the rates for a prompt of `input` tokens, or `None` if the entry does not have the tier.
    pub fn rates(&self, tier: Option<&str>, input: Option<u64>) -> Option<impl Fn(Unit) -> Option<Usd>> {
        let threshold = |key: &String| {
            key.strip_prefix("input_cost_per_token_above_")?.strip_suffix("k_tokens")?.parse::<u32>().ok()
        };
        let passed =
            self.rates.keys().filter_map(threshold).filter(|thousands| input > Some(u64::from(*thousands) * 1000));
        let length = passed.max().map(|thousands| format!("_above_{thousands}k_tokens")).unwrap_or_default();
        let (suffix, factor) = match tier.map(|tier| (tier, self.factors.get(tier))) {
            None => (String::new(), 1.0),
            Some((_, Some(&factor))) => (String::new(), factor),
            Some(("fast", None)) => ("_priority".into(), 1.0),
            Some((tier, None)) => (format!("_{tier}"), 1.0),
        };
        let has_tier = self.rates.keys().any(|key| key.ends_with(&suffix));
        has_tier.then_some(move |unit| {
            let key = key_of(unit);
            if matches!(unit, Unit::Search | Unit::GroundingQuery) {
                return self.rates.get(key).copied();
            }
            let for_length = format!("{key}{length}");
            let key = if self.rates.contains_key(&for_length) { &for_length } else { key };
            self.rates.get(&format!("{key}{suffix}")).map(|rate| rate.scaled(factor))
        })
    }

    /// Returns the multiplier for keeping a call within a region, which the answer or the host shows.
    pub fn regional_factor(&self, exchange: &Exchange, billing: &Billing) -> f64 {
        let host = exchange.origin.as_deref().unwrap_or_default().trim_start_matches("https://");
        let key = match (&billing.region, host.split_once(".api.openai.com")) {
            (Some(region), _) => region.clone(),
            (None, Some((region, _))) => format!("regional_processing_uplift_multiplier_{region}"),
            _ if host.contains("aiplatform.") && host != "aiplatform.googleapis.com" => {
                "regional_endpoint_uplift_multiplier".into()
            }
            _ => return 1.0,
        };
        self.factors.get(&key).copied().unwrap_or(1.0)
    }
}
