//! Gathering one artifact's bytes: in memory while the budget lasts, then in an unnamed file, or only as a hash.

use std::{
    cell::Cell,
    fs::File,
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tapstone_adapters::{credentials, http::coding::Coding};
use tapstone_core::{Artifact, Hasher, Id, Retention, event::Omitted};
use tapstone_store::{Content, Ledger};

/// The most that one artifact holds in memory.
const LARGEST_IN_MEMORY: usize = 1 << 20;
/// Past the budget, an artifact still gathers this much between writes.
const SMALLEST_SPILL: usize = 4 << 10;
const LARGEST_FRAMING: u64 = 256 << 20;

/// The budget that all unfinished artifacts share.
pub(crate) struct Room<'a> {
    pub ledger: &'a Ledger,
    pub max_body: u64,
    pub limit: usize,
    pub used: Cell<usize>,
}

/// Memory counted against the budget until dropped.
pub(crate) struct Charge<'a> {
    room: &'a Room<'a>,
    bytes: usize,
}

pub(crate) struct Collector<'a> {
    /// Covers all but `recent`.
    hasher: Hasher,
    spool: Option<File>,
    recent: Vec<u8>,
    charge: Charge<'a>,
    omitted: Option<Omitted>,
    max: u64,
}

#[derive(Clone)]
pub(crate) struct Collected {
    pub artifact: Artifact,
    pub content: Result<Content, Omitted>,
}

impl<'a> Charge<'a> {
    pub fn new(room: &'a Room<'a>, bytes: usize) -> Self {
        room.used.set(room.used.get() + bytes);
        Self { room, bytes }
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.room.used.set(self.room.used.get() - self.bytes);
    }
}

impl<'a> Collector<'a> {
    pub fn new(room: &'a Room<'a>, omitted: Option<Omitted>) -> Self {
        let charge = Charge::new(room, 0);
        Self { hasher: Hasher::default(), spool: None, recent: Vec::new(), charge, omitted, max: room.max_body }
    }

    /// For what is kept however low the limit on bodies is set.
    pub fn beside_body(room: &'a Room<'a>) -> Self {
        Self { max: room.max_body.max(LARGEST_FRAMING), ..Self::new(room, None) }
    }

    pub fn count(&self) -> u64 {
        self.hasher.count() + self.recent.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.omitted.is_some() || (self.spool.is_some() && self.recent.is_empty() && bytes.len() >= SMALLEST_SPILL) {
            self.spill(bytes);
        } else {
            self.write_with(|recent| recent.extend_from_slice(bytes));
        }
    }

    pub fn write_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let room = self.charge.room;
        write(&mut self.recent);
        self.charge = Charge::new(room, self.recent.capacity());
        let crowded = room.used.get() > room.limit || self.spool.is_some() || self.omitted.is_some();
        if self.recent.len() >= if crowded { SMALLEST_SPILL } else { LARGEST_IN_MEMORY } || self.count() > self.max {
            self.spill_recent();
        }
    }

    fn spill_recent(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        self.charge = Charge::new(self.charge.room, 0);
        self.spill(&recent);
    }

    fn spill(&mut self, bytes: &[u8]) {
        let room = self.charge.room;
        if self.hasher.update(bytes).count() > self.max {
            self.omitted.get_or_insert(Omitted::TooLarge);
        }
        let spool = self.spool.take();
        if self.omitted.is_none() {
            self.spool = spool.or_else(|| room.ledger.spool().ok()).filter(|mut file| file.write_all(bytes).is_ok());
            self.omitted = self.spool.is_none().then_some(Omitted::DiskFailing);
        }
    }

    pub fn finish(mut self) -> Collected {
        if self.spool.is_none() && self.omitted.is_none() {
            return Collected::of(self.recent);
        }
        self.spill_recent();
        let (id, len) = (self.hasher.id(), self.hasher.count());
        let spooled = self.spool.map(|file| Content::Spooled { file: Arc::new(file), len });
        let retention = if spooled.is_some() { Retention::Content } else { Retention::DigestOnly };
        Collected {
            artifact: Artifact { id, len, retention },
            content: spooled.ok_or(self.omitted.unwrap_or(Omitted::DiskFailing)),
        }
    }
}

impl Collected {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { artifact: Artifact::of(&bytes), content: Ok(bytes.into()) }
    }

    pub fn omitted(&self) -> Option<Omitted> {
        self.content.as_ref().err().cloned()
    }

    pub fn holds_credentials(&self, codings: &[Coding]) -> bool {
        let is_small = (1..=credentials::LARGEST_BODY).contains(&self.artifact.len);
        let look =
            |content: &Content| catch_unwind(AssertUnwindSafe(|| credentials::are_in(content.reader(), codings)));
        // A decoder that panics must cost neither the recorder nor the bytes.
        is_small && self.content.as_ref().is_ok_and(|content| look(content).unwrap_or(false))
    }

    pub fn into_digest(self, why: Omitted) -> Self {
        Self { artifact: Artifact { retention: Retention::DigestOnly, ..self.artifact }, content: Err(why) }
    }

    pub fn memory(&self) -> usize {
        if let Ok(Content::Memory(bytes)) = &self.content { bytes.len() } else { 0 }
    }
}

/// The bytes to be stored with one event.
#[derive(Default)]
pub(crate) struct Contents {
    pub kept: Vec<(Id, Content)>,
    /// Bytes that should have been kept were lost to the disk.
    pub lost: bool,
}

impl Contents {
    pub fn add(&mut self, collected: Collected) -> Artifact {
        self.lost |= collected.omitted() == Some(Omitted::DiskFailing);
        self.kept.extend(collected.content.ok().map(|content| (collected.artifact.id, content)));
        collected.artifact
    }

    pub fn add_text(&mut self, text: &str) -> Artifact {
        self.add(Collected::of(text.into()))
    }
}
