//! The types and encodings of tapstone's evidence. This crate opens no files and knows no model vendor.
//!
//! Bytes are named by their hash, an [`Id`]. An [`Artifact`] adds their length, and whether they were kept.
//!
//! To record something, fill in one of the types in [`event`] and convert it to a [`NewEvent`]. One or more of those
//! make an [`UnlinkedLine`], whose artifacts are listed in a detail [`block`]. The [`chain`] gives each line a position
//! and a hash, its [`Anchor`]. [`Line::read`] checks a line of any format, and gives a [`Record`] for each event in it.
//!
//! A [`Derivation`] turns records into the events that exports hold.
//!
//! Exported evidence uses the PROVENANCE v1 records in [`provenance`] and [`portable`]. [`envelope`] writes and reads
//! their files, which are [`canonical`] JSON.

mod artifact;
pub mod block;
pub mod canonical;
pub mod chain;
mod derivation;
pub mod envelope;
pub mod erasure;
pub mod event;
pub mod exported_facts;
mod facts;
pub mod fork;
pub mod frames;
mod id;
pub mod limits;
mod line;
mod new_event;
mod new_line;
mod old_line;
pub mod package;
pub mod portable;
pub mod provenance;
pub mod recipe;
mod record;
mod serial;
mod time;
mod words;

pub use artifact::{Artifact, Place};
pub use chain::{Anchor, Flaw};
pub use derivation::{Derivation, DerivedEvent};
pub use facts::{Fact, Facts};
pub use id::{BadId, Hasher, Id, Tag};
pub use line::Line;
pub use new_event::NewEvent;
pub use new_line::{Context, UnlinkedLine};
pub use provenance::{EvidenceClass, Retention, Status};
pub use record::Record;
pub use time::{Micros, Moment};

/// The format that this version writes, and the newest that it reads.
pub const NEWEST_FORMAT: u64 = 3;

/// The longest line of a ledger, LF included.
pub const MAX_LINE_BYTES: usize = 1 << 20;
