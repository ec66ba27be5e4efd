//! provtrail's plain `.jsonl` ledgers: the same records, hashes, violation codes and lock file.
//!
//! ```
//! use tapstone_provtrail::{Ledger, Source};
//!
//! # let folder = tempfile::tempdir()?;
//! let ledger = Ledger::new(folder.path().join("sources.jsonl"));
//! let mut source = Source::default();
//! source.source_url = Some("https://example.com/report".into());
//! ledger.add(&source)?;
//! assert!(ledger.verify(false, &[])?.ok);
//! assert_eq!(ledger.head()?.map(|head| head.seq), Some(1));
//! # Ok::<_, Box<dyn std::error::Error>>(())
//! ```

mod canonical;
mod config;
mod contract;
mod files;
mod flaw;
mod ledger;
mod limits;
mod lock;
mod report;
mod source;
mod time;
mod walk;

use std::path::PathBuf;

pub use config::{Config, Mode, configured_ledger, ledger_of_this_project, project_of};
pub use contract::{is_truthy, seal, small_value};
pub use ledger::{Ledger, Window};
pub use report::{Assessment, Report, Violation};
pub use source::{Content, Source};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The record would break the contract. Nothing was written.
    #[error("{0}")]
    Rejected(String),
    #[error("{} fails verification at {first}. Repair it or start another file", path.display())]
    Unsound { path: PathBuf, first: Box<Violation> },
    #[error("{} has been held for 10 s; if no other program is adding a record, delete it", .0.display())]
    Locked(PathBuf),
    #[error("{0}")]
    Config(String),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
}

fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause }
}
