//! One run appending to a ledger.

use std::collections::HashMap;

use tapstone_core::{
    Anchor, Draft, Entry, Id, Micros, Observed, Tag,
    chain::{Context, Unlinked},
    operations::{ACTOR, RUN_STOPPED},
};

use crate::{
    Clock, Content, Ledger, Recovered,
    error::Error,
    ledger::Lock,
    marker::{Hint, Marker},
    pack::PackWriter,
    random_tag,
    recover::{begin_chain, settle},
    tail::{CATCH_UP_WINDOW, OPENING_WINDOW, Tail},
};

/// Keeps a commit within the window in which a torn one is recognised.
pub const MAX_COMMIT_LINES: usize = 1024;

#[derive(Clone, Debug)]
pub struct WriterOptions {
    pub session: Option<String>,
    /// A segment or pack of this size is finished, and can be sealed.
    pub file_limit: u64,
}

/// An event to write, with the bytes of the artifacts that it is the first to refer to.
#[derive(Debug)]
pub struct Item {
    pub entry: Entry,
    pub contents: Vec<(Id, Content)>,
    /// Once this and all earlier items are durable, every exchange begun before this time has a line or a gap.
    pub watermark: Micros,
}

/// Dropping a writer without [`Writer::stop`] is a crash: the next writer recovers the run.
pub struct Writer {
    ledger: Ledger,
    options: WriterOptions,
    clock: Clock,
    run: Tag,
    marker: Marker,
    packs: PackWriter,
    tail: Tail,
    /// Kept between commits only while a failed one has not been undone.
    lock: Option<Lock>,
    /// Each open exchange's last event, and a `seq` not after its first.
    open: HashMap<Tag, (Id, u64)>,
    /// A floor that holds while the staged lines are not durable.
    floor: u64,
    lines: Vec<Unlinked>,
    contents: Vec<(Id, Content)>,
    recovered: Vec<Recovered>,
    finished_file: bool,
}

impl Writer {
    /// Recovers any dead runs, then commits `started` as the first event of a new run.
    pub fn start(ledger: &Ledger, options: WriterOptions, clock: Clock, started: Item) -> Result<Self, Error> {
        let (lock, run) = (ledger.lock()?, random_tag());
        let (mut tail, recovered) = settle(ledger, OPENING_WINDOW, clock)?;
        let floor = tail.next_seq();
        let marker = Marker::create(ledger, run, Hint { floor, ..Hint::default() })?;
        begin_chain(ledger, &mut tail, clock)?;
        let mut writer = Self {
            ledger: ledger.clone(),
            options,
            clock,
            run,
            marker,
            packs: PackWriter::new(ledger.clone(), run),
            tail,
            lock: Some(lock),
            open: HashMap::new(),
            floor,
            lines: Vec::new(),
            contents: Vec::new(),
            recovered,
            finished_file: false,
        };
        writer.stage(vec![started]);
        writer.commit()?;
        Ok(writer)
    }

    /// As of this run's last commit.
    pub fn head(&self) -> Option<Anchor> {
        self.tail.head
    }

    pub fn run(&self) -> Tag {
        self.run
    }

    /// Prepares at most [`MAX_COMMIT_LINES`] items for [`Self::commit`], which must succeed before more are staged.
    pub fn stage(&mut self, items: Vec<Item>) {
        let (count, next_seq) = (items.len(), self.tail.next_seq());
        for (n, Item { entry, contents, watermark }) in items.into_iter().enumerate() {
            let (exchange, ends) = (entry.exchange(), entry.ends());
            let earlier = exchange.and_then(|exchange| self.open.remove(&exchange));
            let context = Context {
                run: Some(self.run),
                session: self.options.session.as_deref(),
                previous: earlier.map(|(event, _)| event),
                watermark: (n + 1 == count).then_some(watermark),
            };
            let line = Unlinked::new(entry, context);
            if let (Some(exchange), false) = (exchange, ends) {
                self.open.insert(exchange, (line.event, earlier.map_or(next_seq, |(_, first)| first)));
            }
            self.lines.push(line);
            self.contents.extend(contents);
        }
    }

    /// Once this returns `Ok`, what was staged survives a power cut. After an error it stays staged, to try again.
    pub fn commit(&mut self) -> Result<Option<Anchor>, Error> {
        if self.tail.dirty {
            self.tail.cut()?;
        }
        if !self.lines.is_empty() {
            let appended = self.append();
            self.lock.take_if(|_| !self.tail.dirty);
            appended?;
        }
        Ok(self.tail.head)
    }

    fn append(&mut self) -> Result<(), Error> {
        if self.packs.len >= self.options.file_limit {
            self.packs.close()?;
            self.finished_file = true;
        }
        // A crash may strand an artifact, but must never leave a line pointing at nothing.
        self.packs.store(self.contents.iter())?;
        self.contents.clear();
        self.marker.set_hint(Hint { floor: self.floor, pack: self.packs.name.number, pack_len: self.packs.len })?;

        if self.lock.is_none() {
            self.lock = Some(self.ledger.lock()?);
        }
        if !self.tail.is_current(&self.ledger)? {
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
        self.floor = self.open.values().map(|&(_, seq)| seq).fold(first, u64::min);
        Ok(())
    }

    /// The dead runs settled since the last call.
    pub fn take_recovered(&mut self) -> Vec<Recovered> {
        std::mem::take(&mut self.recovered)
    }

    /// Whether a file has become ready for [`crate::seal`] since the last call.
    pub fn take_finished_file(&mut self) -> bool {
        std::mem::take(&mut self.finished_file)
    }

    /// Ends the run cleanly. Every exchange must have ended. `describe` may add facts to the last event.
    pub fn stop(mut self, describe: impl FnOnce(Draft<Observed>) -> Draft<Observed>) -> Result<Option<Anchor>, Error> {
        self.commit()?;
        self.packs.close()?;
        let now = self.clock.now();
        let stopped = Draft::new(RUN_STOPPED, ACTOR, now).fact("packs", u64::from(self.packs.name.number));
        self.stage(vec![Item { entry: describe(stopped).finish(), contents: Vec::new(), watermark: now.wall }]);
        let head = self.commit()?;
        let _lock = self.ledger.lock()?;
        self.marker.remove()?;
        Ok(head)
    }
}
