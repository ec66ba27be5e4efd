use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind},
    os::windows::fs::FileExt as _,
    path::{Path, PathBuf},
};

use super::{Access, link_refusal};

pub fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub fn sync_all(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Reads and writes at an offset. Unlike on Unix these move the file's position, so callers must not rely on it.
pub trait FileExt {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.seek_read(buffer, offset)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < buffer.len() {
            match self.seek_read(&mut buffer[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

/// Opens `path` without following a link or a junction in its last component.
pub fn open_unfollowed(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    // Opening the reparse point itself would also keep OneDrive from fetching a file that it has offloaded.
    if path.is_symlink() { Err(link_refusal()) } else { options.open(path) }
}

/// Returns the path of the lock file for `name`. It is hidden, because readers of a ledger skip hidden names.
fn stand_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(if name == "." { ".lock".into() } else { format!(".{name}.lock") })
}

/// Opens the file to lock for `name` in `folder`. Windows cannot lock a folder, and lets nobody else read a locked
/// file, so an empty file stands in. Returns `None` if that file does not exist and this process may not make it.
pub fn open_lock(folder: &Path, name: &str, access: Access) -> io::Result<Option<File>> {
    let path = stand_in(folder, name);
    let opened = match open_unfollowed(File::options().read(true), &path) {
        Err(error) if error.kind() == ErrorKind::NotFound && access == Access::Read => return Ok(None),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        }
        opened => return opened.map(Some),
    };
    match opened {
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Removes the lock file of a file that has been removed. A lock file that stays behind does no harm.
pub fn remove_lock(folder: &Path, name: &str) {
    let _ = fs::remove_file(stand_in(folder, name));
}

/// Returns the file's volume and its number on that volume.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    winapi_util::file::information(file).map(|found| (found.volume_serial_number(), found.file_index()))
}

pub fn identity_at(path: &Path) -> io::Result<(u64, u64)> {
    identity(&File::open(path)?)
}

pub(crate) fn lock_holder(_: &File) -> Option<String> {
    None
}
