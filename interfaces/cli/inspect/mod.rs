//! The commands for looking around a ledger.

mod call_text;
pub mod cat;
pub mod conversations;
pub mod diff;
pub mod history;
pub mod log;
pub mod search;
pub mod sessions;
pub mod show;
pub mod stats;
pub mod tui;
pub mod ui;
