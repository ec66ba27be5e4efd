//! What each tool takes. The comments on the fields are what a client shows to its model.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Record {
    /// Who says so. A short name that can never be erased
    pub actor: String,
    /// What kind of statement it is. A short name that can never be erased
    pub operation: String,
    /// Any JSON without fractions
    #[schemars(extend("type" = ["string", "integer", "boolean", "object", "array"], "items" = {}))]
    pub value: Value,
    /// False keeps only its hash
    #[serde(rename = "retainContent")]
    pub retain_content: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Inspect {
    /// A sha256: identity, an exchange id, or last
    pub identity: Option<String>,
    /// The next_offset of the page before
    pub offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Search {
    /// A plain phrase, in any case
    pub text: Option<String>,
    /// Only the calls of this conversation
    pub conversation: Option<String>,
    #[serde(flatten)]
    pub list: List,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct List {
    /// Only calls to this model
    pub model: Option<String>,
    /// Only this session
    pub session: Option<String>,
    /// Only requests that name this user
    pub user: Option<String>,
    /// Only calls with this warning, such as prompt-cut or history-dropped, or with any
    pub warning: Option<String>,
    /// From this time: 2h, yesterday, 2026-12-24 or RFC 3339
    pub since: Option<String>,
    /// At most this many, up to 100. A page may have fewer, to stay small
    pub limit: Option<usize>,
    /// The next_cursor of the page before
    pub cursor: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Transcript {
    /// The id of the conversation or of a call in it, or last
    pub id: String,
    /// The next_turn of the page before
    pub from_turn: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Context {
    /// The id of a call, or last for the latest conversation
    pub id: String,
    /// Cover the call's whole conversation
    pub conversation: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Finalize {
    /// open or closed. While a recording runs, it is open
    pub scope: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Destination {
    /// A new name in the server's export folder
    pub destination: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Add {
    /// Where it came from
    pub source_url: Option<String>,
    /// Its exact text
    pub content: Option<String>,
    /// Or a file with it, in the server's allowed folder
    pub content_path: Option<String>,
    /// url (the default), search, scrape, file or manual
    pub kind: Option<String>,
    /// What fetched it
    pub tool: Option<String>,
    /// The statement that you rest on it
    pub claim: Option<String>,
    /// Its title
    pub title: Option<String>,
    /// The search that found it
    pub query: Option<String>,
    /// A short quotation
    pub snippet: Option<String>,
    /// An archived copy
    pub archived_url: Option<String>,
    /// Defaults to the present session
    pub session_id: Option<String>,
}

/// Reduces a derived schema to what every client accepts. Some refuse `null` as a type, and formats such as `uint`.
pub(crate) fn plain_schema(derived: &Map<String, Value>) -> Map<String, Value> {
    let mut properties = derived.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    for property in properties.values_mut().filter_map(Value::as_object_mut) {
        property.retain(|key, _| matches!(&**key, "type" | "description" | "items"));
        if let Some([only, null]) = property.get("type").and_then(Value::as_array).map(Vec::as_slice)
            && null == "null"
        {
            property.insert("type".into(), only.clone());
        }
    }
    let required = derived.get("required").cloned().unwrap_or(json!([]));
    let members = [
        ("type", json!("object")),
        ("properties", properties.into()),
        ("required", required),
        ("additionalProperties", false.into()),
    ];
    members.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

/// Returns an error message if `given` has an unknown argument or lacks a required one.
pub(crate) fn name_error(tool: &str, schema: &Map<String, Value>, given: &Map<String, Value>) -> Option<String> {
    let is_known = |key: &&String| schema.get("properties").is_some_and(|known| known.get(key).is_some());
    if let Some(unknown) = given.keys().find(|key| !is_known(key)) {
        return Some(format!("{tool} has no argument {unknown:?}"));
    }
    let mut required = schema.get("required")?.as_array()?.iter().filter_map(Value::as_str);
    required.find(|name| !given.contains_key(*name)).map(|missing| format!("{tool} needs the argument {missing}"))
}
