//! System-specific ways to read, lock and sync files. The module is public only for tapstone's other crates.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Whether the process that takes a lock may write to the folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub fn link_refusal() -> std::io::Error {
    std::io::Error::other("it is a link or a special file, which no ledger has")
}
