//! Why a call missed the server's prompt cache, and what many calls lost that way. All of it is DERIVED.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use strum::IntoStaticStr;

use super::money::Usd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum MissCause {
    ToolsChanged,
    SystemChanged,
    MessageChanged,
    ModelChanged,
    SettingsChanged,
    Expired,
    Reloaded,
    Evicted,
    Unknown,
}

/// The first place in which a request differs from the one before, with a little of each around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub place: String,
    pub before: String,
    pub after: String,
}

/// How the cache served some calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CacheTotals {
    /// The input of the calls that say how much was cached, and the cached part of it.
    counted_tokens: u64,
    cached_tokens: u64,
    pub misses: BTreeMap<MissCause, Waste>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Waste {
    pub calls: u64,
    pub lost_tokens: u64,
    pub lost_usd: Option<Usd>,
    pub lost_micros: Option<u64>,
}

impl MissCause {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl CacheTotals {
    pub(crate) fn add_counts(&mut self, input: u64, cached: u64) {
        self.counted_tokens = self.counted_tokens.saturating_add(input);
        self.cached_tokens = self.cached_tokens.saturating_add(cached.min(input));
    }

    pub(crate) fn add_miss(&mut self, cause: MissCause, more: Waste) {
        let waste = self.misses.entry(cause).or_default();
        waste.calls += more.calls;
        waste.lost_tokens = waste.lost_tokens.saturating_add(more.lost_tokens);
        waste.lost_usd = waste.lost_usd.into_iter().chain(more.lost_usd).reduce(std::ops::Add::add);
        waste.lost_micros = waste.lost_micros.into_iter().chain(more.lost_micros).reduce(u64::saturating_add);
    }

    /// Returns the share of the input that came from the cache, among the calls whose server says so.
    pub fn hit_rate(&self) -> Option<f64> {
        (self.counted_tokens > 0).then(|| self.cached_tokens as f64 / self.counted_tokens as f64)
    }
}

impl Serialize for CacheTotals {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("cache_hit_rate", &self.hit_rate())?;
        map.serialize_entry("cache_misses", &self.misses)?;
        map.end()
    }
}
