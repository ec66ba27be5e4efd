//! Recently read detail blocks, each parsed and hashed once.

use std::{num::NonZeroUsize, sync::Arc};

use bytes::Bytes;
use lru::LruCache;
use tapstone_core::{
    Artifact, Id,
    block::{Block, Row, Salt},
};

const CACHED_BLOCKS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_CACHED_BYTES: usize = 32 << 20;

/// A block that has its hash.
pub(crate) struct CheckedBlock {
    pub salt: Salt,
    pub artifacts: Vec<Artifact>,
    rows: Vec<Row>,
    data: Bytes,
}

pub(crate) struct BlockCache {
    blocks: LruCache<Id, Arc<CheckedBlock>>,
    bytes: usize,
}

impl BlockCache {
    pub fn new() -> Self {
        Self { blocks: LruCache::sparse(CACHED_BLOCKS), bytes: 0 }
    }

    pub fn get(&mut self, id: Id) -> Option<Arc<CheckedBlock>> {
        self.blocks.get(&id).cloned()
    }

    pub fn add(&mut self, id: Id, block: Arc<CheckedBlock>) {
        self.bytes += block.data.len();
        self.bytes -= self.blocks.push(id, block).map_or(0, |(_, oldest)| oldest.data.len());
        while self.bytes > MAX_CACHED_BYTES
            && let Some((_, oldest)) = self.blocks.pop_lru()
        {
            self.bytes -= oldest.data.len();
        }
    }
}

impl CheckedBlock {
    pub fn read(id: Id, bytes: Bytes) -> Option<Self> {
        let block = Block::read(&bytes)?;
        let data = bytes.slice_ref(block.data);
        Some(Self { salt: block.salt, artifacts: block.artifacts(id), rows: block.rows, data })
    }

    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn bytes_of(&self, id: Id) -> Option<Bytes> {
        self.artifacts.iter().zip(&self.rows).find_map(|(artifact, row)| match row {
            Row::Inside(range) if artifact.id == id => Some(self.data.slice(range.clone())),
            _ => None,
        })
    }
}
