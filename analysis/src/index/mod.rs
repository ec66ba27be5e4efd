//! The SQLite cache in the ledger's `cache/` folder. An [`Index`] holds a [`Row`] for each entry, the places of
//! content, and the tables for search and for linking calls. It is never evidence and can always be rebuilt from the
//! ledger. A stamp beside the file shows whether another program has changed it, in which case it is replaced.

mod mark;
mod platform;
mod stamp;
mod trigrams;

pub(crate) use mark::Mark;
pub(crate) use trigrams::Postings;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, config::DbConfig, params};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use tapstone_core::{Line, Tag};
use tapstone_store::{Ledger, Position};

use self::stamp::{BUSY_TIMEOUT, Stamp, StampState};
use crate::{
    Error,
    rows::{Entry, Exchange, Notes},
};

const TABLES: &str = "
    CREATE TABLE mark (kind INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE pack (n INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, goes_on_at INTEGER);
    CREATE TABLE member (key INTEGER, pack INTEGER, at INTEGER, PRIMARY KEY (key, pack, at)) WITHOUT ROWID;
    CREATE TABLE inside (key INTEGER PRIMARY KEY, segment INTEGER NOT NULL, at INTEGER NOT NULL);
    CREATE TABLE entry (
        seq INTEGER PRIMARY KEY, id BLOB, latest INTEGER NOT NULL, session TEXT, is_exchange INTEGER NOT NULL,
        conversation BLOB, value BLOB NOT NULL);
    CREATE TABLE further_line (entry INTEGER, seq INTEGER, value BLOB NOT NULL, PRIMARY KEY (entry, seq)) WITHOUT ROWID;
    CREATE TABLE erased (id BLOB PRIMARY KEY, time INTEGER NOT NULL, seq INTEGER NOT NULL, is_back INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE chosen (id BLOB PRIMARY KEY, time INTEGER NOT NULL, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE link (id BLOB PRIMARY KEY, conversation INTEGER NOT NULL, previous INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE absent (id BLOB PRIMARY KEY, seq INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE passage (hash BLOB PRIMARY KEY, n INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE passage_use (span INTEGER, user INTEGER, PRIMARY KEY (span, user)) WITHOUT ROWID;
    CREATE TABLE trigram (key INTEGER PRIMARY KEY, list BLOB NOT NULL);
    CREATE TABLE tile (level INTEGER, n INTEGER, value BLOB NOT NULL, PRIMARY KEY (level, n));
    CREATE TABLE clue (key INTEGER, context INTEGER, seq INTEGER, PRIMARY KEY (key, context, seq)) WITHOUT ROWID;
    CREATE TABLE summary (seq INTEGER PRIMARY KEY, probe TEXT NOT NULL);
    CREATE TABLE asked (seq INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE server (key INTEGER PRIMARY KEY, value BLOB NOT NULL);
    CREATE INDEX entry_conversation ON entry (conversation) WHERE conversation IS NOT NULL;
    CREATE INDEX entry_call ON entry (seq) WHERE conversation IS NOT NULL;
    CREATE INDEX entry_id ON entry (id);
    CREATE INDEX entry_latest ON entry (latest) WHERE is_exchange;
    CREATE INDEX entry_session ON entry (session) WHERE session IS NOT NULL;
    CREATE INDEX entry_other ON entry (seq) WHERE NOT is_exchange;
";

/// An entry, and where the lines are that it was made from.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub entry: Entry,
    /// The lines that outline the entry. The pieces of a stream, of any number, are in the table `further_line`.
    pub lines: Vec<LineRef>,
    pub ended: bool,
}

/// Where a line is, and enough of its hash to tell that it is still the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LineRef {
    segment: u64,
    offset: u64,
    pub len: u32,
    hash: [u8; 16],
}

pub(crate) struct Index {
    pub db: Connection,
    /// `None` for a private index, which vanishes when closed.
    file: Option<PathBuf>,
}

/// A write transaction, which keeps other readers from writing until it ends.
pub(crate) struct Transaction {
    stamp: Option<Stamp>,
    changes_before: u64,
}

impl Row {
    pub fn exchange_mut(&mut self) -> Option<&mut Exchange> {
        if let Entry::Exchange(exchange) = &mut self.entry { Some(exchange) } else { None }
    }
}

/// An exchange leaves its notes out when it is serialized, since that is also its JSON.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let notes = self.entry.as_exchange().map(|exchange| &exchange.notes);
        (&self.entry, &self.lines, self.ended, notes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (entry, lines, ended, notes): (_, _, _, Option<Notes>) = Deserialize::deserialize(deserializer)?;
        let mut row = Self { entry, lines, ended };
        if let Some((exchange, notes)) = row.exchange_mut().zip(notes) {
            exchange.notes = notes;
        }
        Ok(row)
    }
}

impl LineRef {
    pub fn of(line: &Line, position: Position, len: usize) -> Self {
        Self { segment: position.segment, offset: position.offset, len: len as u32, hash: Self::hash_of(line) }
    }

    pub fn position(self) -> Position {
        Position { segment: self.segment, offset: self.offset }
    }

    pub fn is_of(self, line: &Line) -> bool {
        self.hash == Self::hash_of(line)
    }

    fn hash_of(line: &Line) -> [u8; 16] {
        std::array::from_fn(|at| line.anchor().record_hash.0[at])
    }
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
        index.db.execute_batch(&format!("BEGIN; {TABLES} COMMIT;"))?;
        stamp.vouch_for(&path, StampState::Settled)?;
        Ok(index)
    }

    pub fn exists(ledger: &Ledger) -> bool {
        ledger.cache().is_ok_and(|cache| Stamp::lock(&cache).is_ok_and(|stamp| stamp.trusted_file().is_some()))
    }

    /// Returns the names of the packs that are closed, and all of whose members are listed.
    pub fn located_packs(&self) -> Result<HashSet<String>, Error> {
        let mut names = self.db.prepare_cached("SELECT name FROM pack WHERE goes_on_at IS NULL")?;
        Ok(names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn private() -> Result<Self, Error> {
        let db = Self::prepare(Connection::open("")?)?;
        db.execute_batch(TABLES)?;
        Ok(Self { db, file: None })
    }

    fn open(path: &Path) -> Result<Self, Error> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Self::prepare(Connection::open_with_flags(path, flags)?)?;
        // The file must change only while a commit holds the stamp. A write-ahead log would change it at other times.
        db.execute_batch("PRAGMA journal_mode = DELETE; PRAGMA cache_spill = OFF; PRAGMA synchronous = NORMAL;")?;
        Ok(Self { db, file: Some(path.into()) })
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
        self.db.execute_batch("BEGIN IMMEDIATE")?;
        Ok(Transaction { stamp, changes_before: self.db.total_changes() })
    }

    pub fn commit(&self, turn: Transaction) -> Result<(), Error> {
        let vouch = |state| match (&turn.stamp, &self.file) {
            (Some(stamp), Some(path)) => stamp.vouch_for(path, state).map_err(|_| Error::IndexReplaced),
            _ => Ok(()),
        };
        if self.db.total_changes() == turn.changes_before {
            return Ok(self.db.execute_batch("COMMIT")?);
        }
        let committed = vouch(StampState::Committing).and_then(|()| Ok(self.db.execute_batch("COMMIT")?));
        if committed.is_err() {
            self.roll_back();
        }
        committed.and(vouch(StampState::Settled))
    }

    pub fn roll_back(&self) {
        // After some errors SQLite has rolled back by itself, and then this fails harmlessly.
        let _ = self.db.execute_batch("ROLLBACK");
    }

    /// Returns the decoded first column of each row that `sql` selects.
    pub fn values<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, Error> {
        let mut statement = self.db.prepare_cached(sql)?;
        statement.query_and_then(params, |row| decode(row.get_ref(0)?.as_blob().map_err(|_| Error::Stale)?))?.collect()
    }

    /// Returns the exchanges among the rows that `sql` selects.
    pub fn exchanges(&self, sql: &str, params: impl Params) -> Result<Vec<Exchange>, Error> {
        let exchange = |row: Row| if let Entry::Exchange(exchange) = row.entry { Some(*exchange) } else { None };
        Ok(self.values(sql, params)?.into_iter().filter_map(exchange).collect())
    }

    /// Returns the `seq` of a conversation's latest call before the record `before`.
    pub fn latest_in(&self, conversation: Option<Tag>, before: u64) -> Result<Option<u64>, Error> {
        let values = params![conversation.map(|id| id.0.to_be_bytes()), before as i64];
        Ok(self.number("SELECT max(seq) FROM entry WHERE conversation = ? AND seq < ?", values)?.map(|seq| seq as u64))
    }

    pub fn numbers(&self, sql: &str, params: impl Params) -> Result<Vec<i64>, Error> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub fn number(&self, sql: &str, params: impl Params) -> Result<Option<i64>, Error> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?.flatten())
    }

    pub fn row(&self, id: Tag) -> Result<Option<Row>, Error> {
        Ok(self.values("SELECT value FROM entry WHERE id = ? ORDER BY seq DESC LIMIT 1", [id.0.to_be_bytes()])?.pop())
    }

    pub fn row_at(&self, seq: u64) -> Result<Row, Error> {
        self.values("SELECT value FROM entry WHERE seq = ?", [seq as i64])?.pop().ok_or(Error::Stale)
    }

    pub fn put(&self, row: &Row) -> Result<(), Error> {
        let Row { entry, .. } = row;
        let id = entry.id().map(|id| id.0.to_be_bytes());
        let is_exchange = entry.as_exchange().is_some();
        let seq = entry.seq() as i64;
        let latest = entry.span().1.0;
        let values = params![seq, id, latest, entry.session(), is_exchange, conversation_of(row), encode(row)];
        self.db.prepare_cached("INSERT OR REPLACE INTO entry VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(values)?;
        Ok(())
    }

    /// Updates a stored row of which only derived fields have changed. Most of the table's indexes stay untouched.
    pub fn put_derived(&self, row: &Row) -> Result<(), Error> {
        let values = params![conversation_of(row), encode(row), row.entry.seq() as i64];
        self.db.prepare_cached("UPDATE entry SET conversation = ?, value = ? WHERE seq = ?")?.execute(values)?;
        Ok(())
    }

    pub fn put_question(&self, seq: u64, line: LineRef) -> Result<(), Error> {
        let values = params![seq as i64, encode(&line)];
        self.db.prepare_cached("INSERT OR REPLACE INTO asked VALUES (?, ?)")?.execute(values)?;
        Ok(())
    }

    /// Stores a mark if it has changed, so that a reader with nothing to add writes nothing.
    pub fn put_mark(&self, kind: u8, value: &[u8]) -> Result<(), Error> {
        let sql = "INSERT INTO mark VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        self.db.prepare_cached(sql)?.execute(params![kind, value])?;
        Ok(())
    }

    pub fn put_further_line(&self, entry: &Entry, seq: u64, line: LineRef) -> Result<(), Error> {
        let values = params![entry.seq() as i64, seq as i64, encode(&line)];
        self.db.prepare_cached("INSERT OR REPLACE INTO further_line VALUES (?, ?, ?)")?.execute(values)?;
        Ok(())
    }

    /// Returns the next few of an entry's further lines.
    pub fn further_lines(&self, entry: &Entry, after_seq: u64) -> Result<Vec<LineRef>, Error> {
        let sql = "SELECT value FROM further_line WHERE entry = ? AND seq > ? ORDER BY seq LIMIT 512";
        self.values(sql, [entry.seq() as i64, after_seq as i64])
    }
}

fn conversation_of(row: &Row) -> Option<[u8; 8]> {
    Some(row.entry.as_exchange()?.conversation?.0.to_be_bytes())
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
