//! Setting one member of a JSON body. All else keeps its order and spelling, since a model reads a schema in order.

use std::fmt;

use serde::{
    Deserializer as _,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

#[derive(Clone)]
pub struct Edit {
    path: Vec<String>,
    value: Value,
}

impl Edit {
    pub fn model(name: &str) -> Self {
        Self { path: vec!["model".into()], value: name.into() }
    }

    /// Reads a value of `--set`. What is not JSON is text.
    pub fn parse(typed: &str) -> Result<Self, &'static str> {
        let (path, value) = typed.split_once('=').unwrap_or_default();
        let path: Vec<String> = path.split('.').map(Into::into).collect();
        if path.iter().any(String::is_empty) {
            return Err("write a path and a value, as in options.temperature=0");
        }
        Ok(Self { path, value: serde_json::from_str(value).unwrap_or_else(|_| value.into()) })
    }

    /// Fails if the path leads through something that is no object.
    pub fn apply(&self, json: &str) -> serde_json::Result<String> {
        set(json, &self.path, &self.value)
    }
}

fn set(json: &str, path: &[String], value: &Value) -> serde_json::Result<String> {
    let Some((name, rest)) = path.split_first() else { return Ok(value.to_string()) };
    let json = if json == "null" { "{}" } else { json };
    let mut members = serde_json::Deserializer::from_str(json).deserialize_map(InOrder)?;
    if members.iter().all(|(key, _)| key != name) {
        members.push((name.clone(), RawValue::NULL));
    }
    let mut written = Vec::new();
    for (key, old) in members {
        let new = if key == *name { set(old.get(), rest, value)? } else { old.get().into() };
        written.push(format!("{}:{new}", Value::from(key)));
    }
    Ok(format!("{{{}}}", written.join(",")))
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
