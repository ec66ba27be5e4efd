//! Commits one run's events and artifacts to a ledger.

use std::{
    collections::{BTreeSet, HashMap},
    time::SystemTime,
};

use tapstone_core::{
    Anchor, Tag, UnlinkedLine,
    event::{RunStopped, Typed},
};

use crate::{
    Clock, Item, Ledger, PackName, Recovered,
    encode::{Batch, Encoder, NewMember},
    error::Error,
    locks::CommitLock,
    marker::{Hint, Marker},
    pack_writer::PackWriter,
    random_tag,
    recover::{settle, settle_expecting},
    reserve::Reserve,
    tail::{CATCH_UP_WINDOW, OPENING_WINDOW, Tail},
    upgrade::begin_writing,
};

#[derive(Clone, Debug)]
pub struct WriterOptions {
    pub run: Tag,
    pub session: Option<String>,
    /// A segment or pack of this size is finished, and can be sealed.
    pub file_limit: u64,
    /// A record that the ledger is known to have had. If it is gone, a gap says so.
    pub anchored: Option<Anchor>,
}

impl Default for WriterOptions {
    fn default() -> Self {
        Self { run: random_tag(), session: None, file_limit: u64::MAX, anchored: None }
    }
}

impl WriterOptions {
    /// Returns an encoder for the run's events. The events of one exchange must all go through the same one.
    pub fn encoder(&self) -> Encoder {
        Encoder::new(Some(self.run), self.session.clone())
    }
}

/// Appends one run's events. Dropping a writer without [`Writer::finish`] counts as a crash, which the next one
/// recovers.
pub struct Writer {
    ledger: Ledger,
    options: WriterOptions,
    clock: Clock,
    run: Tag,
    marker: Marker,
    packs: PackWriter,
    /// The modification time of `packs/` when this run last checked that its packs were there.
    packs_seen: Option<SystemTime>,
    reserve: Reserve,
    tail: Tail,
    /// The commit lock, which is kept between commits only while a failed one has not been undone.
    lock: Option<CommitLock>,
    /// For each open exchange, a `seq` at or before that of its first line.
    open: HashMap<Tag, u64>,
    /// The [`Hint::floor`] to write next. It is valid even if the staged lines never become durable.
    floor: u64,
    lines: Vec<UnlinkedLine>,
    members: Vec<NewMember>,
    recovered: Vec<Recovered>,
    finished_file: bool,
}

impl Writer {
    /// Recovers any dead runs, then commits `started` as the first event of a new run.
    pub fn start(ledger: &Ledger, options: WriterOptions, clock: Clock, started: Item) -> Result<Self, Error> {
        let mut writer = Self::open(ledger, options, clock, started)?;
        writer.commit().map(|_| writer)
    }

    /// Works as [`Self::start`], but only stages `started`. After an error it can be called again for the same run.
    pub fn open(ledger: &Ledger, mut options: WriterOptions, clock: Clock, started: Item) -> Result<Self, Error> {
        let lock = CommitLock::take(ledger)?;
        let run = options.run;
        options.file_limit = ledger.file_limit(options.file_limit);
        let (mut tail, recovered) = settle_expecting(ledger, OPENING_WINDOW, clock, options.anchored)?;
        let floor = tail.next_seq();
        let marker = Marker::create(ledger, run, Hint { floor, records: floor - 1, ..Hint::default() })?;
        begin_writing(ledger, &mut tail, clock)?;
        let mut writer = Self {
            ledger: ledger.clone(),
            options,
            clock,
            run,
            marker,
            packs: PackWriter::new(ledger.clone(), run),
            packs_seen: None,
            reserve: Reserve::default(),
            tail,
            lock: Some(lock),
            open: HashMap::new(),
            floor,
            lines: Vec::new(),
            members: Vec::new(),
            recovered,
            finished_file: false,
        };
        writer.stage(writer.encoder().encode(vec![started]));
        Ok(writer)
    }

    /// Returns the head as of this run's last commit.
    pub fn head(&self) -> Option<Anchor> {
        self.tail.head
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn run(&self) -> Tag {
        self.run
    }

    pub fn encoder(&self) -> Encoder {
        self.options.encoder()
    }

    /// Stages `batch` for [`Self::commit`], which must succeed before more is staged.
    pub fn stage(&mut self, mut batch: Batch) {
        for (exchange, ends) in batch.exchanges {
            if ends {
                self.open.remove(&exchange);
            } else {
                self.open.entry(exchange).or_insert(self.tail.next_seq());
            }
        }
        self.lines.append(&mut batch.lines);
        self.members.append(&mut batch.members);
    }

    /// Once this returns `Ok`, what was staged survives a power cut. After an error it stays staged, to try again.
    pub fn commit(&mut self) -> Result<Option<Anchor>, Error> {
        if self.tail.dirty {
            self.tail.cut()?;
        }
        if !self.lines.is_empty() {
            let appended = self.append();
            if !self.tail.dirty {
                self.lock = None;
            }
            appended?;
        }
        Ok(self.tail.head)
    }

    fn append(&mut self) -> Result<(), Error> {
        // A crash may strand an artifact, but must never leave a line pointing at nothing.
        self.store_and_lock()?;
        let records = self.tail.next_seq() - 1;
        self.marker.set_hint(Hint {
            floor: self.floor,
            records,
            pack: self.packs.name.number,
            pack_len: self.packs.len,
        })?;
        if !self.tail.is_current(&self.ledger)? {
            self.tail.require_still_there(&self.ledger)?;
            let (tail, recovered) = settle(&self.ledger, CATCH_UP_WINDOW, self.clock)?;
            if tail.next_seq() < self.tail.next_seq() {
                return Err(Error::damaged(self.ledger.root(), "records that this run wrote have been removed"));
            }
            self.tail = tail;
            self.recovered.extend(recovered);
        }
        let first = self.tail.next_seq();
        self.finished_file |= self.tail.append(&self.ledger, &self.lines, self.options.file_limit)?;
        self.lines.clear();
        self.members.clear();
        self.floor = self.open.values().copied().fold(first, u64::min);
        Ok(())
    }

    /// Returns with the ledger locked, and with every staged artifact durable in a file that is still the ledger's.
    fn store_and_lock(&mut self) -> Result<(), Error> {
        loop {
            self.ledger.require_same()?;
            if self.packs.must_close(self.options.file_limit) {
                self.packs.close()?;
                self.finished_file = true;
            }
            let incoming: u64 = self.members.iter().map(|member| member.content.size()).sum();
            self.reserve.keep(&self.ledger, self.packs.len + incoming.min(self.options.file_limit))?;
            self.packs.store(&self.members)?;
            if self.lock.is_none() {
                self.lock = Some(CommitLock::take(&self.ledger)?);
            }
            self.marker.require_in_place()?;
            if !self.marker.has_erasure_notice()? {
                return self.require_packs();
            }
            // The erasure may delete anything that this run has stored, even for the current commit.
            self.packs.forget();
            self.marker.clear_erasure_notice()?;
            self.lock = None;
        }
    }

    /// Fails once if a pack that this run relies on has been removed. The next attempt stores everything again.
    fn require_packs(&mut self) -> Result<(), Error> {
        let lost = if self.packs.is_in_place() { self.missing_pack()? } else { Some(self.packs.name) };
        let Some(name) = lost else { return Ok(()) };
        self.packs.forget();
        Err(Error::lost(&self.ledger.plain(name), "what it held is lost, and recording goes on in a new pack"))
    }

    fn missing_pack(&mut self) -> Result<Option<PackName>, Error> {
        let changed = self.ledger.root().join("packs").metadata().and_then(|folder| folder.modified()).ok();
        let mut closed = self.packs.relied_on().map(|number| PackName { run: self.run, number }).peekable();
        if changed == self.packs_seen || closed.peek().is_none() {
            return Ok(None);
        }
        let present = self.ledger.list::<PackName>()?;
        let missing: BTreeSet<PackName> = closed.filter(|name| !present.contains_key(name)).collect();
        let gathered = self.ledger.gathered_among(missing.clone())?;
        self.packs_seen = changed;
        Ok(missing.difference(&gathered).last().copied())
    }

    /// Lets all that has been committed so far be sealed.
    pub fn roll(&mut self) -> Result<(), Error> {
        self.packs.roll()
    }

    /// Returns the dead runs that were recovered since the last call.
    pub fn take_recovered(&mut self) -> Vec<Recovered> {
        std::mem::take(&mut self.recovered)
    }

    /// Returns whether a file has become ready for [`crate::seal()`] since the last call.
    pub fn take_finished_file(&mut self) -> bool {
        std::mem::take(&mut self.finished_file)
    }

    /// Ends the run cleanly, and records `exchanges` as its number of exchanges. Every one of them must have ended.
    pub fn finish(mut self, exchanges: u64) -> Result<Option<Anchor>, Error> {
        self.commit()?;
        self.packs.close()?;
        let now = self.clock.now();
        let stopped = RunStopped { packs: Some(self.packs.name.number.into()), exchanges: Some(exchanges) };
        let item = Item::of(stopped.entry(now), Vec::new(), now.wall);
        self.stage(self.encoder().encode(vec![item]));
        let head = self.commit()?;
        let _lock = CommitLock::take(&self.ledger)?;
        self.marker.remove()?;
        Ok(head)
    }
}
