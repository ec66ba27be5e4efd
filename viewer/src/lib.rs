//! A read-only web viewer. The page is plain HTML, CSS and JavaScript in `page/`, and asks only this server.

mod answers;
mod call;
mod exchange;
mod page;
mod released;
mod server;

use std::path::{Path, PathBuf};

pub use page::write_html;
#[allow(deprecated)]
pub use released::export_html;
pub use server::Viewer;
use tapstone_export::Imported;
use tapstone_verify::Kind;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Query(#[from] tapstone_query::Error),
    #[error(transparent)]
    Export(#[from] tapstone_export::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// What is being looked at.
struct Subject {
    path: PathBuf,
    /// Absent for a ledger.
    imported: Option<Imported>,
}

impl Subject {
    fn open(path: &Path) -> Result<Self, Error> {
        let is_exported = Kind::of(path).is_some_and(|kind| kind != Kind::Ledger);
        Ok(Self { path: path.into(), imported: is_exported.then(|| Imported::open(path)).transpose()? })
    }

    fn ledger(&self) -> &Path {
        self.imported.as_ref().map_or(&self.path, Imported::root)
    }
}
