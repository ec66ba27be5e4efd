//! The responses that the proxy makes itself.

use serde_json::json;

use crate::{Category, Failure, Opening, Side};

pub(crate) const TUNNEL_OPEN: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";

pub(crate) fn status(failure: &Failure) -> (u16, &'static str) {
    match (failure.side, failure.category) {
        (_, Category::Loop) => (508, "Loop Detected"),
        (Side::Upstream, _) => (502, "Bad Gateway"),
        (Side::Recorder, _) => (503, "Service Unavailable"),
        (_, Category::HostRefused) => (403, "Forbidden"),
        (_, Category::TokenRequired) => (407, "Proxy Authentication Required"),
        (_, Category::HeadTimeout) => (408, "Request Timeout"),
        (_, Category::HeadTooLarge) => (431, "Request Header Fields Too Large"),
        (Side::Client, _) => (400, "Bad Request"),
    }
}

/// The form that a refusal must have for the request's client to print it.
#[derive(Clone, Copy, Default)]
pub(crate) struct ErrorFormat {
    pub is_head: bool,
    /// The other vendors' SDKs show only `error.message`, and Ollama's own only a plain `error`.
    nests_message: bool,
}

impl ErrorFormat {
    pub fn of(opening: &Opening) -> Self {
        let path = opening.target.split(|&byte| byte == b'?').next().unwrap_or_default();
        Self {
            is_head: opening.method.as_deref() == Some("HEAD"),
            nests_message: memchr::memmem::find(path, b"/v1").is_some(),
        }
    }
}

pub(crate) fn body(failure: &Failure, error_format: ErrorFormat) -> String {
    let message = format!("tapstone: {failure}");
    let error =
        if error_format.nests_message { json!({"type": "tapstone_error", "message": message}) } else { message.into() };
    json!({ "error": error }).to_string()
}

pub(crate) fn refusal(failure: &Failure, error_format: ErrorFormat) -> String {
    let ((code, reason), body) = (status(failure), body(failure, error_format));
    let challenge = if code == 407 { "Proxy-Authenticate: Basic realm=\"tapstone\"\r\n" } else { "" };
    format!(
        "HTTP/1.1 {code} {reason}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{challenge}\
         Connection: close\r\n\r\n{}",
        body.len(),
        if error_format.is_head { "" } else { &body },
    )
}
