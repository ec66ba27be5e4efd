use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, linkat};

use crate::nofollow;

/// Returns options under which only the owner can access a new file.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

/// Makes the folder and any missing parents. An existing folder is left as it is.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a folder within a private one, with the same owner.
pub(crate) fn make_subfolder(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    give_to_owner_of(path.parent().unwrap_or(path), &nofollow::open(path)?)
}

/// Restricts a file or folder to its owner.
pub fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 }))
}

/// Returns an unnamed file in a private folder.
pub(crate) fn spool_in(folder: &Path) -> io::Result<File> {
    let file = tempfile::tempfile_in(folder)?;
    file.set_permissions(Permissions::from_mode(0o600))?;
    Ok(file)
}

/// Gives a file that root has just made to the folder's owner. A service could otherwise not read or extend its ledger.
pub(crate) fn give_to_owner_of(folder: &Path, new: &File) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let folder = folder.metadata()?;
    let found = new.metadata()?;
    // The folder's owner could have put a link to one of root's own files there.
    let is_new = found.is_dir() || (found.len() == 0 && found.nlink() <= 1);
    if is_new && found.uid() == 0 && folder.uid() != 0 {
        fchown(new, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(())
}

/// Gives an unnamed file a name without copying it, which only Linux can do. Returns whether `to` now exists.
pub(crate) fn link(file: &File, to: &Path) -> bool {
    let linked = linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, to, AtFlags::SYMLINK_FOLLOW);
    matches!(linked, Ok(()) | Err(rustix::io::Errno::EXIST))
}

/// Once this returns, the names in the folder survive a power cut.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    super::sync_all(&File::open(path)?)
}

/// Syncs all that is under `folder` and moves it to `to`, where there may be an empty folder.
pub fn publish_folder(folder: &Path, to: &Path) -> io::Result<()> {
    // Sync the whole file system in one call, since a package has up to 70,000 files.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(File::open(folder)?)?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    fs::rename(folder, to)
}

/// Does nothing on Unix, where a commit to an index that has been unlinked leaves nothing behind.
pub(super) fn hold_off_indexing(_: &[PathBuf]) -> io::Result<Vec<File>> {
    Ok(Vec::new())
}

pub(super) fn remove_cached(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}
