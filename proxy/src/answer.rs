//! The responses that the proxy makes itself.

use crate::{Category, Failure, Side};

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

/// Ollama's error shape, which its clients print.
pub(crate) fn body(failure: &Failure) -> String {
    serde_json::json!({ "error": format!("tapstone: {failure}") }).to_string()
}

pub(crate) fn refusal(failure: &Failure, answers_head: bool) -> String {
    let ((code, reason), body) = (status(failure), body(failure));
    let challenge = if code == 407 { "Proxy-Authenticate: Basic realm=\"tapstone\"\r\n" } else { "" };
    format!(
        "HTTP/1.1 {code} {reason}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{challenge}\
         Connection: close\r\n\r\n{}",
        body.len(),
        if answers_head { "" } else { &body },
    )
}
