//! The two interfaces for looking around.

pub mod tui;
pub mod ui;
