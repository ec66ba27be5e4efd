//! The one budget of memory. A byte is charged to it from the queue's intake until it is durable or spooled.
//!
//! What open exchanges *hold* is freed only by more traffic, and what is *flowing* to the disk is freed by the disk.
//! So the first may never take all of the budget, or the traffic would wait for itself.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// What an open exchange takes besides its bytes.
pub(crate) const EXCHANGE_WEIGHT: usize = 1536;
/// What an event takes besides its artifacts, once it is a line.
pub(crate) const LINE_WEIGHT: usize = 3 << 10;
/// A spooled artifact takes no memory, but holds a file descriptor.
pub(crate) const SPOOL_WEIGHT: usize = 32 << 10;

pub(crate) struct Budget {
    /// Set aside for the proxy, so that a client that never ends its heads cannot stop the recording of others.
    pub for_heads: usize,
    /// This is the limit for all else.
    pub limit: usize,
    held: AtomicUsize,
    flowing: AtomicUsize,
}

/// How much of the budget the open exchanges hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pressure {
    /// Bodies stay in memory.
    Low,
    /// Bodies are spooled.
    High,
    /// What is spooled is not even buffered.
    Severe,
}

impl Budget {
    pub fn new(memory: usize) -> Self {
        let for_heads = memory / 4;
        Self { for_heads, limit: memory - for_heads, held: AtomicUsize::new(0), flowing: AtomicUsize::new(0) }
    }

    pub fn used(&self) -> usize {
        self.held.load(SeqCst) + self.flowing.load(SeqCst)
    }

    /// Whether more bytes may enter. The last that do may overfill it.
    pub fn has_room(&self) -> bool {
        self.flowing.load(SeqCst) + self.held.load(SeqCst).min(self.most_held()) < self.limit
    }

    /// Whether more of a file in transit may enter, and still leave room for the other exchanges.
    pub fn has_room_to_spare(&self) -> bool {
        self.flowing.load(SeqCst) < self.limit / 4
    }

    /// Whether one more exchange may be open. Waiting for that could last as long as the others do.
    pub fn admits_an_exchange(&self) -> bool {
        self.held.load(SeqCst) < self.most_held()
    }

    fn most_held(&self) -> usize {
        self.limit / 8 * 7
    }

    /// The part of what is held that may wait for the reader of model calls.
    pub fn for_reading(&self) -> usize {
        self.limit / 4
    }

    pub fn pressure(&self, held: usize) -> Pressure {
        match held {
            _ if held > self.limit / 4 * 3 => Pressure::Severe,
            _ if held > self.limit / 2 => Pressure::High,
            _ => Pressure::Low,
        }
    }

    /// Only the builder calls this.
    pub fn set_held(&self, bytes: usize) {
        self.held.store(bytes, SeqCst);
    }

    pub fn charge(&self, bytes: usize) {
        self.flowing.fetch_add(bytes, SeqCst);
    }

    pub fn release(&self, bytes: usize) {
        self.flowing.fetch_sub(bytes, SeqCst);
    }
}
