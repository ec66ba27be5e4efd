//! File operations that change a ledger. Each is one step, at which tests can inject a failure or a power cut.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use tapstone_verify::platform::{identity, identity_at};

use crate::{
    error::{Error, IoContext},
    nofollow,
    platform::{self, FileExt, give_to_owner_of},
};

#[derive(Debug)]
pub(crate) struct DiskFile {
    pub file: File,
    pub path: PathBuf,
}

fn step<T>(action: &'static str, path: &Path, act: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    #[cfg(test)]
    crate::faults::before(action, path).doing(action, path)?;
    act().doing(action, path)
}

impl DiskFile {
    /// Opens or creates the file. A new name survives a power cut only after [`sync_folder`].
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let mut options = platform::private_file();
        let file = step("open", &path, || nofollow::open_with(options.read(true).write(true).create(true), &path))?;
        give_to_owner_of(path.parent().unwrap_or(&path), &file).doing("hand over", &path)?;
        Ok(Self { file, path })
    }

    pub fn is_in_place(&self) -> bool {
        is_at(&self.file, &self.path)
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().doing("examine", &self.path)?.len())
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), Error> {
        step("write", &self.path, || self.file.write_all_at(bytes, offset))
    }

    /// Writes all of `from` at `offset`, and returns the offset after the last byte.
    pub fn copy_at(&self, mut from: impl Read, mut offset: u64) -> Result<u64, Error> {
        let mut buffer = vec![0; 256 << 10];
        loop {
            let count = from.read(&mut buffer).doing("fill", &self.path)?;
            if count == 0 {
                return Ok(offset);
            }
            self.write_at(&buffer[..count], offset)?;
            offset += count as u64;
        }
    }

    /// Once this returns, the content survives a power cut.
    pub fn sync(&self) -> Result<(), Error> {
        step("sync", &self.path, || platform::sync_data(&self.file))
    }

    /// Durably drops everything from `len` on. After a failed sync this is the only way back to known content.
    pub fn cut(&self, len: u64) -> Result<(), Error> {
        step("truncate", &self.path, || self.file.set_len(len))?;
        self.sync()
    }

    /// Renames the finished file to `to`. After a crash, `to` never holds only a part of the new content.
    pub fn publish(&self, to: &Path) -> Result<(), Error> {
        self.sync()?;
        step("rename", to, || fs::rename(&self.path, to))?;
        sync_parent(to)
    }
}

/// Returns whether `path` still names the open `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    matches!((identity(file), identity_at(path)), (Ok(open), Ok(named)) if open == named)
}

/// Gives an unnamed file a name without copying it, where the system can. Returns whether `to` now exists.
pub(crate) fn link(file: &File, to: &Path) -> Result<bool, Error> {
    step("sync", to, || platform::sync_data(file))?;
    let exists = platform::link(file, to);
    if exists {
        sync_parent(to)?;
    }
    Ok(exists)
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    unlink(path)?;
    sync_parent(path)
}

/// Removes a file without syncing its folder, so the name may come back after a power cut.
pub(crate) fn unlink(path: &Path) -> Result<(), Error> {
    step("remove", path, || fs::remove_file(path))
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Error> {
    step("create", path, || platform::make_private_folder(path))
}

/// Makes a folder within a ledger, unless it exists. Never recreates the parent, so a removed ledger stays removed.
pub(crate) fn make_subfolder(path: &Path) -> Result<(), Error> {
    step("create", path, || match platform::make_subfolder(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        made => made,
    })
}

pub(crate) fn sync_folder(path: &Path) -> Result<(), Error> {
    step("sync", path, || platform::sync_folder(path))
}

pub(crate) fn sync_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), sync_folder)
}
