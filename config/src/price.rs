//! The `[[price]]` tables of the settings file.

use toml::Value;

use crate::values;

const TOKENS_PER_PRICE: f64 = 1e6;
const RATES: [&str; 9] = [
    "input",
    "output",
    "cached_input",
    "cache_write",
    "long_cache_write",
    "audio_input",
    "audio_output",
    "image_input",
    "image_output",
];
/// LiteLLM's names for the first four of [`RATES`]. These keys give the price of a single token.
const RATES_PER_TOKEN: [&str; 4] =
    ["input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost", "cache_creation_input_token_cost"];

/// What one token of some models costs, in US dollars.
#[derive(Clone, Debug, PartialEq)]
pub struct Price {
    /// A pattern for the model's name, in which `*` matches anything.
    pub model: String,
    /// The service tier or speed, in lower case. `None` is the standard one.
    pub tier: Option<String>,
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
    pub long_cache_write: Option<f64>,
    pub audio_input: Option<f64>,
    pub audio_output: Option<f64>,
    pub image_input: Option<f64>,
    pub image_output: Option<f64>,
    /// The fee for one web search.
    pub search: Option<f64>,
}

/// Equality is total, since no rate is NaN.
impl Eq for Price {}

pub(crate) fn parse(table: &Value) -> Result<Price, String> {
    let table = table.as_table().ok_or("write it as a [[price]] table with model, input and output")?;
    let keys = [&["model", "tier", "search"][..], &RATES, &RATES_PER_TOKEN].concat();
    if let Some(key) = table.keys().find(|key| !keys.contains(&&*key.replace('-', "_"))) {
        let fix = values::suggest(key, &keys);
        return Err(format!("unknown key {key:?}; {fix} (other settings go above the first [[price]])"));
    }
    let dollars = |key: &str| {
        let Some(value) = table.get(key).or(table.get(&key.replace('_', "-"))) else { return Ok(None) };
        let number = match value {
            Value::Integer(whole) => Some(*whole as f64),
            Value::String(text) => text.trim().trim_start_matches('$').parse().ok(),
            other => other.as_float(),
        };
        let sound = number.filter(|dollars| (0.0..1e9).contains(dollars));
        sound.map(Some).ok_or(format!("{key} is {value}; write US dollars with a point, as in {key} = 2.50"))
    };
    let rate = |place: usize| {
        let of_a_million = dollars(RATES[place])?.map(|dollars| dollars / TOKENS_PER_PRICE);
        let of_one = RATES_PER_TOKEN.get(place).map(|key| dollars(key)).transpose()?;
        Ok::<_, String>(of_a_million.or(of_one.flatten()))
    };
    let model = table.get("model").and_then(Value::as_str).map(str::trim).filter(|model| !model.is_empty());
    let tier = table.get("tier").map(|tier| tier.as_str().ok_or("write the tier's name, as in tier = \"priority\""));
    Ok(Price {
        model: model.ok_or("add model = \"NAME\", in which * matches anything")?.into(),
        input: Some(rate(0)?.ok_or("add input = DOLLARS, for a million tokens")?),
        output: rate(1)?,
        cached_input: rate(2)?,
        cache_write: rate(3)?,
        long_cache_write: rate(4)?,
        audio_input: rate(5)?,
        audio_output: rate(6)?,
        image_input: rate(7)?,
        image_output: rate(8)?,
        search: dollars("search")?,
        tier: tier
            .transpose()?
            .map(|tier| tier.trim().to_lowercase())
            .filter(|tier| !["standard", "default"].contains(&tier.as_str())),
    })
}
