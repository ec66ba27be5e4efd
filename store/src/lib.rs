//! The ledger on disk. `docs/format.md` gives the layout and the order of writes. This crate knows nothing of HTTP.
//!
//! A [`Ledger`] is a folder. Its lines are in *segments*, and its detail blocks and artifacts in *packs* (tar files) or
//! *objects* (one file each). A segment or pack is *plain* until [`seal()`] compresses it, and *sealed* afterwards.
//!
//! A [`Writer`] is one run appending to the ledger, beside any others. Its [`Encoder`] turns each [`Item`] into a line
//! and a detail block of a [`Batch`], which the writer stages and commits. [`append()`] adds events that belong to no
//! run. After a crash, the next writer or [`recover()`] *settles* the dead run: it ends the open exchanges and declares
//! a gap.
//!
//! A [`Snapshot`] reads the ledger as it stood at one moment, a [`Listing`] names its files for copying, and
//! [`delete_content`] carries out an [`Erasure`].

mod append;
mod clock;
mod compress;
mod content;
mod content_cache;
mod copy;
mod create;
mod disk;
mod encode;
mod erase;
mod erasure;
mod error;
#[cfg(test)]
mod fault_tests;
#[cfg(test)]
mod faults;
mod file_reader;
mod fork;
mod gather;
mod heads;
mod holdings;
mod join;
mod ledger;
mod lines;
mod locks;
mod marker;
mod mend;
mod new_pack;
mod nofollow;
mod notes;
mod pack;
mod pack_writer;
#[doc(hidden)]
pub mod platform;
mod recover;
mod reserve;
pub mod scratch;
mod seal;
mod sealer;
mod snapshot;
mod sweep;
mod tail;
mod upgrade;
mod writer;

pub use append::{Appended, append, begin};
pub use clock::{Clock, random_tag};
pub use content::Content;
pub use copy::{Excerpt, Extent, Listed, Listing, StoredFile};
pub use encode::{Batch, Encoder, Item};
pub use erase::{Deleted, delete_content, sweep_copy};
pub use erasure::Erasure;
pub use error::Error;
pub use heads::{LastSeen, remember_heads_in};
pub use holdings::Holding;
pub use join::Locate;
pub use ledger::{Ledger, PULLED, PackName};
pub use lines::Lines;
pub use mend::{drop_damage, join_pieces, mend_from};
pub use notes::LastPush;
pub use pack::MAX_UNCHUNKED_BYTES;
pub use recover::{Recovered, recover};
pub use reserve::Room;
pub use scratch::Scratch;
pub use seal::{compact, compact_if_possible, seal, tidy};
pub use sealer::Sealed;
pub use snapshot::{Location, Member, PackMembers, Position, Snapshot};
pub use tail::MAX_COMMIT_LINES;
pub use writer::{Writer, WriterOptions};
