//! The vendors' list prices that come with tapstone, from the `genai-prices` crate.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use genai_prices::{PriceRequest, UsageKey};
use tapstone_adapters::model::{Billing, Unit, Usage, is_private_origin};

use crate::rows::{Exchange, Usd};

/// The day on which the pinned version of `genai-prices` was published. Its data does not say.
pub const LIST_PRICES_DATE: jiff::civil::Date = jiff::civil::date(2026, 10, 30);

/// The starts of the names of models that only their vendor runs. A private server that answers for one is a gateway.
const CLOSED_MODELS: &[(&str, &str)] = &[
    ("claude-", "anthropic"),
    ("gpt-3", "openai"),
    ("gpt-4", "openai"),
    ("gpt-5", "openai"),
    ("gpt-6", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("text-embedding-3", "openai"),
    ("gemini-", "google"),
    ("grok-", "x-ai"),
];

/// Why the list has no price for a call.
pub(super) enum Unlisted {
    Model,
    Tier,
    Unit(Unit),
}

/// Returns the vendor of a model that cannot be local, and the model's name there.
pub(super) fn closed_model(name: &str) -> Option<(&'static str, &str)> {
    let name = name.rsplit('/').next()?;
    CLOSED_MODELS.iter().find(|(start, _)| name.starts_with(start)).map(|(_, vendor)| (*vendor, name))
}

fn counts(usage: Usage, parts: &BTreeMap<Unit, u64>) -> Result<genai_prices::Usage, Unlisted> {
    let totals = [
        (UsageKey::INPUT_TOKENS, usage.input),
        (UsageKey::OUTPUT_TOKENS, usage.output),
        (UsageKey::CACHE_READ_TOKENS, usage.cached),
        (UsageKey::CACHE_WRITE_TOKENS, usage.written),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.written_for_long),
    ];
    let mut counts = genai_prices::Usage::new();
    for (key, count) in totals {
        count.filter(|count| *count > 0).and_then(|count| counts.insert(key, count as f64));
    }
    for (unit, count) in parts {
        let keys: &[UsageKey] = match unit {
            Unit::AudioInput => &[UsageKey::INPUT_AUDIO_TOKENS],
            Unit::CachedAudioInput => &[UsageKey::INPUT_AUDIO_TOKENS, UsageKey::CACHE_AUDIO_READ_TOKENS],
            Unit::ImageInput => &[UsageKey::INPUT_IMAGE_TOKENS],
            Unit::VideoInput => &[UsageKey::INPUT_VIDEO_TOKENS],
            Unit::AudioOutput => &[UsageKey::OUTPUT_AUDIO_TOKENS],
            Unit::ImageOutput => &[UsageKey::OUTPUT_IMAGE_TOKENS],
            Unit::Search => &[UsageKey::WEB_SEARCHES],
            other => return Err(Unlisted::Unit(*other)),
        };
        for key in keys {
            counts.insert(key.clone(), counts.get(key).unwrap_or(0.0) + *count as f64);
        }
    }
    Ok(counts)
}

/// Returns what the first listed of `names` cost at the exchange's host, on the day of the exchange.
pub(super) fn cost(
    exchange: &Exchange,
    names: &[&str],
    billing: &Billing,
    usage: Usage,
    parts: &BTreeMap<Unit, u64>,
) -> Result<Usd, Unlisted> {
    let origin = exchange.origin.as_deref().unwrap_or_default();
    let url = format!("{origin}{}", exchange.path());
    let counts = counts(usage, parts)?;
    let price = |name: &str, counts: &genai_prices::Usage, tier: Option<&str>| {
        let mut request = match is_private_origin(origin) {
            true if exchange.api.as_deref().is_some_and(|api| api.starts_with("bedrock.")) => {
                PriceRequest::new(name, counts).with_provider_id("aws")
            }
            true => {
                closed_model(name).map(|(vendor, name)| PriceRequest::new(name, counts).with_provider_id(vendor))?
            }
            false => PriceRequest::new(name, counts).with_provider_api_url(&url),
        };
        request.price_context.extend(tier.map(|tier| ("service_tier", tier)));
        let price = genai_prices::calculate(
            &request.with_timestamp(UNIX_EPOCH + Duration::from_micros(exchange.time.0.max(0) as u64)),
        )
        .ok()?;
        price.warnings.is_empty().then_some(price.total_price)
    };
    let (name, standard) =
        names.iter().find_map(|name| Some((name, price(name, &counts, None)?))).ok_or(Unlisted::Model)?;
    // The crate gives the standard price for a tier that it does not know, and nothing for a search that it does not.
    if parts.contains_key(&Unit::Search) {
        let mut without = counts.clone();
        without.remove(UsageKey::WEB_SEARCHES);
        price(name, &without, None).filter(|it| *it < standard).ok_or(Unlisted::Unit(Unit::Search))?;
    }
    let total = match &billing.tier {
        _ if billing.region.is_some() => None,
        Some(tier) => price(name, &counts, Some(tier)).filter(|total| *total != standard),
        None => Some(standard),
    };
    // Rounding takes off what floating point adds, so that a limit on cost stays exact.
    total.and_then(|total| Usd::new((total * 1e12).round() / 1e12)).ok_or(Unlisted::Tier)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_date_is_that_of_the_pinned_version() {
        let is_pinned = include_str!("../../../Cargo.toml").contains(r#"genai-prices = "=0.2.1""#);
        assert!(is_pinned, "change LIST_PRICES_DATE, and the version here");
    }
}
