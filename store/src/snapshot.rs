//! Reading a ledger while others may be writing and sealing it.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    io::{self, Read, Seek},
    path::PathBuf,
    time::SystemTime,
};

use tapstone_core::{Hasher, Id, Tag};
use tapstone_verify::platform::identity_at;

use crate::{
    Ledger, PackName,
    content_cache::ContentCache,
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::{FileForms, FileName, SegmentName},
    locks::NoCommitLock,
    marker::Marker,
    nofollow,
    pack::MemberKind,
    random_tag,
};

/// The most files kept open. Each may hold two decoded frames.
const MAX_OPEN_READERS: usize = 4;
/// The most decoded bytes that the idle readers may hold together.
const MAX_IDLE_BYTES: usize = 96 << 20;
/// Each turn of a conversation resends its history, and so needs the same chunks, which lie in many frames.
const CACHED_CHUNK_BYTES: usize = 80 << 20;
/// A head that many exchanges share is stored once, in a frame far behind the one that is being read.
const CACHED_SMALL_ARTIFACT_BYTES: usize = 8 << 20;

/// Where a line starts. Sealing does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The `seq` of the segment's first line.
    pub segment: u64,
    pub offset: u64,
}

/// Where a member's header starts. Sealing does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub pack: PackName,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: Id,
    pub len: u64,
    pub offset: u64,
}

/// What one reading of a pack found.
#[derive(Clone, Debug, Default)]
pub struct PackMembers {
    pub members: Vec<Member>,
    /// The offset to resume at, which is `None` for a closed pack.
    pub goes_on_at: Option<u64>,
    /// Some member is a chunk or a recipe.
    pub has_chunks: bool,
}

/// The lines that were committed at one moment, and at least the artifacts that they refer to.
pub struct Snapshot {
    ledger: Ledger,
    pub(crate) segments: BTreeMap<SegmentName, FileForms>,
    /// The length of the last segment, if it is plain.
    pub(crate) end: Option<u64>,
    packs: BTreeMap<PackName, FileForms>,
    marked: Vec<(Tag, bool)>,
    /// The open files by segment or pack name, most recently used first.
    readers: VecDeque<(String, FileReader)>,
    has_lost_a_pack: bool,
    /// Tells one listing from another.
    generation: Tag,
    pub(crate) chunk_cache: ContentCache,
    pub(crate) small_artifacts: ContentCache,
}

impl Snapshot {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        let _lock = NoCommitLock::take_briefly(ledger);
        Self::take_while_locked(ledger)
    }

    /// Takes a snapshot. The caller must hold the lock that keeps other processes from committing.
    pub(crate) fn take_while_locked(ledger: &Ledger) -> Result<Self, Error> {
        let segments = ledger.list::<SegmentName>()?;
        let last = segments.keys().next_back().map(|&last| ledger.plain(last));
        let end = match last.map(|path| nofollow::open(&path).and_then(|file| file.metadata()).doing("open", &path)) {
            Some(Err(error)) if error.is_not_found() => None,
            found => found.transpose()?.map(|file| file.len()),
        };
        let packs = ledger.list()?;
        let marked = Marker::list(ledger)?;
        Ok(Self { segments, end, packs, marked, ..Self::empty(ledger) })
    }

    fn empty(ledger: &Ledger) -> Self {
        Self {
            ledger: ledger.clone(),
            segments: BTreeMap::new(),
            end: None,
            packs: BTreeMap::new(),
            marked: Vec::new(),
            generation: random_tag(),
            readers: VecDeque::new(),
            has_lost_a_pack: false,
            chunk_cache: ContentCache::new(CACHED_CHUNK_BYTES),
            small_artifacts: ContentCache::new(CACHED_SMALL_ARTIFACT_BYTES),
        }
    }

    /// Keeps few chunks in memory, for a reader that runs beside a recorder and is in no hurry.
    pub fn save_memory(&mut self) {
        self.chunk_cache = ContentCache::new(CACHED_CHUNK_BYTES / 16);
    }

    /// Returns a snapshot of the same moment, for another thread.
    pub fn fork(&self) -> Self {
        let mut fork = Self::empty(&self.ledger);
        fork.see_as(self);
        fork
    }

    /// Moves to the moment of `other`, and keeps the content that is cached.
    pub fn see_as(&mut self, other: &Self) {
        if self.generation != other.generation {
            self.generation = other.generation;
            self.segments = other.segments.clone();
            self.end = other.end;
            self.marked = other.marked.clone();
            self.see_packs(other.packs.clone());
        }
    }

    /// Lists the packs again. They have at least the content of this snapshot's lines, unless it was erased since.
    pub fn refresh_packs(&mut self) -> Result<(), Error> {
        let _lock = NoCommitLock::take_briefly(&self.ledger);
        self.generation = random_tag();
        self.ledger.list().map(|packs| self.see_packs(packs))
    }

    fn see_packs(&mut self, packs: BTreeMap<PackName, FileForms>) {
        self.packs = packs;
        self.readers.clear();
        self.has_lost_a_pack = false;
    }

    /// Returns a text that changes whenever another file takes the pack's place.
    pub fn version_of(&self, pack: PackName) -> String {
        match self.packs.get(&pack).and_then(FileForms::only_sealed) {
            Some(sealed) => sealed.file_name().unwrap_or_default().to_string_lossy().into(),
            None => identity_at(&self.ledger.plain(pack)).map_or(String::new(), |(_, file)| file.to_string()),
        }
    }

    pub fn modified(&self, pack: PackName) -> Option<SystemTime> {
        self.packs.get(&pack)?.path(&self.ledger, pack).metadata().ok()?.modified().ok()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Returns the `seq` at which the last segment starts, which is a cheap measure of the ledger's length.
    pub fn last_segment(&self) -> u64 {
        self.segments.keys().next_back().map_or(0, |name| name.0)
    }

    pub fn count_segments_up_to(&self, seq: u64) -> usize {
        self.segments.range(..=SegmentName(seq)).count()
    }

    /// Returns the first `seq` of the segment that should hold record `seq`.
    pub fn segment_of(&self, seq: u64) -> u64 {
        self.segments.range(..=SegmentName(seq)).next_back().map_or(0, |(name, _)| name.0)
    }

    /// Returns the runs that have neither stopped cleanly nor been recovered, and whether each is alive.
    pub fn unsettled_runs(&self) -> &[(Tag, bool)] {
        &self.marked
    }

    pub fn packs(&self) -> Vec<PackName> {
        self.packs.keys().copied().collect()
    }

    fn reader<N: FileName>(&mut self, name: N, sealed: Option<PathBuf>) -> Result<&mut FileReader, Error> {
        let key = name.to_string();
        let known = self.readers.iter().position(|(other, _)| *other == key).and_then(|at| self.readers.remove(at));
        let reader = match (known, sealed) {
            (Some((_, reader)), _) => reader,
            (None, Some(sealed)) => FileReader::open_path(sealed)?,
            (None, None) => FileReader::open(&self.ledger, name)?,
        };
        self.readers.truncate(MAX_OPEN_READERS - 1);
        while self.readers.iter().map(|(_, idle)| idle.held_bytes()).sum::<usize>() > MAX_IDLE_BYTES {
            self.readers.pop_back();
        }
        self.readers.push_front((key, reader));
        Ok(&mut self.readers[0].1)
    }

    pub(crate) fn segment(&mut self, name: SegmentName) -> Result<&mut FileReader, Error> {
        let end = self.end.filter(|_| self.segments.keys().next_back() == Some(&name));
        let reader = self.reader(name, self.segments.get(&name).and_then(FileForms::only_sealed))?;
        reader.len = reader.len.min(end.unwrap_or(u64::MAX));
        Ok(reader)
    }

    pub(crate) fn pack(&mut self, name: PackName) -> Result<&mut FileReader, Error> {
        let Some(forms) = self.packs.get(&name) else {
            return Err(io::Error::from(io::ErrorKind::NotFound)).doing("open", &self.ledger.plain(name));
        };
        if let Err(error) = self.reader(name, forms.only_sealed()) {
            self.has_lost_a_pack |= error.is_not_found();
            return Err(error);
        }
        Ok(&mut self.readers[0].1)
    }

    /// Returns whether a listed pack has since been gathered or rewritten. A new snapshot finds its content.
    pub fn is_outdated(&self) -> bool {
        self.has_lost_a_pack
    }

    pub fn line_at(&mut self, position: Position) -> Result<Vec<u8>, Error> {
        let reader = self.segment(SegmentName(position.segment))?;
        let mut line = Vec::new();
        reader.position = position.offset;
        reader.next_line(&mut line)?;
        Ok(line)
    }

    /// Returns the artifacts of `pack` from `offset` on.
    pub fn members(&mut self, pack: PackName, offset: u64) -> Result<PackMembers, Error> {
        members_from(self.pack(pack)?, offset, &[MemberKind::Block, MemberKind::Artifact, MemberKind::Recipe])
    }

    /// Works as [`Self::members`], with the chunks that [`Self::open_member`] will ask for.
    pub fn members_and_chunks(&mut self, pack: PackName, offset: u64) -> Result<PackMembers, Error> {
        members_from(
            self.pack(pack)?,
            offset,
            &[MemberKind::Block, MemberKind::Artifact, MemberKind::Recipe, MemberKind::Chunk],
        )
    }

    /// Opens the sealed packs that a plain one supersedes.
    pub(crate) fn superseded_packs(&self) -> Result<Vec<FileReader>, Error> {
        let paths = self.packs.values().filter(|forms| forms.plain).flat_map(|forms| &forms.sealed);
        let opened = paths.map(|path| FileReader::open_path(path.clone()));
        opened.filter(|reader| !reader.as_ref().is_err_and(Error::is_not_found)).collect()
    }

    /// Returns the id of the member whose header starts at `at`, if there is one.
    pub fn member_at(&mut self, at: Location) -> Result<Option<Id>, Error> {
        Ok(self.pack(at.pack)?.member_at(at.offset)?.map(|member| member.header.id))
    }

    /// Fails unless each member of `pack` has the hash in its name, or is a well-formed recipe.
    pub fn check_members(&mut self, pack: PackName) -> Result<(), Error> {
        self.pack(pack)?.check_members()
    }

    /// Returns the id and length of each artifact that is a file of its own.
    pub fn objects(&self) -> Result<Vec<(Id, u64)>, Error> {
        self.ledger.objects()
    }

    pub fn has_object(&self, id: Id) -> bool {
        self.ledger.object(id).symlink_metadata().is_ok()
    }

    /// Opens an artifact that is a file of its own, after checking its hash.
    pub fn open_object(&self, id: Id) -> Result<Option<File>, Error> {
        let path = self.ledger.object(id);
        let mut file = match nofollow::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.doing("open", &path)?,
        };
        let mut hasher = Hasher::default();
        io::copy(&mut io::BufReader::with_capacity(256 << 10, file.by_ref()), &mut hasher).doing("read", &path)?;
        file.rewind().doing("read", &path)?;
        if hasher.id() == id { Ok(Some(file)) } else { Err(Error::Altered(id)) }
    }
}

pub(crate) fn members_from(reader: &mut FileReader, offset: u64, kinds: &[MemberKind]) -> Result<PackMembers, Error> {
    let mut members = Vec::new();
    let mut has_chunks = false;
    let end = reader.each_member(offset, |reader, member| {
        has_chunks |= matches!(member.header.kind, MemberKind::Chunk | MemberKind::Recipe);
        if kinds.contains(&member.header.kind) {
            members.push(Member { id: member.header.id, len: reader.artifact_len(member)?, offset: member.offset });
        }
        Ok(())
    })?;
    Ok(PackMembers { members, goes_on_at: (!reader.is_sealed() && !reader.ends_at(end)?).then_some(end), has_chunks })
}

impl FileForms {
    fn only_sealed(&self) -> Option<PathBuf> {
        self.sealed.first().filter(|_| !self.plain).cloned()
    }
}
