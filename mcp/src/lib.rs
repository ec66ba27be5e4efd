//! An MCP server on stdio. The operator chooses the ledger and the folders; a caller can do neither, and cannot sign,
//! erase or reach a key. Whatever a caller supplies is DECLARED.

mod answers;
mod folders;
mod resources;
mod server;
mod tools;

use std::path::PathBuf;

pub use server::serve;

#[derive(Clone, Debug)]
pub struct Options {
    pub ledger: PathBuf,
    /// A plain file for the two `provtrail_` tools. Without one they use the ledger.
    pub provtrail: Option<PathBuf>,
    /// The only folder whose files a caller may name as content.
    pub allowed: PathBuf,
    /// Folders within it that are out of bounds all the same.
    pub forbidden: Vec<PathBuf>,
    pub exports: PathBuf,
    /// For a source that names no session.
    pub session: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("the MCP connection failed: {0}")]
    Connection(String),
    #[error("wrong arguments: {0}")]
    Arguments(#[from] serde_json::Error),
    #[error(transparent)]
    Export(#[from] tapstone_export::Error),
    #[error(transparent)]
    Provtrail(#[from] tapstone_provtrail::Error),
    #[error(transparent)]
    Query(#[from] tapstone_query::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Record(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn refuse<T>(why: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(why.to_string()))
}
