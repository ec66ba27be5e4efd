//! Serves recorded answers. Nothing here can open a connection, so a miss never reaches a live server.
//!
//! A [`Library`] is a verified ledger's exchanges by what they asked. [`serve`] answers from it.

mod answer;
mod library;
mod question;
mod server;

pub use library::{Library, Options, Tally};
pub use server::{Hooks, serve};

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
