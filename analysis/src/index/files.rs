//! The index's immutable files, which hold everything that was read from content: rows and text.
//!
//! A file is a directory and then compressed *parts*. The directory has each part's hash, and the database has the
//! directory's, so no changed byte goes unseen. A file is never edited, so what an erasure drops is gone with its file.

use std::{
    fs::{self, File},
    io::{self, Write},
    num::NonZeroUsize,
    ops::RangeInclusive,
    path::PathBuf,
    sync::Arc,
};

use lru::LruCache;
use rusqlite::{OptionalExtension, params};
use tapstone_core::Id;
use tapstone_store::platform::{FileExt, private_file, sync_data};
use tapstone_verify::platform::open_unfollowed;

use super::Index;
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

enum Source {
    Disk(File),
    /// A private index keeps its files in its database, so that they vanish with the process.
    Memory(Vec<u8>),
}

pub(super) struct OpenFiles {
    open: LruCache<Digest, Arc<IndexFile>>,
    /// The files that this transaction has written or replaced. Those that end up unused are deleted after it.
    touched: Vec<Digest>,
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
    fn open(bytes: Source, name: Digest) -> Option<Self> {
        let len = u32::from_le_bytes(*bytes.read(0, 4)?.first_chunk()?) as usize;
        let directory = bytes.read(4, len.min(MAX_DIRECTORY_BYTES))?;
        (digest(&directory) == name).then_some(Self { directory, bytes })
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

impl Index {
    pub(super) fn path_of(&self, name: Digest) -> Option<PathBuf> {
        Some(self.file.as_ref()?.with_extension(format!("{:032x}.part", u128::from_be_bytes(name))))
    }

    /// Returns the records that each file of this kind covers, oldest first.
    pub fn file_ranges(&self, kind: FileKind) -> Result<Vec<RangeInclusive<u64>>, Error> {
        let db = self.db();
        let mut ranges = db.prepare_cached("SELECT first, last FROM file WHERE kind = ? ORDER BY first")?;
        let range = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(0)? as u64..=row.get::<_, i64>(1)? as u64);
        Ok(ranges.query_map([kind as u8], range)?.collect::<Result<_, _>>()?)
    }

    /// Opens the file that starts at the record `first`.
    pub fn open_file(&self, kind: FileKind, first: u64) -> Result<Option<Arc<IndexFile>>, Error> {
        let db = self.db();
        let key = params![kind as u8, first as i64];
        let mut names = db.prepare_cached("SELECT name FROM file WHERE kind = ? AND first = ?")?;
        // While the query is open, nobody can commit a successor and delete the file.
        let mut found = names.query(key)?;
        let Some(name) = found.next()?.map(|row| row.get::<_, Digest>(0)).transpose()? else { return Ok(None) };
        if let Some(file) = self.files.lock().open.get(&name) {
            return Ok(Some(file.clone()));
        }
        let bytes = match self.path_of(name) {
            Some(path) => open_unfollowed(File::options().read(true), &path).ok().map(Source::Disk),
            None => {
                let sql = "SELECT bytes FROM file WHERE kind = ? AND first = ?";
                db.query_row(sql, key, |row| row.get(0)).optional()?.map(Source::Memory)
            }
        };
        let file = Arc::new(bytes.and_then(|bytes| IndexFile::open(bytes, name)).ok_or(Error::Stale)?);
        self.files.lock().open.put(name, file.clone());
        Ok(Some(file))
    }

    /// Stores a file for the records in `range`, in the place of any that cover some of them.
    pub fn put_file(&self, kind: FileKind, range: RangeInclusive<u64>, parts: &[Part]) -> Result<(), Error> {
        let mut bytes = Vec::from(((parts.len() * SLOT_BYTES) as u32).to_le_bytes());
        let mut end = 0;
        for Part(part) in parts {
            end += part.len() as u64;
            bytes.extend(end.to_le_bytes());
            bytes.extend(digest(part));
        }
        let name = digest(&bytes[4..]);
        parts.iter().for_each(|Part(part)| bytes.extend_from_slice(part));
        self.drop_files(kind, range.clone())?;
        self.files.lock().touched.push(name);
        if let Some(path) = self.path_of(name) {
            let write = || -> io::Result<()> {
                let mut file = open_unfollowed(private_file().write(true).create(true), &path)?;
                file.write_all(&bytes)?;
                sync_data(&file)
            };
            write().map_err(Error::IndexFile)?;
        }
        let inline = self.file.is_none().then_some(bytes);
        let values = params![kind as u8, *range.start() as i64, *range.end() as i64, name, inline];
        self.execute("INSERT INTO file VALUES (?, ?, ?, ?, ?)", values)
    }

    /// Drops each file of this kind that covers some of the records in `range`.
    pub fn drop_files(&self, kind: FileKind, range: RangeInclusive<u64>) -> Result<(), Error> {
        let db = self.db();
        let mut drop = db.prepare_cached(
            "DELETE FROM file WHERE kind = ?1 AND first <= ?3 AND last >= ?2
             AND first >= (SELECT coalesce(max(first), 0) FROM file WHERE kind = ?1 AND first <= ?2) RETURNING name",
        )?;
        let values = params![kind as u8, *range.start() as i64, *range.end() as i64];
        for name in drop.query_map(values, |row| row.get(0))? {
            self.files.lock().touched.push(name?);
        }
        Ok(())
    }

    /// Returns the paths of the files that the database names.
    pub(super) fn file_paths(&self) -> Result<Vec<PathBuf>, Error> {
        let db = self.db();
        let mut names = db.prepare_cached("SELECT name FROM file")?;
        let names: Vec<Digest> = names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(names.into_iter().filter_map(|name| self.path_of(name)).collect())
    }

    /// Deletes the files that the last transaction has left unused.
    pub(super) fn delete_unused_files(&self) {
        let touched = std::mem::take(&mut self.files.lock().touched);
        for name in touched {
            if let (Some(path), Ok(None)) =
                (self.path_of(name), self.number("SELECT 1 FROM file WHERE name = ?", [name]))
            {
                self.files.lock().open.pop(&name);
                // What cannot be removed only wastes space, until an erasure clears the cache and reports it.
                let _ = fs::remove_file(path);
            }
        }
    }
}
