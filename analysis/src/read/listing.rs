//! Lists entries, follows new entries, and finds an entry by its id.

use std::{collections::BTreeSet, iter, vec};

use rusqlite::params;
use tapstone_core::Line;

use super::Reader;
use crate::{
    Error,
    index::Row,
    rows::{Entry, Filter, IdPrefix},
};

const PAGE: i64 = 512;

impl Reader {
    fn page(&mut self, sql: &str, seq: i64, filter: &Filter) -> Result<Vec<Row>, Error> {
        if filter.needs_derived() {
            self.ensure_derived()?;
        }
        let of_session = if filter.session.is_some() { "session = ?2" } else { "?2 IS NULL" };
        let mut conversation = None;
        if let [only] = &filter.conversations[..] {
            let sql = "SELECT DISTINCT conversation FROM entry WHERE conversation BETWEEN ? AND ? LIMIT 2";
            let range = [only.first.0.to_be_bytes(), only.last.0.to_be_bytes()];
            let found = self.with_recovery(|reader| {
                let db = reader.index.db();
                let mut ids = db.prepare_cached(sql)?;
                Ok(ids.query_map(range, |row| row.get::<_, [u8; 8]>(0))?.collect::<Result<Vec<_>, _>>()?)
            })?;
            conversation = found.first().copied().filter(|_| found.len() == 1);
        }
        let of_conversation = if conversation.is_some() { "conversation = ?3" } else { "?3 IS NULL" };
        let ids = Vec::from_iter(filter.ids.iter().map(|id| format!("x'{id}'"))).join(", ");
        // A gap has no id, and may hide an exchange with any.
        let of_ids = match ids.is_empty() {
            true => String::new(),
            false => format!(
                "AND seq IN (SELECT seq FROM entry WHERE id IN ({ids})
                UNION ALL SELECT seq FROM entry INDEXED BY entry_other WHERE NOT is_exchange)"
            ),
        };
        let hidden = Vec::from_iter(self.hidden.iter().map(u64::to_string)).join(", ");
        let chosen = format!(
            "{of_session} AND {of_conversation} {of_ids} AND +seq <= {} AND +seq NOT IN ({hidden})",
            self.last_listed
        );
        let sql = sql.replace("{chosen}", &chosen);
        self.priced_rows(
            &format!("SELECT seq FROM entry WHERE {sql} LIMIT {PAGE}"),
            params![seq, filter.session, conversation],
        )
    }

    /// Returns a `seq` before which no exchange or gap can match.
    pub(crate) fn floor(&mut self, filter: &Filter) -> Result<u64, Error> {
        let Some(since) = filter.period.since else { return Ok(0) };
        let sql = "SELECT min(first) FROM (
            SELECT min(+seq) AS first FROM entry INDEXED BY entry_latest WHERE is_exchange AND latest >= ?1
            UNION ALL SELECT min(seq) FROM entry INDEXED BY entry_other WHERE NOT is_exchange AND latest >= ?1 AND id IS NULL)";
        Ok(self.with_recovery(|reader| reader.index.number(sql, [since.0]))?.unwrap_or(i64::MAX) as u64)
    }

    /// Returns the exchanges and gaps that match, oldest first. To use the reader in the loop, take an [`EntryCursor`].
    pub fn entries<'a>(&'a mut self, filter: &'a Filter) -> impl Iterator<Item = Result<Entry, Error>> + 'a {
        let mut cursor = EntryCursor::new(filter);
        iter::from_fn(move || cursor.next(self).transpose())
    }

    /// Returns the last `count` of the entries that [`Self::entries`] would return, oldest first.
    pub fn newest(&mut self, filter: &Filter, count: usize) -> Result<Vec<Entry>, Error> {
        let mut found = Vec::new();
        let mut before = filter.before.map_or(i64::MAX, |seq| seq as i64);
        let floor = self.floor(filter)?;
        while found.len() < count && before as u64 > floor {
            let page = self.page("seq < ?1 AND {chosen} ORDER BY seq DESC", before, filter)?;
            before = page.last().map_or(0, |row| row.entry.seq() as i64);
            found.extend(page.into_iter().map(|row| row.entry).filter(|entry| filter.admits(entry)));
        }
        found.truncate(count);
        found.reverse();
        Ok(found)
    }

    pub fn has_exchanges(&mut self) -> Result<bool, Error> {
        let sql = "SELECT max(latest) FROM entry INDEXED BY entry_latest WHERE is_exchange";
        Ok(self.with_recovery(|reader| reader.index.number(sql, []))?.is_some())
    }

    /// Returns the entry that starts at the record `seq`.
    pub fn entry_at(&mut self, seq: u64) -> Result<Entry, Error> {
        let rows = self.priced_rows("SELECT seq FROM entry WHERE seq = ?", params![seq as i64])?;
        rows.into_iter()
            .next()
            .map(|row| row.entry)
            .ok_or_else(|| Error::NotFound(format!("nothing starts at record {seq}")))
    }

    /// Returns the entry that the record `seq` belongs to. If the record cannot be read, only an entry that starts
    /// there is found.
    pub fn entry_with_record(&mut self, seq: u64) -> Result<Entry, Error> {
        let record = self.snapshot.line_of(seq)?.and_then(|(_, line)| Line::read(&line).ok());
        let owner = record.and_then(|line| line.last().owner());
        self.entry_at(seq).or_else(|unfound| self.find(&owner.ok_or(unfound)?.to_string()))
    }

    /// Returns the newest call that is in a conversation.
    pub fn last_call(&mut self) -> Result<Option<Entry>, Error> {
        let sql =
            "SELECT seq FROM entry INDEXED BY entry_call WHERE conversation IS NOT NULL ORDER BY seq DESC LIMIT 1";
        Ok(self.priced_rows(sql, &[])?.pop().map(|row| row.entry))
    }

    /// Returns the gaps in the filter's period and session.
    pub fn gaps(&mut self, filter: &Filter) -> Result<Vec<Entry>, Error> {
        Ok(self.non_exchanges()?.into_iter().filter(|entry| filter.admits(entry)).collect())
    }

    pub(crate) fn other_rows(&mut self) -> Result<Vec<Row>, Error> {
        let sql = "SELECT seq FROM entry INDEXED BY entry_other WHERE NOT is_exchange AND seq <= ? ORDER BY seq";
        self.with_recovery(|reader| reader.index.rows(sql, [reader.last_listed as i64]))
    }

    /// Returns every gap, run and lone event, oldest first.
    pub fn non_exchanges(&mut self) -> Result<Vec<Entry>, Error> {
        Ok(self.other_rows()?.into_iter().map(|row| row.entry).collect())
    }

    /// Visits each match that has ended since the last call with this `follower`.
    pub fn follow<E: From<Error>>(
        &mut self,
        follower: &mut Follower,
        filter: &Filter,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        self.refresh()?;
        let waiting = std::mem::take(&mut follower.waiting);
        let after = follower.after;
        let mut consider = |row: Row| {
            follower.after = follower.after.max(row.entry.seq());
            if !row.ended && row.entry.as_exchange().is_some() {
                follower.waiting.insert(row.entry.seq());
            }
            if row.ended && filter.admits(&row.entry) { visit(row.entry) } else { Ok(()) }
        };
        for seq in waiting {
            let rows = self.priced_rows("SELECT seq FROM entry WHERE seq = ?", params![seq as i64])?;
            for row in rows {
                consider(row)?;
            }
        }
        let mut rows = RowCursor::new(after, filter);
        while let Some(row) = rows.next(self)? {
            consider(row)?;
        }
        Ok(())
    }

    /// Returns the exchange or run whose id starts with `id`. `last` is the newest exchange, and `last~1` the one
    /// before.
    pub fn find(&mut self, id: &str) -> Result<Entry, Error> {
        let typed = id.trim().to_ascii_lowercase();
        let back =
            if typed == "last" { Some(0) } else { typed.strip_prefix("last~").and_then(|n| n.parse::<u32>().ok()) };
        let mut found: Vec<Row> = match (back, IdPrefix::of(&typed).filter(|_| !typed.is_empty())) {
            (Some(back), _) => {
                let sql = "SELECT seq FROM entry WHERE +is_exchange ORDER BY seq DESC LIMIT 1 OFFSET ?";
                self.priced_rows(sql, params![back])?
            }
            (None, Some(IdPrefix { first, last })) => {
                let sql = "SELECT seq FROM entry WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 6";
                self.priced_rows(sql, params![first.0.to_be_bytes(), last.0.to_be_bytes()])?
            }
            (None, None) => {
                return Err(Error::NotFound(format!("{id:?} is not an id; use one from `tapstone log`, or `last`")));
            }
        };
        // `log` shows no runs, so a prefix that is unique there must work.
        if found.len() < 6 && found.iter().any(|row| row.entry.as_exchange().is_some()) {
            found.retain(|row| row.entry.as_exchange().is_some());
        }
        match &found[..] {
            [] if back.is_some() => {
                Err(Error::NotFound(format!("the ledger has too few exchanges for `{typed}`; see `tapstone log`")))
            }
            [] => Err(Error::NotFound(format!("no exchange has an id that starts with {typed}; see `tapstone log`"))),
            [only] => Ok(only.entry.clone()),
            several => {
                let ids: Vec<String> = several.iter().filter_map(|row| Some(row.entry.id()?.to_string())).collect();
                Err(Error::NotFound(format!(
                    "several ids start with {typed}, such as {}; type more of it",
                    ids.join(", ")
                )))
            }
        }
    }
}

/// Goes through the index's rows, oldest first. The filter only narrows the SQL query, so a row may not match it.
pub(crate) struct RowCursor<'a> {
    filter: &'a Filter,
    /// The next page starts after this `seq`.
    after: u64,
    has_started: bool,
    page: vec::IntoIter<Row>,
}

impl<'a> RowCursor<'a> {
    pub fn new(after: u64, filter: &'a Filter) -> Self {
        Self { filter, after, has_started: false, page: Vec::new().into_iter() }
    }

    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Row>, Error> {
        if !self.has_started {
            self.after = self.after.max(reader.floor(self.filter)?.saturating_sub(1));
            self.has_started = true;
        }
        if self.page.as_slice().is_empty() {
            let page = reader.page("seq > ?1 AND {chosen} ORDER BY seq", self.after as i64, self.filter)?;
            self.after = page.last().map_or(self.after, |row| row.entry.seq());
            self.page = page.into_iter();
        }
        Ok(self.page.next())
    }
}

/// Goes through the exchanges and gaps that match a filter, oldest first. It borrows the reader only for each step.
pub struct EntryCursor<'a>(RowCursor<'a>);

impl<'a> EntryCursor<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self(RowCursor::new(0, filter))
    }

    pub fn next(&mut self, reader: &mut Reader) -> Result<Option<Entry>, Error> {
        while let Some(row) = self.0.next(reader)? {
            if self.0.filter.admits(&row.entry) {
                return Ok(Some(row.entry));
            }
        }
        Ok(None)
    }
}

/// How far [`Reader::follow`] has got in a growing ledger.
#[derive(Debug, Default)]
pub struct Follower {
    pub(super) after: u64,
    waiting: BTreeSet<u64>,
}

impl Follower {
    /// Starts at the entry with this `seq`.
    pub fn from_seq(seq: u64) -> Self {
        Self { after: seq.saturating_sub(1), waiting: BTreeSet::new() }
    }
}
