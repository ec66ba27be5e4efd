//! All that leaves a ledger, or enters one by another way than the recorder. Each job has a folder.
//!
//! - `evidence` is staged, verified as a stranger would, and only then published. `import` reads it again.
//! - `views` are rows, HAR and Markdown.
//! - [`remote`] keeps copies of ledgers in a store.
//! - [`telemetry`] sends spans.
//! - `declare` appends what people and agents declare.

mod declare;
mod error;
mod evidence;
mod import;
mod platform;
pub mod remote;
mod scratch;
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
    redact::{Redacted, Redaction, redact},
    select::Selection,
    sign::{Key, sign},
    transfer::{Delivery, receive, send},
};

use crate::error::refuse;

pub use declare::{
    handling::{Declaration, note, record, record_for_caller},
    sources::{add_source, write_provtrail},
};
pub use import::Imported;
pub use scratch::{Scratch, before_first_scratch, discard_scratch};
pub use stage::publish_file;
pub use views::{har::write_har, markdown::write_markdown, rows::write_jsonl, write_parquet};
