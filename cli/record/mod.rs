//! The commands that record.

mod flags;
mod listener;
mod printer;
mod recording;
pub mod serve;
mod signals;

pub use flags::Flags;
pub use recording::describe_recovery;
