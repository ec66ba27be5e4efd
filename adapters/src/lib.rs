//! Pure functions from recorded bytes to events and readable text. Nothing here opens a file or a socket.
//!
//! [`http`] reads the parts of a message: its head, content codings, framing and WebSocket frames. [`model`] builds on
//! that: an [`Api`](model::Api) parses one vendor's request and response into a [`Call`](model::Call), which is the
//! same for every vendor. [`text`] extracts each text that a body holds, for searching and indexing.
//!
//! Two modules keep secrets out. A [`Masker`](credentials::Masker) removes credentials before a message is stored. A
//! [`Redactor`](secrets::Redactor) masks the secrets in stored text before it is shown, as through [`terminal`].
//!
//! The adapters [`http`], [`model`] and [`process`] each say what they observe, take as declared, and cannot see.

pub mod credentials;
pub mod http;
pub mod json;
pub mod model;
pub mod names;
mod placeholders;
pub mod process;
pub mod secrets;
mod session_headers;
pub mod terminal;
pub mod text;
