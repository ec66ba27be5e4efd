//! Finds the end of the chain, checks it, and appends there. Everything here needs the ledger's commit lock.

use std::path::PathBuf;

use tapstone_core::{Anchor, Id, Line, Micros, UnlinkedLine, chain::Link, fork::is_conflict_mark};

use crate::{
    Ledger,
    disk::{self, DiskFile},
    error::Error,
    file_reader::FileReader,
    ledger::SegmentName,
};

/// How much of the chain's end a writer checks when it opens the ledger. No commit is larger.
pub(crate) const OPENING_WINDOW: u64 = 4 << 20;
/// How much of the chain's end is read to find the head again after another live writer has moved it.
pub(crate) const CATCH_UP_WINDOW: u64 = 32 << 10;
/// How far back a sound line is looked for.
const MAX_WINDOW: u64 = 64 << 20;
const SECTOR: usize = 512;

#[derive(Default)]
pub(crate) struct Tail {
    /// The last segment, or `None` if it is sealed or the ledger has none.
    file: Option<DiskFile>,
    name: Option<SegmentName>,
    /// Where the last sound line ends in `file`.
    len: u64,
    pub head: Option<Anchor>,
    /// The bytes after the last valid line, if they look like an interrupted commit.
    pub torn: Vec<u8>,
    /// What is wrong with the last segment. The next line starts a new one, and `head` may be a guess.
    pub damage: Option<Damage>,
    /// The time of the last sound line.
    pub time: Option<Micros>,
    /// An append failed and has not been undone. The lock must be kept until it is.
    pub dirty: bool,
    folder_synced: bool,
    lines: Vec<u8>,
}

/// A file that a writer leaves as it is.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub path: PathBuf,
    pub problem: String,
    /// The `seq` of the last sound line.
    sound_until: u64,
}

/// The end of one segment.
#[derive(Default)]
struct End {
    /// The last line. If it is damaged, this is what it seems to state.
    head: Option<Anchor>,
    time: Option<Micros>,
    /// The offset after that line, and the bytes from there on, which look like an interrupted commit.
    len: u64,
    torn: Vec<u8>,
    damage: Option<Damage>,
}

impl Tail {
    /// Finds the end of the chain, and checks its last `window` bytes.
    pub fn load(ledger: &Ledger, window: u64) -> Result<Self, Error> {
        let mut names = ledger.list::<SegmentName>()?.into_keys();
        let mut tail = Self::default();
        let Some(name) = names.next_back() else { return Ok(tail) };
        let mut reader = FileReader::open(ledger, name)?;
        let mut end = read_end(&mut reader, name, window)?;
        if end.head.is_none() && name.0 > 1 {
            let earlier = names.next_back().map(|it| read_end(&mut FileReader::open(ledger, it)?, it, window));
            let End { head, time, damage, .. } = earlier.transpose()?.unwrap_or_default();
            end = End { head, time, damage, ..end };
            if head.map(|head| head.seq + 1) != Some(name.0) {
                let problem = "the records before it are missing".into();
                end.damage.get_or_insert(Damage { path: reader.path.clone(), problem, sound_until: name.0 - 1 });
                end.head = Some(Anchor { seq: name.0 - 1, record_hash: Id::of(b"") });
            }
        }
        (tail.head, tail.time, tail.len, tail.torn, tail.damage) = (end.head, end.time, end.len, end.torn, end.damage);
        if !reader.is_sealed() {
            tail.file = Some(DiskFile::open(reader.path.clone())?);
            tail.name = Some(name);
        }
        if !tail.torn.is_empty() && (reader.is_sealed() || tail.damage.is_some()) {
            tail.take_torn_as_damage(reader.path, "its last line is incomplete");
        }
        Ok(tail)
    }

    /// Leaves the torn bytes where they are, as a record that is damaged.
    pub fn take_torn_as_damage(&mut self, path: PathBuf, problem: &str) {
        let torn = std::mem::take(&mut self.torn);
        self.damage.get_or_insert(Damage { path, problem: problem.into(), sound_until: self.next_seq() - 1 });
        self.head = Some(Anchor { seq: self.next_seq(), record_hash: stated_hash(&torn) });
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|file| file.path.clone())
    }

    /// Notes that all segments are gone.
    pub fn note_no_records(&mut self, ledger: &Ledger) {
        let problem = "all records are missing".into();
        self.damage = Some(Damage { path: ledger.root().join("events"), problem, sound_until: 0 });
    }

    /// Makes the next line start a new segment, and returns the damage that it must declare. The chain goes on from the
    /// head that was `last_seen`, so that it is whole again once the file is mended.
    pub fn leave_damage(&mut self, last_seen: Option<Anchor>) -> Option<Damage> {
        let damage = self.damage.take()?;
        let first = self.name.map_or(0, |name| name.0);
        self.head = last_seen.filter(|seen| seen.seq >= damage.sound_until.max(first)).or(self.head);
        (self.file, self.name, self.len) = (None, None, 0);
        Some(damage)
    }

    pub fn next_seq(&self) -> u64 {
        self.head.map_or(1, |head| head.seq + 1)
    }

    /// Returns the lines of the latest append.
    pub fn last_written(&self) -> &[u8] {
        &self.lines
    }

    pub fn is_empty_segment(&self) -> bool {
        self.file.is_some() && self.len == 0
    }

    /// Returns whether no other process has appended, started a segment or sealed this one since the lock was last
    /// held.
    pub fn is_current(&self, ledger: &Ledger) -> Result<bool, Error> {
        let Some(file) = &self.file else { return Ok(false) };
        let has_successor = self.len > 0 && ledger.plain(SegmentName(self.next_seq())).exists();
        Ok(file.size()? == self.len && file.is_in_place() && !has_successor)
    }

    /// Fails unless the ledger still has our last line where we left it, sealed since or not.
    pub fn require_still_there(&self, ledger: &Ledger) -> Result<(), Error> {
        let (Some(file), Some(name), 1..) = (&self.file, self.name, self.len) else { return Ok(()) };
        if file.is_in_place() && file.size()? >= self.len {
            return Ok(());
        }
        let last_line = FileReader::open(ledger, name).and_then(|mut reader| {
            reader.len = reader.len.min(self.len);
            read_end(&mut reader, name, CATCH_UP_WINDOW)
        });
        match last_line {
            Ok(end) if end.head == self.head => Ok(()),
            Err(error) if matches!(error, Error::Io { .. }) && !error.is_not_found() => Err(error),
            _ => Err(Error::lost(&file.path, "put it back, or start a new ledger with --ledger")),
        }
    }

    /// Durably removes whatever follows the last sound line.
    pub fn cut(&mut self) -> Result<(), Error> {
        self.file.as_ref().map_or(Ok(()), |file| file.cut(self.len))?;
        (self.dirty, self.torn) = (false, Vec::new());
        Ok(())
    }

    /// Makes the next line the first of a new segment.
    pub fn start_segment(&mut self, ledger: &Ledger) -> Result<(), Error> {
        if let Some(old) = &self.file {
            // A writer that was killed may have left whole lines that it never synced.
            old.sync()?;
            disk::sync_parent(&old.path)?;
        }
        let name = SegmentName(self.next_seq());
        self.file = Some(DiskFile::open(ledger.plain(name))?);
        self.name = Some(name);
        (self.len, self.folder_synced) = (0, false);
        Ok(())
    }

    /// Once this returns `Ok`, the lines survive a power cut. Returns whether a segment was finished.
    pub fn append(&mut self, ledger: &Ledger, lines: &[UnlinkedLine], segment_limit: u64) -> Result<bool, Error> {
        let is_full = self.len > 0 && self.len >= segment_limit;
        if is_full || self.file.is_none() {
            self.start_segment(ledger)?;
        }
        let Some(file) = &self.file else { return Ok(false) };
        self.lines.clear();
        let head = lines.iter().fold(self.head, |previous, line| Some(line.link(previous, &mut self.lines)));
        self.dirty = true;
        let written = file.write_at(&self.lines, self.len).and_then(|()| file.sync());
        let written = written.and_then(|()| if self.folder_synced { Ok(()) } else { disk::sync_parent(&file.path) });
        if let Err(error) = written {
            let _ = self.cut();
            return Err(error);
        }
        self.len += self.lines.len() as u64;
        head.into_iter().for_each(|head| ledger.remember_head(self.head, head));
        (self.head, self.dirty, self.folder_synced) = (head, false, true);
        Ok(is_full)
    }
}

fn read_end(reader: &mut FileReader, name: SegmentName, window: u64) -> Result<End, Error> {
    let start = reader.len.saturating_sub(window);
    let bytes = reader.bytes_at(start, window)?;
    let mut at = if start == 0 { 0 } else { memchr::memchr(b'\n', &bytes).map_or(bytes.len(), |end| end + 1) };
    let mut head: Option<Anchor> = None;
    let mut last_sound = None;
    let mut problem = None;
    while let Some(line) = memchr::memchr(b'\n', &bytes[at..]).map(|end| &bytes[at..=at + end]) {
        let seq = head.map_or(name.0, |head| head.seq + 1);
        match Link::read(line) {
            Ok(link) if problem.is_none() && link.anchor.seq < seq && head.is_some_and(|head| link.anchor != head) => {
                return Err(Error::Forked(reader.path.clone()));
            }
            Ok(link) => {
                if !head.map_or(start > 0 || link.anchor.seq == name.0, |_| link.follows(head)) {
                    problem.get_or_insert_with(|| format!("record {seq} does not follow the line before it"));
                }
                head = Some(link.anchor);
                last_sound = Some((link.anchor.seq, line));
            }
            Err(_) if is_conflict_mark(line) => return Err(Error::Forked(reader.path.clone())),
            Err(_) if is_unwritten(&bytes[at..], start as usize + at) => break,
            Err(flaw) => {
                problem.get_or_insert_with(|| format!("record {seq}: {flaw}"));
                head = Some(Anchor { seq, record_hash: stated_hash(line) });
            }
        }
        at += line.len();
    }
    if last_sound.is_none() && start > 0 {
        let wider = (4 * window).max(OPENING_WINDOW);
        let hopeless = || Err(Error::damaged(&reader.path, "its end holds no record"));
        return if wider > MAX_WINDOW { hopeless() } else { read_end(reader, name, wider) };
    }
    let sound_until = last_sound.map_or(name.0.saturating_sub(1), |(seq, _)| seq);
    Ok(End {
        // A segment must not get the name of the one before it.
        head: head.map(|head| Anchor { seq: head.seq.max(name.0), ..head }),
        time: last_sound.and_then(|(_, line)| Some(Line::read(line).ok()?.last().time)),
        len: start + at as u64,
        torn: bytes[at..].into(),
        damage: problem.map(|problem| Damage { path: reader.path.clone(), problem, sound_until }),
    })
}

pub(crate) fn ends_in_damage(reader: &mut FileReader, name: SegmentName) -> bool {
    read_end(reader, name, OPENING_WINDOW).is_ok_and(|end| end.damage.is_some() || !end.torn.is_empty())
}

/// Returns the hash that a damaged line states for itself, which is most likely still right, or else that of its bytes.
fn stated_hash(line: &[u8]) -> Id {
    const KEY: &[u8] = br#""record_hash":"sha256:"#;
    let hex = memchr::memmem::rfind(line, KEY).and_then(|at| line.get(at + KEY.len()..)?.get(..64));
    hex.and_then(|hex| Id::from_hex(str::from_utf8(hex).ok()?)).unwrap_or_else(|| Id::of(line))
}

/// Returns whether `rest`, which starts with a bad line at `offset`, is what a power cut leaves of the last commit:
/// sectors that never reached the disk read as zeros, and no later commit follows.
fn is_unwritten(rest: &[u8], offset: usize) -> bool {
    let Some(hole) = memchr::memchr2(0, b'\n', rest).filter(|&at| rest[at] == 0) else { return false };
    let hole_end = hole + rest[hole..].iter().take_while(|&&byte| byte == 0).count();
    let aligned = |at: usize| (offset + at).is_multiple_of(SECTOR);
    let commit_end =
        memchr::memmem::find(rest, br#""watermark":"#).and_then(|at| Some(at + memchr::memchr(b'\n', &rest[at..])?));
    (hole == 0 || aligned(hole)) && aligned(hole_end) && commit_end.is_none_or(|end| end + 1 == rest.len())
}

/// The most lines in one commit, which keeps a commit within the window in which a torn one is recognised.
pub const MAX_COMMIT_LINES: usize = 1024;
