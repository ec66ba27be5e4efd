//! The commands that listen.

mod agents;
mod anchoring;
mod asking;
mod background;
pub mod ca;
mod environment;
mod family;
pub mod fixture;
mod flags;
pub mod front;
mod go;
mod keeping;
mod leaks;
mod listener;
mod metrics;
mod node;
pub mod ollama;
mod options;
mod outside;
mod overview;
mod printer;
mod recording;
mod recordings;
pub mod replay;
pub mod resend;
mod roots;
pub mod run;
pub mod serve;
mod spans;
mod stdio;
mod troubles;
mod watching;

pub use environment::{BASE_URLS, is_inside_run};
pub use flags::{Flags, ServiceFlags};
pub use listener::upstreams;
pub use recording::describe_recovery;
pub use signals::stop_request;

use crate::platform::{child, signals};
