//! Evidence that leaves. Whatever is written here is staged, verified as a stranger would, and only then published.

mod agent;
mod anchor;
mod bundle;
mod checkpoint;
mod contents;
mod facts;
mod gaps;
mod handling;
mod har;
mod import;
mod locate;
mod platform;
mod proof;
mod redact;
mod released;
pub mod remote;
mod rows;
mod select;
mod sign;
mod sources;
mod stage;
pub mod telemetry;
mod transfer;

use std::path::{Path, PathBuf};

pub use anchor::anchor;
pub use bundle::{Exported, Form, MAX_PACKAGE_FILES, append_manifest, manifest_of, write_evidence};
pub use checkpoint::CheckpointSigner;
pub use handling::{Declaration, note, record, record_for_caller};
pub use har::write_har;
pub use import::Imported;
pub use proof::{Proved, write_consistency, write_proof};
pub use redact::{Redacted, Redaction, redact};
#[allow(deprecated)]
pub use released::{export, export_har, export_jsonl, export_parquet, export_provtrail, finalize, manifest};
pub use rows::{write_jsonl, write_parquet};
pub use select::Selection;
pub use sign::{Key, sign};
pub use sources::{add_source, write_provtrail};
pub use stage::publish_file;
use tapstone_verify::{Evidence, Kind, Options, VerifiedPackage};
pub use transfer::{Delivery, receive, send};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// What was asked cannot be done as it was asked. The text says what would work.
    #[error("{0}")]
    Refused(String),
    #[error(
        "this tapstone was built without the `{0}` feature; use a release archive, or `cargo install` with `--features full`"
    )]
    NotBuilt(&'static str),
    #[error("{url}: {problem}")]
    Remote { url: String, problem: String },
    #[error("{} fails verification: {problem}. `tapstone verify` lists all that is wrong", path.display())]
    Unsound { path: PathBuf, problem: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Record(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Provtrail(#[from] tapstone_provtrail::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Query(#[from] tapstone_query::Error),
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
}

fn refuse<T>(why: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(why.to_string()))
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

fn verified(path: &Path, options: &Options) -> Result<Evidence, Error> {
    let evidence = tapstone_verify::verify_evidence(path, options, &mut |_, _| ())?;
    match evidence.report.violations.first() {
        Some(first) => Err(Error::Unsound { path: path.into(), problem: first.to_string() }),
        None => Ok(evidence),
    }
}

/// Each part of the split export at `path`, once they have been verified as a set. Otherwise just `path`.
pub fn packages_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if Kind::of(path) != Some(Kind::Packages) {
        return Ok(vec![path.into()]);
    }
    verified(path, &Options::default())?;
    tapstone_verify::part_folders(path)
        .map_err(|first| Error::Unsound { path: path.into(), problem: first.to_string() })
}

/// Only the package itself: a stale signature beside it must not stop a new one from being made.
fn verified_package(path: &Path) -> Result<VerifiedPackage, Error> {
    if Kind::of(path) != Some(Kind::Package) {
        return refuse(format!(
            "{} is not one package; make one with `tapstone export --format package`",
            path.display()
        ));
    }
    VerifiedPackage::open(path).map_err(|first| Error::Unsound { path: path.into(), problem: first.to_string() })
}
