//! Reads, checks and extends provtrail's plain `.jsonl` ledgers, with the same records, hashes, violation codes and
//! lock file as provtrail itself.
//!
//! A [`Ledger`] is one such file. [`Ledger::add`] appends a [`Source`], [`Ledger::verify`] checks the chain and returns
//! a [`Report`] of each [`Violation`], and [`Ledger::find`] looks for a record in a [`Window`] of time. [`Config`]
//! holds a project's settings, which name its ledger and set the [`Mode`] of the Stop hook.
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
mod files;
mod ledger;
mod limits;
mod lock;
mod record;
mod report;
mod source;
mod time;
mod walk;

use std::path::PathBuf;

pub use config::{Config, Mode, configured_ledger, ledger_of_this_project, project_of};
pub use ledger::{Ledger, Window};
pub use record::{is_truthy, seal, small_value};
pub use report::{Assessment, Report, Violation};
pub use source::{Content, Source};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The record would break provtrail's schema or a limit. Nothing was written.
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
