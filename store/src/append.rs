//! Appending a few events that belong to no run, such as an export's or an erasure's.

use tapstone_core::{Anchor, Derivation, Id, Line, NewEvent, Tag};

use crate::{
    Clock, Content, Encoder, Error, Item, Ledger, PackName,
    encode::NewMember,
    error::IoContext,
    gather::{MIN_GATHERED_PACKS, gather},
    ledger::GATHERED,
    locks::{CommitLock, NoRemovalLock, SealLock},
    marker::{Hint, Marker},
    pack::{self, MAX_UNCHUNKED_BYTES, MemberKind},
    random_tag,
    recover::settle,
    tail::{OPENING_WINDOW, Tail},
    upgrade::begin_writing,
};

const SEGMENT_LIMIT: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// The identity that the event has in exports.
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
        let marker = Marker::create(
            ledger,
            name,
            Hint { floor: tail.next_seq(), records: tail.next_seq() - 1, ..Hint::default() },
        )?;
        begin_writing(ledger, &mut tail, clock)?;
        Ok(Self { ledger, tail, marker, name, has_recovered: !recovered.is_empty(), _lock: lock })
    }

    pub fn other_writers(&self) -> Result<Vec<Tag>, Error> {
        Ok(Marker::list(self.ledger)?.into_iter().map(|(run, _)| run).filter(|run| *run != self.name).collect())
    }

    /// Appends an event that needs no content stored.
    pub fn commit(&mut self, event: NewEvent) -> Result<(), Error> {
        let batch = Encoder::new(None, None).encode(vec![Item::of(event, Vec::new(), Clock::start().now().wall)]);
        self.tail.append(self.ledger, &batch.lines, SEGMENT_LIMIT).map(drop)
    }

    pub fn close(self) -> Result<(), Error> {
        self.marker.remove()
    }
}

/// Does what any write does first: starts the chain, or raises it to the newest format. Returns the ledger reopened.
pub fn begin(ledger: &Ledger) -> Result<Ledger, Error> {
    Appender::open(ledger)?.close()?;
    Ledger::open(ledger.root())
}

/// Durably appends `event`, and stores its `contents`. The cost does not grow with the ledger.
pub fn append(
    ledger: &Ledger,
    event: NewEvent,
    contents: Vec<(Id, Content)>,
    session: Option<&str>,
) -> Result<Appended, Error> {
    let contents = contents.into_iter().map(|(id, content)| Ok((id, content.loaded_up_to(MAX_UNCHUNKED_BYTES)?)));
    let contents = contents.collect::<std::io::Result<_>>().doing("read what was spooled to", ledger.root())?;
    let item = Item::of(event, contents, Clock::start().now().wall);
    let batch = Encoder::new(None, session.map(Into::into)).encode(vec![item]);
    let no_erasure = NoRemovalLock::take(ledger)?;
    let mut block = None;
    for NewMember { kind, id, content } in batch.members {
        match content {
            Content::Memory(bytes) if kind == MemberKind::Block => block = Some((id, bytes)),
            content => ledger.put_object(id, &content, random_tag())?,
        }
    }
    let mut appender = Appender::open(ledger)?;
    if let Some((id, bytes)) = &block {
        put_block(ledger, *id, bytes)?;
    }
    appender.tail.append(ledger, &batch.lines, SEGMENT_LIMIT)?;
    let written = Line::read(appender.tail.last_written());
    appender.close()?;
    let mut line = written.map_err(|flaw| Error::damaged(ledger.root(), flaw))?;
    block.map_or(Ok(()), |(_, bytes)| line.attach(&bytes)).map_err(|flaw| Error::damaged(ledger.root(), flaw))?;
    let derived = Derivation::default().next(line.last()).map_err(|flaw| Error::damaged(ledger.root(), flaw))?;
    drop(no_erasure);
    if line.anchor().seq.is_multiple_of(MIN_GATHERED_PACKS as u64)
        && let Ok(Some(_one_sealer)) = SealLock::take_if_free(ledger)
    {
        // The event is durable whatever happens here, and the next run or `compact` reports why packs cannot be
        // gathered.
        let _ = gather(ledger, 0, &|| true);
    }
    Ok(Appended { event: derived.id, head: line.anchor() })
}

/// Durably stores a detail block in a pack of its own, which is later gathered with other small ones.
fn put_block(ledger: &Ledger, id: Id, block: &[u8]) -> Result<(), Error> {
    let mut bytes = Vec::new();
    pack::add_member(&mut bytes, MemberKind::Block, id, block);
    pack::close_as_gathered(&mut bytes, "");
    let name = PackName { run: random_tag(), number: GATHERED };
    let file = ledger.staging_file("block")?;
    file.write_at(&bytes, 0)?;
    file.publish(&ledger.plain(name))
}
