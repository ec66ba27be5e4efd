//! Collects one artifact's bytes: in memory while the budget lasts, then in an unnamed file, or only as a hash.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Read, Write},
    sync::Arc,
};

use tapstone_core::{Artifact, Hasher, Id, Retention, event::Omitted};
use tapstone_store::{Content, Ledger, platform::FileExt};

use crate::budget::{Budget, Pressure};

/// The most bytes that one artifact holds in memory.
const MAX_IN_MEMORY: usize = 1 << 20;
/// Under pressure, an artifact still buffers this many bytes between writes. A smaller artifact is not worth a file.
const MIN_SPILL: usize = 4 << 10;
const MAX_FRAMING: u64 = 256 << 20;
const COPY_BUFFER: usize = 256 << 10;

/// The builder's side of the budget: what the open exchanges hold.
pub(crate) struct BodyMemory<'a> {
    pub ledger: &'a Ledger,
    pub budget: &'a Budget,
    pub max_body: u64,
    pub held: Cell<usize>,
}

/// Memory counted as held until dropped.
pub(crate) struct Reservation<'a> {
    memory: &'a BodyMemory<'a>,
    bytes: usize,
}

pub(crate) struct Collector<'a> {
    spool: Option<File>,
    /// How many bytes came before `recent`.
    spilled: u64,
    /// The hash of the spilled bytes. A body has none, because the tap has hashed it.
    hasher: Option<Box<Hasher>>,
    is_body: bool,
    recent: Vec<u8>,
    charge: Reservation<'a>,
    omitted: Option<Omitted>,
}

#[derive(Clone)]
pub(crate) struct Collected {
    pub artifact: Artifact,
    pub content: Result<Content, Omitted>,
}

impl<'a> Reservation<'a> {
    pub fn new(memory: &'a BodyMemory<'a>, bytes: usize) -> Self {
        memory.held.set(memory.held.get() + bytes);
        Self { memory, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.memory.held.set(self.memory.held.get() + bytes - self.bytes);
        self.bytes = bytes;
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl<'a> Collector<'a> {
    /// Returns a collector for heads, framing and other bytes that are kept however low the limit on bodies is set.
    pub fn new(memory: &'a BodyMemory<'a>) -> Self {
        let charge = Reservation::new(memory, 0);
        Self { spool: None, spilled: 0, hasher: None, is_body: false, recent: Vec::new(), charge, omitted: None }
    }

    /// Returns a collector for a body, which must be ended with [`Self::finish_as`].
    pub fn for_body(memory: &'a BodyMemory<'a>, omitted: Option<Omitted>) -> Self {
        Self { is_body: true, omitted, ..Self::new(memory) }
    }

    pub fn count(&self) -> u64 {
        self.spilled + self.recent.len() as u64
    }

    pub fn is_kept(&self) -> bool {
        self.omitted.is_none()
    }

    fn max(&self) -> u64 {
        let max_body = self.charge.memory.max_body;
        if self.is_body { max_body } else { max_body.max(MAX_FRAMING) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.omitted.is_some() || (self.spool.is_some() && bytes.len() >= MIN_SPILL) {
            self.spill_recent();
            self.spill(bytes);
        } else {
            self.write_with(|recent| recent.extend_from_slice(bytes));
        }
    }

    /// Counts bytes that the tap did not queue, since the body is already too large to be kept.
    pub fn count_unseen(&mut self, count: usize) {
        debug_assert!(count == 0 || !self.is_kept());
        self.spilled += count as u64;
    }

    pub fn write_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.recent);
        self.charge.set(self.recent.capacity());
        let memory = self.charge.memory;
        let limit = match memory.budget.pressure(memory.held.get()) {
            Pressure::Low if self.spilled == 0 => MAX_IN_MEMORY,
            Pressure::Severe if self.spilled > 0 => 0,
            _ => MIN_SPILL,
        };
        if self.recent.len() >= limit || self.count() > self.max() {
            self.spill_recent();
        }
    }

    fn spill_recent(&mut self) {
        let recent = std::mem::take(&mut self.recent);
        self.charge.set(0);
        self.spill(&recent);
    }

    fn spill(&mut self, bytes: &[u8]) {
        self.spilled += bytes.len() as u64;
        if !self.is_body {
            self.hasher.get_or_insert_default().update(bytes);
        }
        if self.spilled > self.max() {
            self.omitted.get_or_insert(Omitted::TooLarge);
        }
        let spool = self.spool.take();
        if self.omitted.is_none() {
            let spool = spool.or_else(|| self.charge.memory.ledger.spool().ok());
            let offset = self.spilled - bytes.len() as u64;
            if let Some(file) = spool
                && file.write_all_at(bytes, offset).is_ok()
            {
                self.spool = Some(file);
            } else {
                self.omitted = Some(Omitted::DiskFailing);
            }
        }
    }

    /// Returns a reader of the bytes collected so far, from `offset` on. The bytes must not have been omitted.
    pub fn read_from(&self, offset: u64) -> impl Read {
        CollectorReader { collector: self, offset }
    }

    /// Returns the bytes from `offset` on as an artifact of their own, or `None` if the disk fails.
    pub fn copy_from(&self, offset: u64) -> Option<Collected> {
        let mut copy = Self::new(self.charge.memory);
        let mut rest = self.read_from(offset);
        let mut buffer = vec![0; (self.count() - offset).min(COPY_BUFFER as u64) as usize];
        while let count @ 1.. = rest.read(&mut buffer).ok()? {
            copy.push(&buffer[..count]);
        }
        Some(copy.finish()).filter(|copy| copy.content.is_ok() && copy.artifact.len == self.count() - offset)
    }

    /// Returns an artifact with what `change` makes of the bytes, or `None` if the disk fails.
    pub fn changed(&self, change: impl FnOnce(&[u8]) -> Vec<u8>) -> Option<Collected> {
        let mut bytes = Vec::new();
        self.read_from(0).read_to_end(&mut bytes).ok()?;
        Some(Collected::of(change(&bytes)))
    }

    pub fn finish(mut self) -> Collected {
        let id = match self.hasher.take() {
            Some(mut hasher) => hasher.update(&self.recent).id(),
            None => Id::of(&self.recent),
        };
        self.finish_as(id)
    }

    /// Finishes the artifact, given the hash of all that was pushed.
    pub fn finish_as(mut self, id: Id) -> Collected {
        let len = self.count();
        let content = if self.spool.is_none() && self.omitted.is_none() {
            debug_assert_eq!(id, Id::of(&self.recent));
            if self.recent.capacity() - self.recent.len() > MIN_SPILL {
                self.recent.shrink_to_fit();
            }
            Ok(self.recent.into())
        } else {
            self.spill_recent();
            let spooled = self.spool.map(|file| Content::Spooled { file: Arc::new(file), len });
            spooled.ok_or(self.omitted.unwrap_or(Omitted::DiskFailing))
        };
        let retention = if content.is_ok() { Retention::Content } else { Retention::DigestOnly };
        Collected { artifact: Artifact::new(id, len, retention), content }
    }
}

struct CollectorReader<'a> {
    collector: &'a Collector<'a>,
    offset: u64,
}

impl Read for CollectorReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Collector { spool, spilled, recent, .. } = self.collector;
        let count = match (self.offset.checked_sub(*spilled), spool) {
            (Some(within), _) => recent.get(within as usize..).unwrap_or_default().read(buffer)?,
            (None, Some(file)) => file.read_at(buffer, self.offset)?,
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        self.offset += count as u64;
        Ok(count)
    }
}

impl Collected {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { artifact: Artifact::of(&bytes), content: Ok(bytes.into()) }
    }

    pub fn omitted(&self) -> Option<Omitted> {
        self.content.as_ref().err().cloned()
    }

    pub fn into_digest(self, why: Omitted) -> Self {
        Self { artifact: Artifact { retention: Retention::DigestOnly, ..self.artifact }, content: Err(why) }
    }

    pub fn memory(&self) -> usize {
        if let Ok(Content::Memory(bytes)) = &self.content { bytes.len() } else { 0 }
    }

    /// Moves the bytes from memory to a file, if they are worth a file and the disk takes them.
    pub fn spool(&mut self, ledger: &Ledger) {
        if let Ok(Content::Memory(bytes)) = &self.content
            && bytes.len() >= MIN_SPILL
            && let Ok(mut file) = ledger.spool()
            && file.write_all(bytes).is_ok()
        {
            self.content = Ok(Content::Spooled { file: Arc::new(file), len: self.artifact.len });
        }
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
        if let Ok(content) = collected.content {
            self.kept.push((collected.artifact.id, content));
        }
        collected.artifact
    }

    pub fn add_optional(&mut self, collected: Option<Collected>) -> Option<Artifact> {
        Some(self.add(collected?))
    }

    pub fn add_text(&mut self, text: &str) -> Artifact {
        self.add(Collected::of(text.into()))
    }
}
