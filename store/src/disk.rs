//! Every change to a ledger's files goes through here, so that tests can fail each step or cut the power at it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    error::{Doing, Error},
    plain,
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
    /// Creates the file if need be. Its name survives a power cut only after [`sync_folder`].
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let mut options = OpenOptions::new();
        let file =
            step("open", &path, || plain::open_with(options.read(true).write(true).create(true).mode(0o600), &path))?;
        Ok(Self { file, path })
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().doing("examine", &self.path)?.len())
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), Error> {
        step("write", &self.path, || self.file.write_all_at(bytes, offset))
    }

    /// Returns the offset after the last byte.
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
        step("sync", &self.path, || self.file.sync_data())
    }

    /// Durably drops everything from `len` on. After a failed sync this is the only way back to known content.
    pub fn cut(&self, len: u64) -> Result<(), Error> {
        step("truncate", &self.path, || self.file.set_len(len))?;
        self.sync()
    }

    /// Gives the finished file its real name. After a crash that name holds all of it, or is not there.
    pub fn publish(self, to: &Path) -> Result<(), Error> {
        self.sync()?;
        step("rename", to, || fs::rename(&self.path, to))?;
        sync_parent(to)
    }
}

/// Gives an unnamed file a name without copying it, which only Linux can do. Returns whether `to` now exists.
pub(crate) fn link(file: &File, to: &Path) -> Result<bool, Error> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};

    step("sync", to, || file.sync_data())?;
    let linked = linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), CWD, to, AtFlags::SYMLINK_FOLLOW);
    let exists = matches!(linked, Ok(()) | Err(rustix::io::Errno::EXIST));
    if exists {
        sync_parent(to)?;
    }
    Ok(exists)
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    step("remove", path, || fs::remove_file(path))?;
    sync_parent(path)
}

pub(crate) fn make_folder(path: &Path) -> Result<(), Error> {
    step("create", path, || DirBuilder::new().recursive(true).mode(0o700).create(path))
}

pub(crate) fn sync_folder(path: &Path) -> Result<(), Error> {
    step("sync", path, || File::open(path)?.sync_all())
}

pub(crate) fn sync_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), sync_folder)
}
