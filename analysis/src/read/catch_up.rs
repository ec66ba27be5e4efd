//! Brings the index up to the end of the ledger. Several readers may be doing so at once.

use std::time::{Duration, Instant};

use tapstone_core::{Id, chain::Link};
use tapstone_store::{Position, Snapshot};

use super::{
    BodyPass, Reader, Scope, Workers,
    line_rows::{LINES_AT_ONCE, TargetCache},
};
use crate::{
    Error,
    index::{self, Mark},
};

/// How long other readers wait for their turn.
const MAX_TRANSACTION_TIME: Duration = Duration::from_millis(1500);

struct CatchingUp {
    pack_readers: Workers<()>,
    line_readers: Workers<TargetCache>,
    pass: Box<dyn BodyPass>,
    is_far_behind: bool,
}

impl Reader {
    /// Runs `step` until it has no more to do, committing now and then. `begin` starts each transaction, and
    /// `end` finishes it.
    pub(crate) fn in_transactions<T>(
        &mut self,
        state: &mut T,
        begin: impl Fn(&mut Self, &mut T) -> Result<(), Error>,
        step: impl Fn(&mut Self, &mut T) -> Result<bool, Error>,
        end: impl Fn(&mut Self, &mut T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let turn = self.index.begin_turn()?;
            let began = Instant::now();
            let more = begin(self, state).and_then(|()| {
                while step(self, state)? {
                    if began.elapsed() > MAX_TRANSACTION_TIME {
                        return Ok(true);
                    }
                }
                Ok(false)
            });
            let more = more.and_then(|has_more| end(self, state).map(|()| has_more));
            let has_more = more.inspect_err(|_| self.index.roll_back())?;
            self.index.commit(turn)?;
            if !has_more {
                (self.progress)(None);
                return Ok(());
            }
            (self.pause)();
        }
    }

    /// Runs `read`, which must not write to the index. SQLite would otherwise lock and examine its file for each query.
    pub(crate) fn under_one_lock(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        // A helper shares the connection with a reader that may be committing.
        if self.is_helper {
            return read(self);
        }
        self.index.db().execute_batch("BEGIN")?;
        // The index cannot be repaired under the lock, so that is left to the caller, as a helper leaves it.
        self.is_helper = true;
        let outcome = read(self);
        self.is_helper = false;
        self.index.roll_back();
        outcome
    }

    pub(crate) fn catch_up(&mut self) -> Result<(), Error> {
        match self.extend_index() {
            // The ledger no longer has the lines that the index was made from.
            Err(Error::Changed) => self.replace_index().and_then(|()| self.extend_index()),
            extended => extended,
        }
    }

    fn extend_index(&mut self) -> Result<(), Error> {
        self.snapshot = Snapshot::take(&self.ledger)?;
        let pass = (self.new_pass)();
        let mut state = CatchingUp {
            pack_readers: Workers::default(),
            line_readers: Workers::default(),
            pass,
            is_far_behind: false,
        };
        let begin = |reader: &mut Self, state: &mut CatchingUp| {
            // Another reader may have indexed an erasure since the last transaction.
            reader.fresh = Default::default();
            reader.mark = reader.index.mark()?;
            if !reader.mark_holds() {
                // Another reader may only have got further than our snapshot.
                reader.snapshot = Snapshot::take(&reader.ledger)?;
            }
            if reader.is_gentle {
                reader.snapshot.save_memory();
            }
            reader.compare_packs()?;
            state.pass.begin_transaction(reader)?;
            if reader.mark_holds() { Ok(()) } else { Err(Error::Changed) }
        };
        let step = |reader: &mut Self, state: &mut CatchingUp| {
            if !reader.scope.is_partial() && reader.locate_some(&mut state.pack_readers)? {
                return Ok(true);
            }
            if state.is_far_behind && state.pass.early_step(reader)? {
                return Ok(true);
            }
            let lines = reader.add_lines(&mut state.line_readers)?;
            // A pulled copy has the content that later lines evict, so nothing would show that those lines are to come.
            let may_derive = reader.derives && reader.scope == Scope::All && !reader.ledger.is_pulled();
            state.is_far_behind = lines == LINES_AT_ONCE && may_derive;
            if lines > 0 {
                return Ok(true);
            }
            // Their caches are of no more use.
            (state.pack_readers, state.line_readers) = Default::default();
            Ok(reader.derives && state.pass.step(reader)?)
        };
        let end = |reader: &mut Self, state: &mut CatchingUp| {
            state.pass.end_transaction(reader)?;
            reader.index.put_mark(1, &index::encode(&reader.mark))
        };
        self.in_transactions(&mut state, begin, step, end)
    }

    /// Makes the index start after the record `seq`.
    pub(crate) fn skip_past(&mut self, seq: u64) -> Result<(), Error> {
        if seq == 0 {
            return Ok(());
        }
        let (position, line) = self.snapshot.line_of(seq)?.ok_or(Error::Stale)?;
        let last = Some((position.segment, position.offset, line.len() as u64, Id::of(&line)));
        let head = Link::read(&line).ok().map(|link| (link.anchor.seq, link.anchor.record_hash));
        self.index.put_mark(1, &index::encode(&Mark { last, head, ..Mark::default() }))
    }

    fn mark_holds(&mut self) -> bool {
        self.mark.last.is_none_or(|(segment, offset, _, hash)| {
            self.snapshot.line_at(Position { segment, offset }).is_ok_and(|line| Id::of(&line) == hash)
        })
    }
}
