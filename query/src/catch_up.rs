//! Bringing the index up to the end of the ledger. Several readers may be at it at once.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rayon::prelude::*;
use rusqlite::params;
use serde::{Deserialize, Serialize};
use tapstone_adapters::http::{self, Head};
use tapstone_core::{
    Anchor, Id, Record, Status, Tag,
    operations::{ERASURE, RUN_STARTED},
};
use tapstone_store::{PackName, Position, Snapshot};

use crate::{
    Entry, Error, Event, Exchange, Gap, Progress, Reader, Run,
    content::member_key,
    index::{self, Row},
};

const BYTES_AT_ONCE: usize = 4 << 20;
/// How long other readers wait for their turn.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(1);
/// A writer stores a repeated head once, perhaps many packs back. Remembering it saves decoding that pack again.
const REMEMBERED_TARGET_BYTES: usize = 8 << 20;

/// How far the index has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The last line's segment, offset, length and hash.
    last: Option<(u64, u64, u64, Id)>,
    /// The last sound record's `seq` and hash.
    head: Option<(u64, Id)>,
    /// The `seq` at which the chain is first unreadable or broken.
    pub first_damage: Option<u64>,
}

/// The request target in each recent head, in two generations.
#[derive(Default)]
struct Targets {
    known: [HashMap<Id, String>; 2],
    bytes: usize,
}

impl Mark {
    pub fn head(&self) -> Option<Anchor> {
        self.head.map(|(seq, record_hash)| Anchor { seq, record_hash })
    }

    pub fn head_seq(&self) -> u64 {
        self.head.map_or(0, |(seq, _)| seq)
    }
}

impl Reader {
    /// Runs `step` until it has no more to do, committing now and then. `begin` starts each transaction.
    pub(crate) fn in_turns<T>(
        &mut self,
        state: &mut T,
        begin: impl Fn(&mut Self, &mut T) -> Result<(), Error>,
        step: impl Fn(&mut Self, &mut T) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        loop {
            self.index.db.execute_batch("BEGIN IMMEDIATE")?;
            let began = Instant::now();
            let more = begin(self, state).and_then(|()| {
                while step(self, state)? {
                    if began.elapsed() > LONGEST_TRANSACTION {
                        return Ok(true);
                    }
                }
                Ok(false)
            });
            let ended = self.index.db.execute_batch(if more.is_ok() { "COMMIT" } else { "ROLLBACK" });
            if !more.and_then(|more| Ok(ended.map(|()| more)?))? {
                (self.progress)(None);
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    pub(crate) fn catch_up(&mut self) -> Result<(), Error> {
        self.snapshot = Snapshot::take(&self.ledger)?;
        let mut state = (self.snapshot.packs(), Targets::default());
        let begin = |reader: &mut Self, (packs, _): &mut (Vec<PackName>, Targets)| {
            reader.mark = reader.index.values("SELECT value FROM mark WHERE kind = 1", [])?.pop().unwrap_or_default();
            if !reader.mark_holds() {
                // Another reader may only have got further than our snapshot.
                reader.snapshot = Snapshot::take(&reader.ledger)?;
                *packs = reader.snapshot.packs();
                if !reader.mark_holds() {
                    reader.index.clear()?;
                    reader.mark = Mark::default();
                }
            }
            Ok(())
        };
        self.in_turns(&mut state, begin, |reader, (packs, targets)| match packs.pop() {
            Some(pack) => reader.locate_members(pack, packs.len()).map(|()| true),
            None => reader.add_lines(targets),
        })
    }

    fn mark_holds(&mut self) -> bool {
        self.mark.last.is_none_or(|(segment, offset, _, hash)| {
            self.snapshot.line_at(Position { segment, offset }).is_ok_and(|line| Id::of(&line) == hash)
        })
    }

    fn locate_members(&mut self, pack: PackName, packs_left: usize) -> Result<(), Error> {
        let (db, name) = (&self.index.db, pack.to_string());
        db.prepare_cached("INSERT OR IGNORE INTO pack (name, goes_on_at) VALUES (?, 0)")?.execute([&name])?;
        let mut known = db.prepare_cached("SELECT n, goes_on_at FROM pack WHERE name = ?")?;
        let (n, Some(from)) =
            known.query_row([&name], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, Option<i64>>(1)?)))?
        else {
            return Ok(());
        };
        // What cannot be read of a damaged pack is reported when somebody asks for it.
        let Ok((mut members, goes_on_at)) = self.snapshot.members(pack, from as u64) else { return Ok(()) };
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

    /// Returns whether there were any.
    fn add_lines(&mut self, targets: &mut Targets) -> Result<bool, Error> {
        let from = self.mark.last.map(|(segment, offset, len, _)| Position { segment, offset: offset + len });
        let (mut lines, mut bytes) = (Vec::new(), 0);
        self.snapshot.lines(from.unwrap_or_default(), |position, line| {
            lines.push((position, line.to_vec()));
            bytes += line.len() + 256;
            Ok::<_, Error>(bytes < BYTES_AT_ONCE)
        })?;
        let Some((last, line)) = lines.last() else { return Ok(false) };
        self.mark.last = Some((last.segment, last.offset, line.len() as u64, Id::of(line)));

        let records: Vec<_> =
            lines.par_iter().with_min_len(64).map(|(position, line)| (*position, Record::read(line))).collect();
        let mut open = HashMap::new();
        for (position, record) in records {
            let previous = self.mark.head();
            if !record.as_ref().is_ok_and(|record| record.link.follows(previous)) {
                self.mark.first_damage.get_or_insert(previous.map_or(1, |anchor| anchor.seq + 1));
            }
            if let Ok(record) = record {
                self.mark.head = Some((record.anchor().seq, record.anchor().record_hash));
                self.add_record(&record, (position.segment, position.offset), &mut open, targets)?;
            }
        }
        open.values().try_for_each(|row| self.index.put(row))?;
        self.index.db.execute("INSERT OR REPLACE INTO mark VALUES (1, ?)", [index::encode(&self.mark)])?;
        let done = self.mark.head_seq();
        (self.progress)(Some(Progress {
            stage: "indexing records",
            done,
            total: self.snapshot.last_segment().max(done),
        }));
        Ok(true)
    }

    fn add_record(
        &mut self,
        record: &Record,
        line: (u64, u64),
        open: &mut HashMap<Tag, Row>,
        targets: &mut Targets,
    ) -> Result<(), Error> {
        if record.event.collection_status == Status::GapOpened {
            self.index.put(&Row { entry: Entry::Gap(Gap::new(record)), lines: vec![line], ended: true })?;
        }
        let (id, is_first) = match (record.exchange(), record.run()) {
            (Some(exchange), _) => (exchange, record.event.relationships.is_empty()),
            (None, Some(run)) => (run, record.is(RUN_STARTED)),
            (None, None) => {
                if record.is(ERASURE) {
                    self.note_erasure(record)?;
                }
                return self.index.put(&Row {
                    entry: Entry::Event(Event::new(record)),
                    lines: vec![line],
                    ended: true,
                });
            }
        };
        let earlier = match open.remove(&id) {
            None if !is_first => self.index.row(id)?,
            row => row,
        };
        let entry = match (earlier.is_some(), record.exchange()) {
            (false, Some(_)) => Some(Entry::Exchange(Box::new(Exchange::new(id, record)))),
            (false, None) if is_first => Some(Entry::Run(Run::new(id, record))),
            _ => None,
        };
        let Some(mut row) = earlier.or(entry.map(|entry| Row { entry, lines: Vec::new(), ended: false })) else {
            return Ok(());
        };
        row.lines.push(line);
        row.ended = match &mut row.entry {
            Entry::Exchange(exchange) => {
                let target = if record.is(http::REQUEST) { self.target(record, targets)? } else { None };
                exchange.add(record, target);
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

    fn note_erasure(&self, erasure: &Record) -> Result<(), Error> {
        for id in &erasure.event.inputs {
            self.index
                .db
                .prepare_cached("INSERT OR REPLACE INTO erased VALUES (?, ?)")?
                .execute(params![id.0, erasure.time.0])?;
            self.index.db.prepare_cached("DELETE FROM unexcused WHERE id = ?")?.execute([id.0])?;
        }
        for id in erasure.facts.texts("erased_exchanges").filter_map(|id| id.parse().ok()) {
            let Some(mut row) = self.index.row(id)? else { continue };
            if let Entry::Exchange(exchange) = &mut row.entry {
                exchange.erased = Some(erasure.time);
            }
            self.index.put(&row)?;
        }
        Ok(())
    }

    fn target<'a>(&mut self, request: &Record, targets: &'a mut Targets) -> Result<Option<&'a str>, Error> {
        let edited = request.artifact("target");
        let Some(artifact) = edited.or_else(|| request.artifact("head")) else { return Ok(None) };
        if !targets.known[0].contains_key(&artifact.id) {
            let target = match targets.known[1].remove(&artifact.id) {
                Some(target) => target,
                None => match self.stored_bytes(artifact) {
                    Ok(bytes) if edited.is_some() => String::from_utf8_lossy(&bytes).into_owned(),
                    Ok(bytes) => String::from_utf8_lossy(Head(&bytes).path_and_query()).into_owned(),
                    Err(error @ Error::Index(_)) => return Err(error),
                    // Damage, unless a later erasure accounts for it.
                    Err(_) => {
                        let mut insert =
                            self.index.db.prepare_cached("INSERT OR IGNORE INTO unexcused VALUES (?, ?)")?;
                        return Ok(insert
                            .execute(params![artifact.id.0, request.anchor().seq as i64])
                            .map(|_| None)?);
                    }
                },
            };
            targets.bytes += target.len() + 100;
            if targets.bytes > REMEMBERED_TARGET_BYTES {
                (targets.known, targets.bytes) = ([HashMap::new(), std::mem::take(&mut targets.known[0])], 0);
            }
            targets.known[0].insert(artifact.id, target);
        }
        Ok(targets.known[0].get(&artifact.id).map(String::as_str))
    }
}
