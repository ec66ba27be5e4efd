//! The ledger on disk. `docs/format.md` gives the layout and the order of writes; this crate knows nothing of HTTP.
//!
//! A [`Ledger`] is a folder. A [`Writer`] is one run appending to it, beside any others. A [`Snapshot`] reads it as
//! it stood at one moment. [`seal`] compresses the files that are finished.

mod append;
mod chunk_cache;
mod clock;
mod compress;
mod content;
mod copy;
mod create;
mod disk;
mod encode;
mod erase;
mod error;
#[cfg(test)]
mod faults;
mod file_reader;
mod fork;
mod gather;
mod holdings;
mod join;
mod ledger;
mod lines;
mod locks;
mod marker;
mod pack;
mod pack_writer;
mod plain;
#[doc(hidden)]
pub mod platform;
mod recover;
pub mod scratch;
mod seal;
mod sealer;
mod snapshot;
mod sweep;
mod tail;
mod upgrade;
mod writer;

pub use append::{Appended, append};
pub use clock::{Clock, random_tag};
pub use content::Content;
pub use copy::{Excerpt, Extent, Listed, Listing, StoredFile};
pub use encode::{Batch, Encoder, Item};
pub use erase::{Deleted, Erasure, delete_content};
pub use error::Error;
pub use holdings::Holding;
pub use join::Locate;
pub use ledger::{Ledger, PULLED, PackName};
pub use lines::Lines;
pub use pack_writer::LARGEST_UNCUT;
pub use recover::{Recovered, recover};
pub use scratch::Scratch;
pub use seal::{compact, seal, tidy};
pub use sealer::Sealed;
pub use snapshot::{Location, Member, Position, Snapshot};
pub use tail::MAX_COMMIT_LINES;
pub use upgrade::upgrade;
pub use writer::{Writer, WriterOptions};
