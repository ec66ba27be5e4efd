//! The SQLite file: its tables, and the rows that hold entries.

use std::{
    fs,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tapstone_core::Tag;
use tapstone_store::Ledger;

use crate::{Entry, Error};

/// An index of any other version is thrown away. Raise this when a table, a row or a reader's text changes.
const VERSION: u32 = 1;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS mark (kind INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS pack (n INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, goes_on_at INTEGER);
    CREATE TABLE IF NOT EXISTS member (key INTEGER, pack INTEGER, at INTEGER, PRIMARY KEY (key, pack, at)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS entry (
        seq INTEGER PRIMARY KEY, id BLOB, latest INTEGER NOT NULL, session TEXT, is_exchange INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS erased (id BLOB PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS unexcused (id BLOB PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS passage (hash BLOB PRIMARY KEY, n INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS passage_use (span INTEGER, seq INTEGER, PRIMARY KEY (span, seq)) WITHOUT ROWID;
    CREATE VIRTUAL TABLE IF NOT EXISTS passage_text
        USING fts5(text, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1');
    CREATE VIRTUAL TABLE IF NOT EXISTS trigram USING fts5vocab(passage_text, row);
    CREATE INDEX IF NOT EXISTS entry_id ON entry (id);
    CREATE INDEX IF NOT EXISTS entry_latest ON entry (latest) WHERE is_exchange;
    CREATE INDEX IF NOT EXISTS entry_session ON entry (session) WHERE session IS NOT NULL;
    CREATE INDEX IF NOT EXISTS entry_other ON entry (seq) WHERE NOT is_exchange;
";

/// An entry, and where its lines are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub entry: Entry,
    /// Each line's segment and offset.
    pub lines: Vec<(u64, u64)>,
    pub ended: bool,
}

pub(crate) struct Index {
    pub db: Connection,
    /// Its path and inode. Absent for a private one, which vanishes when closed.
    file: Option<(PathBuf, u64)>,
}

impl Index {
    /// The ledger's own index, which all readers share.
    pub fn shared(ledger: &Ledger) -> Result<Self, Error> {
        let file = ledger.cache()?.join(format!("index-{VERSION}.sqlite"));
        if !file.exists() {
            for stale in fs::read_dir(ledger.cache()?)?.flatten() {
                let name = stale.file_name().to_string_lossy().into_owned();
                if name.starts_with("index-") && !name.starts_with(&format!("index-{VERSION}.")) {
                    fs::remove_file(stale.path())?;
                }
            }
            fs::OpenOptions::new().append(true).create(true).mode(0o600).open(&file)?;
        }
        let inode = fs::metadata(&file)?.ino();
        Self::prepare(Connection::open(&file)?, Some((file, inode)))
    }

    pub fn private() -> Result<Self, Error> {
        Self::prepare(Connection::open("")?, None)
    }

    fn prepare(mut db: Connection, file: Option<(PathBuf, u64)>) -> Result<Self, Error> {
        // SQLite's own handler backs off so far that a reader would never get a turn beside a long catch-up.
        db.busy_handler(Some(|tries| {
            std::thread::sleep(Duration::from_millis(1));
            tries < 60_000
        }))?;
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -65536;")?;
        db.execute_batch(TABLES)?;
        Ok(Self { db, file })
    }

    pub fn is_shared(&self) -> bool {
        self.file.is_some()
    }

    /// As by an erasure, after which what it holds must not be used.
    pub fn was_deleted(&self) -> bool {
        self.file.as_ref().is_some_and(|(path, inode)| !fs::metadata(path).is_ok_and(|now| now.ino() == *inode))
    }

    /// Whoever has the old file open goes on using it.
    pub fn delete_shared(ledger: &Ledger) {
        for ending in ["-wal", "-shm", ""] {
            let _ = fs::remove_file(ledger.root().join(format!("cache/index-{VERSION}.sqlite{ending}")));
        }
    }

    pub fn clear(&self) -> Result<(), Error> {
        Ok(self.db.execute_batch(
            "DELETE FROM mark; DELETE FROM pack; DELETE FROM member; DELETE FROM entry; DELETE FROM passage;
             DELETE FROM erased; DELETE FROM unexcused; DELETE FROM passage_use;
             INSERT INTO passage_text (passage_text) VALUES ('delete-all');",
        )?)
    }

    /// The decoded first column of each row that `sql` selects.
    pub fn values<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error> {
        let mut statement = self.db.prepare_cached(sql)?;
        statement.query_and_then(params, |row| decode(row.get_ref(0)?.as_blob().map_err(|_| Error::Stale)?))?.collect()
    }

    pub fn number(&self, sql: &str, params: impl Params) -> Result<Option<i64>, Error> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?.flatten())
    }

    pub fn row(&self, id: Tag) -> Result<Option<Row>, Error> {
        Ok(self.values("SELECT value FROM entry WHERE id = ? ORDER BY seq", [id.0.to_be_bytes()])?.pop())
    }

    pub fn row_at(&self, seq: u64) -> Result<Row, Error> {
        self.values("SELECT value FROM entry WHERE seq = ?", [seq as i64])?.pop().ok_or(Error::Stale)
    }

    pub fn put(&self, row: &Row) -> Result<(), Error> {
        let Row { entry, .. } = row;
        let (id, is_exchange) = (entry.id().map(|id| id.0.to_be_bytes()), entry.as_exchange().is_some());
        let values = params![entry.seq() as i64, id, entry.span().1.0, entry.session(), is_exchange, encode(row)];
        self.db.prepare_cached("INSERT OR REPLACE INTO entry VALUES (?, ?, ?, ?, ?, ?)")?.execute(values)?;
        Ok(())
    }
}

/// With a checksum, since SQLite does not notice damage within a value.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(value).expect("plain data encodes into a Vec");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let sound = bytes.split_last_chunk().filter(|(bytes, sum)| crc32fast::hash(bytes).to_le_bytes() == **sum);
    sound.and_then(|(bytes, _)| postcard::from_bytes(bytes).ok()).ok_or(Error::Stale)
}
