//! The recorder's memory budget. A byte is charged to it from entering the queue until it is durable or spooled.
//!
//! Memory that open exchanges *hold* is freed only by more traffic, and memory that is *flowing* to the disk is freed
//! by the disk. Held memory may therefore never take the whole budget, or the traffic would wait for itself.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The memory that an open exchange takes besides its bytes.
pub(crate) const EXCHANGE_WEIGHT: usize = 1536;
/// The memory that an encoded event takes besides its artifacts.
pub(crate) const LINE_WEIGHT: usize = 3 << 10;
/// The charge for a spooled artifact, which takes no memory but holds a file descriptor.
pub(crate) const SPOOL_WEIGHT: usize = 32 << 10;
/// A backlog file's space is freed only once all of its content is durable, so a new one is begun at this size.
pub(crate) const MAX_BACKLOG_FILE: u64 = 64 << 20;

pub(crate) struct Budget {
    /// Memory set aside for the proxy, so that a client that never ends its heads cannot stop the recording of others.
    pub for_heads: usize,
    /// The limit for everything other than heads.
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
    /// Bodies are spooled, with no buffering once they are in a file.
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

    /// Returns whether more bytes may enter. The last bytes admitted may overfill the budget.
    pub fn has_room(&self) -> bool {
        self.flowing.load(SeqCst) + self.held.load(SeqCst).min(self.max_held()) < self.limit
    }

    /// Returns whether more of a large body may enter, and still leave room for the other exchanges.
    pub fn has_room_to_spare(&self) -> bool {
        self.flowing.load(SeqCst) < self.limit / 4
    }

    /// Returns whether one more exchange may be open. Callers do not wait for this, since open exchanges may last long.
    pub fn admits_an_exchange(&self) -> bool {
        self.held.load(SeqCst) < self.max_held()
    }

    fn max_held(&self) -> usize {
        self.limit / 8 * 7
    }

    /// Returns how much held memory may be waiting for the reader of model calls.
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

    /// Sets the memory that open exchanges hold. Only the builder calls this.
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
