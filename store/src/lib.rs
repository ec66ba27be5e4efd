//! The ledger on disk. `docs/format.md` gives the layout and the order of writes; this crate knows nothing of HTTP.
//!
//! A [`Ledger`] is a folder. A [`Writer`] is one run appending to it, beside any others. A [`Snapshot`] reads it as
//! it stood at one moment. [`seal`] compresses the files that are finished.

mod append;
mod clock;
mod content;
mod copy;
mod disk;
mod encode;
mod erase;
mod error;
#[cfg(test)]
mod faults;
mod ledger;
mod marker;
mod pack;
mod plain;
mod recover;
mod released;
mod seal;
mod snapshot;
mod source;
mod tail;
mod writer;

pub use append::{Appended, append};
pub use clock::{Clock, random_tag};
pub use content::Content;
pub use copy::{Copyable, StoredFile};
pub use encode::{Batch, Encoder, Item};
pub use erase::{Erasure, delete_content};
pub use error::Error;
pub use ledger::{Ledger, PULLED, PackName};
pub use recover::{Recovered, recover};
#[allow(deprecated)]
pub use released::erase;
pub use seal::{Sealed, compact, seal};
pub use snapshot::{Location, Member, Position, Snapshot};
pub use writer::{MAX_COMMIT_LINES, Writer, WriterOptions};
