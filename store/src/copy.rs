//! Lists a ledger's files at one moment, for copying. The listed files are a valid ledger even while runs go on.
//!
//! Listing and copying need only read access.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
};

use tapstone_core::{Anchor, Hasher, Id, Line, Record, Tag};

use crate::{
    Ledger, PackName,
    compress::Compression,
    error::{Error, IoContext},
    file_reader::FileReader,
    ledger::{FileForms, FileName, SegmentName},
    locks::{CopyLock, NoCommitLock, NoRemovalLock},
    marker::Marker,
    nofollow,
    pack::{self},
    platform,
};

/// A file that no longer changes.
#[derive(Debug)]
pub struct StoredFile {
    /// The path relative to the ledger's folder.
    pub name: String,
    pub len: u64,
    path: PathBuf,
    /// An uncompressed pack is held open, because sealing may delete it before it is read.
    held: Option<File>,
}

/// A ledger's files at one moment. Erasing, gathering and other copiers wait until the listing is dropped.
#[derive(Debug)]
pub struct Listing {
    /// The segments, oldest first.
    pub segments: Vec<Listed>,
    pub packs: Vec<Listed>,
    pub objects: Vec<StoredFile>,
    /// The runs that had a marker when the files were listed.
    pub running: BTreeSet<Tag>,
    _locks: (NoRemovalLock, CopyLock),
}

/// A listed segment or pack. Its uncompressed bytes can be read even if the file has been sealed since.
#[derive(Debug)]
pub struct Listed {
    /// The file's folder and name, without hash and extensions.
    pub stem: String,
    /// The sealed file, or `None` if the file was uncompressed when it was listed.
    pub sealed: Option<StoredFile>,
    ledger: Ledger,
    listed_name: ListedName,
    plain_len: u64,
    /// A run has died, and recovery may yet cut off the end of this segment.
    may_be_torn: bool,
}

#[derive(Clone, Copy, Debug)]
enum ListedName {
    Segment(SegmentName),
    Pack(PackName),
}

/// Whole lines or members of one file, by their plain offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    /// The offset at which the last line or member starts.
    pub last: u64,
    pub end: u64,
    /// The extent includes the pack's trailer.
    pub is_closed: bool,
}

/// An extent as a sealed file of its own.
#[derive(Debug)]
pub struct Excerpt {
    /// The excerpt's name in a copy of the ledger.
    pub name: String,
    pub len: u64,
    pub file: File,
}

impl StoredFile {
    pub(crate) fn at(ledger: &Ledger, path: PathBuf) -> Result<Self, Error> {
        let name = platform::with_slashes(path.strip_prefix(ledger.root()).unwrap_or(&path));
        let held =
            name.ends_with(PackName::EXTENSION).then(|| nofollow::open(&path)).transpose().doing("open", &path)?;
        let len = path.symlink_metadata().doing("examine", &path)?.len();
        Ok(Self { held, name, len, path })
    }

    /// Opens the file. Read it only once, because repeated calls may share one file position.
    pub fn open(&self) -> Result<File, Error> {
        self.held.as_ref().map_or_else(|| nofollow::open(&self.path), File::try_clone).doing("open", &self.path)
    }
}

impl Listing {
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        let no_removal = NoRemovalLock::take(ledger)?;
        let locks = (no_removal, CopyLock::take(ledger)?);
        let between_commits = NoCommitLock::take(ledger)?;
        let segments = ledger.list()?;
        let packs = ledger.list()?;
        let markers = Marker::list(ledger)?;
        let mut segments = Listed::all(ledger, segments, ListedName::Segment)?;
        let packs = Listed::all(ledger, packs, ListedName::Pack)?;
        drop(between_commits);
        if let Some(last) = segments.last_mut() {
            last.may_be_torn = markers.iter().any(|(_, is_alive)| !is_alive);
        }
        let objects = ledger.objects()?.into_iter().map(|(id, _)| StoredFile::at(ledger, ledger.object(id)));
        let running = markers.into_iter().map(|(run, _)| run).collect();
        Ok(Self { segments, packs, objects: objects.collect::<Result<_, _>>()?, running, _locks: locks })
    }
}

impl Listing {
    /// Returns the `seq` of the last listed record.
    pub fn last_seq(&self) -> Result<u64, Error> {
        let Some(last @ Listed { listed_name: ListedName::Segment(SegmentName(first)), .. }) = self.segments.last()
        else {
            return Ok(0);
        };
        let mut reader = last.reader()?;
        let mut line = Vec::new();
        let mut seq = first.saturating_sub(1);
        // Only the last line matters, and no line is longer than this.
        reader.position = reader.len.saturating_sub(2 * tapstone_core::MAX_LINE_BYTES as u64);
        let mut last_line = Vec::new();
        while reader.next_line(&mut line)? {
            std::mem::swap(&mut line, &mut last_line);
        }
        seq = Line::read(&last_line).map_or(seq, |line| line.anchor().seq);
        Ok(seq)
    }
}

impl Listed {
    fn all<N: FileName>(
        ledger: &Ledger,
        files: impl IntoIterator<Item = (N, FileForms)>,
        listed_name: fn(N) -> ListedName,
    ) -> Result<Vec<Self>, Error> {
        let one = |(name, forms): (N, FileForms)| {
            let path = forms.path(ledger, name);
            let (sealed, plain_len) = match forms.plain {
                true => (None, path.symlink_metadata().doing("examine", &path)?.len()),
                false => (Some(StoredFile::at(ledger, path)?), u64::MAX),
            };
            let stem = format!("{}/{name}", N::FOLDER);
            Ok(Self {
                stem,
                sealed,
                ledger: ledger.clone(),
                listed_name: listed_name(name),
                plain_len,
                may_be_torn: false,
            })
        };
        files.into_iter().map(one).collect()
    }

    fn reader(&self) -> Result<FileReader, Error> {
        let mut reader = match (&self.sealed, self.listed_name) {
            (Some(sealed), _) => FileReader::open_path(sealed.path.clone())?,
            (None, ListedName::Segment(name)) => FileReader::open(&self.ledger, name)?,
            (None, ListedName::Pack(name)) => FileReader::open(&self.ledger, name)?,
        };
        reader.len = reader.len.min(self.plain_len);
        Ok(reader)
    }

    /// Returns the extent from `start` to the end, if it is not empty. Fails on a member that does not match its hash.
    pub fn extent_from(&self, start: u64) -> Result<Option<Extent>, Error> {
        let mut extent = Extent { start, last: start, end: start, is_closed: false };
        if start < self.plain_len {
            let mut reader = self.reader()?;
            match self.listed_name {
                ListedName::Segment(_) => extend_by_lines(&mut extent, &mut reader, self.may_be_torn)?,
                ListedName::Pack(_) => extend_by_members(&mut extent, &mut reader)?,
            }
        }
        Ok((extent.end > start).then_some(extent))
    }

    /// Hashes the bytes now at the place of the extent's last line or member. A line's hash covers all earlier lines.
    pub fn fingerprint(&self, extent: Extent) -> Result<Id, Error> {
        let mut reader = self.reader()?;
        let mut hasher = Hasher::default();
        let copied = io::copy(&mut reader.part(extent.last, extent.end.saturating_sub(extent.last)), &mut hasher);
        copied.doing("read", &reader.path).map(|_| hasher.id())
    }

    pub fn plain_bytes(&self, extent: Extent) -> Result<impl Read + use<>, Error> {
        let mut reader = self.reader()?;
        reader.position = extent.start;
        Ok(reader.take(extent.end - extent.start))
    }

    /// Returns the first record of the line that starts at `offset` of this segment.
    pub fn record_at(&self, offset: u64) -> Result<Record, Error> {
        let mut reader = self.reader()?;
        let mut line = Vec::new();
        reader.position = offset;
        reader.next_line(&mut line)?;
        let first = Line::read(&line).ok().and_then(|line| line.records.into_iter().next());
        first.ok_or_else(|| Error::damaged(&reader.path, format!("byte {offset} starts no sound record")))
    }

    /// Compresses `extent` into a file of its own. Lines become a segment. A closed pack must be taken whole, and
    /// members of an open pack become a gathered pack, which format 1 does not allow.
    pub fn excerpt(&self, extent: Extent) -> Result<Excerpt, Error> {
        // The ledger's disk may be full, or read-only.
        self.ledger
            .spool()
            .and_then(|file| self.excerpt_in(file, extent))
            .or_else(|_| self.excerpt_in(tempfile::tempfile().doing("make a file in", &std::env::temp_dir())?, extent))
    }

    fn excerpt_in(&self, mut file: File, extent: Extent) -> Result<Excerpt, Error> {
        let mut reader = self.reader()?;
        reader.len = extent.end;
        let compression = match self.listed_name {
            ListedName::Segment(_) => Compression::SEGMENTS,
            ListedName::Pack(_) if extent.is_closed => Compression::PACKS,
            ListedName::Pack(_) => Compression::MEMBERS,
        };
        compression.write(&mut reader, extent.start, &mut file, &|| true)?;
        if matches!(self.listed_name, ListedName::Pack(_)) && !extent.is_closed {
            close_as_gathered(&mut file).doing("seal", &reader.path)?;
        }
        let mut hasher = Hasher::default();
        let hashed = file.rewind().and_then(|()| io::copy(&mut file, &mut hasher)).and_then(|_| file.rewind());
        hashed.doing("seal", &reader.path)?;
        let extension = if matches!(self.listed_name, ListedName::Segment(_)) {
            SegmentName::EXTENSION
        } else {
            PackName::EXTENSION
        };
        let name = format!("{}.{}.{extension}.zst", self.stem_of(extent)?, hasher.id().hex());
        Ok(Excerpt { name, len: hasher.count(), file })
    }

    /// Returns the stem of the extent's excerpt.
    pub fn stem_of(&self, extent: Extent) -> Result<String, Error> {
        Ok(match self.listed_name {
            ListedName::Segment(_) if extent.start > 0 => {
                format!("{}/{}", SegmentName::FOLDER, SegmentName(self.record_at(extent.start)?.anchor().seq))
            }
            ListedName::Pack(name) if !extent.is_closed => {
                let hash = Id::of(format!("{name} {} {}", extent.start, extent.end).as_bytes());
                let run = Tag(u64::from_be_bytes(std::array::from_fn(|at| hash.0[at])));
                format!("{}/{}", PackName::FOLDER, PackName { run, number: 0 })
            }
            _ => self.stem.clone(),
        })
    }
}

impl Extent {
    pub fn new(start: u64, last: u64, end: u64, is_closed: bool) -> Self {
        Self { start, last, end, is_closed }
    }
}

fn extend_by_lines(extent: &mut Extent, reader: &mut FileReader, may_be_torn: bool) -> Result<(), Error> {
    let mut line = Vec::new();
    let mut head = None::<Anchor>;
    reader.position = extent.start;
    while reader.next_line(&mut line)? {
        if may_be_torn {
            let record = Line::read(&line).ok().filter(|record| head.is_none() || record.link.follows(head));
            let Some(record) = record else { break };
            head = Some(record.anchor());
        }
        (extent.last, extent.end) = (extent.end, reader.position);
    }
    Ok(())
}

fn extend_by_members(extent: &mut Extent, reader: &mut FileReader) -> Result<(), Error> {
    extent.end = reader.each_member(extent.start, |reader, member| {
        extent.last = member.offset;
        reader.verified_content_of(member).map(drop)
    })?;
    if reader.has_damage {
        return Err(Error::damaged(&reader.path, "some of it cannot be read"));
    }
    if reader.ends_at(extent.end)? {
        (extent.end, extent.is_closed) = (reader.len, true);
    }
    Ok(())
}

/// Adds an empty list of merged packs, and the end of the archive.
fn close_as_gathered(out: &mut dyn Write) -> io::Result<()> {
    let mut end = Vec::new();
    pack::close_as_gathered(&mut end, "");
    Compression::MEMBERS.write_frame(&mut &end[..], end.len() as u64, out, &|| true).map(drop)
}
