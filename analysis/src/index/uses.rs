//! Which entries use each piece of content. Keys only narrow a search: hashes decide.
//!
//! There are several uses for each exchange, so they are packed into lists. A list is for one *era*, which is a stretch
//! of the chain, and for the keys that start with one byte.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::{OptionalExtension, params};
use tapstone_core::Id;

use super::{FileKind, Index, content_key};
use crate::{Error, rows::Entry};

const ERA_BITS: u32 = u16::BITS;
/// A list's number has the first byte of its keys, then this bit if its users are exchanges, and then its era.
const OF_EXCHANGES: i64 = 1 << 40;

/// The other three bytes of a key, and the user's place in its era.
type Item = [u8; 5];

/// Uses that are not stored yet, by the number of their list.
#[derive(Default)]
pub(crate) struct Uses(BTreeMap<i64, Vec<Item>>);

fn list_number(first_byte: u8, entry: &Entry) -> i64 {
    let kind = if entry.as_exchange().is_some() { OF_EXCHANGES } else { 0 };
    first_list(first_byte) + kind + (entry.seq() >> ERA_BITS) as i64
}

fn first_list(first_byte: u8) -> i64 {
    i64::from(first_byte) * 2 * OF_EXCHANGES
}

fn user(list: i64, &[.., high, low]: &Item) -> u64 {
    ((list % OF_EXCHANGES) as u64) << ERA_BITS | u64::from(u16::from_be_bytes([high, low]))
}

impl Uses {
    pub fn add(&mut self, entry: &Entry, key: i64) {
        let [first_byte, a, b, c, ..] = key.to_le_bytes();
        let [.., high, low] = entry.seq().to_be_bytes();
        let list = self.0.entry(list_number(first_byte, entry)).or_default();
        // A call's event names the bodies again.
        if list.last() != Some(&[a, b, c, high, low]) {
            list.push([a, b, c, high, low]);
        }
    }
}

impl Index {
    pub fn put_uses(&self, uses: Uses) -> Result<(), Error> {
        uses.0.into_iter().try_for_each(|(number, new)| self.change_list(number, |list| list.extend(new)))
    }

    fn change_list(&self, number: i64, change: impl FnOnce(&mut Vec<Item>)) -> Result<(), Error> {
        let db = self.db();
        let mut select = db.prepare_cached("SELECT list FROM content_use WHERE n = ?")?;
        let old: Vec<u8> = select.query_row([number], |row| row.get(0)).optional()?.unwrap_or_default();
        let mut list = old.as_chunks().0.to_vec();
        change(&mut list);
        if list.as_flattened() == old {
            return Ok(());
        }
        self.execute("INSERT OR REPLACE INTO content_use VALUES (?, ?)", params![number, list.as_flattened()])
    }

    /// Returns the `seq` of up to `most` entries that may use `id`: the newest exchanges first, and then the others.
    pub fn users_of(&self, id: Id, most: usize) -> Result<Vec<u64>, Error> {
        self.users_among(id, 2 * OF_EXCHANGES, most)
    }

    /// Works as [`Self::users_of`], for the entries that are not exchanges.
    pub fn other_users_of(&self, id: Id) -> Result<Vec<u64>, Error> {
        self.users_among(id, OF_EXCHANGES, usize::MAX)
    }

    fn users_among(&self, id: Id, list_count: i64, most: usize) -> Result<Vec<u64>, Error> {
        let [first_byte, a, b, c, ..] = content_key(id).to_le_bytes();
        let db = self.db();
        let sql = "SELECT n, list FROM content_use WHERE n >= ?1 AND n < ?1 + ?2 ORDER BY n DESC";
        let mut select = db.prepare_cached(sql)?;
        let mut lists = select.query([first_list(first_byte), list_count])?;
        let mut users = Vec::new();
        while users.len() < most
            && let Some(found) = lists.next()?
        {
            let number = found.get(0)?;
            let list: &[Item] = found.get_ref(1)?.as_blob().map_err(|_| Error::Stale)?.as_chunks().0;
            let matching = list.iter().filter(|item| item[..3] == [a, b, c]).map(|item| user(number, item));
            users.extend(BTreeSet::from_iter(matching).into_iter().rev().take(most - users.len()));
        }
        Ok(users)
    }

    /// Deletes the keys that were made from the content of these entries, and the text files that cover them.
    pub fn forget_content_of(&self, entries: &[&Entry]) -> Result<(), Error> {
        let seqs = BTreeSet::from_iter(entries.iter().map(|entry| entry.seq()));
        let first_lists = BTreeSet::from_iter(entries.iter().map(|entry| list_number(0, entry)));
        for number in first_lists.into_iter().flat_map(|n| (0..=u8::MAX).map(move |byte| n + first_list(byte))) {
            self.change_list(number, |list| list.retain(|item| !seqs.contains(&user(number, item))))?;
        }
        seqs.iter().try_for_each(|&seq| self.drop_files(FileKind::Text, seq..=seq))?;
        let seqs = Vec::from_iter(seqs.iter().map(u64::to_string)).join(",");
        // A summary is text, so its table is emptied and filled again, which leaves no copy in a page's free space.
        Ok(self.db().execute_batch(&format!(
            "DELETE FROM clue WHERE seq IN ({seqs});
             CREATE TEMP TABLE kept AS SELECT * FROM summary WHERE seq NOT IN ({seqs});
             DELETE FROM summary; INSERT INTO summary SELECT * FROM kept; DROP TABLE kept;"
        ))?)
    }
}
