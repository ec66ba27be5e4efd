//! What the bodies say beyond the lines: callers, today's token counts, conversations and warnings. All of it is DERIVED.
//!
//! Exchanges are read in the order in which they began, once their lines are in the index. One that is still running is
//! read for what it has so far, and again when it has more.

pub(crate) mod activity;
pub(crate) mod exchange;
pub(crate) mod facts;
pub(crate) mod first_token;
pub(crate) mod gist;
pub(crate) mod link;
pub(crate) mod lost;
mod open;
pub(crate) mod outline;
pub(crate) mod pass;
pub(crate) mod servers;
pub(crate) mod warnings;

pub use activity::{Activity, FailedTool, ToolOutcome};

pub(crate) use outline::as_resent;
