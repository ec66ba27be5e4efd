//! Encodes events as lines. Encoding is most of a commit's work and needs no file, so it can overlap the commit before.

use std::collections::HashMap;

use tapstone_core::{
    Id, Micros, NewEvent, Tag,
    chain::{Context, UnlinkedLine},
};

use crate::Content;

/// An event to write, with the bytes of the artifacts that it is the first to refer to.
#[derive(Debug)]
pub struct Item {
    pub entry: NewEvent,
    pub contents: Vec<(Id, Content)>,
    /// Once this and all earlier items are durable, every exchange begun before this time has a line or a gap.
    pub watermark: Micros,
}

pub struct Encoder {
    pub(crate) run: Tag,
    pub(crate) session: Option<String>,
    /// The identity of the last event of each open exchange.
    pub(crate) last_events: HashMap<Tag, Id>,
}

/// The encoded lines and the content of one commit.
#[derive(Default)]
pub struct Batch {
    pub(crate) lines: Vec<UnlinkedLine>,
    pub(crate) contents: Vec<(Id, Content)>,
    /// For each line that belongs to an exchange: the exchange, and whether the line ends it.
    pub(crate) exchanges: Vec<(Tag, bool)>,
}

impl Encoder {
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
    pub fn add(&mut self, batch: &mut Batch, Item { entry: event, contents, watermark }: Item, is_last: bool) {
        let exchange = event.exchange();
        let ends = event.ends();
        let context = Context {
            run: Some(self.run),
            session: self.session.as_deref(),
            previous: exchange.and_then(|exchange| self.last_events.remove(&exchange)),
            watermark: is_last.then_some(watermark),
        };
        let line = UnlinkedLine::new(event, context);
        if let Some(exchange) = exchange {
            if !ends {
                self.last_events.insert(exchange, line.event);
            }
            batch.exchanges.push((exchange, ends));
        }
        batch.lines.push(line);
        batch.contents.extend(contents);
    }
}
