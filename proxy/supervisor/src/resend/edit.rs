//! Setting one value in a JSON body. All else keeps its order and spelling, since a model reads a schema in order.

use std::fmt;

use serde::{
    Deserializer as _,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use tapstone_adapters::model::Call;

use crate::error::{Result, failed};

#[derive(Clone)]
pub struct Edit {
    /// The steps to the value, as names of members and indexes of items. There are none for the system prompt.
    path: Vec<String>,
    typed: String,
}

impl Edit {
    pub(crate) fn model(name: &str) -> Self {
        Self { path: vec!["model".into()], typed: Value::from(name).to_string() }
    }

    /// Makes `text` the system prompt. The line ends that a file's editor chose, and its last one, are no part of it.
    pub fn system(text: &str) -> Self {
        Self { path: Vec::new(), typed: Value::from(text.replace("\r\n", "\n").trim_end_matches('\n')).to_string() }
    }

    /// Reads a value of `--set`.
    pub fn parse(typed: &str) -> std::result::Result<Self, &'static str> {
        let (path, value) = typed.split_once('=').unwrap_or_default();
        let path: Vec<String> = path.replace('[', ".").replace(']', "").split('.').map(Into::into).collect();
        if path.iter().any(String::is_empty) {
            return Err("write a path and a value, as in options.temperature=0");
        }
        Ok(Self { path, typed: value.into() })
    }

    /// Returns `json` with the value set. The path leads into the body, or is a path as `diff` prints it. `call` is the
    /// body in vendor-neutral terms.
    pub(crate) fn apply(&self, json: &str, call: Option<&Call>) -> Result<String> {
        let body = tapstone_adapters::json::parse(json.as_bytes())
            .map_err(|error| failed(format!("its body is not JSON: {error}")))?;
        let path = match &self.path[..] {
            [] => return set_system(json, &body, &self.typed, call.map_or("", |call| call.api)),
            [first, rest @ ..]
                if ["body", "settings"].contains(&&**first) && body.get(first).is_none() && !rest.is_empty() =>
            {
                rest
            }
            path => path,
        };
        let path = match path {
            [list, number, member] if list == "messages" && member == "text" => {
                let message = number.parse().ok().and_then(|number: usize| call?.messages.get(number));
                path_to_text(&body, &message.ok_or_else(|| failed(format!("it has no message {number}")))?.text)?
            }
            _ => path.to_vec(),
        };
        set(json, &path, &self.typed, false)
            .map_err(|error| failed(format!("--set cannot change {}: {error}", path.join("."))))
    }
}

/// Sets the system prompt to the JSON string `text`, in the place where this API has it.
fn set_system(json: &str, body: &Value, text: &str, api: &str) -> Result<String> {
    let member = |name: &str, value: String| set(json, &[name.into()], &value, false);
    match api {
        "anthropic.messages" | "ollama.generate" => member("system", text.into()),
        "openai.responses" => member("instructions", text.into()),
        "bedrock.converse" => member("system", format!(r#"[{{"text":{text}}}]"#)),
        "gemini.generate" => {
            let name =
                if body.get("system_instruction").is_some() { "system_instruction" } else { "systemInstruction" };
            member(name, format!(r#"{{"parts":[{{"text":{text}}}]}}"#))
        }
        "openai.chat" | "ollama.chat" | "cohere.chat" if body["messages"].is_array() => {
            let members = serde_json::Deserializer::from_str(json).deserialize_map(InOrder)?;
            let list = members.iter().find(|(name, _)| name == "messages").map_or("[]", |(_, list)| list.get());
            let is_system = |message: &&Value| matches!(message["role"].as_str(), Some("system" | "developer"));
            let replaced = body["messages"].as_array().into_iter().flatten().take_while(is_system).count();
            let role = if replaced > 0 { &body["messages"][0]["role"] } else { &"system".into() };
            let first = format!(r#"{{"role":{role},"content":{text}}}"#);
            let rest = serde_json::from_str::<Vec<&RawValue>>(list)?.into_iter().skip(replaced).map(RawValue::get);
            let written = format!("[{}]", Vec::from_iter([&*first].into_iter().chain(rest)).join(","));
            let member = |(name, old): &(String, &RawValue)| {
                format!("{}:{}", Value::from(&**name), if name == "messages" { &written } else { old.get() })
            };
            Ok(format!("{{{}}}", Vec::from_iter(members.iter().map(member)).join(",")))
        }
        _ => Err(failed("--system does not know where its API has a system prompt; use --set")),
    }
}

/// Returns the path to the one string in `body` that is `text`.
fn path_to_text(body: &Value, text: &str) -> Result<Vec<String>> {
    fn search(value: &Value, text: &str, path: &mut Vec<String>, found: &mut Vec<Vec<String>>) {
        let children: Vec<(String, &Value)> = match value {
            Value::String(own) if own == text && found.len() < 2 => return found.push(path.clone()),
            Value::Array(items) => items.iter().enumerate().map(|(number, item)| (number.to_string(), item)).collect(),
            Value::Object(members) => members.iter().map(|(name, member)| (name.clone(), member)).collect(),
            _ => return,
        };
        for (step, child) in children {
            path.push(step);
            search(child, text, path, found);
            path.pop();
        }
    }
    let mut found = Vec::new();
    search(body, text, &mut Vec::new(), &mut found);
    if found.len() != 1 {
        return Err(failed("that message's text is not in exactly one place; give --set the path in the body itself"));
    }
    Ok(found.remove(0))
}

/// Sets the value at `path`. Within a list no member is added, since a misspelt name would leave the old prompt in
/// force.
fn set(json: &str, path: &[String], typed: &str, is_in_list: bool) -> Result<String> {
    let Some((step, rest)) = path.split_first() else {
        // What is not JSON is text, and so is a bare number or word in the place of a text.
        let value = serde_json::from_str::<Value>(typed).ok();
        let is_scalar = value.as_ref().is_some_and(|value| value.is_number() || value.is_boolean());
        return Ok(value.filter(|_| !(is_scalar && json.starts_with('"'))).unwrap_or_else(|| typed.into()).to_string());
    };
    if json.starts_with('[') {
        let mut items: Vec<String> =
            serde_json::from_str::<Vec<&RawValue>>(json)?.iter().map(|item| item.get().into()).collect();
        let Some(item) = step.parse().ok().and_then(|number: usize| items.get_mut(number)) else {
            return Err(failed(format!("the list has no item {step}")));
        };
        *item = set(item, rest, typed, true)?;
        return Ok(format!("[{}]", items.join(",")));
    }
    let json = if json == "null" { "{}" } else { json };
    let mut members = serde_json::Deserializer::from_str(json).deserialize_map(InOrder)?;
    if members.iter().all(|(name, _)| name != step) {
        if is_in_list || step.parse::<usize>().is_ok() {
            return Err(failed(format!("there is no {step} to change")));
        }
        members.push((step.clone(), RawValue::NULL));
    }
    let mut written = Vec::new();
    for (name, old) in members {
        let new = if name == *step { set(old.get(), rest, typed, is_in_list)? } else { old.get().into() };
        written.push(format!("{}:{new}", Value::from(name)));
    }
    Ok(format!("{{{}}}", written.join(",")))
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
