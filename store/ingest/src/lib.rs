//! Ways into a ledger other than the recorder.
//!
//! [`record`] and [`add_source`] append what a person or an agent declares. [`Imported`] lays exported evidence out as
//! a temporary ledger, so that the commands which read ledgers can show it.

mod declaration;
mod error;
mod evidence;
mod source;

pub use declaration::{Declaration, record, record_for_caller};
pub use error::Error;
pub use evidence::Imported;
pub use source::add_source;
