//! Turns a store's copy back into a ledger's own files, and mends a damaged ledger from those.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader, Read},
    path::{Path, PathBuf},
};

use tapstone_core::{Hasher, Id, chain::Link, fork::diverge};

use crate::{
    Content, Ledger, PackName,
    create::ATTRIBUTES,
    disk::{self, DiskFile},
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::{FileForms, FileName, SegmentName, UNSTATED_FORMAT},
    locks::{CommitLock, RemovalLock, SealLock},
    marker::Marker,
    new_pack::NewPack,
    nofollow,
    pack::MemberKind,
    platform, random_tag,
};

/// Makes the plain file `source` from the first bytes of each of its `pieces`, and removes those. All are relative paths.
pub fn join_pieces(copy: &Ledger, source: &str, pieces: &[(String, u64)]) -> Result<(), Error> {
    let joined = copy.staging_file("joining")?;
    let mut len = 0;
    for (name, piece_len) in pieces {
        len = joined.copy_at(FileReader::open_path(copy.root().join(name))?.take(*piece_len), len)?;
    }
    joined.publish(&copy.root().join(source))?;
    pieces.iter().try_for_each(|(name, _)| disk::remove(&copy.root().join(name)))
}

/// Returns whether the file is there, and has the hash in its name if it has one.
fn has_its_hash(path: &Path) -> bool {
    let named = path.file_name().and_then(|name| name.to_str()?.split('.').find_map(Id::from_hex));
    let mut hasher = Hasher::default();
    let is_read = |file: File| named.is_none() || io::copy(&mut BufReader::new(file), &mut hasher).is_ok();
    nofollow::open(path).is_ok_and(is_read) && named.is_none_or(|named| named == hasher.id())
}

fn is_sound_segment(mut reader: FileReader) -> bool {
    let mut line = Vec::new();
    while reader.next_line(&mut line).is_ok_and(|has_more| has_more) {
        if Link::read(&line).is_err() {
            return false;
        }
    }
    true
}

/// Gives `ledger` each file of the verified `copy` that it has lost, and the sound bytes of each that is damaged or cut.
/// A missing object is added only if `adds_objects`, since an erasure may have taken it. Returns the relative paths of what was mended.
pub fn mend_from(ledger: &Ledger, copy: &Ledger, adds_objects: bool) -> Result<Vec<String>, Error> {
    let _locks = (RemovalLock::take(ledger)?, SealLock::take(ledger)?);
    let mut mender = Mender { ledger, copy, mended: Vec::new() };
    let own = ledger.list::<SegmentName>()?;
    let segments = copy.list::<SegmentName>()?;
    for name in segments.keys().filter(|name| own.contains_key(name)) {
        let [ours, theirs] = [ledger, copy].map(|it| FileReader::open(it, *name).map(BufReader::new));
        if diverge(ours?, theirs?) {
            return Err(Error::Forked(ledger.plain(*name)));
        }
    }
    let is_needed = |path: PathBuf| !has_its_hash(&path) && (adds_objects || path.exists());
    for (id, len) in copy.objects()?.into_iter().filter(|(id, _)| is_needed(ledger.object(*id))) {
        let file = nofollow::open(&copy.object(id)).doing("open", &copy.object(id))?.into();
        ledger.put_object(id, &Content::Region { file, offset: 0, len }, random_tag())?;
        mender.mended.push(format!("objects/sha256/{}", id.hex()));
    }
    let packs = ledger.list::<PackName>()?;
    let theirs = copy.list::<PackName>()?;
    let gathered = ledger.gathered_among(theirs.keys().filter(|name| !packs.contains_key(name)).copied().collect())?;
    let live = BTreeSet::from_iter(Marker::list(ledger)?.into_iter().filter(|(_, alive)| *alive).map(|(run, _)| run));
    for (name, forms) in theirs.iter().filter(|(name, _)| !gathered.contains(name)) {
        let is_open = live.contains(&name.run) && packs.keys().rfind(|it| it.run == name.run) == Some(name);
        let is_sound = |mut reader: FileReader| match is_open {
            true => reader.each_member(0, FileReader::check_member).is_ok() && !reader.has_damage,
            false => reader.check_members().is_ok(),
        };
        mender.mend(*name, packs.get(name), forms, is_sound)?;
    }
    for (name, forms) in &segments {
        let len = FileReader::open(copy, *name)?.len;
        mender.mend(*name, own.get(name), forms, |reader| reader.len >= len && is_sound_segment(reader))?;
    }
    let ends_as_the_copy = ledger.list::<SegmentName>()?.keys().next_back() == segments.keys().next_back();
    if ends_as_the_copy && live.is_empty() && mender.mended.iter().any(|path| path.starts_with("events/")) {
        // The copy's markers explain the runs that its records leave open.
        Marker::list(copy)?.into_iter().try_for_each(|(run, _)| Marker::open(ledger, run).map(drop))?;
    }
    mender.mend_small_files()?;
    ledger.clear_cache(&[])?;
    Ok(mender.mended)
}

struct Mender<'a> {
    ledger: &'a Ledger,
    copy: &'a Ledger,
    mended: Vec<String>,
}

impl Mender<'_> {
    fn mend<N: FileName>(
        &mut self,
        name: N,
        own: Option<&FileForms>,
        theirs: &FileForms,
        is_sound: impl FnOnce(FileReader) -> bool,
    ) -> Result<(), Error> {
        let path = own.map(|forms| forms.path(self.ledger, name));
        if path.clone().is_some_and(|path| has_its_hash(&path) && FileReader::open_path(path).is_ok_and(is_sound)) {
            return Ok(());
        }
        let source = theirs.path(self.copy, name);
        let target = self.ledger.root().join(source.strip_prefix(self.copy.root()).unwrap_or(&source));
        let sound = nofollow::open(&source).doing("open", &source)?;
        if theirs.plain && path.as_ref() == Some(&target) {
            // The file may have grown since it was pushed, and a run may still be writing to it.
            let file = DiskFile::open(target.clone())?;
            file.copy_at(sound, 0).and_then(|_| file.sync())?;
        } else {
            let staged = self.ledger.staging_file("mending")?;
            let len = staged.copy_at(sound, 0)?;
            if let Some(path) = path.filter(|_| theirs.plain) {
                staged.copy_at(FileReader::open_path(path)?.part(len, u64::MAX), len)?;
            }
            let _lock = CommitLock::take(self.ledger)?;
            staged.publish(&target)?;
            let others: Vec<PathBuf> = own.into_iter().flat_map(|forms| forms.paths(self.ledger, name)).collect();
            others.iter().filter(|other| **other != target).try_for_each(|other| disk::remove(other))?;
        }
        self.mended.push(platform::with_slashes(target.strip_prefix(self.ledger.root()).unwrap_or(&target)));
        Ok(())
    }

    fn mend_small_files(&mut self) -> Result<(), Error> {
        let mut write = |name: &str, text: &[u8]| {
            let file = DiskFile::open(self.ledger.root().join(name))?;
            self.mended.push(name.into());
            file.write_at(text, 0).and_then(|()| file.cut(text.len() as u64))
        };
        if self.ledger.format() == UNSTATED_FORMAT || self.ledger.format() < self.copy.format() {
            write("FORMAT", format!("{}\n", self.copy.format()).as_bytes())?;
        }
        if nofollow::read_start(&self.ledger.root().join(".gitattributes"), 64).is_ok_and(|text| text != ATTRIBUTES) {
            write(".gitattributes", ATTRIBUTES)?;
        }
        Ok(())
    }
}

/// Replaces each damaged pack that belongs to no run, and so was never pushed under its name, with its sound members
/// and the `copy`'s packs that it had replaced. Returns the relative paths of those packs.
pub fn drop_damage(ledger: &Ledger, copy: &Ledger) -> Result<Vec<String>, Error> {
    let _locks = (RemovalLock::take(ledger)?, SealLock::take(ledger)?);
    let theirs = copy.list::<PackName>()?;
    let mut dropped = Vec::new();
    let packs = ledger.list::<PackName>()?;
    for (name, forms) in packs.iter().filter(|(name, _)| name.number == 0 && !theirs.contains_key(name)) {
        let path = forms.path(ledger, *name);
        let mut reader = FileReader::open_path(path.clone())?;
        if has_its_hash(&path) && reader.check_members().is_ok() {
            continue;
        }
        let mut sound = std::collections::HashSet::new();
        reader.each_member(0, |reader, member| {
            sound.extend(reader.verified_content_of(member).ok().map(|_| member.header.id));
            Ok(())
        })?;
        let mut new = NewPack::start(ledger)?;
        new.add_from(&mut reader, |header| sound.contains(&header.id) && header.kind != MemberKind::Merged)?;
        new.publish(BTreeSet::new())?;
        CommitLock::take(ledger)
            .and_then(|_lock| forms.paths(ledger, *name).try_for_each(|path| disk::remove(&path)))?;
        dropped.push(platform::with_slashes(path.strip_prefix(ledger.root()).unwrap_or(&path)));
    }
    Ok(dropped)
}
