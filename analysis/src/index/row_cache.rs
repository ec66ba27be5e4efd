//! The rows that an index holds in memory.

use std::{collections::BTreeMap, num::NonZeroUsize, sync::Arc};

use lru::LruCache;

use super::files::Digest;

const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// Encoded rows, by their `seq`.
pub(super) type Page = BTreeMap<u64, Vec<u8>>;

pub(super) struct RowCache {
    /// The rows that this transaction has changed. They are written to files when it commits.
    pub changed: Page,
    pub pages: LruCache<Digest, Arc<Page>>,
}

impl Default for RowCache {
    fn default() -> Self {
        Self { changed: Page::new(), pages: LruCache::sparse(CACHED_PAGES) }
    }
}
