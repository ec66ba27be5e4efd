//! A run's marker file, `runs/<run>`, which is locked while the run lives. It holds hints for recovery, never evidence.

use std::{fs, path::Path};

use tapstone_core::{Artifact, Id, Retention, Tag};
use tapstone_verify::platform::{Access, open_lock, remove_lock};

use crate::{
    Ledger,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    locks::Lock,
    nofollow,
};

const HINT_BYTES: usize = 16 + 1 + 16 + 1 + 8 + 1 + 16 + 1;
/// Room for the hint, and for the notes of a thousand interrupted recoveries.
const MAX_MARKER_BYTES: u64 = 256 << 10;
/// A live run's marker is longer than this only while it holds an erasure notice that the run has not yet seen.
const LEN_WITHOUT_NOTICE: u64 = HINT_BYTES as u64;

pub(crate) struct Marker {
    file: DiskFile,
    lock: Option<Lock>,
}

/// Where recovery may start reading. The hint is never synced: a stale or missing one only makes recovery read more.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hint {
    /// No open exchange has a line before this one, and the run's last watermark is not before it.
    pub floor: u64,
    /// The floor holds once the chain has this many records. A backup may have a newer marker than chain.
    pub records: u64,
    /// The number of the pack that is durable up to `pack_len`.
    pub pack: u32,
    pub pack_len: u64,
}

impl Marker {
    pub fn open(ledger: &Ledger, run: Tag) -> Result<Self, Error> {
        DiskFile::open(ledger.root().join(format!("runs/{run}"))).map(|file| Self { file, lock: None })
    }

    /// Creates and locks the marker. The ledger must be locked, so that nobody sees the marker while it is unlocked.
    pub fn create(ledger: &Ledger, run: Tag, hint: Hint) -> Result<Self, Error> {
        let mut marker = Self::open(ledger, run)?;
        marker.lock = Some(Lock::exclusive(&ledger.root().join("runs"), &run.to_string())?);
        marker.set_hint(hint)?;

        disk::sync_parent(&marker.file.path)?;
        Ok(marker)
    }

    /// Returns every run that has a marker, and whether the run is alive.
    pub fn list(ledger: &Ledger) -> Result<Vec<(Tag, bool)>, Error> {
        let probe = |name: String| {
            let run = name.parse().ok()?;
            let file = open_lock(&ledger.root().join("runs"), &name, Access::Read);
            // A marker that cannot be probed counts as live: recovering a live run would corrupt it.
            let dead = file.is_ok_and(|file| file.is_none_or(|file| file.try_lock_shared().is_ok()));
            Some((run, !dead))
        };
        Ok(ledger.names_in("runs")?.into_iter().filter_map(probe).collect())
    }

    /// Returns a dead run's marker, its hint, and the torn bytes that an interrupted recovery had already saved.
    pub fn reopen(ledger: &Ledger, run: Tag) -> Result<(Self, Hint, Vec<Artifact>), Error> {
        let marker = Self::open(ledger, run)?;
        let bytes = nofollow::read_start(&marker.file.path, MAX_MARKER_BYTES).doing("read", &marker.file.path)?;
        let hint = &bytes[..HINT_BYTES.min(bytes.len())];
        let read_hint = || {
            let mut numbers = str::from_utf8(hint).ok()?.strip_suffix('\n')?.split(' ');
            let mut next = || numbers.next()?.parse::<u64>().ok();
            Some(Hint { floor: next()?, records: next()?, pack: next()?.try_into().ok()?, pack_len: next()? })
        };
        let read_note = |line: &str| {
            let id: Id = line.parse().ok()?;
            Some(Artifact::new(id, fs::metadata(ledger.object(id)).ok()?.len(), Retention::Content))
        };
        let torn = String::from_utf8_lossy(&bytes).lines().filter_map(read_note).collect();
        Ok((marker, read_hint().unwrap_or_default(), torn))
    }

    pub fn set_hint(&self, hint: Hint) -> Result<(), Error> {
        let Hint { floor, records, pack, pack_len } = hint;
        self.file.write_at(format!("{floor:016} {records:016} {pack:08} {pack_len:016}\n").as_bytes(), 0)
    }

    pub fn require_in_place(&self) -> Result<(), Error> {
        if self.file.is_in_place() { Ok(()) } else { Err(Error::lost(&self.file.path, "start tapstone again")) }
    }

    /// Tells a live run that its packs are about to be rewritten, and clears the pack from its hint. The ledger must be
    /// locked, as it is when the run checks for the notice.
    pub fn announce_erasure(&self) -> Result<(), Error> {
        const NO_PACK: &[u8] = b"00000000 0000000000000000\n";
        self.file.write_at(NO_PACK, (HINT_BYTES - NO_PACK.len()) as u64)?;
        self.file.write_at(b"\n", LEN_WITHOUT_NOTICE)?;
        self.file.sync()
    }

    pub fn has_erasure_notice(&self) -> Result<bool, Error> {
        Ok(self.file.size()? > LEN_WITHOUT_NOTICE)
    }

    pub fn clear_erasure_notice(&self) -> Result<(), Error> {
        self.file.cut(LEN_WITHOUT_NOTICE)
    }

    /// Durably notes where torn bytes went, before they are cut from their file.
    pub fn note_torn(&self, id: Id) -> Result<(), Error> {
        self.file.write_at(format!("\n{id}\n").as_bytes(), self.file.size()?.max(HINT_BYTES as u64))?;
        self.file.sync()
    }

    pub fn remove(&self) -> Result<(), Error> {
        let path = &self.file.path;
        disk::remove(path)?;
        remove_lock(path.parent().unwrap_or(Path::new("")), &path.file_name().unwrap_or_default().to_string_lossy());
        Ok(())
    }
}
