//! The user's prices, from the settings and from a file.

use tapstone_adapters::model::Unit;
use tapstone_analysis::{OwnPrice, Prices, Usd};
use tapstone_config::{Settings, read_text};

use crate::exit::{Result, Usage};

const MAX_FILE_BYTES: u64 = 32 << 20;

/// Installs the prices, so that every reader opened afterwards gives exchanges their cost.
pub fn adopt(settings: &Settings) -> Result<()> {
    let mut prices = Prices::default();
    for price in &settings.prices {
        let rates = [
            (Unit::Input, price.input),
            (Unit::Output, price.output),
            (Unit::CachedInput, price.cached_input),
            (Unit::CacheWrite, price.cache_write),
            (Unit::HourCacheWrite, price.long_cache_write),
            (Unit::HalfDayCacheWrite, price.long_cache_write),
            (Unit::AudioInput, price.audio_input),
            (Unit::AudioOutput, price.audio_output),
            (Unit::ImageInput, price.image_input),
            (Unit::ImageOutput, price.image_output),
            (Unit::Search, price.search),
            (Unit::GroundingQuery, price.search),
        ];
        let rates = rates.into_iter().filter_map(|(unit, dollars)| Some((unit, Usd::new(dollars?)?))).collect();
        prices.add(OwnPrice { models: price.model.parse()?, tier: price.tier.clone(), rates });
    }
    if let Some(file) = &settings.price_file {
        let listed = prices.add_listed(&read_text(file, MAX_FILE_BYTES)?);
        listed.map_err(|problem| Usage(format!("{}: {problem}", file.display())))?;
    }
    prices.adopt();
    Ok(())
}
