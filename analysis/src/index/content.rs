//! Where each piece of content is stored, and which entries use it. Keys only narrow a search: hashes decide.

use std::collections::HashMap;

use rusqlite::params;
use tapstone_core::Id;
use tapstone_store::{Location, PackMembers, PackName};

use super::{Index, stamp::secret_key};
use crate::{Error, rows::Entry};

/// Uses are filed by *era*, which is a stretch of the chain, so that indexing writes to a small part of their table.
const ERA_BITS: u32 = 15;
/// The era of all entries that are not exchanges.
const OTHERS: i64 = -1;

/// What the index knows of one pack.
pub(crate) struct KnownPack {
    number: i64,
    /// The [`Snapshot::version_of`](tapstone_store::Snapshot::version_of) the file that was read.
    pub version: String,
    /// The offset at which to go on reading, or `None` for a closed pack.
    pub goes_on_at: Option<u64>,
    pub has_chunks: bool,
}

pub(crate) fn content_key(id: Id) -> i64 {
    secret_key(&id.0) >> 16
}

fn location(row: &rusqlite::Row<'_>) -> Result<Location, Error> {
    let pack = row.get_ref(0)?.as_str().ok().and_then(|name| name.parse().ok()).ok_or(Error::Stale)?;
    Ok(Location { pack, offset: row.get::<_, i64>(1)? as u64 })
}

fn era_of(entry: &Entry) -> i64 {
    entry.as_exchange().map_or(OTHERS, |exchange| (exchange.seq >> ERA_BITS) as i64)
}

impl Index {
    pub fn packs(&self) -> Result<HashMap<PackName, KnownPack>, Error> {
        let db = self.db();
        let mut packs = db.prepare_cached("SELECT name, n, version, goes_on_at, has_chunks FROM pack")?;
        let pack = |row: &rusqlite::Row<'_>| {
            let goes_on_at = row.get::<_, Option<i64>>(3)?.map(|at| at as u64);
            let known = KnownPack { number: row.get(1)?, version: row.get(2)?, goes_on_at, has_chunks: row.get(4)? };
            Ok((row.get::<_, String>(0)?.parse().map_err(|()| Error::Stale)?, known))
        };
        packs.query_and_then([], pack)?.collect()
    }

    pub fn drop_pack(&self, pack: &KnownPack) -> Result<(), Error> {
        self.execute("DELETE FROM member WHERE pack = ?", [pack.number])?;
        self.execute("DELETE FROM pack WHERE n = ?", [pack.number])
    }

    /// Adds the members that were found in a pack since it was last read.
    pub fn put_members(&self, pack: PackName, version: &str, found: &PackMembers) -> Result<(), Error> {
        let sql = "INSERT INTO pack (name, version, goes_on_at, has_chunks) VALUES (?1, ?2, ?3, ?4)
            ON CONFLICT DO UPDATE SET goes_on_at = ?3, has_chunks = has_chunks OR ?4 RETURNING n";
        let values = params![pack.to_string(), version, found.goes_on_at.map(|at| at as i64), found.has_chunks];
        let number = self.number(sql, values)?.ok_or(Error::Stale)?;
        let mut members = Vec::from_iter(found.members.iter().map(|it| [number, content_key(it.id), it.offset as i64]));
        members.sort_unstable();
        self.insert_all("member", &members)
    }

    pub fn places_of(&self, id: Id) -> Result<Vec<Location>, Error> {
        let db = self.db();
        let sql = "SELECT name, at FROM pack CROSS JOIN member ON pack = n AND key = ? LIMIT 1000";
        db.prepare_cached(sql)?.query_and_then([content_key(id)], location)?.collect()
    }

    /// Returns the places of `id` in one pack, which is much quicker than asking all packs.
    pub fn places_in(&self, pack: PackName, id: Id) -> Result<Vec<Location>, Error> {
        let db = self.db();
        let sql = "SELECT name, at FROM pack CROSS JOIN member ON pack = n AND key = ? WHERE name = ? LIMIT 1000";
        db.prepare_cached(sql)?.query_and_then(params![content_key(id), pack.to_string()], location)?.collect()
    }

    /// Returns the row of the table `content_use` which says that `entry` uses the content with this key.
    pub fn use_of(entry: &Entry, key: i64) -> [i64; 3] {
        [era_of(entry), key, entry.seq() as i64]
    }

    pub fn put_uses(&self, mut uses: Vec<[i64; 3]>) -> Result<(), Error> {
        uses.sort_unstable();
        uses.dedup();
        self.insert_all("content_use", &uses)
    }

    /// Returns the `seq` of up to `most` entries that may use `id`: the newest exchanges first, and then the others.
    pub fn users_of(&self, id: Id, most: usize) -> Result<Vec<u64>, Error> {
        let sql = "WITH RECURSIVE eras (n) AS (
                SELECT coalesce(max(era), -1) FROM content_use UNION ALL SELECT n - 1 FROM eras WHERE n >= 0)
            SELECT seq FROM eras CROSS JOIN content_use ON era = n AND key = ? LIMIT ?";
        let most = i64::try_from(most).unwrap_or(i64::MAX);
        Ok(self.numbers(sql, [content_key(id), most])?.into_iter().map(|seq| seq as u64).collect())
    }

    /// Works as [`Self::users_of`], for the entries that are not exchanges.
    pub fn other_users_of(&self, id: Id) -> Result<Vec<i64>, Error> {
        self.numbers("SELECT seq FROM content_use WHERE era = ? AND key = ?", [OTHERS, content_key(id)])
    }

    /// Deletes the keys that were made from the content of these entries, and the text files that cover them.
    pub fn forget_content_of(&self, entries: &[&Entry]) -> Result<(), Error> {
        let list =
            |numbers: std::collections::BTreeSet<i64>| Vec::from_iter(numbers.iter().map(i64::to_string)).join(",");
        let seqs = list(entries.iter().map(|entry| entry.seq() as i64).collect());
        let eras = list(entries.iter().map(|entry| era_of(entry)).collect());
        for seq in entries.iter().map(|entry| entry.seq()) {
            self.drop_files(super::FileKind::Text, seq..=seq)?;
        }
        // A summary is text, so its table is emptied and filled again, which leaves no copy in a page's free space.
        Ok(self.db().execute_batch(&format!(
            "DELETE FROM content_use WHERE era IN ({eras}) AND seq IN ({seqs});
             DELETE FROM clue WHERE seq IN ({seqs});
             CREATE TEMP TABLE kept AS SELECT * FROM summary WHERE seq NOT IN ({seqs});
             DELETE FROM summary; INSERT INTO summary SELECT * FROM kept; DROP TABLE kept;"
        ))?)
    }

    /// Inserts rows of three numbers, many in each statement.
    fn insert_all(&self, table: &str, rows: &[[i64; 3]]) -> Result<(), Error> {
        const AT_ONCE: usize = 64;
        let sql = |count| format!("INSERT OR IGNORE INTO {table} VALUES {}", vec!["(?,?,?)"; count].join(","));
        let (batches, rest) = rows.as_chunks::<AT_ONCE>();
        let [of_batch, of_one] = [AT_ONCE, 1].map(sql);
        for batch in batches {
            self.execute(&of_batch, rusqlite::params_from_iter(batch.as_flattened()))?;
        }
        rest.iter().try_for_each(|row| self.execute(&of_one, *row))
    }
}
