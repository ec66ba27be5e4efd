//! The commands that listen.

mod anchoring;
pub mod ca;
mod child;
mod companions;
mod environment;
mod flags;
pub mod front;
mod listener;
mod metrics;
pub mod ollama;
mod options;
mod printer;
mod recording;
pub mod replay;
pub mod run;
pub mod serve;
mod signals;
mod stdio;

pub use environment::BASE_URLS;
pub use flags::Flags;
pub use listener::upstreams;
pub use recording::describe_recovery;
pub use signals::stop_request;
