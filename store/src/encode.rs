//! Encodes events as lines and detail blocks. Encoding needs no file, so it can overlap the commit before.

use std::collections::HashMap;

use tapstone_core::{
    Artifact, Context, Hasher, Id, Micros, NewEvent, Retention, Tag, UnlinkedLine,
    block::{BlockBuilder, Salt},
    event::Role,
};

use crate::{
    Content,
    pack::{MAX_UNCHUNKED_BYTES, MemberKind},
    random_tag,
};

/// The events of one line, with the bytes of the artifacts that they are the first to refer to.
#[derive(Debug)]
pub struct Item {
    /// One event, or several consecutive ones of an exchange.
    pub events: Vec<NewEvent>,
    pub contents: Vec<(Id, Content)>,
    /// Once this and all earlier items are durable, every exchange begun before this time has a line or a gap.
    pub watermark: Micros,
}

pub struct Encoder {
    run: Option<Tag>,
    session: Option<String>,
    /// How many lines each open exchange has.
    parts: HashMap<Tag, u64>,
    /// A hash of a random key and of a byte for each salt so far. The key is never stored.
    salts: Hasher,
}

/// The encoded lines and the content of one commit.
#[derive(Default)]
pub struct Batch {
    pub(crate) lines: Vec<UnlinkedLine>,
    pub(crate) members: Vec<NewMember>,
    /// For each line that belongs to an exchange: the exchange, and whether the line ends it.
    pub(crate) exchanges: Vec<(Tag, bool)>,
}

/// An artifact or a detail block that is to be stored.
pub(crate) struct NewMember {
    pub kind: MemberKind,
    pub id: Id,
    pub content: Content,
}

impl Item {
    pub fn of(event: NewEvent, contents: Vec<(Id, Content)>, watermark: Micros) -> Self {
        Self { events: vec![event], contents, watermark }
    }

    /// Returns the bytes of an artifact that belongs inside the detail block.
    fn bytes_inside(&self, event: &NewEvent, role: &str, artifact: Artifact) -> Option<&[u8]> {
        if artifact.retention != Retention::Content || artifact.len > MAX_UNCHUNKED_BYTES {
            return None;
        }
        if artifact.len == 0 {
            return Some(b"");
        }
        // A later line's `model.call` may name a body again, and can name only what has a place of its own.
        let may_be_named_again =
            event.exchange().is_some() && !event.is_piece() && !self.events.iter().any(NewEvent::ends);
        if may_be_named_again && role == Role::Body.word() {
            return None;
        }
        self.contents.iter().find_map(|(id, content)| match content {
            Content::Memory(bytes) if *id == artifact.id => Some(&bytes[..]),
            _ => None,
        })
    }
}

impl Encoder {
    pub(crate) fn new(run: Option<Tag>, session: Option<String>) -> Self {
        let mut salts = Hasher::default();
        for _ in 0..4 {
            salts.update(&random_tag().0.to_be_bytes());
        }
        Self { run, session, parts: HashMap::new(), salts }
    }

    /// Continues an exchange that has `count` lines from another encoder.
    pub(crate) fn resume(&mut self, exchange: Tag, count: u64) {
        self.parts.insert(exchange, count);
    }

    /// Encodes at most [`crate::MAX_COMMIT_LINES`] items. Batches must be staged in the order in which they were made.
    pub fn encode(&mut self, items: Vec<Item>) -> Batch {
        let count = items.len();
        let mut batch = Batch::default();
        for (n, item) in items.into_iter().enumerate() {
            self.add(&mut batch, item, n + 1 == count);
        }
        batch
    }

    /// Adds one item to `batch`. The batch is complete once it has its last item, whose line carries the watermark.
    pub fn add(&mut self, batch: &mut Batch, item: Item, is_last: bool) {
        let Some(last) = item.events.last() else { return };
        let mut part = 0;
        if let Some(exchange) = last.exchange() {
            part = self.parts.remove(&exchange).unwrap_or(0);
            if !last.ends() {
                self.parts.insert(exchange, part + 1);
            }
            batch.exchanges.push((exchange, last.ends()));
        }
        let (block, outside) = self.block_of(&item);
        let stored = item.contents.into_iter().filter(|(id, _)| outside.contains(id));
        batch.members.extend(stored.map(|(id, content)| NewMember { kind: MemberKind::Artifact, id, content }));
        let context = Context {
            run: self.run,
            session: self.session.as_deref(),
            part,
            watermark: is_last.then_some(item.watermark),
            block: block.as_deref().map(Artifact::of),
        };
        batch.lines.push(UnlinkedLine::new(item.events, context));
        // The block comes after what it lists, so that a pack which is cut short never has it alone.
        if let Some((bytes, Artifact { id, .. })) = block.zip(context.block) {
            batch.members.push(NewMember { kind: MemberKind::Block, id, content: bytes.into() });
        }
    }

    /// Returns the item's detail block, if it needs one, and the artifacts that are not inside it.
    fn block_of(&mut self, item: &Item) -> (Option<Vec<u8>>, Vec<Id>) {
        let mut block = None;
        let mut outside = Vec::new();
        for event in &item.events {
            for &(role, artifact) in event.artifacts() {
                if event.names_artifacts_in_line() {
                    outside.push(artifact.id);
                    continue;
                }
                let block = block.get_or_insert_with(|| BlockBuilder::new(self.next_salt()));
                if let Some(bytes) = item.bytes_inside(event, role, artifact) {
                    block.add_inside(artifact.id, bytes);
                } else {
                    block.add_outside(artifact);
                    outside.push(artifact.id);
                }
            }
        }
        (block.map(BlockBuilder::finish), outside)
    }

    /// Returns half of a hash, so that no salt can be extended to the next.
    fn next_salt(&mut self) -> Salt {
        let hash = self.salts.update(&[0]).id();
        std::array::from_fn(|at| hash.0[at])
    }
}
