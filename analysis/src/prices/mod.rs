//! Works out what calls cost. [`Prices`] applies the user's `[[price]]` tables, then a price file in LiteLLM's form, and
//! then the vendors' list prices, to the [`Bill`] of each call. A call is priced at its real rates or not at all: a missing
//! price never counts as zero. Costs are not stored in the index, so new prices apply at once.

mod bills;
mod bundled;
mod listed;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Add,
    sync::{LazyLock, OnceLock},
};

use tapstone_adapters::model::{Billing, Unit, Usage, is_private_origin};

pub use self::{bundled::LIST_PRICES_DATE, listed::BadPrices};
use self::{bundled::Unlisted, listed::Listing};
use crate::rows::{Bill, Exchange, Pattern, Usd, WarningKind};

static ADOPTED: OnceLock<Prices> = OnceLock::new();

/// One of the user's `[[price]]` tables.
#[derive(Clone, Debug)]
pub struct OwnPrice {
    pub models: Pattern,
    /// `None` is the standard tier.
    pub tier: Option<String>,
    /// What one of each unit costs.
    pub rates: BTreeMap<Unit, Usd>,
}

#[derive(Clone, Debug, Default)]
pub struct Prices {
    /// The user's own prices. The first that matches applies, ahead of the price file.
    own: Vec<OwnPrice>,
    /// The entries of the price file, by their name in lower case.
    listed: HashMap<String, Listing>,
}

/// Why a call has no cost.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unpriced {
    #[error("no price for {0}")]
    Model(String),
    #[error("no price for {model} at the tier {tier}")]
    Tier { model: String, tier: String },
    #[error("no price for {model}'s {}", describe(*.unit))]
    Unit { model: String, unit: Unit },
    #[error("{0} has a fee that does not go by tokens")]
    Fee(String),
    #[error("no token count")]
    Counts,
    #[error("its rates depend on content that is gone")]
    Erased,
    #[error("the model is local")]
    Local,
    #[error("no price for {0}, which seems local; if its server is no gateway, give it a price of 0")]
    SeemsLocal(String),
}

impl Unpriced {
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local | Self::SeemsLocal(_))
    }
}

/// Returns a unit's key in `[[price]]`, or plain words if it has no key.
fn describe(unit: Unit) -> &'static str {
    match unit {
        Unit::Input | Unit::CachedInput | Unit::CacheWrite | Unit::ImageInput | Unit::VideoInput => "input",
        Unit::Output | Unit::Reasoning => "output",
        Unit::HourCacheWrite | Unit::HalfDayCacheWrite => "long_cache_write",
        Unit::AudioInput | Unit::CachedAudioInput => "audio_input",
        Unit::AudioOutput => "audio_output",
        Unit::ImageOutput => "image_output",
        Unit::VideoOutput => "video output",
        Unit::Search | Unit::GroundingQuery => "search",
        Unit::Picture => "pictures",
    }
}

/// Returns the unit whose rate applies if a model has no rate for `unit`. A vendor that does not list one of these
/// units charges nothing extra for it.
fn fallback(unit: Unit) -> Option<Unit> {
    match unit {
        Unit::CachedInput | Unit::CacheWrite | Unit::ImageInput | Unit::VideoInput => Some(Unit::Input),
        Unit::CachedAudioInput => Some(Unit::AudioInput),
        Unit::Reasoning => Some(Unit::Output),
        _ => None,
    }
}

/// Splits the totals into units, so that each token is in exactly one unit.
fn units(usage: Usage, parts: &BTreeMap<Unit, u64>) -> impl Iterator<Item = (Unit, u64)> {
    let count = |count: Option<u64>| count.unwrap_or(0);
    let rest = |total: u64, others: &[Unit]| {
        others.iter().filter_map(|unit| parts.get(unit)).fold(total, |rest, part| rest.saturating_sub(*part))
    };
    let uncached = count(usage.input).saturating_sub(count(usage.cached)).saturating_sub(count(usage.written));
    let short_writes = count(usage.written).saturating_sub(count(usage.written_for_long));
    let answer_tokens = count(usage.output).saturating_sub(count(usage.reasoning));
    let of_totals = [
        (Unit::Input, rest(uncached, &[Unit::AudioInput, Unit::ImageInput, Unit::VideoInput])),
        (Unit::CachedInput, rest(count(usage.cached.min(usage.input)), &[Unit::CachedAudioInput])),
        (Unit::CacheWrite, rest(short_writes, &[Unit::HalfDayCacheWrite])),
        (Unit::HourCacheWrite, count(usage.written_for_long)),
        (Unit::Output, rest(answer_tokens, &[Unit::AudioOutput, Unit::ImageOutput, Unit::VideoOutput])),
        (Unit::Reasoning, count(usage.reasoning)),
    ];
    of_totals.into_iter().chain(parts.iter().map(|(unit, count)| (*unit, *count))).filter(|(_, count)| *count > 0)
}

/// The part of a call that one model worked on.
struct ModelShare<'a> {
    /// The model's names: first the name in the answer, then the name in the request.
    names: Vec<&'a str>,
    usage: Usage,
    parts: &'a BTreeMap<Unit, u64>,
}

impl ModelShare<'_> {
    fn model(&self) -> String {
        self.names.last().copied().unwrap_or("an unnamed model").into()
    }

    fn cost(&self, rate: impl Fn(Unit) -> Option<Usd>) -> Result<Usd, Unpriced> {
        units(self.usage, self.parts).try_fold(Usd::default(), |total, (unit, count)| {
            let rate = rate(unit).or_else(|| rate(fallback(unit)?));
            Ok(total + rate.ok_or_else(|| Unpriced::Unit { model: self.model(), unit })?.times(count))
        })
    }
}

impl OwnPrice {
    fn is_free(&self) -> bool {
        self.rates.contains_key(&Unit::Output) && self.rates.values().all(|rate| *rate == Usd::default())
    }
}

impl Prices {
    /// Sets the prices of every reader that this process opens afterwards. Only the first call has an effect.
    pub fn adopt(self) {
        let _ = ADOPTED.set(self);
    }

    pub(crate) fn current() -> &'static Self {
        static NONE: LazyLock<Prices> = LazyLock::new(Prices::default);
        ADOPTED.get().unwrap_or(&NONE)
    }

    pub fn add(&mut self, price: OwnPrice) {
        self.own.push(price);
    }

    /// Loads the text of a file in the form of LiteLLM's `model_prices_and_context_window.json`.
    pub fn add_listed(&mut self, json: &str) -> Result<(), BadPrices> {
        self.listed = listed::parse(json)?;
        Ok(())
    }

    /// Returns the cost of one call, or why it has none. A call that ran no model costs nothing.
    pub(crate) fn cost(&self, exchange: &Exchange, bill: &Bill) -> Result<Usd, Unpriced> {
        const NO_PARTS: &BTreeMap<Unit, u64> = &BTreeMap::new();
        let names = bill.answered_model.iter().chain(&bill.model).map(String::as_str).collect();
        let mut own = ModelShare { names, usage: bill.usage, parts: NO_PARTS };
        if self.own_prices(&own).next().is_none() && exchange.is_surely_local() {
            return Err(Unpriced::Local);
        }
        if (bill.has_not_run && bill.usage.input.is_none()) || self.is_free(exchange, &own) {
            return Ok(Usd::default());
        }
        let billing = bill.billing.as_ref().ok_or(Unpriced::Erased)?;
        own.parts = &billing.parts;
        if let Some([input, output]) = billing.billed_tokens {
            own.usage = Usage { input: Some(input), output: Some(output), ..own.usage };
        }
        let mut total = Usd::default();
        for (model, usage) in &billing.other_models {
            own.usage = own.usage.minus(*usage);
            total = total
                + self.cost_of(
                    exchange,
                    billing,
                    &ModelShare { names: vec![model], usage: *usage, parts: NO_PARTS },
                )?;
        }
        total = total + self.cost_of(exchange, billing, &own)?;
        if bill.has_both_counts() { Ok(total) } else { Err(Unpriced::Counts) }
    }

    fn own_prices<'a>(&'a self, share: &'a ModelShare<'_>) -> impl Iterator<Item = &'a OwnPrice> {
        share.names.iter().flat_map(|name| self.own.iter().filter(|price| price.models.matches_model(name)))
    }

    /// Returns whether the model costs nothing, whatever a call used.
    fn is_free(&self, exchange: &Exchange, share: &ModelShare<'_>) -> bool {
        match self.own_prices(share).find(|price| price.tier.is_none()) {
            Some(price) => price.is_free(),
            None => listed::find(&self.listed, exchange, &share.names).is_some_and(Listing::is_free),
        }
    }

    fn cost_of(&self, exchange: &Exchange, billing: &Billing, share: &ModelShare<'_>) -> Result<Usd, Unpriced> {
        if let Some(price) = self.own_prices(share).find(|price| price.tier == billing.tier) {
            return share.cost(|unit| price.rates.get(&unit).copied());
        }
        let no_tier = |tier: &str| Unpriced::Tier { model: share.model(), tier: tier.into() };
        let Some(listing) = listed::find(&self.listed, exchange, &share.names) else {
            let tier = billing.tier.as_deref().or(billing.region.as_deref()).unwrap_or("standard");
            if self.own_prices(share).next().is_some() {
                return Err(no_tier(tier));
            }
            let is_private = exchange.origin.as_deref().is_some_and(is_private_origin);
            let is_bedrock = exchange.api.as_deref().is_some_and(|api| api.starts_with("bedrock."));
            if exchange.remote_host.is_some() {
                return Err(Unpriced::Model(share.model()));
            } else if is_private && !is_bedrock && share.names.iter().all(|name| bundled::closed_model(name).is_none())
            {
                return Err(Unpriced::SeemsLocal(share.model()));
            }
            return bundled::cost(exchange, &share.names, billing, share.usage, share.parts).map_err(|why| match why {
                Unlisted::Model => Unpriced::Model(share.model()),
                Unlisted::Tier => no_tier(tier),
                Unlisted::Unit(unit) => Unpriced::Unit { model: share.model(), unit },
            });
        };
        if listing.has_other_fee() {
            return Err(Unpriced::Fee(share.model()));
        }
        let tier = billing.tier.as_deref();
        let rates = listing.rates(tier, share.usage.input).ok_or_else(|| no_tier(tier.unwrap_or_default()))?;
        Ok(share.cost(rates)?.scaled(listing.regional_factor(exchange, billing)))
    }

    /// Returns what one token of the call's input cost if it was read from the cache, written to it, or neither.
    pub(crate) fn input_rates(&self, exchange: &Exchange) -> Option<[f64; 3]> {
        let [bill] = &exchange.bills()[..] else { return None };
        let input = bill.usage.input.filter(|input| *input > 0);
        let billing = bill.billing.as_ref().map(|it| Billing {
            tier: it.tier.clone(),
            region: it.region.clone(),
            ..Billing::default()
        });
        // The whole input is priced each way, since a rate can depend on the prompt's length.
        let rate = |usage: Usage| {
            let bill =
                Bill { usage: Usage { input, output: Some(0), ..usage }, billing: billing.clone(), ..bill.clone() };
            Some(self.cost(exchange, &bill).ok()?.dollars() / input? as f64)
        };
        let written_for_long = input.filter(|_| bill.usage.written_for_long > Some(0));
        let none = Usage::default();
        Some([
            rate(Usage { cached: input, ..none })?,
            rate(Usage { written: input, written_for_long, ..none })?,
            rate(none)?,
        ])
    }

    pub(crate) fn apply_to(&self, exchange: &mut Exchange) {
        if !exchange.is_model_call() {
            return;
        }
        let costs: Result<Vec<Usd>, _> = exchange.bills().iter().map(|bill| self.cost(exchange, bill)).collect();
        exchange.local = costs.as_ref().is_err_and(Unpriced::is_local);
        exchange.cost_usd = costs.ok().and_then(|costs| costs.into_iter().reduce(Add::add));
        let Some(lost) = exchange.cache_lost_tokens.filter(|_| exchange.cache_lost_usd.is_none()) else { return };
        let Some([read, written, fresh]) = self.input_rates(exchange) else { return };
        let rewritten = lost.min(exchange.cache_write_tokens.unwrap_or(0));
        let paid = rewritten as f64 * written + (lost - rewritten) as f64 * fresh;
        exchange.cache_lost_usd = Usd::new(paid - lost as f64 * read).filter(|waste| *waste > Usd::default());
        let warning = exchange.notes.warnings.iter_mut().find(|found| found.warning == WarningKind::CacheMiss);
        if let Some((warning, waste)) = warning.zip(exchange.cache_lost_usd) {
            warning.message += &format!(" That cost {waste} more.");
        }
    }
}
