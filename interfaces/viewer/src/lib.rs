//! A read-only web viewer. The page is plain HTML, CSS and JavaScript in `page/`, and asks only this server.

mod answers;
mod asked;
mod body;
mod call;
mod comparison;
mod diff;
mod exchange;
mod fields;
mod lists;
mod markdown;
mod overview;
mod page;
mod saved;
mod server;
mod timing;
mod transcript;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

pub use saved::write_html;
pub use server::Viewer;
use tapstone_ingest::Imported;
use tapstone_verify::Kind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Query(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Export(#[from] tapstone_export::Error),
    #[error(transparent)]
    Ingest(#[from] tapstone_ingest::Error),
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
    /// Where a client reaches the recorder that writes it, if that is known.
    recorder: Option<SocketAddr>,
}

impl Subject {
    fn open(path: &Path) -> Result<Self, Error> {
        let is_exported = Kind::of(path).is_some_and(|kind| kind != Kind::Ledger);
        Ok(Self { path: path.into(), imported: is_exported.then(|| Imported::open(path)).transpose()?, recorder: None })
    }

    fn ledger(&self) -> &Path {
        self.imported.as_ref().map_or(&self.path, Imported::root)
    }
}
