//! Where each piece of content is stored. Keys only narrow a search: hashes decide.

use std::collections::HashMap;

use rusqlite::params;
use tapstone_core::Id;
use tapstone_store::{Location, PackMembers, PackName};

use super::{Index, stamp::secret_key};
use crate::Error;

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
        self.insert_members(&members)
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

    /// Inserts many members in each statement.
    fn insert_members(&self, rows: &[[i64; 3]]) -> Result<(), Error> {
        const AT_ONCE: usize = 64;
        let sql = |count| format!("INSERT OR IGNORE INTO member VALUES {}", vec!["(?,?,?)"; count].join(","));
        let (batches, rest) = rows.as_chunks::<AT_ONCE>();
        let [of_batch, of_one] = [AT_ONCE, 1].map(sql);
        for batch in batches {
            self.execute(&of_batch, rusqlite::params_from_iter(batch.as_flattened()))?;
        }
        rest.iter().try_for_each(|row| self.execute(&of_one, *row))
    }
}
