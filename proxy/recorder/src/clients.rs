//! The artifacts that say where requests came from. A run has one for each address.

use std::{net::IpAddr, num::NonZeroUsize};

use lru::LruCache;
use tapstone_adapters::model::Caller;
use tapstone_core::Tag;

use crate::collect::Collected;

const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct ClientArtifacts {
    /// The key that salts each artifact. It lasts for the run, so an evicted artifact is made again unchanged.
    key: Tag,
    cache: LruCache<IpAddr, Collected>,
}

impl ClientArtifacts {
    pub fn new() -> Self {
        Self { key: tapstone_store::random_tag(), cache: LruCache::new(MAX_CACHED) }
    }

    pub fn artifact_of(&mut self, address: IpAddr) -> Collected {
        let make = || Collected::of(Caller::address_artifact(address, self.key).into_bytes());
        self.cache.get_or_insert(address, make).clone()
    }
}
