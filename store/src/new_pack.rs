//! Writes a sealed pack that belongs to no run, from the members of other packs.

use std::{collections::BTreeSet, io::Read, path::PathBuf};

use tapstone_core::Hasher;

use crate::{
    Ledger, PackName,
    compress::{Compression, FRAME},
    disk::DiskFile,
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::GATHERED,
    pack::{self, Header, MemberKind, PackMember},
    random_tag,
};

const STAGING_NAME: &str = "packing";

/// The caller must hold the lock for sealing. Dropping an unpublished pack deletes it, which matters on a full disk.
pub(crate) struct NewPack<'a> {
    ledger: &'a Ledger,
    file: DiskFile,
    hasher: Hasher,
    /// The members of the next frame.
    frame: Vec<u8>,
    /// The packs that the source packs had replaced in their turn.
    replaced: BTreeSet<PackName>,
}

impl<'a> NewPack<'a> {
    pub fn start(ledger: &'a Ledger) -> Result<Self, Error> {
        let file = ledger.staging_file(STAGING_NAME)?;
        Ok(Self { ledger, file, hasher: Hasher::default(), frame: Vec::new(), replaced: BTreeSet::new() })
    }

    /// Adds the members of `source` that `stays` accepts. A frame that loses nothing is copied as it is.
    pub fn add_from(&mut self, source: &mut FileReader, mut stays: impl FnMut(Header) -> bool) -> Result<(), Error> {
        let mut offset = 0;
        while offset < source.len {
            let frame = source.frame_at(offset).filter(|frame| frame.plain_start == offset);
            let until = frame.map_or(offset + FRAME, |frame| frame.plain_start + frame.plain_len);
            let start = offset;
            let mut members = Vec::new();
            while offset < until
                && let Some(member) = source.next_member(offset)?
            {
                members.push((member, stays(member.header)));
                offset = member.end();
            }
            let is_whole = !source.has_damage
                && members.iter().all(|(member, stays)| *stays && member.header.kind != MemberKind::Merged);
            match frame.filter(|frame| is_whole && offset == until && frame.plain_len >= FRAME / 2) {
                Some(frame) => self.end_frame().and_then(|()| self.write(&source.compressed(frame)?))?,
                None => {
                    members.iter().filter(|(_, stays)| *stays).try_for_each(|(member, _)| self.add(source, *member))?
                }
            }
            if offset == start {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, source: &mut FileReader, member: PackMember) -> Result<(), Error> {
        if member.header.kind == MemberKind::Merged {
            let list = source.content_of(member)?;
            source.has_damage |= !member.header.fits(&list);
            self.replaced.extend(pack::names_in(&list));
            return Ok(());
        }
        let copied = source.part(member.offset, member.header.footprint()).read_to_end(&mut self.frame);
        copied.doing("read", &source.path)?;
        if self.frame.len() as u64 >= FRAME { self.end_frame() } else { Ok(()) }
    }

    fn end_frame(&mut self) -> Result<(), Error> {
        if self.frame.is_empty() {
            return Ok(());
        }
        let mut compressed = Vec::new();
        let len = self.frame.len() as u64;
        Compression::PACKS
            .write_frame(&mut &self.frame[..], len, &mut compressed, &|| true)
            .doing("seal", &self.file.path)?;
        self.frame.clear();
        self.write(&compressed)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_at(bytes, self.hasher.count())?;
        self.hasher.update(bytes);
        Ok(())
    }

    /// Makes the pack stand in for none of the packs that its sources had replaced.
    pub fn disown(&mut self) {
        self.replaced.clear();
    }

    /// Durably adds the pack to the ledger, as one that stands in for `sources`. Returns its path and length.
    pub fn publish(mut self, mut sources: BTreeSet<PackName>) -> Result<(PathBuf, u64), Error> {
        sources.append(&mut self.replaced);
        let list: String = sources.iter().map(|name| format!("{name}\n")).collect();
        pack::close_as_gathered(&mut self.frame, &list);
        self.end_frame()?;
        self.ledger.require_same()?;
        let name = PackName { run: random_tag(), number: GATHERED };
        let path = self.ledger.sealed(name, self.hasher.id());
        self.file.publish(&path).map(|()| (path, self.hasher.count()))
    }
}

impl Drop for NewPack<'_> {
    fn drop(&mut self) {
        self.ledger.remove_staging_file(STAGING_NAME);
    }
}
