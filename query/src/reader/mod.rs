//! The [`Reader`]: a ledger together with its index. It lists entries, and fetches records and content, hashed again.
//!
//! Every other question is a function that takes one.

mod catch_up;
mod content;
mod erased;
mod listing;
mod messages;
mod parts;
mod records;
mod recovery;

pub use listing::Follower;
pub use parts::Parts;
use std::path::Path;

use rusqlite::ToSql;
use tapstone_adapters::secrets::Redactor;
use tapstone_core::{Anchor, Tag};
use tapstone_store::{Ledger, Snapshot};
use tapstone_verify::VerifiedLedger;

use crate::{
    Error, Prices,
    index::{Index, Row},
    mark::Mark,
};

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
    /// Masks the secrets in the calls, turns, excerpts and bodies that are read for showing.
    pub redactor: Redactor,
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

impl Reader {
    /// Uses the ledger's index and brings it up to date. Where that cannot be written, makes a private one.
    pub fn open(root: &Path, progress: impl FnMut(Option<Progress>) + Send + 'static) -> Result<Self, Error> {
        let ledger = Ledger::open(root)?;
        let index = Index::shared(&ledger, None).or_else(|_| Index::private())?;
        Self::with_index(ledger, index, Reach::All, Box::new(progress))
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
        reader.with_recovery(Self::catch_up)?;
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
            redactor: crate::redactor().clone(),
            prices: Prices::current(),
            has_rebuilt: false,
        })
    }

    /// Sees only what one run records after the record `after`. Its cost does not depend on the size of the ledger.
    pub fn open_run(root: &Path, run: Tag, after: u64) -> Result<Self, Error> {
        let mut reader = Self::unread(Ledger::open(root)?, Index::private()?, Reach::Run { run }, Box::new(drop))?;
        reader.index.db.execute_batch("PRAGMA cache_size = -4096")?;
        reader.skip_to(after + 1)?;
        reader.with_recovery(Self::catch_up)?;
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
            self.with_recovery(Self::catch_up)?;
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
        let mut rows: Vec<Row> = self.with_recovery(|reader| reader.index.values(sql, params))?;
        rows.iter_mut().for_each(|row| self.price(row));
        Ok(rows)
    }

    /// Takes in what has been committed since.
    pub fn refresh(&mut self) -> Result<(), Error> {
        if matches!(self.reach, Reach::Verified(_)) { Ok(()) } else { self.with_recovery(Self::catch_up) }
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
}
