//! Ways into a ledger other than the recorder.
//!
//! [`record`] appends content that a person hands in, described by a [`Declaration`]. [`record_for_caller`] does the
//! same for an MCP caller, and adds a receipt. [`add_source`] appends a provtrail source. What they are handed is
//! recorded as DECLARED, because tapstone did not observe it.
//!
//! [`EvidenceView`] lays out exported evidence as a temporary ledger, so that the commands which read ledgers can show it.

mod declaration;
mod error;
mod evidence;
mod source;

pub use declaration::{Declaration, record, record_for_caller};
pub use error::Error;
pub use evidence::EvidenceView;
pub use source::add_source;
