//! Exports what a ledger holds. Each kind of export has a folder:
//!
//! - `evidence` is exact and can be verified without the ledger. [`write_evidence`] writes a [`Selection`] of records
//!   as a bundle or a package ([`Form`]), and [`sign`], [`anchor`], [`redact`] and [`send`] work on a package.
//!   [`CheckpointSigner`] signs checkpoints, and [`write_proof`] proves one exchange against a checkpoint.
//! - `views` are for reading, with secrets masked: [`write_jsonl`], [`write_parquet`], [`write_har`] and
//!   [`write_markdown`]. `views/mod.rs` explains how to add a format.
//! - [`remote`] pushes copies of ledgers to a [`remote::Store`], and pulls them back.
//! - [`telemetry`] sends exchanges to an OpenTelemetry collector as spans.
//!
//! Evidence is staged in a hidden folder, verified as its recipient would verify it, and only then published. An export
//! is recorded as an event in the ledger (see [`note()`]), and changes nothing else there.

mod error;
mod evidence;
mod note;
mod platform;
pub mod remote;
mod stage;
pub mod telemetry;
mod views;

pub use error::Error;
pub use evidence::{
    anchor::anchor,
    bundle::{Exported, Form, MAX_PACKAGE_FILES, append_manifest, manifest_of, write_evidence},
    checkpoint::CheckpointSigner,
    instructions::instructions_for,
    packages::packages_at,
    proof::{ProofSummary, write_consistency, write_proof},
    provtrail::write_provtrail,
    redact::{Redacted, Redaction, redact},
    select::Selection,
    sign::{Key, sign},
    transfer::{Delivery, receive, send},
};
pub use note::note;
pub use stage::publish_file;
pub use views::{har::write_har, markdown::write_markdown, rows::write_jsonl, write_parquet};
