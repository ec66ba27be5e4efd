//! Deciding whether an index file is the one that this user's tapstone left, untouched.
//!
//! Rows cannot vouch for an index, since a row that was removed says nothing. So after each commit a *stamp* beside
//! the file notes its inode, size and change time, hashed with a secret of this user. A copy of the file, and any
//! change by another program, no longer fits the stamp, and nobody else can make one that does.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant},
};

use etcetera::BaseStrategy;
use tapstone_core::{Hasher, Id};
use tapstone_store::{
    platform::{FileExt, make_private_folder, private_file},
    random_tag,
};
use tapstone_verify::platform::{identity_at, open_unfollowed};

use super::platform;
use crate::Error;

/// An index of any other version is thrown away. Raise this when a table, a row or a reader's text changes.
const VERSION: u32 = 12;
/// How long a reader waits for another before it goes on with an index of its own.
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const STAMP_BYTES: usize = 16 + 1 + 64;

/// Empty for a user without a home folder, whose stamps still fit no copy and no edited file.
static SECRET: LazyLock<String> = LazyLock::new(|| secret().unwrap_or_default());

/// This user's stamp in one ledger's cache. It is locked until dropped, so that file and stamp change together.
pub(crate) struct Stamp {
    file: File,
    folder: PathBuf,
    /// How this user's files there are named.
    stem: String,
}

/// What a stamp says of its index file.
#[derive(Clone, Copy)]
pub(crate) enum StampState {
    Settled,
    /// The file is being changed. If the process is killed, SQLite's journal makes the file whole again.
    Committing,
}

fn secret() -> io::Result<String> {
    let folder = etcetera::choose_base_strategy().map_err(io::Error::other)?.cache_dir().join("tapstone");
    let path = folder.join("index-key");
    if !path.exists() {
        make_private_folder(&folder)?;
        let mut fresh = tempfile::NamedTempFile::new_in(&folder)?;
        write!(fresh, "{}{}", random_tag(), random_tag())?;
        // Another process may have been first, and then its secret is the one to use.
        let _ = fresh.persist_noclobber(&path);
    }
    io::read_to_string(File::open(path)?.take(64))
}

/// Returns a key for `bytes` that nobody else can compute. SQLite may leave a copy of a deleted key in a page's free
/// space, and that must not confirm a guess at erased content.
pub(crate) fn secret_key(bytes: &[u8]) -> i64 {
    let id = Hasher::default().update(&SECRET.as_bytes()[..SECRET.len().min(22)]).update(bytes).id();
    i64::from_le_bytes(std::array::from_fn(|at| id.0[at]))
}

impl Stamp {
    pub fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.stamp", self.stem))
    }

    pub fn lock(folder: &Path) -> Result<Self, Error> {
        let stem = format!("index-{VERSION}-{}", platform::user());
        let path = folder.join(format!("{stem}.stamp"));
        let file = open_unfollowed(private_file().read(true).write(true).create(true), &path)?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self { file, folder: folder.into(), stem }),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if began.elapsed() > BUSY_TIMEOUT => return Err(Error::IndexBusy),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Returns the index file that the stamp vouches for, if it still fits.
    pub fn trusted_file(&self) -> Option<PathBuf> {
        let mut bytes = [0; STAMP_BYTES];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        let stamp = str::from_utf8(&bytes).ok()?;
        let path = self.path_of(stamp.get(..16)?.parse().ok()?);
        let fits = |state| self.text(&path, state).is_ok_and(|expected| expected == stamp);
        (fits(StampState::Settled) || fits(StampState::Committing)).then_some(path)
    }

    /// Deletes this user's index and any of another version, and makes an empty file under a new name.
    /// Whoever has the old one open is then in nobody's way.
    pub fn start_afresh(&self) -> io::Result<PathBuf> {
        for found in fs::read_dir(&self.folder)?.flatten() {
            let name = found.file_name().to_string_lossy().into_owned();
            let is_other_version = name.starts_with("index-") && !name.starts_with(&format!("index-{VERSION}-"));
            if is_other_version || name.starts_with(&format!("{}-", self.stem)) {
                // What cannot be removed only wastes space.
                let _ = fs::remove_file(found.path());
            }
        }
        let path = self.path_of(random_tag());
        private_file().write(true).create_new(true).open(&path)?;
        Ok(path)
    }

    pub fn vouch_for(&self, path: &Path, state: StampState) -> io::Result<()> {
        self.file.write_all_at(self.text(path, state)?.as_bytes(), 0)
    }

    fn path_of(&self, generation: tapstone_core::Tag) -> PathBuf {
        self.folder.join(format!("{}-{generation}.sqlite", self.stem))
    }

    fn text(&self, path: &Path, state: StampState) -> io::Result<String> {
        let found = path.symlink_metadata()?;
        if !found.is_file() {
            return Err(tapstone_verify::platform::link_refusal());
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let generation = name.rsplit('-').next().unwrap_or_default();
        let change = match state {
            StampState::Settled => format!("{} {}", found.len(), platform::changed(&found)),
            StampState::Committing => format!("born {:?}", found.created().ok()),
        };
        let facts = format!("{} {name} {} {} {change}\n", *SECRET, platform::owner(&found), identity_at(path)?.1);
        Ok(format!("{generation} {}", Id::of(facts.as_bytes()).hex()))
    }
}
