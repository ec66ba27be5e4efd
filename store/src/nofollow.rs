//! Opens a ledger's files without following links. A ledger is untrusted, so only regular files and folders are opened.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use tapstone_verify::platform::{link_refusal as refusal, open_unfollowed};

/// Opens a file or a folder. Never follows a link, and never waits on a pipe or a device.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    open_with(File::options().read(true), path)
}

pub(crate) fn open_with(options: &mut fs::OpenOptions, path: &Path) -> io::Result<File> {
    let file = open_unfollowed(options, path)?;
    let kind = file.metadata()?.file_type();
    if kind.is_file() || kind.is_dir() { Ok(file) } else { Err(refusal()) }
}

/// Returns the first `limit` bytes of a file.
pub(crate) fn read_start(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Fails if there is anything but a folder at `path`.
pub(crate) fn require_folder_or_nothing(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_symlink() => Err(refusal()),
        Ok(found) if !found.is_dir() => Err(io::ErrorKind::NotADirectory.into()),
        _ => Ok(()),
    }
}
