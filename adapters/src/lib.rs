//! Pure functions from kept bytes to events and readable views. Nothing here opens a file or a socket.
//!
//! Each adapter's module says what it observes, what is merely declared to it, and what it cannot see.

pub mod credentials;
pub mod http;
pub mod json;
pub mod model;
pub mod names;
pub mod process;
pub mod secrets;
mod session_headers;
pub mod terminal;
pub mod text;
