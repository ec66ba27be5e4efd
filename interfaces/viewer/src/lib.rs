//! A read-only web viewer for a ledger, a bundle or a package.
//!
//! [`Viewer`] serves the page, which is plain HTML, CSS and JavaScript in `page/` and talks only to this server. The
//! page fetches JSON from the endpoints in `server.rs`, each of which calls a module named for what it shows, such as
//! `lists`, `exchange` or `transcript`. The fields of those modules' types are the JSON keys that the page reads.
//!
//! [`write_html`] saves the same page as one file with the JSON embedded, so that it needs no server.

mod answers;
mod body;
mod call;
mod comparison;
mod diff;
mod exchange;
mod fields;
mod guards;
mod links;
mod listener;
mod lists;
mod markdown;
mod overview;
mod page;
mod params;
mod saved;
mod secrets;
mod server;
mod timing;
mod transcript;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

pub use links::{NamedLink, NamedLinks, Rights};
pub use listener::Listener;
pub use saved::write_html;
pub use server::Viewer;
use tapstone_ingest::EvidenceView;
use tapstone_verify::Kind;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Analysis(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Export(#[from] tapstone_export::Error),
    #[error(transparent)]
    Ingest(#[from] tapstone_ingest::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// The ledger, bundle or package that the viewer shows.
struct Subject {
    path: PathBuf,
    /// The bundle or package, imported as a temporary ledger. `None` if `path` is a ledger.
    imported: Option<EvidenceView>,
    /// The address of the recorder that writes the ledger, if that is known.
    recorder: Option<SocketAddr>,
}

impl Subject {
    fn open(path: &Path) -> Result<Self, Error> {
        let is_exported = Kind::of(path).is_some_and(|kind| kind != Kind::Ledger);
        Ok(Self {
            path: path.into(),
            imported: is_exported.then(|| EvidenceView::open(path)).transpose()?,
            recorder: None,
        })
    }

    fn ledger(&self) -> &Path {
        self.imported.as_ref().map_or(&self.path, EvidenceView::root)
    }
}
