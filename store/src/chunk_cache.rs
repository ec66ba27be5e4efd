//! The chunks that were read last, since a resent history needs the same ones again.

use bytes::Bytes;
use lru::LruCache;
use tapstone_core::Id;

/// The next turn of a conversation needs nearly the same chunks, which lie in many frames.
const CACHED_BYTES: usize = 80 << 20;

const OVERHEAD: usize = 128;

/// Chunks that were found to have their hash.
pub(crate) struct ChunkCache {
    pub chunks: LruCache<Id, Bytes>,
    pub bytes: usize,
}

impl Default for ChunkCache {
    fn default() -> Self {
        Self { chunks: LruCache::unbounded(), bytes: 0 }
    }
}

impl ChunkCache {
    pub(crate) fn add(&mut self, id: Id, chunk: Bytes) {
        self.bytes += chunk.len() + OVERHEAD;
        self.chunks.put(id, chunk);
        while self.bytes > CACHED_BYTES
            && let Some((_, oldest)) = self.chunks.pop_lru()
        {
            self.bytes -= oldest.len() + OVERHEAD;
        }
    }
}
