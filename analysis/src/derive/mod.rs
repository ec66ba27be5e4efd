//! Derives the facts that are in the bodies and not in the records: callers, token counts as this version parses
//! them, conversations and warnings. All of them are DERIVED. A `DerivePass` runs while a reader catches up. It takes
//! the exchanges in the order in which they began, once their records are indexed, and stores the results in their
//! rows. An exchange that is still running is derived from what it has so far, and again when it has more.

mod activity;
mod exchange;
mod facts;
mod first_token;
mod gist;
mod link;
mod open;
mod outline;
mod pass;
mod servers;
mod truncation;
mod warnings;

pub use activity::{Activity, FailedTool, ToolOutcome};

pub(crate) use activity::{ListedFile, tool_outcome};
pub(crate) use gist::{argument_text, tool_call_gist};
pub(crate) use outline::as_resent;
