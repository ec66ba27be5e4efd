//! Compressing finished segments and packs.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::Path,
};

use tapstone_core::{Hasher, Id};

use crate::{
    Clock, Ledger, PackName, Recovered,
    compress::Compression,
    disk::{self, DiskFile},
    error::{Doing, Error},
    gather::{ENOUGH_PACKS, gather},
    ledger::{Forms, Name, SegmentName},
    marker::Marker,
    recover::settle,
    source::Source,
    tail::{CATCH_UP_WINDOW, OPENING_WINDOW},
};

/// A finished run's last pack waits for company if it is smaller than this.
const WORTH_SEALING_ALONE: u64 = 1 << 20;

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
    pub forms: Forms,
    /// Its run has none after it.
    pub is_last: bool,
}

pub(crate) fn finished_packs(ledger: &Ledger) -> Result<Vec<FinishedPack>, Error> {
    let lock = ledger.lock()?;
    let (packs, marked) = (ledger.list::<PackName>()?, Marker::list(ledger)?);
    drop(lock);
    let marked: HashSet<_> = marked.into_iter().map(|(run, _)| run).collect();
    let (mut packs, mut finished) = (packs.into_iter().peekable(), Vec::new());
    while let Some((name, forms)) = packs.next() {
        let is_last = packs.peek().is_none_or(|(next, _)| next.run != name.run);
        if !is_last || !marked.contains(&name.run) {
            finished.push(FinishedPack { name, forms, is_last });
        }
    }
    Ok(finished)
}

/// Seals every finished file, oldest first, unless `go_on` says to stop. Safe beside writers and readers.
pub fn seal(ledger: &Ledger, go_on: &dyn Fn() -> bool) -> Result<Sealed, Error> {
    let _one_sealer = ledger.lock_for_sealing()?;
    Sealer::new(ledger, go_on).seal_all(&finished_packs(ledger)?)
}

/// What a run does beside its work: it gathers small packs once there are enough, and seals what is worth it.
///
/// `file_limit` is the run's own. Returns false if another process was in the way, so that work is left.
pub fn tidy(ledger: &Ledger, file_limit: u64, go_on: &dyn Fn() -> bool) -> Result<bool, Error> {
    let Some(_one_sealer) = ledger.try_lock_for_sealing()? else { return Ok(false) };
    let gathered = gather(ledger, file_limit / 4, go_on);
    let mut packs = finished_packs(ledger)?;
    packs.retain(|pack| pack.forms.plain);
    let is_large = |name| ledger.plain(name).metadata().is_ok_and(|file| file.len() >= WORTH_SEALING_ALONE);
    if packs.len() < ENOUGH_PACKS {
        packs.retain(|pack| !pack.is_last || is_large(pack.name));
    }
    Sealer::new(ledger, go_on).seal_all(&packs).and(gathered).map(|gathered| !gathered.was_held_off)
}

/// Recovers dead runs, finishes the last segment, and seals all but the packs that live runs are filling.
pub fn compact(ledger: &Ledger) -> Result<(Sealed, Vec<Recovered>), Error> {
    let (_, recovered) = ledger.lock().and_then(|_lock| finish_segment(ledger))?;
    let mut sealed = ledger.lock_for_sealing().and_then(|_one_sealer| gather(ledger, 0, &|| true))?.sealed;
    sealed.add(seal(ledger, &|| true)?);
    drop_empty_segment(ledger).map(|()| (sealed, recovered))
}

/// Returns the `seq` that the next segment starts at. The ledger must be locked.
pub(crate) fn finish_segment(ledger: &Ledger) -> Result<(u64, Vec<Recovered>), Error> {
    let (mut tail, recovered) = settle(ledger, OPENING_WINDOW, Clock::start())?;
    if tail.head.is_some() && !tail.is_empty_segment() {
        tail.start_segment(ledger)?;
    }
    Ok((tail.next_seq(), recovered))
}

pub(crate) fn drop_empty_segment(ledger: &Ledger) -> Result<(), Error> {
    let _one_sealer = ledger.lock_for_sealing()?;
    let _lock = ledger.lock()?;
    let (tail, _) = settle(ledger, CATCH_UP_WINDOW, Clock::start())?;
    if tail.is_empty_segment() { disk::remove(&ledger.plain(SegmentName(tail.next_seq()))) } else { Ok(()) }
}

/// Whoever uses one must hold the lock for sealing.
pub(crate) struct Sealer<'a> {
    ledger: &'a Ledger,
    go_on: &'a dyn Fn() -> bool,
    total: Sealed,
}

/// A sealed form that has no name in the ledger yet. Dropping it frees its space, which a full disk needs most.
pub(crate) struct Compressed<'a> {
    ledger: &'a Ledger,
    hash: Id,
    staged: Option<DiskFile>,
}

impl<'a> Sealer<'a> {
    pub fn new(ledger: &'a Ledger, go_on: &'a dyn Fn() -> bool) -> Self {
        Self { ledger, go_on, total: Sealed::default() }
    }

    /// Seals the finished segments, and these packs.
    fn seal_all(mut self, packs: &[FinishedPack]) -> Result<Sealed, Error> {
        let mut segments = self.ledger.lock().and_then(|_lock| self.ledger.list::<SegmentName>())?;
        segments.pop_last();
        // Writers rely on this order: while their segment is plain, so is the one after it.
        let mut outcome = segments.iter().try_for_each(|(name, forms)| self.seal(*name, forms, &Compression::SEGMENTS));
        for pack in packs {
            // One damaged pack must not keep the others plain. The first failure is reported at the end.
            outcome = outcome.and(self.seal_pack(pack.name, &pack.forms));
        }
        outcome.map(|()| self.total)
    }

    pub fn seal_pack(&mut self, name: PackName, forms: &Forms) -> Result<(), Error> {
        self.seal(name, forms, &Compression::packs_of(self.ledger))
    }

    pub fn compress_pack(&self, plain: &mut Source) -> Result<Option<Compressed<'a>>, Error> {
        self.compress(plain, &Compression::packs_of(self.ledger))
    }

    fn seal<N: Name>(&mut self, name: N, forms: &Forms, compression: &Compression) -> Result<(), Error> {
        if !forms.plain || !(self.go_on)() {
            return Ok(());
        }
        let mut plain = Source::open_path(self.ledger.plain(name))?;
        let Some(compressed) = self.compress(&mut plain, compression)? else { return Ok(()) };
        forms.sealed.iter().try_for_each(|stale| disk::remove(stale))?;
        let sealed_bytes = compressed.publish(name)?;
        // Under the lock, a listing never misses both forms. Commits wait for no more than this one quick call:
        // the file is still open, so its blocks are freed later.
        self.ledger.lock().and_then(|_lock| disk::unlink(&plain.path))?;
        disk::sync_parent(&plain.path)?;
        self.total.add(Sealed { files: 1, plain_bytes: plain.len, sealed_bytes });
        Ok(())
    }

    /// `None` if told to stop midway.
    fn compress(&self, plain: &mut Source, compression: &Compression) -> Result<Option<Compressed<'a>>, Error> {
        let mut compressed = Compressed { ledger: self.ledger, hash: Id::of(b""), staged: None };
        let staged = self.ledger.staging_file("sealing")?;
        let mut out = Output { file: &staged, hasher: Hasher::default() };
        if !compression.write(plain, 0, &mut out, self.go_on)? {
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
    /// Durably makes it the sealed form of `name`, and returns its length.
    pub fn publish<N: Name>(mut self, name: N) -> Result<u64, Error> {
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

fn decoded_length(path: &Path) -> io::Result<u64> {
    io::copy(&mut zstd::Decoder::new(File::open(path)?)?, &mut io::sink())
}

/// Appends to a file and hashes what it appends.
struct Output<'a> {
    file: &'a DiskFile,
    hasher: Hasher,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.hasher.count()).map_err(io::Error::other)?;
        self.hasher.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
