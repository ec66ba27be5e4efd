//! Finds the error that an answer reports, in the forms that vendors use.

use serde_json::Value;

use super::json::JsonExt;

/// Returns the error in `document`. Vendors put it under `error`, as text or as an object with a message.
pub(super) fn error_in(document: &Value) -> Option<String> {
    // MiniMax refuses under status 200, with a code of its own.
    let outcome = &document["base_resp"];
    message_of(&document["error"]).or_else(|| outcome.text("status_msg").filter(|_| !outcome["status_code"].is_blank()))
}

/// Returns the message of a response with an error status, under the keys that FastAPI, AWS and Cohere use. Under any
/// other status these keys do not mean an error.
pub(super) fn refusal_in(document: &Value) -> Option<String> {
    ["detail", "message", "Message"].iter().find_map(|key| message_of(&document[key]))
}

fn message_of(error: &Value) -> Option<String> {
    match error {
        _ if error.is_blank() => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.text("message").unwrap_or_else(|| other.to_string())),
    }
}
