//! An MCP server on stdio. The operator chooses the ledger and the folders; a caller can do neither, and cannot sign,
//! erase or reach a key. Whatever a caller supplies is DECLARED.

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
    /// A plain file for the two `provtrail_` tools. Without one they use the ledger.
    pub provtrail: Option<PathBuf>,
    /// The only folder whose files a caller may name as content. An empty path allows none.
    pub allowed: PathBuf,
    /// Folders within it that are out of bounds all the same.
    pub forbidden: Vec<PathBuf>,
    pub exports: PathBuf,
    /// This session is used for a source that names no session.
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
    Query(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Record(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

struct Server(Arc<Options>);

impl Server {
    /// Runs `work` where it cannot hold up the connection.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Options) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, String> {
        let options = self.0.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&options).map_err(|error| error.to_string()));
        outcome.await.map_err(|error| error.to_string())?
    }

    async fn answer(
        &self,
        work: impl FnOnce(&Options) -> Result<serde_json::Value, Error> + Send + 'static,
    ) -> CallToolResult {
        let masked = |options: &Options| {
            let mut answer = work(options)?;
            tapstone_adapters::secrets::redactor().json(&mut answer);
            Ok(answer)
        };
        self.work(masked).await.map_or_else(failure, CallToolResult::structured)
    }
}

/// A failure that the model is shown, so that it can do better.
fn failure(why: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(why)])
}

fn refuse<T>(why: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(why.to_string()))
}
