//! The ledger's file locks. Whoever waits for several takes them in the order of this file.

use std::{
    fs::{File, TryLockError},
    path::Path,
    time::{Duration, Instant},
};

use tapstone_verify::waiting;

use crate::{
    Ledger,
    error::{Doing, Error},
    plain,
};

/// How long a reader waits for a commit to finish before it reads anyway.
const READER_PATIENCE: Duration = Duration::from_secs(2);

/// Holds a file lock until dropped.
#[derive(Debug)]
pub(crate) struct Lock(#[expect(dead_code, reason = "closing it releases the lock")] File);

impl Lock {
    fn shared(path: &Path) -> Result<Self, Error> {
        let file = plain::open(path).doing("open", path)?;
        waiting::lock_shared(&file, path).doing("lock", path)?;
        Ok(Self(file))
    }

    pub fn exclusive(path: &Path) -> Result<Self, Error> {
        let file = plain::open(path).doing("open", path)?;
        waiting::lock_exclusive(&file, path).doing("lock", path)?;
        Ok(Self(file))
    }

    fn exclusive_if_free(path: &Path) -> Result<Option<Self>, Error> {
        let file = plain::open(path).doing("open", path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).doing("lock", path),
        }
    }
}

impl Ledger {
    /// Held while stored content is removed or moved to another pack.
    pub(crate) fn lock_for_removing(&self) -> Result<Lock, Error> {
        Lock::exclusive(&self.root().join("events"))
    }

    pub(crate) fn try_lock_for_removing(&self) -> Result<Option<Lock>, Error> {
        Lock::exclusive_if_free(&self.root().join("events"))
    }

    /// Held by those who need all content to stay where it is, as the verifier does.
    pub(crate) fn lock_against_removing(&self) -> Result<Lock, Error> {
        Lock::shared(&self.root().join("events"))
    }

    /// Held by the one process that is copying the ledger to a store.
    pub(crate) fn lock_for_copying(&self) -> Result<Lock, Error> {
        let objects = self.root().join("objects");
        // Git and some archivers drop empty folders, and a reader cannot make them again.
        if objects.exists() { Lock::exclusive(&objects) } else { self.lock_against_removing() }
    }

    /// Held by the one process that is compressing or rewriting finished files.
    pub(crate) fn lock_for_sealing(&self) -> Result<Lock, Error> {
        self.require_same()?;
        Lock::exclusive(&self.root().join("packs"))
    }

    pub(crate) fn try_lock_for_sealing(&self) -> Result<Option<Lock>, Error> {
        self.require_same()?;
        Lock::exclusive_if_free(&self.root().join("packs"))
    }

    /// Held for each commit, and whenever a segment or pack loses a name.
    pub(crate) fn lock(&self) -> Result<Lock, Error> {
        let lock = Lock::exclusive(&self.root().join("FORMAT"));
        self.require_same().and(lock)
    }

    /// Held while a copier notes where the files end. What it copies must never be taken back, so it waits.
    pub(crate) fn lock_against_commits(&self) -> Result<Lock, Error> {
        Lock::shared(&self.root().join("FORMAT"))
    }

    /// Held while a reader notes where the ledger ends. A stuck writer must not stop readers, so this may give up.
    pub(crate) fn lock_for_reading(&self) -> Option<Lock> {
        let (file, began) = (plain::open(&self.root().join("FORMAT")).ok()?, Instant::now());
        while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && began.elapsed() < READER_PATIENCE {
            std::thread::sleep(Duration::from_micros(300));
        }
        Some(Lock(file))
    }
}
