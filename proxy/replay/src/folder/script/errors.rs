//! An error status, with the body that each vendor's SDK expects.

use hyper::StatusCode;
use serde_json::json;

use crate::folder::reply::Reply;

/// Returns each vendor's name for a status: OpenAI's, Anthropic's, Google's and AWS's.
fn names(status: u16) -> [&'static str; 4] {
    match status {
        401 => ["invalid_request_error", "authentication_error", "UNAUTHENTICATED", "UnrecognizedClientException"],
        403 => ["invalid_request_error", "permission_error", "PERMISSION_DENIED", "AccessDeniedException"],
        404 => ["invalid_request_error", "not_found_error", "NOT_FOUND", "ResourceNotFoundException"],
        429 => ["rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED", "ThrottlingException"],
        503 | 529 => ["server_error", "overloaded_error", "UNAVAILABLE", "ServiceUnavailableException"],
        500.. => ["server_error", "api_error", "INTERNAL", "InternalServerException"],
        _ => ["invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT", "ValidationException"],
    }
}

pub(super) fn reply(api: &str, status: u16, message: &str, retry_after: Option<f64>) -> Reply {
    let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or("Error");
    let message = if message.is_empty() { reason } else { message };
    let [openai, anthropic, google, aws] = names(status);
    let mut headers = vec![("content-type".to_owned(), "application/json".to_owned())];
    let body = match api.split('.').next() {
        Some("openai") => json!({"error": {"message": message, "type": openai, "param": null, "code": null}}),
        Some("anthropic") => json!({"type": "error", "error": {"type": anthropic, "message": message}}),
        Some("gemini") => json!({"error": {"code": status, "message": message, "status": google}}),
        Some("bedrock") => {
            headers.push(("x-amzn-errortype".into(), aws.into()));
            json!({ "message": message })
        }
        _ => json!({ "error": message }),
    };
    if let Some(seconds) = retry_after {
        headers.push(("retry-after".into(), seconds.ceil().to_string()));
        // The standard header has only whole seconds.
        headers.push(("retry-after-ms".into(), (seconds * 1000.0).ceil().to_string()));
    }
    let mut reply = Reply { status, headers, ..Reply::default() };
    reply.set_body(body.to_string().into());
    reply
}
