//! Writes one run's artifacts to its packs, skipping those that the run stored recently.

use std::{collections::HashSet, io::BufReader, num::NonZeroUsize, ops::RangeInclusive};

use fastcdc::v2020::StreamCDC;
use lru::LruCache;
use tapstone_core::{
    Id, Tag,
    recipe::{MAX_CHUNK_BYTES, MAX_JOINED_BYTES, Recipe},
};

use crate::{
    Content, Ledger, PackName,
    disk::{self, DiskFile},
    encode::NewMember,
    error::{Error, IoContext},
    pack::{self, Header, MAX_UNCHUNKED_BYTES, MemberKind, TRAILER},
};

/// Chunk sizes are a compromise: each turn of a conversation stores a new last chunk, and a recipe line for every
/// chunk.
const MIN_CHUNK_BYTES: usize = 8 << 10;
const AVERAGE_CHUNK_BYTES: usize = 16 << 10;
/// How many ids of stored artifacts and chunks are cached. The least recently used are forgotten first.
const CACHED_ARTIFACTS: NonZeroUsize = NonZeroUsize::new(28_000).unwrap();
const CACHED_CHUNKS: NonZeroUsize = NonZeroUsize::new(114_000).unwrap();
const BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct PackWriter {
    ledger: Ledger,
    pub name: PackName,
    file: Option<DiskFile>,
    /// How much of the current pack is durable.
    pub len: u64,
    /// The offset at which `buffer` will be written. It exceeds `len` only during [`Self::store`], or after a failure.
    written: u64,
    buffer: Vec<u8>,
    /// The file may hold bytes past `len`.
    dirty: bool,
    artifacts: DedupCache,
    chunks: DedupCache,
    /// The number of the first pack that may hold a cached artifact or chunk.
    first_relied_on: u32,
}

/// The ids of recently stored content, which need not be stored again.
struct DedupCache {
    /// Ids whose bytes are durable.
    durable: LruCache<Id, ()>,
    /// Ids used in the current commit. [`Self::confirm`] moves them to `durable`, and a rollback forgets them.
    pending: HashSet<Id>,
}

impl DedupCache {
    fn new(capacity: NonZeroUsize) -> Self {
        Self { durable: LruCache::sparse(capacity), pending: HashSet::new() }
    }

    /// Notes that the current commit uses `id`. Returns true if the id is new, so that the caller must store it.
    fn insert(&mut self, id: Id) -> bool {
        let is_first_use = self.pending.insert(id);
        is_first_use && !self.durable.contains(&id)
    }

    /// Marks the current commit's ids as stored and recently used. Call this only once their bytes are durable.
    fn confirm(&mut self) {
        for id in self.pending.drain() {
            self.durable.put(id, ());
        }
    }
}

impl PackWriter {
    pub fn new(ledger: Ledger, run: Tag) -> Self {
        Self {
            ledger,
            name: PackName { run, number: 0 },
            file: None,
            len: 0,
            written: 0,
            buffer: Vec::new(),
            dirty: false,
            artifacts: DedupCache::new(CACHED_ARTIFACTS),
            chunks: DedupCache::new(CACHED_CHUNKS),
            first_relied_on: 1,
        }
    }

    /// Once this returns `Ok`, all of `members` survive a power cut. After an error it can be called again.
    pub fn store(&mut self, members: &[NewMember]) -> Result<(), Error> {
        self.roll_back()?;
        for NewMember { kind, id, content } in members {
            match content {
                Content::Memory(bytes) if *kind == MemberKind::Block => self.add_member(*kind, *id, bytes)?,
                _ => self.add(*id, content)?,
            }
        }
        self.write_buffer()?;
        if self.dirty {
            let is_new = self.len == 0;
            let file = self.open()?;
            file.sync()?;
            if is_new {
                disk::sync_parent(&file.path)?;
            }
            (self.len, self.dirty) = (self.written, false);
        }
        self.artifacts.confirm();
        self.chunks.confirm();
        Ok(())
    }

    fn add(&mut self, id: Id, content: &Content) -> Result<(), Error> {
        let size = content.size();
        if size > MAX_JOINED_BYTES {
            return self.ledger.put_object(id, content, self.name.run);
        }
        let is_new = self.artifacts.insert(id);
        if !is_new {
            return Ok(());
        }
        match content {
            _ if size > MAX_UNCHUNKED_BYTES => self.add_in_chunks(id, content),
            Content::Memory(bytes) => self.add_member(MemberKind::Artifact, id, bytes),
            Content::Spooled { .. } | Content::Region { .. } => {
                let header = Header { kind: MemberKind::Artifact, id, size };
                self.buffer.extend_from_slice(&header.encode());
                self.write_buffer()?;
                let at = self.written;
                self.written = self.open()?.copy_at(content.reader(), at)?;
                self.buffer.extend_from_slice(header.padding());
                Ok(())
            }
        }
    }

    /// Stores `content` as chunks and a recipe. Boundaries depend on the content, so a resent history gives the same
    /// chunks.
    fn add_in_chunks(&mut self, id: Id, content: &Content) -> Result<(), Error> {
        let mut recipe = Recipe::default();
        let reader = BufReader::with_capacity(256 << 10, content.reader());
        for chunk in StreamCDC::new(reader, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES as usize) {
            let bytes = chunk.map_err(std::io::Error::from).doing("read what was spooled to", self.ledger.root())?.data;
            let chunk_id = Id::of(&bytes);
            recipe.len += bytes.len() as u64;
            recipe.chunks.push(chunk_id);
            let is_new = self.chunks.insert(chunk_id);
            if is_new {
                self.add_member(MemberKind::Chunk, chunk_id, &bytes)?;
            }
        }
        self.add_member(MemberKind::Recipe, id, &recipe.encode())
    }

    fn add_member(&mut self, kind: MemberKind, id: Id, content: &[u8]) -> Result<(), Error> {
        pack::add_member(&mut self.buffer, kind, id, content);
        if self.buffer.len() >= BUFFER_BYTES { self.write_buffer() } else { Ok(()) }
    }

    fn write_buffer(&mut self) -> Result<(), Error> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let at = self.written;
        self.open()?.write_at(&buffer, at)?;
        self.written += buffer.len() as u64;
        buffer.clear();
        self.buffer = buffer;
        Ok(())
    }

    fn open(&mut self) -> Result<&DiskFile, Error> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let name = PackName { number: self.name.number + 1, ..self.name };
                let file = DiskFile::open(self.ledger.plain(name))?;
                self.name = name;
                file
            }
        };
        self.dirty = true;
        Ok(self.file.insert(file))
    }

    fn roll_back(&mut self) -> Result<(), Error> {
        if let (Some(file), true) = (&self.file, self.dirty) {
            file.cut(self.len)?;
        }
        (self.written, self.dirty) = (self.len, false);
        self.buffer.clear();
        self.artifacts.pending.clear();
        self.chunks.pending.clear();
        Ok(())
    }

    /// Ends the current pack and starts the next at once, since a live run's pack is sealed only once it has a
    /// successor.
    pub fn roll(&mut self) -> Result<(), Error> {
        if self.len == 0 { Ok(()) } else { self.close().and_then(|()| self.open().map(drop)) }
    }

    /// Durably ends the current pack. The next artifact starts another.
    pub fn close(&mut self) -> Result<(), Error> {
        self.roll_back()?;
        if let Some(file) = &self.file {
            self.dirty = true;
            file.write_at(&TRAILER, self.len)?;
            file.sync()?;
            disk::sync_parent(&file.path)?;
        }
        (self.file, self.len, self.written, self.dirty) = (None, 0, 0, false);
        Ok(())
    }

    /// Forgets what has been stored, so that it is stored again. The current pack must be closed before more is stored.
    pub fn forget(&mut self) {
        self.artifacts = DedupCache::new(CACHED_ARTIFACTS);
        self.chunks = DedupCache::new(CACHED_CHUNKS);
        self.first_relied_on = self.name.number + 1;
    }

    pub fn must_close(&self, limit: u64) -> bool {
        self.file.is_some() && (self.len >= limit || self.name.number < self.first_relied_on)
    }

    /// Returns the numbers of the packs that may hold a cached artifact or chunk.
    pub fn relied_on(&self) -> RangeInclusive<u32> {
        self.first_relied_on..=self.name.number
    }

    /// Returns whether the open pack, if any, is still the file at its path.
    pub fn is_in_place(&self) -> bool {
        self.file.as_ref().is_none_or(DiskFile::is_in_place)
    }
}
