//! Temporary copies of content. An erasure cannot reach them, so they must not outlive an interrupted command.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError},
};

use tempfile::TempDir;

use crate::platform;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static BEFORE_FIRST: OnceLock<fn()> = OnceLock::new();

/// A hidden folder that is removed when this is dropped, or by [`discard_scratch`].
pub struct Scratch(TempDir);

/// Returns a guard that keeps [`discard_scratch`] from running. Blocks forever once that function has run.
pub fn hold() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets a function to call before the first scratch folder is made. The program uses it to start watching for signals.
pub fn before_first_scratch(prepare: fn()) {
    BEFORE_FIRST.get_or_init(|| prepare);
}

/// Removes every scratch folder. The process must exit next, since making or dropping a [`Scratch`] then blocks
/// forever.
pub fn discard_scratch() {
    // Another thread may still be adding files.
    const ATTEMPTS: usize = 100;
    let folders = hold();
    for folder in folders.iter() {
        for _ in 0..ATTEMPTS {
            let removed = fs::remove_dir_all(folder);
            if removed.is_ok() || !folder.exists() {
                break;
            }
        }
    }
    std::mem::forget(folders);
}

impl Scratch {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            if let Some(prepare) = BEFORE_FIRST.get() {
                prepare();
            }
        });
        let mut folders = hold();
        let folder = tempfile::Builder::new().prefix(".tapstone-").tempdir_in(parent)?;
        // Not every file system has permissions, and an export to a memory stick must work.
        let _ = platform::make_private(folder.path());
        folders.push(folder.path().into());
        Ok(Self(folder))
    }

    /// Makes a scratch folder in the system's temporary folder.
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut folders = hold();
        // A folder that was published is no longer there.
        let _ = fs::remove_dir_all(self.path());
        folders.retain(|folder| folder != self.0.path());
    }
}
