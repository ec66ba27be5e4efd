//! Opening a ledger for questions, and listing and finding its entries.

use std::{collections::BTreeSet, path::Path};

use rusqlite::{ToSql, params};
use tapstone_core::{Anchor, Record, Tag};
use tapstone_store::{Ledger, Position, Snapshot};
use tapstone_verify::VerifiedLedger;

use crate::{
    Entry, Error, Filter, Prices,
    catch_up::Mark,
    index::{Index, Row},
};

const PAGE: i64 = 512;

/// How far a long piece of indexing has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    pub total: u64,
}

pub struct Reader {
    pub(crate) ledger: Ledger,
    pub(crate) snapshot: Snapshot,
    pub(crate) index: Index,
    pub(crate) mark: Mark,
    /// Told `None` when the work is over.
    pub(crate) progress: Box<dyn FnMut(Option<Progress>) + Send>,
    pub(crate) reach: Reach,
    /// Whether catching up reads the bodies too.
    pub(crate) reads_calls: bool,
    /// Its user has no need for what the bodies say.
    skips_calls: bool,
    pub(crate) prices: &'static Prices,
    has_rebuilt: bool,
}

/// Which records a reader sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    All,
    /// Exactly those that were verified, which end here.
    Verified(Option<Anchor>),
    /// Those of one run, from some record on.
    Run {
        run: Tag,
    },
}

/// A place in a growing ledger.
#[derive(Debug, Default)]
pub struct Follower {
    after: u64,
    waiting: BTreeSet<u64>,
}

impl Reader {
    /// Uses the ledger's index and brings it up to date. Where that cannot be written, makes a private one.
    pub fn open(root: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let ledger = Ledger::open(root)?;
        let index = Index::shared(&ledger, None).or_else(|_| Index::private())?;
        Self::with_index(ledger, index, Reach::All, Box::new(progress))
    }

    /// Trusts nothing in `cache/`, and writes nothing to the ledger.
    pub fn open_uncached(root: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        Self::with_index(Ledger::open(root)?, Index::private()?, Reach::All, Box::new(progress))
    }

    pub(crate) fn pinned(
        verified: &VerifiedLedger,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Result<Self, Error> {
        let reach = Reach::Verified(verified.head());
        let reader = Self::with_index(Ledger::open(verified.root())?, Index::private()?, reach, progress)?;
        // An unbroken chain that ends in the verified hash is the verified chain.
        if reader.head() == verified.head() && reader.mark.first_damage.is_none() {
            Ok(reader)
        } else {
            Err(Error::Changed)
        }
    }

    fn with_index(
        ledger: Ledger,
        index: Index,
        reach: Reach,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Result<Self, Error> {
        let mut reader = Self::unread(ledger, index, reach, progress)?;
        reader.healing(Self::catch_up)?;
        Ok(reader)
    }

    fn unread(
        ledger: Ledger,
        index: Index,
        reach: Reach,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Result<Self, Error> {
        Ok(Self {
            snapshot: Snapshot::take(&ledger)?,
            ledger,
            index,
            mark: Mark::default(),
            progress,
            reach,
            // Much of what needs a verified ledger never lists its entries.
            reads_calls: !matches!(reach, Reach::Verified(_)),
            skips_calls: false,
            prices: Prices::current(),
            has_rebuilt: false,
        })
    }

    /// Sees only what one run records after the record `after`. Its cost does not depend on the size of the ledger.
    pub fn open_run(root: &Path, run: Tag, after: u64) -> Result<Self, Error> {
        let mut reader = Self::unread(Ledger::open(root)?, Index::private()?, Reach::Run { run }, Box::new(drop))?;
        reader.index.db.execute_batch("PRAGMA cache_size = -4096")?;
        reader.skip_to(after + 1)?;
        reader.healing(Self::catch_up)?;
        Ok(reader)
    }

    pub fn has_prices(&self) -> bool {
        !self.prices.is_empty()
    }

    /// Lets a verified reader list entries as their lines have them, unless a filter needs more. That is much quicker.
    pub fn skip_reading_calls(&mut self) {
        self.skips_calls = true;
    }

    pub(crate) fn read_calls(&mut self) -> Result<(), Error> {
        if !self.reads_calls {
            self.reads_calls = true;
            self.healing(Self::catch_up)?;
        }
        Ok(())
    }

    pub(crate) fn price(&self, row: &mut Row) {
        row.exchange_mut().into_iter().for_each(|exchange| self.prices.apply_to(exchange));
    }

    pub(crate) fn priced_rows(&mut self, sql: &str, params: &[&dyn ToSql]) -> Result<Vec<Row>, Error> {
        if !self.skips_calls {
            self.read_calls()?;
        }
        let mut rows: Vec<Row> = self.healing(|reader| reader.index.values(sql, params))?;
        rows.iter_mut().for_each(|row| self.price(row));
        Ok(rows)
    }

    /// Takes in what has been committed since.
    pub fn refresh(&mut self) -> Result<(), Error> {
        if matches!(self.reach, Reach::Verified(_)) { Ok(()) } else { self.healing(Self::catch_up) }
    }

    /// Runs `work`, and again after each remedy for an index that is behind, replaced, damaged or unavailable.
    pub(crate) fn healing<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let mut result = work(self);
        // Within a turn at the index, the remedy is for whoever began the turn to apply.
        if !self.index.db.is_autocommit() {
            return result;
        }
        let mut again = |reader: &mut Self| reader.catch_up().and_then(|()| work(reader));
        if self.reach != Reach::All {
            // The same content may have been moved to another pack. The lines stay those that were verified.
            if matches!(result, Err(Error::Stale)) {
                self.index.db.execute_batch("DELETE FROM member; DELETE FROM pack")?;
                result = again(self);
            }
            return result.map_err(|error| if matches!(error, Error::Stale) { Error::Changed } else { error });
        }
        if matches!(result, Err(Error::Stale | Error::Missing(_))) {
            result = again(self);
        }
        if matches!(result, Err(Error::IndexReplaced | Error::Index(_))) && self.index.is_shared() && !is_busy(&result)
        {
            self.index = Index::shared(&self.ledger, None).or_else(|_| Index::private())?;
            result = again(self);
        }
        // An artifact that no pack has is not the index's fault, and neither is another reader's slowness.
        if matches!(result, Err(Error::Stale | Error::Index(_))) && !is_busy(&result) && !self.has_rebuilt {
            self.has_rebuilt = true;
            self.replace_index()?;
            result = again(self);
        }
        if result.as_ref().is_err_and(Error::is_of_index) && self.index.is_shared() {
            self.index = Index::private()?;
            result = again(self);
        }
        result
    }

    /// Starts on an empty index.
    pub(crate) fn replace_index(&mut self) -> Result<(), Error> {
        self.index = match self.index.is_shared() {
            true => Index::shared(&self.ledger, Some(&self.index)).or_else(|_| Index::private())?,
            false => Index::private()?,
        };
        Ok(())
    }

    /// The first record at which the index found the ledger damaged. Only `verify` looks at everything.
    pub fn first_damage(&self) -> Option<u64> {
        let absent = self.index.number("SELECT min(seq) FROM absent", []).ok().flatten();
        self.mark.first_damage.into_iter().chain(absent.map(|seq| seq as u64)).min()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn head(&self) -> Option<Anchor> {
        self.mark.head()
    }

    /// Runs that have neither stopped nor been recovered, and whether each is alive.
    pub fn unsettled_runs(&self) -> &[(Tag, bool)] {
        self.snapshot.unsettled_runs()
    }

    fn page(&mut self, sql: &str, seq: i64, filter: &Filter) -> Result<Vec<Row>, Error> {
        if filter.needs_readings() {
            self.read_calls()?;
        }
        let of_session = if filter.session.is_some() { "session = ?2" } else { "?2 IS NULL" };
        let mut conversation = None;
        if let [only] = &filter.conversations[..] {
            let sql = "SELECT DISTINCT conversation FROM entry WHERE conversation BETWEEN ? AND ? LIMIT 2";
            let range = [only.first.0.to_be_bytes(), only.last.0.to_be_bytes()];
            let found = self.healing(|reader| {
                let mut ids = reader.index.db.prepare_cached(sql)?;
                Ok(ids.query_map(range, |row| row.get::<_, [u8; 8]>(0))?.collect::<Result<Vec<_>, _>>()?)
            })?;
            conversation = found.first().copied().filter(|_| found.len() == 1);
        }
        let of_conversation = if conversation.is_some() { "conversation = ?3" } else { "?3 IS NULL" };
        let sql = sql.replace("{chosen}", &format!("{of_session} AND {of_conversation}"));
        self.priced_rows(
            &format!("SELECT value FROM entry WHERE {sql} LIMIT {PAGE}"),
            params![seq, filter.session, conversation],
        )
    }

    /// A `seq` before which no exchange or gap can match.
    pub(crate) fn floor(&mut self, filter: &Filter) -> Result<u64, Error> {
        let Some(since) = filter.period.since else { return Ok(0) };
        let sql = "SELECT min(first) FROM (
            SELECT min(+seq) AS first FROM entry INDEXED BY entry_latest WHERE is_exchange AND latest >= ?1
            UNION ALL SELECT min(seq) FROM entry INDEXED BY entry_other WHERE NOT is_exchange AND latest >= ?1 AND id IS NULL)";
        Ok(self.healing(|reader| reader.index.number(sql, [since.0]))?.unwrap_or(i64::MAX) as u64)
    }

    pub(crate) fn rows<E: From<Error>>(
        &mut self,
        mut after: u64,
        filter: &Filter,
        mut visit: impl FnMut(&mut Self, Row) -> Result<(), E>,
    ) -> Result<(), E> {
        after = after.max(self.floor(filter)?.saturating_sub(1));
        loop {
            let page = self.page("seq > ?1 AND {chosen} ORDER BY seq", after as i64, filter)?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.entry.seq();
            page.into_iter().try_for_each(|row| visit(self, row))?;
        }
    }

    /// Visits the exchanges and gaps that match, oldest first.
    pub fn each<E: From<Error>>(
        &mut self,
        filter: &Filter,
        mut visit: impl FnMut(&mut Self, Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        self.rows(0, filter, |reader, row| if filter.admits(&row.entry) { visit(reader, row.entry) } else { Ok(()) })
    }

    /// The last `count` that [`Self::each`] would visit, oldest first.
    pub fn newest(&mut self, filter: &Filter, count: usize) -> Result<Vec<Entry>, Error> {
        let (mut found, mut before, floor) =
            (Vec::new(), filter.before.map_or(i64::MAX, |seq| seq as i64), self.floor(filter)?);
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
        Ok(self.healing(|reader| reader.index.number(sql, []))?.is_some())
    }

    /// The entry that starts at this record.
    pub fn entry_at(&mut self, seq: u64) -> Result<Entry, Error> {
        let rows = self.priced_rows("SELECT value FROM entry WHERE seq = ?", params![seq as i64])?;
        rows.into_iter()
            .next()
            .map(|row| row.entry)
            .ok_or_else(|| Error::NotFound(format!("nothing starts at record {seq}")))
    }

    /// The entry that this record is a part of. If the record cannot be read, only one that starts there is found.
    pub fn entry_with_record(&mut self, seq: u64) -> Result<Entry, Error> {
        let mut owner = None;
        let start = Position { segment: self.snapshot.segment_of(seq), offset: 0 };
        let mut at = start.segment;
        self.snapshot.lines(start, |_, line| {
            if at == seq {
                owner = Record::read(line).ok().and_then(|record| record.exchange().or(record.run()));
            }
            at += 1;
            Ok::<_, Error>(at <= seq)
        })?;
        self.entry_at(seq).or_else(|unfound| self.find(&owner.ok_or(unfound)?.to_string()))
    }

    /// The gaps in the filter's period and session.
    pub fn gaps(&mut self, filter: &Filter) -> Result<Vec<Entry>, Error> {
        Ok(self.non_exchanges()?.into_iter().filter(|entry| filter.admits(entry)).collect())
    }

    /// All that is no exchange, oldest first.
    pub fn non_exchanges(&mut self) -> Result<Vec<Entry>, Error> {
        let sql = "SELECT value FROM entry INDEXED BY entry_other WHERE NOT is_exchange ORDER BY seq";
        Ok(self.healing(|reader| reader.index.values::<Row>(sql, []))?.into_iter().map(|row| row.entry).collect())
    }

    /// Visits each match that has ended since the last call with this `follower`.
    pub fn follow<E: From<Error>>(
        &mut self,
        follower: &mut Follower,
        filter: &Filter,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        self.refresh()?;
        let (waiting, after) = (std::mem::take(&mut follower.waiting), follower.after);
        let mut consider = |row: Row| {
            follower.after = follower.after.max(row.entry.seq());
            if !row.ended && row.entry.as_exchange().is_some() {
                follower.waiting.insert(row.entry.seq());
            }
            if row.ended && filter.admits(&row.entry) { visit(row.entry) } else { Ok(()) }
        };
        for seq in waiting {
            let rows = self.priced_rows("SELECT value FROM entry WHERE seq = ?", params![seq as i64])?;
            rows.into_iter().try_for_each(&mut consider)?;
        }
        self.rows(after, filter, |_, row| consider(row))
    }

    /// The exchange or run whose id starts with `id`. `last` is the newest exchange, and `last~1` the one before it.
    pub fn find(&mut self, id: &str) -> Result<Entry, Error> {
        let typed = id.trim().to_ascii_lowercase();
        let back =
            if typed == "last" { Some(0) } else { typed.strip_prefix("last~").and_then(|n| n.parse::<u32>().ok()) };
        let bound =
            |digit: &str| format!("{typed}{}", digit.repeat(16usize.saturating_sub(typed.len()))).parse::<Tag>().ok();
        let mut found: Vec<Row> = match (back, bound("0").zip(bound("f")).filter(|_| !typed.is_empty())) {
            (Some(back), _) => {
                let sql = "SELECT value FROM entry WHERE +is_exchange ORDER BY seq DESC LIMIT 1 OFFSET ?";
                self.priced_rows(sql, params![back])?
            }
            (None, Some((low, high))) => {
                let sql = "SELECT value FROM entry WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 6";
                self.priced_rows(sql, params![low.0.to_be_bytes(), high.0.to_be_bytes()])?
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

fn is_busy<T>(result: &Result<T, Error>) -> bool {
    result.as_ref().is_err_and(Error::is_busy)
}

impl Follower {
    /// Starts at the entry with this `seq`.
    pub fn from_seq(seq: u64) -> Self {
        Self { after: seq.saturating_sub(1), waiting: BTreeSet::new() }
    }
}
