//! Brings the index up to the end of the ledger. Several readers may be doing so at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::blocks::inside_key;
use lru::LruCache;
use rayon::prelude::*;
use rusqlite::params;
use tapstone_adapters::http::Head;
use tapstone_core::{
    Artifact, Micros,
    erasure::{Fate, fates},
};
use tapstone_core::{
    Id, Record, Retention, Tag,
    event::{self, Asked, Erasure, Request, RunStarted},
};
use tapstone_core::{Line, Place, event::Role};
use tapstone_store::{PackName, Position, Snapshot};

use super::{BodyPass, Progress, Reader, Scope, content::member_key};
use crate::{
    Error,
    index::{self, LineRef, Mark, Row},
    rows::{Entry, Event, Exchange, Gap, Run},
};

/// A line's facts can take eighty times its length in memory.
const BYTES_AT_ONCE: usize = 1 << 20;
/// The most bytes of lines in an entry's outline, which is read into memory. Ordinary entries have far fewer.
const MAX_OUTLINE_BYTES: u32 = 1 << 20;
/// A longer target is cut short in the index and in listings. The head has all of it.
const MAX_TARGET_BYTES: usize = 1 << 20;
/// How long other readers wait for their turn.
const MAX_TRANSACTION_TIME: Duration = Duration::from_secs(1);
/// A writer stores a repeated head once, perhaps many packs back. Caching its target saves decoding that pack again.
const MAX_CACHED_TARGET_BYTES: usize = 16 << 20;

struct CatchingUp {
    /// The packs whose members are still to be located.
    packs: Vec<PackName>,
    targets: TargetCache,
    pass: Box<dyn BodyPass>,
}

/// The request target in each recently used head, within [`MAX_CACHED_TARGET_BYTES`].
struct TargetCache {
    by_head: LruCache<Id, String>,
    bytes: usize,
}

impl TargetCache {
    const BYTES_PER_ENTRY: usize = 100;

    fn new() -> Self {
        Self { by_head: LruCache::unbounded(), bytes: 0 }
    }

    /// Adds the target of a head that is not in the cache.
    fn insert(&mut self, head: Id, target: String) {
        self.bytes += target.len() + Self::BYTES_PER_ENTRY;
        while self.bytes > MAX_CACHED_TARGET_BYTES {
            let Some((_, oldest)) = self.by_head.pop_lru() else { break };
            self.bytes -= oldest.len() + Self::BYTES_PER_ENTRY;
        }
        self.by_head.put(head, target);
    }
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
            std::thread::sleep(Duration::from_millis(3));
        }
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
        let mut state =
            CatchingUp { packs: self.packs_in_scope(), targets: TargetCache::new(), pass: (self.new_pass)() };
        let begin = |reader: &mut Self, state: &mut CatchingUp| {
            reader.mark = reader.index.values("SELECT value FROM mark WHERE kind = 1", [])?.pop().unwrap_or_default();
            if !reader.mark_holds() {
                // Another reader may only have got further than our snapshot.
                reader.snapshot = Snapshot::take(&reader.ledger)?;
                state.packs = reader.packs_in_scope();
            }
            let located = reader.index.located_packs()?;
            state.pass.begin_transaction(reader)?;
            state.packs.retain(|pack| !located.contains(&pack.to_string()));
            if reader.mark_holds() { Ok(()) } else { Err(Error::Changed) }
        };
        let step = |reader: &mut Self, state: &mut CatchingUp| match state.packs.pop() {
            Some(pack) => reader.locate_members(pack, state.packs.len()).map(|()| true),
            None => Ok(reader.add_lines(&mut state.targets)? || (reader.derives && state.pass.step(reader)?)),
        };
        let end = |reader: &mut Self, state: &mut CatchingUp| {
            state.pass.end_transaction(reader)?;
            reader.index.put_mark(1, &index::encode(&reader.mark))
        };
        self.in_transactions(&mut state, begin, step, end)
    }

    fn packs_in_scope(&self) -> Vec<PackName> {
        let mut packs = self.snapshot.packs();
        if let Scope::Run { run } = self.scope {
            packs.retain(|pack| pack.to_string().starts_with(&run.to_string()));
        }
        packs
    }

    /// Makes the index start at the record `first_seq`.
    pub(crate) fn skip_to(&mut self, first_seq: u64) -> Result<(), Error> {
        let (position, line) = self.snapshot.line_of(first_seq - 1)?.ok_or(Error::Stale)?;
        let last = Some((position.segment, position.offset, line.len() as u64, Id::of(&line)));
        let mark = Mark { last, ..Mark::default() };
        self.index.put_mark(1, &index::encode(&mark))
    }

    fn mark_holds(&mut self) -> bool {
        self.mark.last.is_none_or(|(segment, offset, _, hash)| {
            self.snapshot.line_at(Position { segment, offset }).is_ok_and(|line| Id::of(&line) == hash)
        })
    }

    fn locate_members(&mut self, pack: PackName, packs_left: usize) -> Result<(), Error> {
        let db = &self.index.db;
        let name = pack.to_string();
        db.prepare_cached("INSERT OR IGNORE INTO pack (name, goes_on_at) VALUES (?, 0)")?.execute([&name])?;
        let mut known = db.prepare_cached("SELECT n, goes_on_at FROM pack WHERE name = ?")?;
        let (n, Some(from)) =
            known.query_row([&name], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Option<i64>>(1)?)))?
        else {
            return Ok(());
        };
        // What cannot be read of a damaged pack is reported when somebody asks for it.
        let Ok((mut members, goes_on_at)) = self.snapshot.members_and_chunks(pack, from as u64) else { return Ok(()) };
        members.sort_unstable_by_key(|member| member_key(member.id));
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO member VALUES (?, ?, ?)")?;
        for member in members {
            insert.execute([member_key(member.id), n, member.offset as i64])?;
        }
        if goes_on_at != Some(from as u64) {
            db.execute("UPDATE pack SET goes_on_at = ? WHERE n = ?", params![goes_on_at.map(|at| at as i64), n])?;
            let total = self.snapshot.packs().len() as u64;
            (self.progress)(Some(Progress { stage: "locating content", done: total - packs_left as u64, total }));
        }
        Ok(())
    }

    /// Indexes the next few lines, and returns whether there were any.
    fn add_lines(&mut self, targets: &mut TargetCache) -> Result<bool, Error> {
        let from = self.mark.last.map(|(segment, offset, len, _)| Position { segment, offset: offset + len });
        let wanted = match self.scope {
            Scope::All | Scope::Run { .. } => u64::MAX,
            Scope::Verified(_) if self.mark.first_damage.is_some() => 0,
            Scope::Verified(head) => head.map_or(0, |head| head.seq).saturating_sub(self.mark.head_seq()),
        };
        let lines = self.snapshot.lines_from(from.unwrap_or_default());
        let lines = lines.batch(wanted, BYTES_AT_ONCE, size_of::<Record>())?;
        let Some((last, line)) = lines.last() else { return Ok(false) };
        self.mark.last = Some((last.segment, last.offset, line.len() as u64, Id::of(line)));

        self.mark.segments += lines.iter().filter(|(position, _)| position.offset == 0).count();
        let parsed: Vec<_> = lines.par_iter().with_min_len(32).map(|(_, line)| Line::read(line)).collect();
        let mut open = HashMap::new();
        for ((position, bytes), line) in lines.iter().zip(parsed) {
            let previous = self.mark.head();
            if !line.as_ref().is_ok_and(|line| line.link.follows(previous)) {
                self.mark.first_damage.get_or_insert(previous.map_or(1, |anchor| anchor.seq + 1));
            }
            if let Ok(mut line) = line {
                self.mark.head = Some((line.anchor().seq, line.anchor().record_hash));
                self.note_block(&mut line, *position)?;
                let at = LineRef::of(&line, *position, bytes.len());
                line.records.iter().try_for_each(|record| self.add_record(record, at, &mut open, targets))?;
            }
        }
        open.values().try_for_each(|row| self.index.put(row))?;
        let done = self.mark.head_seq();
        let total = self.snapshot.last_segment().max(done);
        (self.progress)(Some(Progress { stage: "indexing records", done, total }));
        Ok(true)
    }

    /// Attaches the line's detail block, and notes what is inside it. A missing block is damage, unless a later erasure
    /// accounts for it.
    fn note_block(&mut self, line: &mut Line, position: Position) -> Result<(), Error> {
        let Some(block) = line.block else { return Ok(()) };
        if matches!(self.scope, Scope::Run { run } if line.last().run() != Some(run)) {
            return Ok(());
        }
        self.attach_block(line)?;
        let mut insert = self.index.db.prepare_cached("INSERT OR REPLACE INTO inside VALUES (?, ?, ?)")?;
        for (role, artifact) in line.records.iter().flat_map(Record::roles) {
            match artifact.place {
                Place::Unknown => return self.note_absent(block.id, line.anchor().seq),
                Place::Inside(_) if ![Role::RequestBody, Role::ResponseBody].contains(role) => {
                    insert.execute([inside_key(artifact.id), position.segment as i64, position.offset as i64])?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Lowers the mark's time for the oldest content, if `record` has older content that is still stored.
    fn note_age(&mut self, record: &Record) -> Result<(), Error> {
        // What an interrupted erasure has left is due at any age. The rest counts from its exchange's first event,
        // which is never later than this one and has content too.
        let time = if record.is_a::<Erasure>() { Micros(i64::MIN) } else { record.time };
        if self.mark.oldest_content.is_some_and(|oldest| oldest <= time)
            || record.is_a::<RunStarted>()
            || (record.block().is_some() && record.declares_only_a_hash())
        {
            return Ok(());
        }
        for fate in fates(record) {
            let (Fate::Erased(id) | Fate::Kept(Artifact { id, len: 1.., .. })) = fate else { continue };
            if self.is_stored(id)? {
                self.mark.oldest_content = Some(time);
                break;
            }
        }
        Ok(())
    }

    fn note_absent(&self, id: Id, seq: u64) -> Result<(), Error> {
        self.index
            .db
            .prepare_cached("INSERT OR IGNORE INTO absent VALUES (?, ?)")?
            .execute(params![id.0, seq as i64])?;
        Ok(())
    }

    /// `open` holds the rows that have changed and are not written yet.
    fn add_record(
        &mut self,
        record: &Record,
        line: LineRef,
        open: &mut HashMap<Tag, Row>,
        targets: &mut TargetCache,
    ) -> Result<(), Error> {
        self.note_fates(record)?;
        self.note_age(record)?;
        if matches!(self.scope, Scope::Run { run } if record.run() != Some(run)) {
            return Ok(());
        }
        if record.is_a::<Asked>() {
            self.index.put_question(record.anchor().seq, line)?;
        }
        if let Some(erasure) = record.get::<Erasure>() {
            self.mark_erased(&erasure, record, open)?;
        }
        let alone = |entry| Row { entry, lines: vec![line], ended: true };
        let gap = record.gap();
        if let Some(gap) = &gap {
            self.index.put(&alone(Entry::Gap(Gap::new(record, gap))))?;
        }
        let (id, is_first) = match (record.exchange(), record.run()) {
            (Some(exchange), _) => (exchange, record.is_first()),
            (None, Some(run)) => (run, record.is_a::<RunStarted>()),
            (None, None) if gap.is_some() => return Ok(()),
            (None, None) => return self.index.put(&alone(Entry::Event(Event::new(record)))),
        };
        let earlier = match open.remove(&id) {
            None if !is_first => self.index.row(id)?,
            row => row,
        };
        let begun = |entry| Row { entry, lines: Vec::new(), ended: false };
        let mut row = match earlier {
            Some(row) => row,
            None if record.exchange().is_some() => begun(Entry::Exchange(Box::new(Exchange::new(id, record)))),
            None if is_first => begun(Entry::Run(Run::new(id, record))),
            None => return Ok(()),
        };
        self.add_line(&mut row, record, line)?;
        row.ended = match &mut row.entry {
            Entry::Exchange(exchange) => {
                let event = record.typed();
                let target = match &event {
                    event::Event::Request(request) => self.target(record, request, targets)?,
                    event::Event::RequestPiece(piece) => self.target(record, &piece.request, targets)?,
                    _ => None,
                };
                exchange.add(record, event, target);
                record.ends()
            }
            Entry::Run(run) => {
                run.add(record);
                run.until.is_some()
            }
            Entry::Gap(_) | Entry::Event(_) => true,
        };
        if row.ended {
            return self.index.put(&row);
        }
        open.insert(id, row);
        Ok(())
    }

    /// Adds a line to its row. Lines of which an entry can have any number go to a separate table.
    fn add_line(&self, row: &mut Row, record: &Record, line: LineRef) -> Result<(), Error> {
        if row.lines.last() == Some(&line) {
            return Ok(());
        }
        let is_passing_gap = record.gap().is_some() && !record.ends_run();
        let is_full = row.lines.iter().map(|line| line.len).sum::<u32>() > MAX_OUTLINE_BYTES;
        if !row.lines.is_empty() && (record.is_piece() || record.is_a::<Asked>() || is_passing_gap || is_full) {
            return self.index.put_further_line(&row.entry, record.anchor().seq, line);
        }
        row.lines.push(line);
        Ok(())
    }

    fn mark_erased(&mut self, erasure: &Erasure, record: &Record, open: &mut HashMap<Tag, Row>) -> Result<(), Error> {
        for id in &erasure.erased_exchanges {
            let Some(mut row) = open.remove(id).map_or_else(|| self.index.row(*id), |row| Ok(Some(row)))? else {
                continue;
            };
            let mut has_target = true;
            let mut has_hashes = true;
            for line in &row.lines {
                let line = self.read_line(*line)?;
                has_hashes &= line.records.iter().flat_map(|record| &record.artifacts).all(|it| it.known().is_some());
                let request = line.records.iter().find_map(Record::get::<Request>);
                let head = request.and_then(|request| request.target.or(request.message.head));
                has_target &= !head.is_some_and(|head| matches!(head.retention, Retention::Erased(_)));
            }
            if let Entry::Exchange(exchange) = &mut row.entry {
                // The path was read from bytes that may still be there, for another exchange.
                if !has_target {
                    exchange.url = exchange.origin.clone();
                }
                if !has_hashes {
                    exchange.request_body = None;
                    exchange.response_body = None;
                }
                exchange.erased = Some(record.time);
                exchange.forget_content();
            }
            self.index.put(&row)?;
        }
        Ok(())
    }

    /// Returns the request's path and query, if its head is still in the ledger.
    fn target<'a>(
        &mut self,
        record: &Record,
        request: &Request,
        targets: &'a mut TargetCache,
    ) -> Result<Option<&'a str>, Error> {
        let Some(artifact) = request.target.or(request.message.head) else { return Ok(None) };
        if !targets.by_head.contains(&artifact.id) {
            let bytes = match self.stored_bytes(artifact) {
                Ok(bytes) => bytes,
                Err(error) if error.is_index_failure() => return Err(error),
                // A missing head is damage, unless a later erasure accounts for it.
                Err(_) => return self.note_absent(artifact.id, record.anchor().seq).map(|()| None),
            };
            let target = if request.target.is_some() { &bytes } else { Head(&bytes).path_and_query() };
            let target = String::from_utf8_lossy(&target[..target.len().min(MAX_TARGET_BYTES)]);
            targets.insert(artifact.id, target.into_owned());
        }
        Ok(targets.by_head.get(&artifact.id).map(String::as_str))
    }
}
