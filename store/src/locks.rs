//! The ledger's file locks. Whoever waits for several takes them in the order of this file.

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
    error::{Doing, Error},
};

/// How long a reader waits for a commit to finish before it reads anyway.
const READER_PATIENCE: Duration = Duration::from_secs(2);

/// Holds a file lock until dropped.
#[derive(Debug)]
pub(crate) struct Lock(#[expect(dead_code, reason = "closing it releases the lock")] Option<File>);

impl Lock {
    fn take(folder: &Path, name: &str, lock: fn(&File, &Path) -> io::Result<()>) -> Result<Self, Error> {
        let path = folder.join(name);
        let file = open_lock(folder, name, Access::Write).doing("open", &path)?;
        file.iter().try_for_each(|file| lock(file, &path)).doing("lock", &path)?;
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
        match file.iter().try_for_each(File::try_lock) {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).doing("lock", &path),
        }
    }
}

impl Ledger {
    /// Where a lock is a file of its own, a verifier can take it only once a writer has made it.
    pub(crate) fn prepare_locks(&self) -> Result<(), Error> {
        let prepare = |name| open_lock(self.root(), name, Access::Write).map(drop);
        ["events", "FORMAT"].into_iter().try_for_each(prepare).doing("open", self.root())
    }

    /// Held while stored content is removed or moved to another pack.
    pub(crate) fn lock_for_removing(&self) -> Result<Lock, Error> {
        Lock::exclusive(self.root(), "events")
    }

    pub(crate) fn try_lock_for_removing(&self) -> Result<Option<Lock>, Error> {
        Lock::exclusive_if_free(self.root(), "events")
    }

    /// Held by those who need all content to stay where it is, as the verifier does.
    pub(crate) fn lock_against_removing(&self) -> Result<Lock, Error> {
        Lock::shared(self.root(), "events")
    }

    /// Held by the one process that is copying the ledger to a store.
    pub(crate) fn lock_for_copying(&self) -> Result<Lock, Error> {
        let objects = self.root().join("objects");
        // Git and some archivers drop empty folders, and a reader cannot make them again.
        if objects.exists() { Lock::exclusive(self.root(), "objects") } else { self.lock_against_removing() }
    }

    /// Held by the one process that is compressing or rewriting finished files.
    pub(crate) fn lock_for_sealing(&self) -> Result<Lock, Error> {
        self.require_same()?;
        Lock::exclusive(self.root(), "packs")
    }

    pub(crate) fn try_lock_for_sealing(&self) -> Result<Option<Lock>, Error> {
        self.require_same()?;
        Lock::exclusive_if_free(self.root(), "packs")
    }

    /// Held for each commit, and whenever a segment or pack loses a name.
    pub(crate) fn lock(&self) -> Result<Lock, Error> {
        let lock = Lock::exclusive(self.root(), "FORMAT");
        self.require_same().and(lock)
    }

    /// Held while a copier notes where the files end. What it copies must never be taken back, so it waits.
    pub(crate) fn lock_against_commits(&self) -> Result<Lock, Error> {
        Lock::shared(self.root(), "FORMAT")
    }

    /// Held while a reader notes where the ledger ends. A stuck writer must not stop readers, so this may give up.
    pub(crate) fn lock_for_reading(&self) -> Option<Lock> {
        let (file, began) = (open_lock(self.root(), "FORMAT", Access::Read).ok()??, Instant::now());
        while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && began.elapsed() < READER_PATIENCE {
            std::thread::sleep(Duration::from_micros(300));
        }
        Some(Lock(Some(file)))
    }
}
