//! The row of each entry. The table `entry` has the columns that choose rows, and the rows themselves are in files.

use std::sync::Arc;

use rusqlite::{Params, params};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tapstone_core::{Line, Tag};
use tapstone_store::Position;

use super::{
    Index, encode,
    files::{FileKind, Part},
    row_cache::Page,
};
use crate::{
    Error,
    rows::{Entry, Exchange, Notes},
};

/// The rows of this many records are compressed together, as a *page*.
const PAGE_RECORDS: u64 = 64;
const FILE_PAGES: u64 = 64;
const FILE_RECORDS: u64 = FILE_PAGES * PAGE_RECORDS;
/// A page that is larger than this has unusually long rows, and is not cached.
const MAX_CACHED_PAGE_BYTES: usize = 256 << 10;

/// An entry, and where the lines are that it was made from.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub entry: Entry,
    /// The lines that outline the entry. The pieces of a stream, of any number, are in the table `further_line`.
    pub lines: Vec<LineRef>,
    pub ended: bool,
    /// The length of the entry's content that is not erased, shared or not.
    pub content_bytes: u64,
}

/// Where a line is, and enough of its hash to tell that it is still the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LineRef {
    segment: u64,
    offset: u64,
    pub len: u32,
    hash: [u8; 16],
}

impl Row {
    pub fn new(entry: Entry) -> Self {
        Self { entry, lines: Vec::new(), ended: false, content_bytes: 0 }
    }

    pub fn exchange_mut(&mut self) -> Option<&mut Exchange> {
        if let Entry::Exchange(exchange) = &mut self.entry { Some(exchange) } else { None }
    }

    fn conversation(&self) -> Option<[u8; 8]> {
        Some(self.entry.as_exchange()?.conversation?.0.to_be_bytes())
    }
}

/// An exchange leaves its notes out when it is serialized, since that is also its JSON.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let notes = self.entry.as_exchange().map(|exchange| &exchange.notes);
        (&self.entry, &self.lines, self.ended, self.content_bytes, notes).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (entry, lines, ended, content_bytes, notes): (_, _, _, _, Option<Notes>) =
            Deserialize::deserialize(deserializer)?;
        let mut row = Self { entry, lines, ended, content_bytes };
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

fn decode_page(plain: &[u8]) -> Result<Page, Error> {
    let mut page = Page::new();
    let mut rest = plain;
    while !rest.is_empty() {
        let ((seq, row), after) = postcard::take_from_bytes::<(u64, &[u8])>(rest).map_err(|_| Error::Stale)?;
        page.insert(seq, row.into());
        rest = after;
    }
    Ok(page)
}

fn encode_page(page: &Page) -> Result<Part, Error> {
    let mut plain = Vec::new();
    for (seq, row) in page {
        plain.extend(to_bytes(&(seq, row.len())));
        plain.extend_from_slice(row);
    }
    Part::of(&plain)
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(1024)).expect("plain data encodes into a Vec")
}

impl Index {
    /// Returns the rows whose `seq` the query `sql` selects.
    pub fn rows(&self, sql: &str, params: impl Params) -> Result<Vec<Row>, Error> {
        let mut page = None;
        self.numbers(sql, params)?.into_iter().map(|seq| self.row_in(&mut page, seq as u64)).collect()
    }

    /// Returns the exchanges among [`Self::rows`].
    pub fn exchanges(&self, sql: &str, params: impl Params) -> Result<Vec<Exchange>, Error> {
        let exchange = |row: Row| if let Entry::Exchange(exchange) = row.entry { Some(*exchange) } else { None };
        Ok(self.rows(sql, params)?.into_iter().filter_map(exchange).collect())
    }

    pub fn row(&self, id: Tag) -> Result<Option<Row>, Error> {
        Ok(self.rows("SELECT seq FROM entry WHERE id = ? ORDER BY seq DESC LIMIT 1", [id.0.to_be_bytes()])?.pop())
    }

    pub fn row_at(&self, seq: u64) -> Result<Row, Error> {
        self.row_in(&mut None, seq)
    }

    /// `last_page` is the page of the previous row, with its number. It mostly has this row too.
    fn row_in(&self, last_page: &mut Option<(u64, Arc<Page>)>, seq: u64) -> Result<Row, Error> {
        let decode = |bytes: &Vec<u8>| postcard::from_bytes(bytes).map_err(|_| Error::Stale);
        if let Some(changed) = self.rows.lock().changed.get(&seq) {
            return decode(changed);
        }
        let number = seq / PAGE_RECORDS;
        let page = match last_page {
            Some((last, page)) if *last == number => page,
            _ => &last_page.insert((number, self.page(number)?)).1,
        };
        page.get(&seq).map_or(Err(Error::Stale), decode)
    }

    fn page(&self, number: u64) -> Result<Arc<Page>, Error> {
        let file = self.open_file(FileKind::Rows, number / FILE_PAGES * FILE_RECORDS)?.ok_or(Error::Stale)?;
        let part = (number % FILE_PAGES) as usize;
        let name = file.digest_of(part)?;
        if let Some(page) = self.rows.lock().pages.get(&name) {
            return Ok(page.clone());
        }
        let plain = file.part(part)?.plain()?;
        let page = Arc::new(decode_page(&plain)?);
        if plain.len() <= MAX_CACHED_PAGE_BYTES {
            self.rows.lock().pages.put(name, page.clone());
        }
        Ok(page)
    }

    /// Returns the `seq` of a conversation's latest call before the record `before`.
    pub fn latest_in(&self, conversation: Option<Tag>, before: u64) -> Result<Option<u64>, Error> {
        let values = params![conversation.map(|id| id.0.to_be_bytes()), before as i64];
        Ok(self.number("SELECT max(seq) FROM entry WHERE conversation = ? AND seq < ?", values)?.map(|seq| seq as u64))
    }

    pub fn put(&self, row: &Row) -> Result<(), Error> {
        let Row { entry, .. } = row;
        self.execute(
            "INSERT OR REPLACE INTO entry VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                entry.seq() as i64,
                entry.id().map(|id| id.0.to_be_bytes()),
                entry.span().1.0,
                entry.session(),
                entry.as_exchange().is_some(),
                row.conversation(),
                row.ended,
                row.content_bytes as i64,
            ],
        )?;
        self.rows.lock().changed.insert(entry.seq(), to_bytes(row));
        Ok(())
    }

    /// Updates a stored row of which only derived fields have changed.
    pub fn put_derived(&self, row: &Row) -> Result<(), Error> {
        let sql = "UPDATE entry SET conversation = ?1 WHERE seq = ?2 AND conversation IS NOT ?1";
        self.execute(sql, params![row.conversation(), row.entry.seq() as i64])?;
        self.rows.lock().changed.insert(row.entry.seq(), to_bytes(row));
        Ok(())
    }

    /// Writes a new file for each one that has a changed row.
    pub(super) fn write_rows(&self) -> Result<(), Error> {
        let mut changed = self.take_changed_rows();
        while let Some(first) = changed.first_key_value().map(|(seq, _)| seq / FILE_RECORDS * FILE_RECORDS) {
            let old = self.open_file(FileKind::Rows, first)?;
            let mut parts = Vec::new();
            for number in 0..FILE_PAGES {
                let later = changed.split_off(&(first + (number + 1) * PAGE_RECORDS));
                let mut new = std::mem::replace(&mut changed, later);
                let mut part = old.as_ref().map_or_else(|| Part::of(&[]), |old| old.part(number as usize))?;
                if !new.is_empty() {
                    let mut page = decode_page(&part.plain()?)?;
                    page.append(&mut new);
                    part = encode_page(&page)?;
                }
                parts.push(part);
            }
            self.put_file(FileKind::Rows, first..=first + FILE_RECORDS - 1, &parts)?;
        }
        Ok(())
    }

    pub(super) fn take_changed_rows(&self) -> Page {
        std::mem::take(&mut self.rows.lock().changed)
    }

    pub fn put_question(&self, seq: u64, line: LineRef) -> Result<(), Error> {
        self.execute("INSERT OR REPLACE INTO asked VALUES (?, ?)", params![seq as i64, encode(&line)])
    }

    pub fn put_further_line(&self, entry: &Entry, seq: u64, line: LineRef) -> Result<(), Error> {
        let values = params![entry.seq() as i64, seq as i64, encode(&line)];
        self.execute("INSERT OR REPLACE INTO further_line VALUES (?, ?, ?)", values)
    }

    /// Returns the next few of an entry's further lines.
    pub fn further_lines(&self, entry: &Entry, after_seq: u64) -> Result<Vec<LineRef>, Error> {
        let sql = "SELECT value FROM further_line WHERE entry = ? AND seq > ? ORDER BY seq LIMIT 512";
        self.values(sql, [entry.seq() as i64, after_seq as i64])
    }
}
