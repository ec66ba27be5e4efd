//! A cache of recently read chunks. Each turn of a conversation resends its history, and so needs the same chunks.

use bytes::Bytes;
use lru::LruCache;
use tapstone_core::Id;

/// The cache's size. A miss is costly, because one conversation's chunks lie in many frames.
const CACHED_BYTES: usize = 80 << 20;

const OVERHEAD: usize = 128;

/// Recently read chunks, each already checked against its hash.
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
