//! Packs: ustar files whose members are artifacts.

use std::collections::HashSet;

use tapstone_core::{Id, Tag};

use crate::{
    Content, Ledger, PackName,
    disk::{self, DiskFile},
    error::Error,
};

pub(crate) const BLOCK: u64 = 512;
pub(crate) const TRAILER: [u8; 1024] = [0; 1024];
/// Larger artifacts are files of their own.
pub(crate) const MAX_MEMBER: u64 = if cfg!(test) { 8 << 10 } else { 8 << 20 };
/// Between this many and twice as many recent artifacts are remembered, so as not to store them again.
const REMEMBERED: usize = 14_000;
const WRITE_AT_ONCE: usize = 1 << 20;

pub(crate) fn header(id: Id, size: u64) -> [u8; BLOCK as usize] {
    fn octal(field: &mut [u8], value: u64) {
        field.iter_mut().rev().enumerate().for_each(|(n, digit)| *digit = b'0' + (value >> (3 * n) & 7) as u8);
    }
    let mut block = [0; BLOCK as usize];
    block[..7].copy_from_slice(b"sha256/");
    block[7..71].copy_from_slice(const_hex::Buffer::<32>::new().format(&id.0).as_bytes());
    block[100..157].copy_from_slice(b"0000600\x000000000\x000000000\x0000000000000\x0000000000000\0        0");
    block[257..265].copy_from_slice(b"ustar\x0000");
    octal(&mut block[124..135], size);
    let checksum = block[..265].iter().map(|&byte| u32::from(byte)).sum::<u32>();
    octal(&mut block[148..155], checksum.into());
    block[155] = 0;
    block
}

/// The member that `block` announces, if it is exactly a header of ours.
pub(crate) fn read_header(block: &[u8; BLOCK as usize]) -> Option<(Id, u64)> {
    let id = Id::from_hex(str::from_utf8(&block[7..71]).ok()?)?;
    let size = u64::from_str_radix(str::from_utf8(&block[124..135]).ok()?, 8).ok()?;
    (header(id, size) == *block).then_some((id, size))
}

/// The bytes that a member takes up, header and padding included.
pub(crate) fn footprint(size: u64) -> u64 {
    BLOCK + size.next_multiple_of(BLOCK)
}

/// Stores one run's artifacts.
pub(crate) struct PackWriter {
    ledger: Ledger,
    pub name: PackName,
    file: Option<DiskFile>,
    /// How much of the current pack is durable.
    pub len: u64,
    /// There may be bytes past `len`.
    dirty: bool,
    /// Durable artifacts: the recent ones, and the generation before.
    stored: [HashSet<Id>; 2],
    buffer: Vec<u8>,
}

impl PackWriter {
    pub fn new(ledger: Ledger, run: Tag) -> Self {
        let name = PackName { run, number: 0 };
        Self { ledger, name, file: None, len: 0, dirty: false, stored: Default::default(), buffer: Vec::new() }
    }

    /// Once this returns `Ok`, all of `contents` survive a power cut. After an error it can be called again.
    pub fn store<'a>(&mut self, contents: impl Iterator<Item = &'a (Id, Content)>) -> Result<(), Error> {
        self.roll_back()?;
        let (mut seen, mut end) = (HashSet::new(), self.len);
        self.buffer.clear();
        for (id, content) in contents {
            if self.stored[0].contains(id) || !seen.insert(*id) || self.stored[1].contains(id) {
                continue;
            }
            if content.size() > MAX_MEMBER {
                self.ledger.put_object(*id, content, self.name.run)?;
                continue;
            }
            self.buffer.extend_from_slice(&header(*id, content.size()));
            match content {
                Content::Memory(bytes) => self.buffer.extend_from_slice(bytes),
                Content::Spooled { .. } => {
                    end = self.write_buffer(end)?;
                    end = self.open()?.copy_at(content.reader(), end)?;
                }
            }
            self.buffer.resize(self.buffer.len() + (content.size().wrapping_neg() % BLOCK) as usize, 0);
            if self.buffer.len() >= WRITE_AT_ONCE {
                end = self.write_buffer(end)?;
            }
        }
        end = self.write_buffer(end)?;
        if self.dirty {
            let is_new = self.len == 0;
            let file = self.open()?;
            file.sync()?;
            if is_new {
                disk::sync_parent(&file.path)?;
            }
            (self.len, self.dirty) = (end, false);
        }
        if self.stored[0].len() + seen.len() > REMEMBERED {
            self.stored.swap(0, 1);
            self.stored[0].clear();
        }
        self.stored[0].extend(seen);
        Ok(())
    }

    fn write_buffer(&mut self, at: u64) -> Result<u64, Error> {
        let buffer = std::mem::take(&mut self.buffer);
        if !buffer.is_empty() {
            self.open()?.write_at(&buffer, at)?;
        }
        let end = at + buffer.len() as u64;
        self.buffer = buffer;
        self.buffer.clear();
        Ok(end)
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
        self.dirty = false;
        Ok(())
    }

    /// Ends the current pack and starts the next at once, since a live run's pack is sealed only when it has a successor.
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
        (self.file, self.len, self.dirty) = (None, 0, false);
        Ok(())
    }
}
