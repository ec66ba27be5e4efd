//! System-specific ways to make, sync and remove private files. The module is public only for tapstone's other crates.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

pub use tapstone_verify::platform::{FileExt, sync_all, sync_data};
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

pub(crate) const RESERVE: &str = "reserve";

pub(crate) const LAST_PUSH: &str = "pushed";

/// Joins a path with forward slashes, as names are written in a ledger, a package or a store.
pub fn with_slashes(relative: &Path) -> String {
    relative.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// Deletes what a ledger's `cache/` holds, though other processes may be using it.
pub fn clear_cache(cache: &Path, kept: &[std::path::PathBuf]) -> io::Result<()> {
    let mut paths: Vec<_> = fs::read_dir(cache)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    let kept: std::collections::HashSet<_> = kept.iter().collect();
    paths.retain(|path| !kept.contains(path));
    let _no_commits = hold_off_indexing(&paths)?;
    for path in paths.iter().filter(|path| ![".gitignore", RESERVE, LAST_PUSH].iter().any(|name| path.ends_with(name)))
    {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        match if is_folder { fs::remove_dir_all(path) } else { remove_cached(path) } {
            // A reader may have removed it first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(())
}

/// Gives `file` this many bytes of the disk. On Linux its length stays 0, so that backups do not copy them.
pub(crate) fn allocate(file: &fs::File, len: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, len)?);
    #[cfg(not(target_os = "linux"))]
    fs4::FileExt::allocate(file, len)
}
