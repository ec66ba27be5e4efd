//! Ways out of a ledger. Each has a folder.
//!
//! - `evidence` is exact and can be verified alone. It is staged, verified as a stranger would, and only then published.
//! - `views` are for reading: rows, HAR and Markdown, with secrets masked.
//! - [`remote`] keeps copies of ledgers in a store.
//! - [`telemetry`] sends spans.
//!
//! An export leaves one event in the ledger, through [`note`], and changes nothing else.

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
    packages::packages_at,
    proof::{Proved, write_consistency, write_proof},
    provtrail::write_provtrail,
    redact::{Redacted, Redaction, redact},
    select::Selection,
    sign::{Key, sign},
    transfer::{Delivery, receive, send},
};

pub use note::note;
pub use stage::publish_file;
pub use views::{har::write_har, markdown::write_markdown, rows::write_jsonl, write_parquet};
