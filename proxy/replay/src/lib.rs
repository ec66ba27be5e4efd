//! Serves recorded answers over HTTP, with no model present.
//!
//! A [`Library`] finds the recorded answer to a request, in a verified ledger or in a [`Folder`] of recordings.
//! [`Setup`] says how requests are matched. [`serve`] listens, answers from the library, and reports to the caller's
//! [`Hooks`]. [`export()`] turns a ledger into a folder, and [`import()`] does so with cassettes and HAR files.
//!
//! Given a [`Network`], the server lets the application's own traffic through, but never a model call. A miss never
//! reaches a live server, unless a [`Folder`] was told to record it.

mod answer;
mod callers;
mod folder;
mod forward;
mod hosts;
mod ledger;
mod library;
mod matching;
mod media;
mod nearest;
mod network;
mod presence;
mod received;
mod routing;
mod server;
mod setup;

pub use folder::{Exported, Folder, Imported, Report, Scripted, export, import};
pub use library::Library;
pub use network::{Listing, Network};
pub use server::{Hooks, serve};
pub use setup::{Record, Setup, Tally};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unverifiable(#[from] tapstone_verify::Error),
    #[error("the ledger fails verification, so nothing is replayed: {0}. `tapstone verify` lists all that is wrong")]
    Unsound(String),
    #[error("the ledger has no answer to replay; record some, or widen the filters")]
    Empty,
    #[error(transparent)]
    Analysis(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A flag or a setting is wrong.
    #[error("{0}")]
    Setup(String),
    #[error("a recording cannot be read. Mend it, delete it, or use --record all.\n{0}")]
    Unreadable(String),
    #[error("nothing was written: {0}")]
    Secret(String),
}
