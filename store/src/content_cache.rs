//! A cache of recently read content, which saves decoding a whole frame for a few of its bytes.

use bytes::Bytes;
use lru::LruCache;
use tapstone_core::Id;

/// The memory that an entry takes besides its bytes.
const OVERHEAD: usize = 128;

/// Chunks or artifacts, each already checked against its hash.
pub(crate) struct ContentCache {
    entries: LruCache<Id, Bytes>,
    bytes: usize,
    max_bytes: usize,
}

impl ContentCache {
    pub fn new(max_bytes: usize) -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0, max_bytes }
    }

    pub fn get(&mut self, id: Id) -> Option<Bytes> {
        self.entries.get(&id).cloned()
    }

    pub fn add(&mut self, id: Id, content: Bytes) {
        self.bytes += content.len() + OVERHEAD;
        self.entries.put(id, content);
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.entries.pop_lru()
        {
            self.bytes -= oldest.len() + OVERHEAD;
        }
    }
}
