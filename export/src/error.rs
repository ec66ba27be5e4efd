//! The errors of this crate.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operation cannot be done as requested. The message says what would work.
    #[error("{0}")]
    Refused(String),
    #[error(
        "this tapstone was built without the `{0}` feature; use a release archive, or `cargo install` with `--features full`"
    )]
    NotBuilt(&'static str),
    #[error(
        "nothing was exported, because these requests hold secrets, and evidence cannot mask them:\n{0}\nExport a view such as \
         --format html, which masks them, or take them out with `tapstone erase --secrets`. To hand them over all the \
         same, add --with-secrets"
    )]
    Secrets(String),
    #[error("{url}: {problem}")]
    Remote { url: String, problem: String },
    #[error("{} fails verification: {problem}. `tapstone verify` lists all that is wrong", path.display())]
    Unsound { path: PathBuf, problem: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error(transparent)]
    Record(#[from] tapstone_core::envelope::Error),
    #[error(transparent)]
    Provtrail(#[from] tapstone_provtrail::Error),
    #[error(transparent)]
    Verify(#[from] tapstone_verify::Error),
    #[error(transparent)]
    Analysis(#[from] tapstone_analysis::Error),
    #[error(transparent)]
    Store(#[from] tapstone_store::Error),
}

pub(crate) fn refuse<T>(why: impl ToString) -> Result<T, Error> {
    Err(Error::Refused(why.to_string()))
}

/// Returns a function for `map_err` that attaches `path` to an I/O error.
pub(crate) fn at(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}
