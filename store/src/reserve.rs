//! Keeps room on the disk for making room: for an erasure's record, and for rewriting the largest pack.
//!
//! The room is allocated to the file `cache/reserve`. Writers do not commit unless it is there, so neither they nor any
//! other program can take the last of the disk.

use std::{
    fs::{File, TryLockError},
    io::{self, ErrorKind},
};

use crate::{
    Ledger, disk,
    error::{Error, IoContext},
    nofollow, platform,
    platform::RESERVE,
};

/// The reserve grows in steps of this size, and has one to spare for records.
const STEP: u64 = 256 << 10;
/// The reserve is left alone if the disk has this much more than twice its size free.
const PLENTY: u64 = 16 << 20;
/// A file is finished once it takes this share of the disk, so that the reserve can be small.
const FILES_ON_A_DISK: u64 = 16;

/// A writer's hold on the reserve.
#[derive(Default)]
pub(crate) struct Reserve(Option<File>);

/// The reserve, while it is given back to the disk. Dropping this takes as much of it again as there is room for.
#[derive(Debug)]
pub struct Room {
    file: File,
    len: u64,
}

fn open(ledger: &Ledger) -> Result<File, Error> {
    let path = ledger.cache()?.join(RESERVE);
    let file = nofollow::open_with(platform::private_file().read(true).write(true).create(true), &path);
    file.and_then(|file| platform::give_to_owner_of(ledger.root(), &file).map(|()| file)).doing("open", &path)
}

fn allocated(file: &File) -> io::Result<u64> {
    fs4::FileExt::allocated_size(file)
}

impl Reserve {
    /// Fails if the disk has no room for a reserve that is enough for a pack of `pack_len` bytes.
    pub fn keep(&mut self, ledger: &Ledger, pack_len: u64) -> Result<(), Error> {
        let needed = pack_len.next_multiple_of(STEP) + STEP;
        let file = match self.0.take().filter(|file| disk::is_at(file, &ledger.root().join("cache").join(RESERVE))) {
            Some(file) => self.0.insert(file),
            // A ledger whose cache cannot be used is still recorded to.
            None => match open(ledger) {
                Ok(file) => self.0.insert(file),
                Err(_) => return Ok(()),
            },
        };
        let grow = || match file.try_lock() {
            Ok(()) => platform::allocate(file, needed).and(file.unlock()),
            Err(TryLockError::WouldBlock) if fs4::available_space(ledger.root())? < 2 * needed => {
                Err(ErrorKind::StorageFull.into())
            }
            Err(_) => Ok(()),
        };
        match allocated(file).and_then(|len| if len < needed { grow() } else { Ok(()) }) {
            Err(full) if matches!(full.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                Err(full).doing("write to", ledger.root())
            }
            // Not every file system can allocate ahead.
            _ => Ok(()),
        }
    }
}

impl Ledger {
    /// Gives the reserve back to the disk, if the disk is short of space.
    pub fn make_room(&self) -> Option<Room> {
        let file = open(self).ok()?;
        let len = allocated(&file).ok()?;
        if fs4::available_space(self.root()).ok()? > 2 * len + PLENTY {
            return None;
        }
        file.lock_shared().and_then(|()| file.set_len(0)).ok()?;
        Some(Room { file, len })
    }

    /// Returns the size at which to finish a file on this ledger's disk, if that is less than `wanted`.
    pub fn file_limit(&self, wanted: u64) -> u64 {
        fs4::total_space(self.root())
            .ok()
            .filter(|total| *total > 0)
            .map_or(wanted, |total| wanted.min(total / FILES_ON_A_DISK))
    }

    /// Returns whether the disk could take the ledger twice more, and so has room for its index.
    pub fn has_room_for_index(&self) -> bool {
        let free = fs4::available_space(self.root()).unwrap_or(0);
        self.bytes_on_disk().is_ok_and(|(records, content)| free > 2 * (records + content) + PLENTY)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // The next commit tries again.
        let _ = platform::allocate(&self.file, self.len.max(1));
    }
}
