//! Parallel workers take turns at recording one file, so that all of them go on from the same answer.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
};

use super::layout::short_hash;

/// The right to record one file, held until dropped. The lock file lies outside the recordings, so it is not committed.
pub(super) struct RecordingLock {
    /// `None` where nothing can be locked. Each recording is still written whole.
    lock: Option<File>,
    /// The lock file's path, if we must delete that file afterwards.
    path: Option<PathBuf>,
}

impl RecordingLock {
    /// Locks the recording at `path`, or returns `None` while another process is recording it. `lock_folder` is the
    /// folder that this run's workers share.
    pub fn acquire(path: &Path, lock_folder: Option<&Path>) -> Option<Self> {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let name = format!("tapstone-{}.lock", short_hash(absolute.as_os_str().as_encoded_bytes(), 24));
        let path = lock_folder.map_or_else(std::env::temp_dir, Into::into).join(name);
        let lock = File::options().append(true).create(true).open(&path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            return None;
        }
        Some(Self { lock, path: lock_folder.is_none().then_some(path) })
    }

    /// Returns whether a worker of this run has already recorded the file.
    pub fn was_used(&self) -> bool {
        self.path.is_none() && self.lock.as_ref().is_some_and(|lock| lock.metadata().is_ok_and(|it| it.len() > 0))
    }

    pub fn mark_used(&mut self) {
        if let (Some(lock), None) = (&mut self.lock, &self.path) {
            let _ = lock.write_all(b"recorded\n");
        }
    }
}

impl Drop for RecordingLock {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}
