//! The ledger's file locks. To avoid deadlock, code that waits for several takes them in the order of this file.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
    time::{Duration, Instant},
};

use tapstone_verify::{
    platform::{Access, open_lock},
    waiting,
};

use crate::{
    Ledger,
    error::{Error, IoContext},
};

/// How long a reader waits for a commit to finish before it reads anyway.
const READER_TIMEOUT: Duration = Duration::from_secs(2);

/// Holds a file lock until dropped.
#[derive(Debug)]
pub(crate) struct Lock(#[expect(dead_code, reason = "closing it releases the lock")] Option<File>);

impl Lock {
    fn take(folder: &Path, name: &str, lock: fn(&File, &Path) -> io::Result<()>) -> Result<Self, Error> {
        let path = folder.join(name);
        let file = open_lock(folder, name, Access::Write).doing("open", &path)?;
        if let Some(file) = &file {
            lock(file, &path).doing("lock", &path)?;
        }
        Ok(Self(file))
    }

    fn shared(folder: &Path, name: &str) -> Result<Self, Error> {
        Self::take(folder, name, waiting::lock_shared)
    }

    pub fn exclusive(folder: &Path, name: &str) -> Result<Self, Error> {
        Self::take(folder, name, waiting::lock_exclusive)
    }

    fn exclusive_if_free(folder: &Path, name: &str) -> Result<Option<Self>, Error> {
        let path = folder.join(name);
        let file = open_lock(folder, name, Access::Write).doing("open", &path)?;
        match file.as_ref().map_or(Ok(()), File::try_lock) {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).doing("lock", &path),
        }
    }
}

impl Ledger {
    /// Creates the lock files on systems that need separate ones (Windows), because a verifier never creates them.
    pub(crate) fn prepare_locks(&self) -> Result<(), Error> {
        let prepare = |name| open_lock(self.root(), name, Access::Write).map(drop);
        ["events", "FORMAT"].into_iter().try_for_each(prepare).doing("open", self.root())
    }
}

/// Held while stored content is removed or moved to another pack.
#[derive(Debug)]
pub(crate) struct RemovalLock {
    _held: Lock,
}

impl RemovalLock {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        Ok(Self { _held: Lock::exclusive(ledger.root(), "events")? })
    }

    pub fn take_if_free(ledger: &Ledger) -> Result<Option<Self>, Error> {
        Ok(Lock::exclusive_if_free(ledger.root(), "events")?.map(|_held| Self { _held }))
    }
}

/// Held by readers that need all content to stay where it is, as the verifier does.
#[derive(Debug)]
pub(crate) struct NoRemovalLock {
    _held: Lock,
}

impl NoRemovalLock {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        Ok(Self { _held: Lock::shared(ledger.root(), "events")? })
    }
}

/// Held by the one process that is copying the ledger to a store.
#[derive(Debug)]
pub(crate) struct CopyLock {
    _held: Lock,
}

impl CopyLock {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        // Git and some archivers drop empty folders, and a reader cannot make them again.
        let has_objects = ledger.root().join("objects").exists();
        let held =
            if has_objects { Lock::exclusive(ledger.root(), "objects") } else { Lock::shared(ledger.root(), "events") };
        Ok(Self { _held: held? })
    }
}

/// Held by the one process that is compressing or rewriting finished files.
#[derive(Debug)]
pub(crate) struct SealLock {
    _held: Lock,
}

impl SealLock {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        ledger.require_same()?;
        Ok(Self { _held: Lock::exclusive(ledger.root(), "packs")? })
    }

    pub fn take_if_free(ledger: &Ledger) -> Result<Option<Self>, Error> {
        ledger.require_same()?;
        Ok(Lock::exclusive_if_free(ledger.root(), "packs")?.map(|_held| Self { _held }))
    }
}

/// Held for each commit, and whenever a segment or pack file is removed.
#[derive(Debug)]
pub(crate) struct CommitLock {
    _held: Lock,
}

impl CommitLock {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        let held = Lock::exclusive(ledger.root(), "FORMAT");
        // A ledger that has gone is the better explanation of a lock that cannot be taken.
        ledger.require_same()?;
        Ok(Self { _held: held? })
    }
}

/// Held while a reader notes where the files end.
#[derive(Debug)]
pub(crate) struct NoCommitLock {
    _held: Lock,
}

impl NoCommitLock {
    /// Waits for any commit to finish. A copier needs this, since what it copies must never be rolled back.
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        Ok(Self { _held: Lock::shared(ledger.root(), "FORMAT")? })
    }

    /// Waits for a commit only briefly and then goes on without the lock, so that a stuck writer cannot stop readers.
    pub fn take_briefly(ledger: &Ledger) -> Option<Self> {
        let file = open_lock(ledger.root(), "FORMAT", Access::Read).ok()??;
        let began = Instant::now();
        while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && began.elapsed() < READER_TIMEOUT {
            std::thread::sleep(Duration::from_micros(300));
        }
        Some(Self { _held: Lock(Some(file)) })
    }
}
