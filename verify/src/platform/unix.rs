pub use std::os::unix::fs::FileExt;
use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use rustix::{fs::OFlags, io::Errno};

use super::{Access, link_refusal};

/// Opens `path` without following a link in its last component, and without waiting on a pipe or a device.
pub fn open_unfollowed(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    match options.custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => Err(link_refusal()),
        opened => opened,
    }
}

/// Opens the file to lock for `name` in `folder`. On Unix that is the named file or folder itself, as for format 1.
pub fn open_lock(folder: &Path, name: &str, _: Access) -> io::Result<Option<File>> {
    let file = open_unfollowed(File::options().read(true), &folder.join(name))?;
    let kind = file.metadata()?.file_type();
    if kind.is_file() || kind.is_dir() { Ok(Some(file)) } else { Err(link_refusal()) }
}

/// Cleans up the lock of a file that has been removed. Unix has no separate lock file, so this does nothing.
pub fn remove_lock(_folder: &Path, _name: &str) {}

/// Returns the file's device and inode number.
pub fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|found| (found.dev(), found.ino()))
}

pub fn identity_at(path: &Path) -> io::Result<(u64, u64)> {
    path.metadata().map(|found| (found.dev(), found.ino()))
}

/// Describes the process that holds the lock. Only Linux reports that, and only within the same PID namespace.
pub(crate) fn lock_holder(file: &File) -> Option<String> {
    let file = file.metadata().ok()?;
    let device = file.dev() as rustix::fs::Dev;
    let place = format!("{:02x}:{:02x}:{}", rustix::fs::major(device), rustix::fs::minor(device), file.ino());
    let locks = fs::read_to_string("/proc/locks").ok()?;
    let pid = locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "FLOCK", _, _, pid, locked, ..] if locked == place => Some(pid),
        _ => None,
    })?;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let is_suspended = status.lines().any(|line| line.starts_with("State:") && line.contains("stop"));
    let advice =
        if is_suspended { format!(", which is suspended; `kill -CONT {pid}` resumes it") } else { String::new() };
    Some(format!("process {pid}{advice}"))
}

/// Once this returns, the file's content survives a power cut.
pub fn sync_data(file: &File) -> io::Result<()> {
    or_plain_sync(file.sync_data(), file)
}

/// Works as [`sync_data`], for a folder or for all of a file's metadata.
pub fn sync_all(file: &File) -> io::Result<()> {
    or_plain_sync(file.sync_all(), file)
}

/// Retries with `fsync` if a sync is unsupported. On macOS std asks for a full flush, which SMB shares do not offer.
fn or_plain_sync(synced: io::Result<()>, file: &File) -> io::Result<()> {
    match synced.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL)) => Ok(rustix::fs::fsync(file)?),
        _ => synced,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sync_that_is_not_offered_is_tried_again() -> io::Result<()> {
        let folder = File::open(".")?;
        assert!(or_plain_sync(Err(Errno::NOTSUP.into()), &folder).is_ok());
        assert!(or_plain_sync(Err(Errno::IO.into()), &folder).is_err());
        Ok(())
    }
}
