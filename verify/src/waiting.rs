//! Takes file locks, and tells the user about a long wait, since the lock's holder may have been suspended.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
    sync::{
        OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use crate::platform::lock_holder;

const SILENT_WAIT: Duration = Duration::from_secs(3);

static NOTIFY: OnceLock<fn(&str)> = OnceLock::new();

/// Sets the function that is called, once per wait, with a message when this process waits long for a lock.
pub fn on_long_wait(notify: fn(&str)) {
    let _ = NOTIFY.set(notify);
}

/// Waits for an exclusive lock on `file`. `path` names the file in the message about a long wait.
pub fn lock_exclusive(file: &File, path: &Path) -> io::Result<()> {
    wait(file, path, file.try_lock(), File::lock)
}

pub fn lock_shared(file: &File, path: &Path) -> io::Result<()> {
    wait(file, path, file.try_lock_shared(), File::lock_shared)
}

fn wait(
    file: &File,
    path: &Path,
    tried: Result<(), TryLockError>,
    lock: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let notify = match (tried, NOTIFY.get()) {
        (Ok(()), _) => return Ok(()),
        (Err(TryLockError::Error(error)), _) => return Err(error),
        (Err(TryLockError::WouldBlock), None) => return lock(file),
        (Err(TryLockError::WouldBlock), Some(notify)) => notify,
    };
    let (waiting, has_ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // Without a thread to spare, the lock is still worth having.
        let _ = std::thread::Builder::new().name("waiting".into()).spawn_scoped(scope, move || {
            if has_ended.recv_timeout(SILENT_WAIT) == Err(RecvTimeoutError::Timeout) {
                let holder = lock_holder(file).unwrap_or("another process, which may be suspended".into());
                notify(&format!("waiting for the lock on {}, held by {holder}", path.display()));
            }
        });
        let locked = lock(file);
        drop(waiting);
        locked
    })
}
