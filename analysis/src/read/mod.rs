//! Fetches entries, records and content. A [`Reader`] is an open ledger with its index: it brings the index up to
//! date, uses it only to find things, and checks the hash of each record and artifact that it returns. If the index is
//! stale or damaged, the reader repairs it and tries again. A [`VerifiedReader`] lists only records that
//! were checked. The constructors of both are in `derive`, which supplies the [`BodyPass`].

mod block_cache;
mod blocks;
mod catch_up;
mod content;
mod erased;
mod evicted;
mod fresh;
mod line_rows;
mod listing;
mod locate;
mod messages;
mod part;
mod parts;
mod record_cursor;
mod records;
mod recovery;
mod resent;
mod socket;
mod text;
mod text_file;
mod tree;
mod verified;
mod workers;

use std::{sync::Arc, time::Duration};

pub use evicted::Erasures;
pub(crate) use fresh::{FreshEntries, FreshEntry};
pub(crate) use listing::RowCursor;
pub use listing::{EntryCursor, Follower};
pub use parts::MessageParts;
pub use record_cursor::RecordCursor;
pub(crate) use resent::{HistoryCache, read_what_is_new};
use rusqlite::ToSql;
pub use socket::{SocketMessage, is_websocket, socket_calls, socket_messages, socket_messages_while};
pub(crate) use socket::{each_socket_message, upgrade_protocols};
use tapstone_adapters::secrets::{Redactor, redactor};
use tapstone_core::{Anchor, Tag};
use tapstone_store::{Ledger, PackName, Snapshot};
pub use text::texts;
pub(crate) use text::{searchable_text, searchable_text_with, texts_of_call};
pub(crate) use text_file::{FoldedText, Records, TEXT_FILE_RECORDS, TextFile, Uncovered, may_hold_all};
pub use tree::{lines_of, root_up_to, subtree_roots};
pub use verified::VerifiedReader;
pub(crate) use workers::{SHARE, Workers};

use crate::{
    Error,
    index::{Index, Mark, Row},
    prices::Prices,
};

/// How far a long piece of indexing has got.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    pub total: u64,
}

/// An open ledger, with its index.
pub struct Reader {
    pub(crate) ledger: Ledger,
    pub(crate) snapshot: Snapshot,
    pub(crate) index: Arc<Index>,
    blocks: block_cache::BlockCache,
    pub(crate) fresh: FreshEntries,
    pub(crate) mark: Mark,
    /// Receives progress reports, and `None` when the work is over.
    pub(crate) progress: Box<dyn FnMut(Option<Progress>) + Send>,
    pub(crate) scope: Scope,
    /// Entries that begin after this `seq` are not listed.
    pub(crate) last_listed: u64,
    /// Damaged entries that are not listed, by their `seq`.
    pub(crate) hidden: Vec<u64>,
    new_pass: fn() -> Box<dyn BodyPass>,
    /// Whether catching up also derives facts from the bodies.
    pub(crate) derives: bool,
    /// The caller has no need for derived facts, unless a filter asks about them.
    skips_deriving: bool,
    pub(crate) prices: &'static Prices,
    /// Masks the secrets in the calls, turns, excerpts and bodies that are fetched for display.
    pub redactor: Redactor,
    has_rebuilt: bool,
    /// The pack that had the last content, and so most likely has the next.
    last_pack: Option<PackName>,
    /// The packs whose members the index does not list yet, each with the offset to read from. The next is the last.
    unlocated: Vec<(PackName, u64)>,
    /// This reader runs beside a recorder, so it takes no workers and little memory.
    pub(crate) is_gentle: bool,
    /// This reader works for another, and leaves any trouble with the index to that one.
    is_helper: bool,
    /// Called between two transactions on the index, to give other work a turn.
    pub(crate) pause: Box<dyn FnMut() + Send>,
}

/// A pass over the bodies of new exchanges, which adds to their rows. `derive` has the one implementation.
pub(crate) trait BodyPass {
    /// Called at the start of each transaction on the index.
    fn begin_transaction(&mut self, reader: &Reader) -> Result<(), Error>;
    /// Derives the next few exchanges, and returns whether there were any.
    fn step(&mut self, reader: &mut Reader) -> Result<bool, Error>;
    /// Works as [`Self::step`] while there are more lines to index, for the exchanges that those cannot change.
    fn early_step(&mut self, reader: &mut Reader) -> Result<bool, Error>;
    fn end_transaction(&mut self, reader: &Reader) -> Result<(), Error>;
}

/// Which records a reader sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// Exactly the verified records, which end at this anchor.
    Verified(Option<Anchor>),
    /// The records of one run, from some record on.
    Run {
        run: Tag,
    },
    /// The entries that begin among the newest records.
    Recent,
}

impl Scope {
    /// Returns whether the reader sees only the end of the ledger, and so reads a pack only when it needs to.
    fn is_partial(self) -> bool {
        matches!(self, Self::Run { .. } | Self::Recent)
    }
}

impl Reader {
    /// Makes a reader on the index as it stands. [`Self::catch_up`] must follow before anything is read.
    pub(crate) fn new(
        ledger: Ledger,
        index: Index,
        scope: Scope,
        new_pass: fn() -> Box<dyn BodyPass>,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Result<Self, Error> {
        Ok(Self::of(Snapshot::take(&ledger)?, index.into(), scope, new_pass, progress))
    }

    fn of(
        snapshot: Snapshot,
        index: Arc<Index>,
        scope: Scope,
        new_pass: fn() -> Box<dyn BodyPass>,
        progress: Box<dyn FnMut(Option<Progress>) + Send>,
    ) -> Self {
        Self {
            ledger: snapshot.ledger().clone(),
            snapshot,
            index,
            blocks: block_cache::BlockCache::new(),
            fresh: FreshEntries::default(),
            mark: Mark::default(),
            progress,
            scope,
            last_listed: i64::MAX as u64,
            hidden: Vec::new(),
            new_pass,
            // Much of what needs a verified ledger never lists its entries.
            derives: !matches!(scope, Scope::Verified(_)),
            skips_deriving: false,
            redactor: redactor().clone(),
            prices: Prices::current(),
            has_rebuilt: false,
            last_pack: None,
            unlocated: Vec::new(),
            is_gentle: false,
            is_helper: false,
            pause: Box::new(|| std::thread::sleep(Duration::from_millis(3))),
        }
    }

    /// Returns a reader for another thread, which sees what this one sees.
    fn helper(&self) -> Self {
        let helper = Self::of(self.snapshot.fork(), self.index.clone(), self.scope, self.new_pass, Box::new(drop));
        Self { is_helper: true, ..helper }
    }

    fn keep_up_with(&mut self, main: &Self) {
        self.snapshot.see_as(&main.snapshot);
        self.index = main.index.clone();
        self.mark = main.mark.clone();
    }

    /// Lets a verified reader list entries without deriving anything from their bodies, unless a filter needs derived
    /// facts. Listing is then much quicker.
    pub fn skip_deriving(&mut self) {
        self.skips_deriving = true;
    }

    pub(crate) fn ensure_derived(&mut self) -> Result<(), Error> {
        if !self.derives {
            self.derives = true;
            self.with_recovery(Self::catch_up)?;
        }
        Ok(())
    }

    pub(crate) fn price(&self, row: &mut Row) {
        if let Some(exchange) = row.exchange_mut() {
            self.prices.apply_to(exchange);
            // Muted warnings stay at the end of the notes, for the gate.
            exchange.notes.warnings.sort_by_key(|found| found.warning.is_muted());
            exchange.warnings.retain(|kind| !kind.is_muted());
        }
    }

    pub(crate) fn priced_rows(&mut self, sql: &str, params: &[&dyn ToSql]) -> Result<Vec<Row>, Error> {
        if !self.skips_deriving {
            self.ensure_derived()?;
        }
        let mut rows: Vec<Row> = self.with_recovery(|reader| reader.index.rows(sql, params))?;
        for row in &mut rows {
            self.price(row);
        }
        Ok(rows)
    }

    /// Indexes the records that have been committed since the last refresh. Does nothing for a verified reader.
    pub fn refresh(&mut self) -> Result<(), Error> {
        if matches!(self.scope, Scope::Verified(_)) { Ok(()) } else { self.with_recovery(Self::catch_up) }
    }

    /// Returns the first record at which indexing found the ledger damaged. Only `verify` checks everything.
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

    /// Returns the runs that have neither stopped nor been recovered, and whether each is alive.
    pub fn unsettled_runs(&self) -> &[(Tag, bool)] {
        self.snapshot.unsettled_runs()
    }
}
