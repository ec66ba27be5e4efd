//! The [`Reader`]: a ledger together with its index. It lists entries, and fetches records and content, hashed again.
//!
//! Every other question is a function that takes one.

pub(crate) mod catch_up;
pub(crate) mod content;
pub(crate) mod erased;
pub(crate) mod listing;
pub(crate) mod messages;
pub(crate) mod parts;
pub(crate) mod records;
pub(crate) mod recovery;
pub(crate) mod resent;
pub(crate) mod socket;
pub(crate) mod text;
pub(crate) mod tree;
pub(crate) mod verified;

pub use listing::{EntryCursor, Follower};
pub use messages::RecordCursor;
pub use parts::MessageParts;
pub use socket::{SocketMessage, is_websocket, socket_calls, socket_messages, socket_messages_while};
pub use text::texts;
pub use tree::{lines_of, root_up_to, subtree_roots};
pub use verified::VerifiedReader;

use rusqlite::ToSql;
use tapstone_adapters::secrets::{Redactor, redactor};
use tapstone_core::{Anchor, Tag};
use tapstone_store::{Ledger, Snapshot};

use crate::{
    Error,
    index::{Index, Row, mark::Mark},
    prices::Prices,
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
    new_pass: fn() -> Box<dyn BodyPass>,
    /// Whether catching up reads the bodies too.
    pub(crate) reads_calls: bool,
    /// Its user has no need for what the bodies say.
    skips_calls: bool,
    pub(crate) prices: &'static Prices,
    /// Masks the secrets in the calls, turns, excerpts and bodies that are read for showing.
    pub redactor: Redactor,
    has_rebuilt: bool,
}

/// A pass over the bodies of new exchanges, which adds to their rows. `derive` has the one implementation.
pub(crate) trait BodyPass {
    /// Called at the start of each transaction on the index.
    fn begin_transaction(&mut self, reader: &Reader) -> Result<(), Error>;
    /// Reads the next few exchanges, and returns whether there were any.
    fn step(&mut self, reader: &mut Reader) -> Result<bool, Error>;
    fn end_transaction(&mut self, reader: &Reader) -> Result<(), Error>;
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
    /// Starts on an index as it is. [`Self::catch_up`] must follow before anything is read.
    pub(crate) fn new(
        ledger: Ledger,
        index: Index,
        reach: Reach,
        new_pass: fn() -> Box<dyn BodyPass>,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Result<Self, Error> {
        Ok(Self {
            snapshot: Snapshot::take(&ledger)?,
            ledger,
            index,
            mark: Mark::default(),
            progress,
            reach,
            new_pass,
            // Much of what needs a verified ledger never lists its entries.
            reads_calls: !matches!(reach, Reach::Verified(_)),
            skips_calls: false,
            redactor: redactor().clone(),
            prices: Prices::current(),
            has_rebuilt: false,
        })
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
