//! The error that an answer reports, in the forms that vendors use.

use serde_json::Value;

use super::json::Json;

/// Every vendor reports errors under this key, as text or as an object with a message.
pub(super) fn error_in(document: &Value) -> Option<String> {
    // MiniMax refuses under status 200, with a code of its own.
    let outcome = &document["base_resp"];
    words_of(&document["error"]).or_else(|| outcome.text("status_msg").filter(|_| !outcome["status_code"].is_blank()))
}

/// FastAPI servers, AWS and Cohere use these keys, which mean an error only under a status that says so.
pub(super) fn refusal_in(document: &Value) -> Option<String> {
    ["detail", "message", "Message"].iter().find_map(|key| words_of(&document[key]))
}

fn words_of(error: &Value) -> Option<String> {
    match error {
        _ if error.is_blank() => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.text("message").unwrap_or_else(|| other.to_string())),
    }
}
