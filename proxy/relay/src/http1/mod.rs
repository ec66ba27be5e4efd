//! Finds where HTTP/1 messages end, without changing or keeping their bytes.
//!
//! The caller owns the buffer. Every result is the same however the input was split into reads.

mod body;
mod head;

pub use body::{Body, Progress};
pub(crate) use head::is_proxy_field;
pub use head::{Framing, HeadScanner, RequestHead, ResponseHead};

use crate::{Category, Failure, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not valid HTTP/1: {0}")]
    Malformed(&'static str),
    #[error("has ambiguous framing: {0}")]
    Ambiguous(&'static str),
    #[error("has a head, chunk line or trailer section over the limit of {0} bytes (max_head)")]
    TooLarge(usize),
}

impl Error {
    pub(crate) fn blaming(self, side: Side) -> Failure {
        let category = match self {
            Self::Malformed(_) => Category::Malformed,
            Self::Ambiguous(_) => Category::AmbiguousFraming,
            Self::TooLarge(_) => Category::HeadTooLarge,
        };
        let message = if side == Side::Client { "request" } else { "response" };
        Failure::new(side, category, format!("the {message} {self}"))
    }
}

impl From<httparse::Error> for Error {
    fn from(error: httparse::Error) -> Self {
        Self::Malformed(match error {
            httparse::Error::HeaderName => "a header name is invalid, or a header is folded",
            httparse::Error::HeaderValue => "a header value holds a control character",
            httparse::Error::Status => "the status is invalid",
            httparse::Error::Version => "the version is not HTTP/1.0 or HTTP/1.1",
            _ => "the first line is invalid (is one side speaking TLS?)",
        })
    }
}
