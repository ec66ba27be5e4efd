//! What decides the price of a call, besides its model and its token counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::usage::Usage;

/// Vendors' words for their ordinary service, in lower case.
const STANDARD_TIERS: &[&str] =
    &["", "auto", "default", "standard", "standard_only", "on_demand", "unspecified", "traffic_type_unspecified"];
const MAX_TIER_LEN: usize = 40;
const MAX_MODELS: usize = 64;

/// Something that vendors charge for at a rate of its own. All but the last three are tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unit {
    Input,
    CachedInput,
    CacheWrite,
    HourCacheWrite,
    HalfDayCacheWrite,
    AudioInput,
    CachedAudioInput,
    ImageInput,
    VideoInput,
    Output,
    Reasoning,
    AudioOutput,
    ImageOutput,
    VideoOutput,
    /// A web search that the server ran.
    Search,
    /// A search by Gemini. Some of its models charge for each, and others once for the call.
    GroundingQuery,
    /// A generated picture that no token count covers.
    Picture,
}

/// The default describes a call of plain text at the standard tier.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Billing {
    /// The service tier or speed, in lower case. `None` is the standard one.
    pub tier: Option<String>,
    /// The region that the call was bound to, which some vendors charge more for.
    pub region: Option<String>,
    /// The counts that [`Usage`] does not tell apart. The tokens among them are also in the call's totals.
    pub parts: BTreeMap<Unit, u64>,
    /// The tokens that other models worked on, such as an advisor. They are also in the call's totals.
    pub other_models: Vec<(String, Usage)>,
    /// The input and the output that the vendor charges for, if those differ from what the model read and wrote.
    pub billed_tokens: Option<[u64; 2]>,
}

impl Billing {
    /// Takes the tier from the names that one document gives. A document that gives none changes nothing.
    pub(super) fn set_tier<'a>(&mut self, names: impl IntoIterator<Item = &'a Value>) {
        let names: Vec<String> = names.into_iter().filter_map(Value::as_str).map(str::to_lowercase).collect();
        if names.is_empty() {
            return;
        }
        let special = names.iter().filter(|name| !STANDARD_TIERS.contains(&name.as_str()));
        let special: Vec<&str> = special.map(|name| name.trim_start_matches("on_demand_")).collect();
        self.tier = (!special.is_empty()).then(|| special.join("+").chars().take(MAX_TIER_LEN).collect());
    }

    /// Takes the tier that a request asks for, until the answer names one. A discount counts only once it is confirmed.
    pub(super) fn ask_for_tier<'a>(&mut self, names: impl IntoIterator<Item = &'a Value>) {
        self.set_tier(names.into_iter().filter(|name| *name != "flex"));
    }

    /// Sets the count of `unit`. A zero or `None` keeps the earlier count, since streams repeat only some counts.
    pub(super) fn set_part(&mut self, unit: Unit, count: Option<u64>) {
        if let Some(count @ 1..) = count {
            self.parts.insert(unit, count);
        }
    }

    pub(super) fn add_model(&mut self, model: &str, usage: Usage) {
        let is_full = self.other_models.len() == MAX_MODELS;
        match self.other_models.iter_mut().find(|(name, _)| name == model || is_full) {
            Some((_, total)) => *total = total.plus(usage),
            None => self.other_models.push((model.into(), usage)),
        }
    }
}
