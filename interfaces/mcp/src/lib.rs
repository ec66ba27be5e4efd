//! An MCP server on stdio, through which a model reads a ledger and adds statements and sources to it.
//!
//! [`serve`] runs the server with the operator's [`Options`]. `server` speaks the protocol; `tools` lists the tools.
//! Each tool takes a type from `arguments`, calls a function in `reading` or `writing`, and returns JSON, mostly of a
//! type from `answers`, with secrets masked. `resources` serves the `provenance://` URIs, and `folders` checks paths.
//!
//! The operator chooses the ledger and the folders. A caller can choose neither, and cannot sign, erase or reach a key.
//! Whatever a caller supplies is DECLARED.

mod answers;
mod arguments;
mod folders;
mod reading;
mod resources;
mod server;
mod tools;
mod writing;

use std::{path::PathBuf, sync::Arc};

use rmcp::model::{CallToolResult, ContentBlock};
pub use server::serve;

#[derive(Clone, Debug)]
pub struct Options {
    pub ledger: PathBuf,
    /// A plain provtrail file for the two `provtrail_` tools. Without one, those tools use the ledger.
    pub provtrail: Option<PathBuf>,
    /// The only folder whose files a caller may name as content. An empty path allows none.
    pub allowed: PathBuf,
    /// Folders within `allowed` whose files a caller may not name.
    pub forbidden: Vec<PathBuf>,
    pub exports: PathBuf,
    /// The session of a source that names none.
    pub session: Option<String>,
}

#[derive(Debug, thiserror::Error)]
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
    Ingest(#[from] tapstone_ingest::Error),
    #[error(transparent)]
    Provtrail(#[from] tapstone_provtrail::Error),
    #[error(transparent)]
    Analysis(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Record(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

struct Server(Arc<Options>);

impl Server {
    /// Runs `task` on a blocking thread, so that it cannot hold up the connection.
    async fn run_blocking<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Options) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let options = self.0.clone();
        let outcome = tokio::task::spawn_blocking(move || task(&options).map_err(|error| error.to_string()));
        outcome.await.map_err(|error| error.to_string())?
    }

    /// Runs a tool's `task`, and returns its answer with secrets masked, or its error as a [`failure`].
    async fn answer(
        &self,
        task: impl FnOnce(&Options) -> Result<serde_json::Value, Error> + Send + 'static,
    ) -> CallToolResult {
        let masked = |options: &Options| {
            let mut answer = task(options)?;
            tapstone_adapters::secrets::redactor().json(&mut answer);
            Ok(answer)
        };
        self.run_blocking(masked).await.map_or_else(failure, CallToolResult::structured)
    }
}

/// Returns a tool error. The model is shown the message, so that it can correct its call.
fn failure(why: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(why)])
}

fn refuse<T>(why: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(why.to_string()))
}
