//! The store's errors, and a way to add the action and the path to an I/O error.

use std::{
    io,
    path::{Path, PathBuf},
};

use tapstone_core::{Id, NEWEST_FORMAT, fork::FORKED};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("there is no ledger at {}; record one there with `tapstone serve` or `tapstone run`, or name another with --ledger DIR", .0.display())]
    NoLedger(PathBuf),
    #[error(
        "{} has ledger format {found:?}, and this tapstone knows formats up to {NEWEST_FORMAT}; use a newer tapstone",
        path.display()
    )]
    UnknownFormat { path: PathBuf, found: String },
    #[error(
        "{} is damaged: {problem}. `tapstone verify` lists the damage, and `tapstone pull` mends it from a pushed copy",
        path.display()
    )]
    Damaged { path: PathBuf, problem: String },
    #[error("the stored bytes of {0} no longer have that hash; run `tapstone verify`")]
    Altered(Id),
    #[error("the ledger has changed in a way that this erasure did not foresee. Nothing was erased; run this again")]
    Busy,
    #[error("{} is in the way of a new ledger; give the ledger a folder of its own with --ledger", .0.display())]
    Occupied(PathBuf),
    #[error("{} is a pulled copy, and is read-only; write to the ledger that it came from, or name another with --ledger", .0.display())]
    ReadOnly(PathBuf),
    #[error("cannot upgrade {}: an older tapstone is recording to it; stop that first", .0.display())]
    OlderWriter(PathBuf),
    #[error("{} is damaged: {FORKED}", .0.display())]
    Forked(PathBuf),
}

impl Error {
    pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn lost(path: &Path, consequence: &str) -> Self {
        let cause = io::Error::other(format!("it was removed or replaced while tapstone was using it; {consequence}"));
        Self::Io { action: "write to", path: path.into(), cause }
    }

    /// Returns whether the folder is not one to record to at all, as opposed to a ledger that is in trouble.
    pub fn is_wrong_folder(&self) -> bool {
        matches!(self, Self::Occupied(_) | Self::ReadOnly(_) | Self::OlderWriter(_))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }
}
