//! The cache in the ledger's `cache/` folder, which is never evidence and can always be rebuilt.
//!
//! An [`Index`] is a SQLite database and immutable files. The files have what was read from content: a [`Row`] for each
//! entry, and the text for search. The database has what ties them together: the files' hashes, the places of content,
//! and the links between calls. A stamp shows whether another program has changed the database, which is then replaced.

mod content;
mod file_table;
mod files;
mod mark;
mod platform;
mod row_cache;
mod rows;
mod stamp;
mod trigrams;
mod uses;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub(crate) use content::content_key;
pub(crate) use files::{FileKind, IndexFile, Part};
pub(crate) use mark::Mark;
use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
pub(crate) use rows::{LineRef, Row};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, config::DbConfig, params};
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use stamp::secret_key;
use tapstone_store::Ledger;
pub(crate) use trigrams::{Postings, blocks_with};
pub(crate) use uses::Uses;

use self::{
    files::OpenFiles,
    row_cache::RowCache,
    stamp::{BUSY_TIMEOUT, Stamp, StampState},
};
use crate::Error;

const TABLES: &str = "
    CREATE TABLE mark (kind INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE file (kind INTEGER, first INTEGER, last INTEGER, name BLOB, bytes BLOB, PRIMARY KEY (kind, first));
    CREATE TABLE pack (n INTEGER PRIMARY KEY, name TEXT UNIQUE, version TEXT, goes_on_at INTEGER, has_chunks INTEGER);
    CREATE TABLE member (pack INTEGER, key INTEGER, at INTEGER, PRIMARY KEY (pack, key, at)) WITHOUT ROWID;
    CREATE TABLE content_use (n INTEGER PRIMARY KEY, list BLOB NOT NULL);
    CREATE TABLE entry (
        seq INTEGER PRIMARY KEY, id BLOB, latest INTEGER NOT NULL, session TEXT, is_exchange INTEGER NOT NULL,
        conversation BLOB, ended INTEGER NOT NULL, content_bytes INTEGER NOT NULL);
    CREATE TABLE further_line (entry INTEGER, seq INTEGER, value BLOB NOT NULL, PRIMARY KEY (entry, seq)) WITHOUT ROWID;
    CREATE TABLE erased (id BLOB PRIMARY KEY, time INTEGER NOT NULL, seq INTEGER NOT NULL, is_back INTEGER NOT NULL,
        is_eviction INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE erasure (reason TEXT, seq INTEGER, oldest_entry INTEGER, PRIMARY KEY (reason, seq)) WITHOUT ROWID;
    CREATE TABLE evicted (seq INTEGER PRIMARY KEY, pushed INTEGER NOT NULL);
    CREATE TABLE chosen (id BLOB PRIMARY KEY, time INTEGER NOT NULL, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE link (id BLOB PRIMARY KEY, conversation INTEGER NOT NULL, previous INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE absent (id BLOB PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE underived (seq INTEGER PRIMARY KEY);
    CREATE TABLE tile (level INTEGER, n INTEGER, value BLOB NOT NULL, PRIMARY KEY (level, n));
    CREATE TABLE clue (key INTEGER, context INTEGER, seq INTEGER, PRIMARY KEY (key, context, seq)) WITHOUT ROWID;
    CREATE TABLE summary (seq INTEGER PRIMARY KEY, probe TEXT NOT NULL);
    CREATE TABLE asked (seq INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE server (key INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE INDEX entry_conversation ON entry (conversation) WHERE conversation IS NOT NULL;
    CREATE INDEX entry_call ON entry (seq) WHERE conversation IS NOT NULL;
    CREATE INDEX erased_eviction ON erased (seq) WHERE is_eviction;
    CREATE INDEX entry_id ON entry (id);
    CREATE INDEX entry_latest ON entry (latest) WHERE is_exchange;
    CREATE INDEX entry_session ON entry (session) WHERE session IS NOT NULL;
    CREATE INDEX entry_other ON entry (seq) WHERE NOT is_exchange;
    CREATE INDEX entry_open ON entry (seq) WHERE NOT ended;
";

/// The threads that work for one reader share its index, and so see what its transaction has written.
pub(crate) struct Index {
    db: ReentrantMutex<Connection>,
    /// `None` for a private index, which vanishes when closed.
    file: Option<PathBuf>,
    files: Mutex<OpenFiles>,
    rows: Mutex<RowCache>,
}

/// A write transaction, which keeps other readers from writing until it ends.
pub(crate) struct Transaction {
    stamp: Option<Stamp>,
    changes_before: u64,
}

impl Index {
    /// Opens the index in the ledger's cache, which all of this user's readers share. A file that does not fit its
    /// stamp is replaced unopened, and so is the file of `condemned`.
    pub fn shared(ledger: &Ledger, condemned: Option<&Self>) -> Result<Self, Error> {
        let stamp = Stamp::lock(&ledger.cache()?)?;
        let condemned = condemned.and_then(|index| index.file.as_ref());
        if let Some(path) = stamp.trusted_file().filter(|path| Some(path) != condemned)
            && let Ok(index) = Self::open(&path)
        {
            // Opening it has undone any commit that was interrupted.
            stamp.vouch_for(&path, StampState::Settled)?;
            return Ok(index);
        }
        let path = stamp.start_afresh()?;
        let index = Self::open(&path)?;
        index.db().execute_batch(&format!("BEGIN; {TABLES} COMMIT;"))?;
        stamp.vouch_for(&path, StampState::Settled)?;
        Ok(index)
    }

    pub fn private() -> Result<Self, Error> {
        let db = Self::prepare(Connection::open("")?)?;
        db.execute_batch(TABLES)?;
        Ok(Self::new(db, None))
    }

    fn open(path: &Path) -> Result<Self, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Self::prepare(Connection::open_with_flags(path, flags)?)?;
        // The file must change only while a commit holds the stamp. A write-ahead log would change it at other times.
        db.execute_batch(
            "PRAGMA journal_mode = DELETE; PRAGMA cache_spill = OFF; PRAGMA synchronous = NORMAL;
             PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;",
        )?;
        Ok(Self::new(db, Some(path.into())))
    }

    fn new(db: Connection, file: Option<PathBuf>) -> Self {
        Self { db: ReentrantMutex::new(db), file, files: Mutex::default(), rows: Mutex::default() }
    }

    pub fn db(&self) -> ReentrantMutexGuard<'_, Connection> {
        self.db.lock()
    }

    fn prepare(mut db: Connection) -> Result<Connection, Error> {
        // SQLite's own handler backs off so far that a reader would never get a turn beside a long catch-up.
        db.busy_handler(Some(|tries| {
            std::thread::sleep(Duration::from_millis(1));
            (tries as u128) < BUSY_TIMEOUT.as_millis()
        }))?;
        // Without this setting, a statement whose LIMIT is a parameter is compiled again each time that it runs.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch("PRAGMA cache_size = -65536")?;
        Ok(db)
    }

    pub fn is_shared(&self) -> bool {
        self.file.is_some()
    }

    /// Fails with [`Error::IndexReplaced`] if the file was deleted, as by an erasure, or changed by another program.
    pub fn begin_turn(&self) -> Result<Transaction, Error> {
        let mut stamp = None;
        if let Some((path, folder)) = self.file.as_deref().and_then(|path| Some((path, path.parent()?)))
            && (!path.exists() || stamp.insert(Stamp::lock(folder)?).trusted_file().as_deref() != Some(path))
        {
            return Err(Error::IndexReplaced);
        }
        self.db().execute_batch("BEGIN IMMEDIATE")?;
        Ok(Transaction { stamp, changes_before: self.db().total_changes() })
    }

    pub fn commit(&self, turn: Transaction) -> Result<(), Error> {
        let vouch = |state| match (&turn.stamp, &self.file) {
            (Some(stamp), Some(path)) => stamp.vouch_for(path, state).map_err(|_| Error::IndexReplaced),
            _ => Ok(()),
        };
        self.write_rows().inspect_err(|_| self.roll_back())?;
        if self.db().total_changes() == turn.changes_before {
            return Ok(self.db().execute_batch("COMMIT")?);
        }
        let committed = vouch(StampState::Committing).and_then(|()| Ok(self.db().execute_batch("COMMIT")?));
        if committed.is_err() {
            self.roll_back();
        }
        self.delete_unused_files();
        committed.and(vouch(StampState::Settled))
    }

    pub fn roll_back(&self) {
        // After some errors SQLite has rolled back by itself, and then this fails harmlessly.
        let _ = self.db().execute_batch("ROLLBACK");
        self.take_changed_rows();
        self.delete_unused_files();
    }

    /// Deletes everything in the ledger's cache but this index, since other indexes and staging files may hold anything.
    pub fn clear_rest_of_cache(&self, ledger: &Ledger) -> Result<(), Error> {
        let cache = ledger.cache()?;
        let Some(path) = &self.file else { return Ok(ledger.clear_cache(&[])?) };
        let stamp = Stamp::lock(&cache)?;
        let mut kept = vec![stamp.path()];
        if stamp.trusted_file().as_ref() == Some(path) {
            kept.extend(self.file_paths()?.into_iter().chain([path.clone()]));
        }
        Ok(ledger.clear_cache(&kept)?)
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<(), Error> {
        self.db().prepare_cached(sql)?.execute(params)?;
        Ok(())
    }

    /// Returns the decoded first column of each row that `sql` selects.
    pub fn values<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error> {
        let db = self.db();
        let mut statement = db.prepare_cached(sql)?;
        statement.query_and_then(params, |row| decode(row.get_ref(0)?.as_blob().map_err(|_| Error::Stale)?))?.collect()
    }

    pub fn numbers(&self, sql: &str, params: impl Params) -> Result<Vec<i64>, Error> {
        Ok(self.db().prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn number(&self, sql: &str, params: impl Params) -> Result<Option<i64>, Error> {
        Ok(self.db().prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?.flatten())
    }

    /// Stores a mark if it has changed, so that a reader with nothing to add writes nothing.
    pub fn put_mark(&self, kind: u8, value: &[u8]) -> Result<(), Error> {
        let sql = "INSERT INTO mark VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        self.execute(sql, params![kind, value])
    }
}

/// Encodes a value with a checksum, since neither SQLite nor the stamp notices a disk that decays.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(value).expect("plain data encodes into a Vec");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let sound = bytes.split_last_chunk().filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum);
    sound.and_then(|(bytes, _)| postcard::from_bytes(bytes).ok()).ok_or(Error::Stale)
}
