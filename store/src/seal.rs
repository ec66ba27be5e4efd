//! Compressing finished segments and packs.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use tapstone_core::Hasher;

use crate::{
    Clock, Ledger, PackName, Recovered,
    disk::{self, DiskFile},
    error::{Doing, Error},
    ledger::{Forms, Lock, Name, SegmentName},
    marker::Marker,
    pack::{self, BLOCK},
    recover::settle,
    source::Source,
    tail::{CATCH_UP_WINDOW, OPENING_WINDOW},
};

/// Reading one line or artifact costs one frame. A pack's frames are larger, so that a chat's resent history repeats
/// many times within each.
const SEGMENT_FRAME: u64 = 4 << 20;
const PACK_FRAME: u64 = 16 << 20;

/// How one kind of file is compressed.
struct Compression {
    frame_end: fn(&mut Source, u64) -> Result<u64, Error>,
    level: i32,
    repeats_far_apart: bool,
}

/// On lines full of hashes, level 1 is both smaller and twice as fast as level 3.
const SEGMENTS: Compression = Compression { frame_end: segment_frame_end, level: 1, repeats_far_apart: false };
const PACKS: Compression = Compression { frame_end: pack_frame_end, level: 3, repeats_far_apart: true };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sealed {
    pub files: u64,
    pub plain_bytes: u64,
    pub sealed_bytes: u64,
}

/// Seals every finished file, oldest first, unless `go_on` says to stop. Safe beside writers and readers.
pub fn seal(ledger: &Ledger, go_on: &dyn Fn() -> bool) -> Result<Sealed, Error> {
    let _one_sealer = Lock::exclusive(&ledger.root().join(PackName::FOLDER))?;
    let (mut segments, packs, marked) = {
        let _lock = ledger.lock()?;
        (ledger.list::<SegmentName>()?, ledger.list::<PackName>()?, Marker::list(ledger)?)
    };
    segments.pop_last();
    let mut sealer = Sealer { ledger, go_on, total: Sealed::default(), holds_lock: false };
    // Writers rely on this order: while their segment is plain, so is the one after it.
    let mut outcome = segments.iter().try_for_each(|(name, forms)| sealer.seal(*name, forms, &SEGMENTS));
    for (name, forms) in &packs {
        let has_successor = packs.contains_key(&PackName { number: name.number.saturating_add(1), ..*name });
        if has_successor || !marked.iter().any(|(run, _)| *run == name.run) {
            // One damaged pack must not keep the others plain. The first failure is reported at the end.
            let sealed = sealer.seal(*name, forms, &PACKS);
            outcome = outcome.and(sealed);
        }
    }
    outcome.map(|()| sealer.total)
}

/// Recovers dead runs, finishes the last segment, and seals all but the packs that live runs are filling.
pub fn compact(ledger: &Ledger) -> Result<(Sealed, Vec<Recovered>), Error> {
    let (_, recovered) = ledger.lock().and_then(|_lock| finish_segment(ledger))?;
    let sealed = seal(ledger, &|| true)?;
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
    let _one_sealer = Lock::exclusive(&ledger.root().join(PackName::FOLDER))?;
    let _lock = ledger.lock()?;
    let (tail, _) = settle(ledger, CATCH_UP_WINDOW, Clock::start())?;
    if tail.is_empty_segment() { disk::remove(&ledger.plain(SegmentName(tail.next_seq()))) } else { Ok(()) }
}

/// For a caller that holds both the sealer's lock and the ledger's.
pub(crate) fn seal_pack(ledger: &Ledger, name: PackName) -> Result<(), Error> {
    let mut sealer = Sealer { ledger, go_on: &|| true, total: Sealed::default(), holds_lock: true };
    sealer.seal(name, &Forms { plain: true, sealed: Vec::new() }, &PACKS)
}

struct Sealer<'a> {
    ledger: &'a Ledger,
    go_on: &'a dyn Fn() -> bool,
    total: Sealed,
    holds_lock: bool,
}

impl Sealer<'_> {
    fn seal<N: Name>(&mut self, name: N, forms: &Forms, compression: &Compression) -> Result<(), Error> {
        if !forms.plain || !(self.go_on)() {
            return Ok(());
        }
        let mut plain = Source::open_path(self.ledger.plain(name))?;
        let staged = self.ledger.staging_file("sealing")?;
        let path = staged.path.clone();
        let sealed = self.compress(&mut plain, staged, name, forms, compression);
        // A partial file must not hold on to space, least of all on a full disk.
        let _ = std::fs::remove_file(path);
        sealed
    }

    fn compress<N: Name>(
        &mut self,
        plain: &mut Source,
        staged: DiskFile,
        name: N,
        forms: &Forms,
        compression: &Compression,
    ) -> Result<(), Error> {
        let mut out = Output { file: &staged, hasher: Hasher::default() };
        let mut start = 0;
        while start < plain.len {
            let end = (compression.frame_end)(plain, start)?;
            plain.position = start;
            let whole = write_frame(&mut plain.take(end - start), &mut out, compression, self.go_on);
            if !whole.doing("seal", &plain.path)? {
                return Ok(());
            }
            start = end;
        }
        // The plain file is about to be deleted, so this copy is read back against each frame's checksum first.
        if decoded_length(&staged.path).doing("read back", &staged.path)? != plain.len {
            return Err(io::Error::other("it does not decompress to the original")).doing("read back", &staged.path);
        }
        let (target, sealed_bytes) = (self.ledger.sealed(name, out.hasher.id()), out.hasher.count());
        staged.sync()?;
        // Under the lock, a listing never misses a file that is changing its name.
        let _lock = (!self.holds_lock).then(|| self.ledger.lock()).transpose()?;
        forms.sealed.iter().try_for_each(|stale| disk::remove(stale))?;
        staged.publish(&target)?;
        disk::remove(&plain.path)?;
        self.total.files += 1;
        self.total.plain_bytes += plain.len;
        self.total.sealed_bytes += sealed_bytes;
        Ok(())
    }
}

/// Returns false if told to stop midway.
fn write_frame(
    from: &mut io::Take<&mut Source>,
    out: &mut Output<'_>,
    compression: &Compression,
    go_on: &dyn Fn() -> bool,
) -> io::Result<bool> {
    let mut encoder = zstd::Encoder::new(out, compression.level)?;
    encoder.set_pledged_src_size(Some(from.limit()))?;
    encoder.include_checksum(true)?;
    encoder.window_log(23)?;
    encoder.long_distance_matching(compression.repeats_far_apart)?;
    let mut buffer = vec![0; 64 << 10];
    while go_on() {
        match from.read(&mut buffer)? {
            0 => return encoder.finish().map(|_| true),
            count => encoder.write_all(&buffer[..count])?,
        }
    }
    Ok(false)
}

fn decoded_length(path: &Path) -> io::Result<u64> {
    io::copy(&mut zstd::Decoder::new(File::open(path)?)?, &mut io::sink())
}

fn segment_frame_end(source: &mut Source, start: u64) -> Result<u64, Error> {
    source.position = source.len.min(start + SEGMENT_FRAME);
    source.next_line(&mut Vec::new())?;
    Ok(source.position)
}

fn pack_frame_end(source: &mut Source, start: u64) -> Result<u64, Error> {
    let mut end = start;
    while end < start + PACK_FRAME {
        match source.bytes_at(end, BLOCK)?.first_chunk().and_then(pack::read_header) {
            Some((_, size)) if end + pack::footprint(size) <= source.len => end += pack::footprint(size),
            _ if source.bytes_at(end, 2 * pack::TRAILER.len() as u64)? == pack::TRAILER => return Ok(source.len),
            _ => {
                return Err(Error::damaged(&source.path, format!("byte {end} starts neither an artifact nor the end")));
            }
        }
    }
    Ok(end)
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
