//! What the bodies say beyond the lines: callers, today's token counts, conversations and warnings. All of it is DERIVED.
//!
//! Exchanges are read in the order in which they began, once their lines are in the index. One that is still running is
//! read for what it has so far, and again when it has more.

mod exchange;
mod facts;
mod fingerprint;
mod first_token;
pub(crate) mod gist;
mod link;
mod lost;
mod notes;
mod outline;
mod pass;
mod servers;
mod size;
mod warnings;

pub(crate) use pass::Readings;

pub(crate) use notes::Notes;
pub(crate) use outline::as_resent;
pub(crate) use size::Size;
