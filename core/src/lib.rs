//! The types and encodings of tapstone's evidence. This crate opens no files and knows no model vendor.
//!
//! Bytes are named by their hash, an [`Id`]. An [`Artifact`] adds their length, and whether they were kept.
//!
//! To record something, fill in one of the types in [`event`] and convert it to a [`NewEvent`]. The [`chain`] module
//! encodes that as one line of the hash chain, and an [`Anchor`] names the line's position and hash. [`Record::read`]
//! checks a line and parses it back into a [`Record`].
//!
//! Exported evidence uses the PROVENANCE v1 records in [`provenance`] and [`portable`]. [`envelope`] writes and reads
//! their files, which are [`canonical`] JSON.

mod artifact;
pub mod canonical;
pub mod chain;
pub mod envelope;
pub mod erasure;
pub mod event;
pub mod exported_facts;
mod facts;
pub mod fork;
pub mod frames;
mod id;
pub mod limits;
mod new_event;
pub mod package;
pub mod portable;
pub mod provenance;
pub mod recipe;
mod record;
mod serial;
mod time;

pub use artifact::Artifact;
pub use chain::{Anchor, Flaw};
pub use facts::{Fact, Facts};
pub use id::{BadId, Hasher, Id, Tag};
pub use new_event::{NewEvent, Relation};
pub use provenance::{EvidenceClass, Retention, Status};
pub use record::Record;
pub use time::{Micros, Moment};

/// The format of a new ledger, and the newest that this version reads.
pub const NEWEST_FORMAT: u64 = 2;

/// The longest line of a ledger, LF included.
pub const MAX_LINE_BYTES: usize = 1 << 20;
