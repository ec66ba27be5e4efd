//! Compressing one finished segment or pack.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::Path,
};

use tapstone_core::{Hasher, Id};

use crate::{
    Ledger, PackName,
    compress::Compression,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::{FileForms, FileName, SegmentName},
    locks::CommitLock,
    marker::Marker,
};

/// A finished run's last pack stays plain until there are many such packs, if it is smaller than this.
pub(crate) const MIN_BYTES_TO_SEAL_ALONE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sealed {
    pub files: u64,
    pub plain_bytes: u64,
    pub sealed_bytes: u64,
}

impl Sealed {
    pub(crate) fn add(&mut self, more: Self) {
        self.files += more.files;
        self.plain_bytes += more.plain_bytes;
        self.sealed_bytes += more.sealed_bytes;
    }
}

/// A pack that nobody will append to.
pub(crate) struct FinishedPack {
    pub name: PackName,
    pub forms: FileForms,
    /// The pack is the last of its run.
    pub is_last: bool,
}

pub(crate) fn finished_packs(ledger: &Ledger) -> Result<Vec<FinishedPack>, Error> {
    let lock = CommitLock::take(ledger)?;
    let packs = ledger.list::<PackName>()?;
    let marked = Marker::list(ledger)?;
    drop(lock);
    let marked: HashSet<_> = marked.into_iter().map(|(run, _)| run).collect();
    let mut packs = packs.into_iter().peekable();
    let mut finished = Vec::new();
    while let Some((name, forms)) = packs.next() {
        let is_last = packs.peek().is_none_or(|(next, _)| next.run != name.run);
        if !is_last || !marked.contains(&name.run) {
            finished.push(FinishedPack { name, forms, is_last });
        }
    }
    Ok(finished)
}

/// Compresses finished files. The caller must hold the lock for sealing.
pub(crate) struct Sealer<'a> {
    pub ledger: &'a Ledger,
    pub keep_going: &'a dyn Fn() -> bool,
    total: Sealed,
}

/// A compressed file that has no name in the ledger yet. Dropping it deletes the file, which matters on a full disk.
pub(crate) struct Compressed<'a> {
    pub ledger: &'a Ledger,
    hash: Id,
    staged: Option<DiskFile>,
}

impl<'a> Sealer<'a> {
    pub fn new(ledger: &'a Ledger, keep_going: &'a dyn Fn() -> bool) -> Self {
        Self { ledger, keep_going, total: Sealed::default() }
    }

    /// Seals the finished segments and `packs`.
    pub(crate) fn seal_all(mut self, packs: &[FinishedPack]) -> Result<Sealed, Error> {
        let mut segments = CommitLock::take(self.ledger).and_then(|_lock| self.ledger.list::<SegmentName>())?;
        segments.pop_last();
        // Writers rely on this order: while their segment is plain, so is the one after it.
        segments.retain(|name, forms| forms.plain && !was_left_as_damaged(self.ledger, *name));
        let mut outcome = segments.iter().try_for_each(|(name, forms)| self.seal(*name, forms, &Compression::SEGMENTS));
        for pack in packs {
            // One damaged pack must not keep the others plain. The first failure is reported at the end.
            outcome = outcome.and(self.seal(pack.name, &pack.forms, &Compression::PACKS));
        }
        outcome.map(|()| self.total)
    }

    fn seal<N: FileName>(&mut self, name: N, forms: &FileForms, compression: &Compression) -> Result<(), Error> {
        if !forms.plain || !(self.keep_going)() {
            return Ok(());
        }
        let mut plain = FileReader::open_path(self.ledger.plain(name))?;
        let Some(compressed) = self.compress(&mut plain, compression)? else { return Ok(()) };
        forms.sealed.iter().try_for_each(|stale| disk::remove(stale))?;
        let sealed_bytes = compressed.publish(name)?;
        // Under the lock, a listing never misses both forms. Commits wait for no more than this one quick call:
        // the file is still open, so its blocks are freed later.
        CommitLock::take(self.ledger).and_then(|_lock| disk::unlink(&plain.path))?;
        disk::sync_parent(&plain.path)?;
        self.total.add(Sealed { files: 1, plain_bytes: plain.len, sealed_bytes });
        Ok(())
    }

    /// Compresses `plain` into a staging file. Returns `None` if told to stop midway.
    fn compress(&self, plain: &mut FileReader, compression: &Compression) -> Result<Option<Compressed<'a>>, Error> {
        let mut compressed = Compressed { ledger: self.ledger, hash: Id::of(b""), staged: None };
        let staged = self.ledger.staging_file("sealing")?;
        let mut out = HashingWriter { file: &staged, hasher: Hasher::default() };
        if !compression.write(plain, 0, &mut out, self.keep_going)? {
            return Ok(None);
        }
        // The plain file is about to be deleted, so this copy is read back against each frame's checksum first.
        if decoded_length(&staged.path).doing("read back", &staged.path)? != plain.len {
            return Err(io::Error::other("it does not decompress to the original")).doing("read back", &staged.path);
        }
        compressed.hash = out.hasher.id();
        compressed.staged = Some(staged);
        Ok(Some(compressed))
    }
}

impl Compressed<'_> {
    /// Durably renames the file to be the sealed form of `name`, and returns its length.
    pub fn publish<N: FileName>(mut self, name: N) -> Result<u64, Error> {
        let Some(staged) = self.staged.take() else { return Ok(0) };
        let len = staged.size()?;
        self.ledger.require_same()?;
        staged.publish(&self.ledger.sealed(name, self.hash)).map(|()| len)
    }
}

impl Drop for Compressed<'_> {
    fn drop(&mut self) {
        self.ledger.remove_staging_file("sealing");
    }
}

/// Returns whether a line near the segment's end is damaged. A writer has then left it as it was found, for mending.
fn was_left_as_damaged(ledger: &Ledger, name: SegmentName) -> bool {
    FileReader::open(ledger, name).is_ok_and(|mut reader| crate::tail::ends_in_damage(&mut reader, name))
}

fn decoded_length(path: &Path) -> io::Result<u64> {
    io::copy(&mut zstd::Decoder::new(File::open(path)?)?, &mut io::sink())
}

/// Appends to a file and hashes what it appends.
struct HashingWriter<'a> {
    pub file: &'a DiskFile,
    hasher: Hasher,
}

impl Write for HashingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.hasher.count()).map_err(|error| match error {
            Error::Io { cause, .. } => cause,
            other => io::Error::other(other),
        })?;
        self.hasher.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
