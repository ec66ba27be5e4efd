//! The user's prices, from the settings and from a file.

use tapstone_config::{Settings, read_text};
use tapstone_query::{Prices, Rates, Usd};

use crate::exit::{Result, Usage};

const LARGEST_FILE: u64 = 32 << 20;

/// Every reader that is opened afterwards gives exchanges their cost.
pub fn adopt(settings: &Settings) -> Result<()> {
    let mut prices = Prices::default();
    for price in &settings.prices {
        let mut rates = Rates::default();
        rates.input = price.input.and_then(Usd::new);
        rates.output = price.output.and_then(Usd::new);
        rates.cached_input = price.cached_input.and_then(Usd::new);
        rates.cache_write = price.cache_write.and_then(Usd::new);
        prices.add(price.model.parse()?, rates);
    }
    if let Some(file) = &settings.price_file {
        let listed = prices.add_listed(&read_text(file, LARGEST_FILE)?);
        listed.map_err(|problem| Usage(format!("{}: {problem}", file.display())))?;
    }
    prices.adopt();
    Ok(())
}
