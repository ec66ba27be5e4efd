//! Why a run could not start, or did not end well.

use std::io;

pub(crate) type Result<T = std::process::ExitCode> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags or settings ask for something that cannot be done. The text says what would work.
    #[error("{0}")]
    Usage(String),
    /// A failure that only the text describes, such as a port that is taken.
    #[error("{0}")]
    Failed(String),
    #[error("{0} stopped during the run, so its work is not done")]
    TaskDied(&'static str),
    #[error("the store lacks the end of the ledger; run `tapstone push`")]
    NotPushed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
    #[error(transparent)]
    Request(#[from] hyper::http::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Config(#[from] tapstone_config::Error),
    #[error(transparent)]
    Tls(#[from] tapstone_relay::TlsError),
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
    #[error(transparent)]
    Recorder(#[from] tapstone_recorder::Error),
    #[error(transparent)]
    Replay(#[from] tapstone_replay::Error),
    #[error(transparent)]
    Analysis(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Export(#[from] tapstone_export::Error),
}

pub(crate) fn usage<T>(message: impl ToString) -> Result<T> {
    Err(Error::Usage(message.to_string()))
}

pub(crate) fn failed(message: impl ToString) -> Error {
    Error::Failed(message.to_string())
}
