//! Derives the facts that are in the bodies and not in the records: callers, token counts as this version parses
//! them, conversations and warnings. All of them are DERIVED. A `DerivePass` runs while a reader catches up. It takes
//! the exchanges in the order in which they began, once their records are indexed, and stores the results in their
//! rows. An exchange that is still running is derived from what it has so far, and again when it has more.

mod activity;
mod cache;
mod exchange;
mod facts;
mod first_token;
mod gist;
mod link;
mod open;
mod outline;
mod pass;
mod prefix;
mod queue;
mod servers;
mod text;
mod truncation;
mod warnings;

pub use activity::{Activity, FailedTool, ToolOutcome};
pub(crate) use activity::{ListedFile, tool_outcome};
pub use gist::split_notes;
pub(crate) use gist::{argument_text, start_of, tool_call_gist};
pub(crate) use outline::as_resent;
pub(crate) use prefix::{checksum, exact_text, tool_definitions};
