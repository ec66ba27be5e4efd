//! Reading, locking and syncing files, where systems differ. It is public for tapstone's other crates alone.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// What the one who takes a lock may do to the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub fn link_refusal() -> std::io::Error {
    std::io::Error::other("it is a link or a special file, which no ledger has")
}
