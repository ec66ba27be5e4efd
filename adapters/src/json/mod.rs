//! Parses untrusted JSON within a budget of memory.
//!
//! A parsed value can take eighty times the bytes of its text, so a limit on length alone bounds nothing.

pub(crate) mod lex;

use std::{borrow::Cow, fmt};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The memory that one body's values may take, besides their strings: about 2,000,000 numbers or 100,000 objects.
const MAX_STRUCTURE: usize = 96 << 20;
/// The approximate bytes that each part of a value takes, including the spare capacity of its container.
const ITEM_COST: usize = 48;
const MEMBER_COST: usize = 144;
const OBJECT_COST: usize = 640;

/// Parses one document, or fails if that would take more memory than the limit allows.
pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    parse_within(bytes, &mut Budget::default())
}

/// Parses a series of documents, such as one on each line. They share one limit.
pub fn parse_series(mut bytes: &[u8]) -> serde_json::Result<Vec<Value>> {
    let mut budget = Budget::default();
    let mut values = Vec::new();
    while !bytes.trim_ascii_start().is_empty() {
        budget.spend(ITEM_COST)?;
        values.push(take_value(&mut bytes, PruningSeed::whole(&mut budget))?);
    }
    Ok(values)
}

pub(crate) fn parse_within(bytes: &[u8], budget: &mut Budget) -> serde_json::Result<Value> {
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let value = PruningSeed::whole(budget).deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(value)
}

/// Feeds the first value in `bytes` to `seed`, and leaves what follows it.
pub(crate) fn take_value<S>(bytes: &mut &[u8], seed: S) -> serde_json::Result<Value>
where
    S: for<'de> DeserializeSeed<'de, Value = Value>,
{
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    let value = seed.deserialize(&mut deserializer)?;
    *bytes = &bytes[deserializer.into_iter::<Value>().byte_offset()..];
    Ok(value)
}

/// The memory that parsed values may still take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    left: usize,
    limit: usize,
    is_exceeded: bool,
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(MAX_STRUCTURE)
    }
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self { left: limit, limit, is_exceeded: false }
    }

    pub fn is_exceeded(self) -> bool {
        self.is_exceeded
    }

    fn spend<E: de::Error>(&mut self, cost: usize) -> Result<(), E> {
        let Some(left) = self.left.checked_sub(cost) else {
            self.is_exceeded = true;
            let limit = self.limit >> 20;
            return Err(E::custom(format_args!("its JSON values take more than the limit of {limit} MiB to read")));
        };
        self.left = left;
        Ok(())
    }
}

/// The only members to keep, or `None` for all.
pub(crate) type Keys = Option<&'static [&'static str]>;

/// The members that are never pruned inside, because vendors keep adding new errors, counts and times to them.
const KEPT_WHOLE: &[&str] = &[
    "error",
    "base_resp",
    "usage",
    "usageMetadata",
    "timings",
    "time_info",
    "stats",
    "statistics",
    "meta",
    "meta_info",
    "svg_usage",
    "amazon-bedrock-invocationMetrics",
];

/// Builds a value from only the wanted members.
pub(crate) struct PruningSeed<'a> {
    pub keys: Keys,
    /// Whether top-level names match in any case, with the last one winning, as they do for a server written in Go.
    pub any_case: bool,
    pub budget: &'a mut Budget,
}

impl<'a> PruningSeed<'a> {
    fn whole(budget: &'a mut Budget) -> Self {
        Self { keys: None, any_case: false, budget }
    }

    fn inner(&mut self) -> PruningSeed<'_> {
        PruningSeed { keys: self.keys, any_case: false, budget: self.budget }
    }
}

impl<'de> DeserializeSeed<'de> for PruningSeed<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_as_value {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for PruningSeed<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_as_value!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self.inner())? {
            self.budget.spend(ITEM_COST)?;
            kept.push(item);
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = members.next_key_seed(WantedKey { keys: self.keys, any_case: self.any_case })? {
            let Some(key) = key else {
                members.next_value::<IgnoredAny>()?;
                continue;
            };
            self.budget.spend(if kept.is_empty() { OBJECT_COST } else { MEMBER_COST })?;
            let seed = if KEPT_WHOLE.contains(&&*key) { PruningSeed::whole(self.budget) } else { self.inner() };
            kept.insert(key, members.next_value_seed(seed)?);
        }
        Ok(kept.into())
    }
}

/// Deserializes a member's name, or gives `None` if the member is not wanted.
struct WantedKey {
    keys: Keys,
    any_case: bool,
}

impl<'de> DeserializeSeed<'de> for WantedKey {
    type Value = Option<String>;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for WantedKey {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        let folds = self.any_case && key.bytes().any(|byte| byte.is_ascii_uppercase());
        let key = if folds { Cow::Owned(key.to_ascii_lowercase()) } else { Cow::Borrowed(key) };
        Ok(self.keys.is_none_or(|keys| keys.contains(&&*key)).then(|| key.into_owned()))
    }
}
