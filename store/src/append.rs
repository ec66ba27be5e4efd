//! Appending a few events that belong to no run, such as an export's or an erasure's.

use tapstone_core::{
    Anchor, Id, NewEvent, Tag,
    chain::{Context, UnlinkedLine},
};

use crate::{
    Clock, Content, Ledger,
    error::Error,
    locks::{CommitLock, NoRemovalLock},
    marker::{Hint, Marker},
    random_tag,
    recover::{begin_chain, settle},
    tail::{OPENING_WINDOW, Tail},
};

const SEGMENT_LIMIT: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub event: Id,
    pub head: Anchor,
}

/// The locked end of the chain.
pub(crate) struct Appender<'a> {
    ledger: &'a Ledger,
    pub tail: Tail,
    /// The marker tells the next writer that an incomplete last line comes from a crash, and is not damage.
    marker: Marker,
    name: Tag,
    /// Whether a dead run had to be settled first.
    pub has_recovered: bool,
    _lock: CommitLock,
}

impl<'a> Appender<'a> {
    pub fn open(ledger: &'a Ledger) -> Result<Self, Error> {
        let lock = CommitLock::take(ledger)?;
        let clock = Clock::start();
        let (mut tail, recovered) = settle(ledger, OPENING_WINDOW, clock)?;
        let name = random_tag();
        let marker = Marker::create(ledger, name, Hint { floor: tail.next_seq(), ..Hint::default() })?;
        begin_chain(ledger, &mut tail, clock)?;
        Ok(Self { ledger, tail, marker, name, has_recovered: !recovered.is_empty(), _lock: lock })
    }

    pub fn other_writers(&self) -> Result<Vec<Tag>, Error> {
        Ok(Marker::list(self.ledger)?.into_iter().map(|(run, _)| run).filter(|run| *run != self.name).collect())
    }

    pub fn commit(&mut self, event: NewEvent, session: Option<&str>) -> Result<Appended, Error> {
        let line = UnlinkedLine::new(
            event,
            Context { session, watermark: Some(Clock::start().now().wall), ..Context::default() },
        );
        let identity = line.event;
        self.tail.append(self.ledger, &[line], SEGMENT_LIMIT)?;
        Ok(Appended { event: identity, head: self.tail.head.expect("a line was just appended") })
    }

    pub fn close(self) -> Result<(), Error> {
        self.marker.remove()
    }
}

/// Durably appends `events`, and stores their `contents` as objects. The cost does not grow with the ledger.
pub fn append(
    ledger: &Ledger,
    events: Vec<NewEvent>,
    contents: &[(Id, Content)],
    session: Option<&str>,
) -> Result<Vec<Appended>, Error> {
    let _no_erasure = NoRemovalLock::take(ledger)?;
    for (id, content) in contents {
        ledger.put_object(*id, content, random_tag())?;
    }
    let mut appender = Appender::open(ledger)?;
    let mut appended = Vec::new();
    for event in events {
        appended.push(appender.commit(event, session)?);
    }
    appender.close().map(|()| appended)
}
