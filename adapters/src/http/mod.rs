//! The generic HTTP adapter.
//!
//! **Observes** the bytes of each message as the proxy read them, when they arrived, and how the message ended.
//! **Takes as declared** nothing: a status or a header is recorded as bytes that were sent, not as being true.
//! **Cannot see** whether the other side received or used them, who the client was, what is inside a tunnel that is not
//! intercepted, the frames of HTTP/2, or any traffic that went around the proxy.

pub mod coding;
pub mod framing;
pub mod grpc;
mod head;
pub mod websocket;

pub use head::Head;

/// Marks a response from `tapstone replay`, so that a recorder in front does not take it for a model's answer. Any
/// server can send this header, so it is only a claim.
pub const REPLAY_HEADER: &str = "tapstone-replay";

/// Returns the start of a body as text, if it is UTF-8 without NUL. `start` may end within a character.
pub fn as_text(start: &[u8]) -> Option<&str> {
    let chunk = start.utf8_chunks().next()?;
    (start.len() - chunk.valid().len() < 4 && !chunk.valid().contains('\0')).then_some(chunk.valid())
}
