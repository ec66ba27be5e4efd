//! Decoded fields, written as the lines of an HTTP/1 head so that one masker and one reader serve both versions.

use http::{HeaderMap, request, response};

pub(super) fn request(head: &request::Parts) -> Vec<u8> {
    [format!("{} {} HTTP/2\r\n", head.method, head.uri).into_bytes(), fields(&head.headers)].concat()
}

pub(super) fn response(head: &response::Parts) -> Vec<u8> {
    [format!("HTTP/2 {}\r\n", head.status.as_str()).into_bytes(), fields(&head.headers)].concat()
}

/// With the blank line that ends them.
pub(super) fn fields(fields: &HeaderMap) -> Vec<u8> {
    let lines = fields.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    lines.chain([&b"\r\n"[..]]).collect::<Vec<_>>().concat()
}
