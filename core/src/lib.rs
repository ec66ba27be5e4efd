//! Evidence as values. No I/O, no HTTP, no vendor.
//!
//! Bytes are named by an [`Id`]. Whoever sees something describes it in a [`Draft`], whose evidence class is part of
//! its type. A draft becomes one line of the hash chain ([`chain`]), and a line is read back as a [`Record`].

pub mod canonical;
pub mod chain;
mod draft;
pub mod envelope;
mod facts;
mod id;
pub mod operations;
pub mod package;
pub mod portable;
pub mod provenance;
mod record;
mod serial;
mod time;

pub use chain::Anchor;
pub use draft::{Artifact, Claim, Class, Declared, Draft, Entry, Observed, Operation};
pub use facts::{Fact, Facts};
pub use id::{BadId, Hasher, Id, Tag};
pub use provenance::{EvidenceClass, Retention, Status};
pub use record::{Flaw, Record};
pub use time::{Micros, Moment};

/// The ledger format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u64 = 1;

/// The longest line of a ledger, LF included.
pub const MAX_LINE_BYTES: usize = 1 << 20;
