//! Serves recorded answers. A miss never reaches a live server.
//!
//! A [`Library`] is a verified ledger's exchanges by what they asked. [`serve`] answers everything from it.
//! [`serve_within`] lets the application's own traffic through to an [`Outside`], and never a model call.

mod answer;
mod forward;
mod library;
mod outside;
mod passage;
mod question;
mod received;
mod server;

pub use library::{Library, Options, Tally};
pub use outside::{Connecting, Listing, Outside, Server, Stream};
pub use server::{Hooks, serve, serve_within};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Unverifiable(#[from] tapstone_verify::Error),
    #[error("the ledger fails verification, so nothing is replayed: {0}. `tapstone verify` lists all that is wrong")]
    Unsound(String),
    #[error("the ledger has no answer to replay; record some, or widen the filters")]
    Empty,
    #[error(transparent)]
    Query(#[from] tapstone_query::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
