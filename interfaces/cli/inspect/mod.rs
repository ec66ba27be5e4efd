//! The commands that answer questions from the ledger.

mod answers;
pub mod cat;
mod compare;
mod conversation;
pub mod conversations;
mod curl;
pub mod diff;
mod filters;
pub mod history;
pub mod log;
mod opening;
pub mod search;
pub mod secrets;
pub mod sessions;
pub mod show;
pub mod stats;
mod stream;
pub mod transcript;

pub use opening::{with_reader, with_reader_at};

pub use filters::{Filters, Listing};
