//! The index's immutable files, which hold everything that was read from content: rows and text.
//!
//! A file is a directory and then compressed *parts*. The directory has each part's hash, and the database has the
//! directory's, so no changed byte goes unseen. A file is never edited, so what an erasure drops is gone with its file.

use std::{fs::File, num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use tapstone_core::Id;
use tapstone_store::platform::FileExt;

use crate::Error;

const MAX_OPEN_FILES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const MAX_DIRECTORY_BYTES: usize = 1 << 20;
/// A directory has this much for each part: where it ends, and its hash.
const SLOT_BYTES: usize = 8 + size_of::<Digest>();

/// The first half of a SHA-256.
pub(crate) type Digest = [u8; 16];

#[derive(Clone, Copy)]
pub(crate) enum FileKind {
    Rows,
    Text,
}

/// A part as it is stored.
pub(crate) struct Part(Vec<u8>);

pub(crate) struct IndexFile {
    directory: Vec<u8>,
    bytes: Source,
}

pub(super) enum Source {
    Disk(File),
    /// A private index keeps its files in its database, so that they vanish with the process.
    Memory(Vec<u8>),
}

pub(super) struct OpenFiles {
    pub open: LruCache<Digest, Arc<IndexFile>>,
    /// The files that this transaction has written or replaced. Those that end up unused are deleted after it.
    pub touched: Vec<Digest>,
}

fn digest(bytes: &[u8]) -> Digest {
    let id = Id::of(bytes);
    std::array::from_fn(|at| id.0[at])
}

impl Default for OpenFiles {
    fn default() -> Self {
        Self { open: LruCache::new(MAX_OPEN_FILES), touched: Vec::new() }
    }
}

impl Part {
    pub fn of(plain: &[u8]) -> Result<Self, Error> {
        Ok(Self(if plain.is_empty() { Vec::new() } else { zstd::bulk::compress(plain, 1)? }))
    }

    pub fn encode(value: &impl serde::Serialize) -> Result<Self, Error> {
        Self::of(&postcard::to_stdvec(value).expect("plain data encodes into a Vec"))
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        postcard::from_bytes(&self.plain()?).map_err(|_| Error::Stale)
    }

    pub fn plain(&self) -> Result<Vec<u8>, Error> {
        let len = zstd::zstd_safe::get_frame_content_size(&self.0).ok().flatten();
        len.map_or(Ok(Vec::new()), |len| zstd::bulk::decompress(&self.0, len as usize).map_err(|_| Error::Stale))
    }
}

impl Source {
    fn read(&self, offset: usize, len: usize) -> Option<Vec<u8>> {
        match self {
            Self::Memory(bytes) => bytes.get(offset..offset + len).map(Vec::from),
            Self::Disk(file) => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, offset as u64).ok().map(|()| bytes)
            }
        }
    }
}

impl IndexFile {
    pub(super) fn open(bytes: Source, name: Digest) -> Option<Self> {
        let len = u32::from_le_bytes(*bytes.read(0, 4)?.first_chunk()?) as usize;
        let directory = bytes.read(4, len.min(MAX_DIRECTORY_BYTES))?;
        (digest(&directory) == name).then_some(Self { directory, bytes })
    }

    /// Returns the bytes of a file with these parts, and its name.
    pub(super) fn assemble(parts: &[Part]) -> (Vec<u8>, Digest) {
        let mut bytes = Vec::from(((parts.len() * SLOT_BYTES) as u32).to_le_bytes());
        let mut end = 0;
        for Part(part) in parts {
            end += part.len() as u64;
            bytes.extend(end.to_le_bytes());
            bytes.extend(digest(part));
        }
        let name = digest(&bytes[4..]);
        parts.iter().for_each(|Part(part)| bytes.extend_from_slice(part));
        (bytes, name)
    }

    pub fn part_count(&self) -> usize {
        self.directory.len() / SLOT_BYTES
    }

    /// Returns where the part `n` ends, and its hash.
    fn slot(&self, n: usize) -> Option<(usize, Digest)> {
        let (end, rest) = self.directory.get(n * SLOT_BYTES..)?.split_first_chunk()?;
        Some((u64::from_le_bytes(*end) as usize, *rest.first_chunk()?))
    }

    pub fn digest_of(&self, n: usize) -> Result<Digest, Error> {
        self.slot(n).map(|(_, hash)| hash).ok_or(Error::Stale)
    }

    pub fn part(&self, n: usize) -> Result<Part, Error> {
        let start = n.checked_sub(1).and_then(|before| self.slot(before)).map_or(0, |(end, _)| end);
        let (end, hash) = self.slot(n).ok_or(Error::Stale)?;
        let bytes = self.bytes.read(4 + self.directory.len() + start, end - start);
        bytes.filter(|bytes| digest(bytes) == hash).map(Part).ok_or(Error::Stale)
    }
}
