//! Finds the end of the chain, checks it, and appends there. Everything here needs the ledger's commit lock.

use tapstone_core::{
    Anchor, UnlinkedLine,
    chain::Link,
    fork::{FORKED, is_conflict_mark},
};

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
const SECTOR: usize = 512;

pub(crate) struct Tail {
    /// The last segment, or `None` if it is sealed or the ledger has none.
    file: Option<DiskFile>,
    name: Option<SegmentName>,
    /// Where the last sound line ends in `file`.
    len: u64,
    pub head: Option<Anchor>,
    /// The bytes after the last valid line, if they look like an interrupted commit.
    pub torn: Vec<u8>,
    /// An append failed and has not been undone. The lock must be kept until it is.
    pub dirty: bool,
    folder_synced: bool,
    lines: Vec<u8>,
}

impl Tail {
    /// Finds the end of the chain. Fails if anything in the last `window` bytes is damaged rather than torn.
    pub fn load(ledger: &Ledger, window: u64) -> Result<Self, Error> {
        let mut tail = Self {
            file: None,
            name: None,
            len: 0,
            head: None,
            torn: Vec::new(),
            dirty: false,
            folder_synced: false,
            lines: Vec::new(),
        };
        let mut names = ledger.list::<SegmentName>()?.into_keys();
        let Some(name) = names.next_back() else { return Ok(tail) };
        let mut reader = FileReader::open(ledger, name)?;
        (tail.head, tail.len, tail.torn) = read_end(&mut reader, name, window)?;
        if tail.head.is_none() {
            if let Some(earlier) = names.next_back() {
                tail.head = read_end(&mut FileReader::open(ledger, earlier)?, earlier, window)?.0;
            }
            if name.0 != tail.next_seq() {
                return Err(Error::damaged(&reader.path, "the records before it are missing"));
            }
        }
        if !reader.is_sealed() {
            tail.file = Some(DiskFile::open(reader.path)?);
            tail.name = Some(name);
        } else if !tail.torn.is_empty() {
            return Err(Error::damaged(&reader.path, "its last line is incomplete"));
        }
        Ok(tail)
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
            Ok((head, ..)) if head == self.head => Ok(()),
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
        (self.head, self.dirty, self.folder_synced) = (head, false, true);
        Ok(is_full)
    }
}

/// Returns the segment's last valid line, the offset after it, and any torn bytes from there on.
fn read_end(reader: &mut FileReader, name: SegmentName, window: u64) -> Result<(Option<Anchor>, u64, Vec<u8>), Error> {
    let start = reader.len.saturating_sub(window);
    let bytes = reader.bytes_at(start, window)?;
    let mut at = if start == 0 { 0 } else { memchr::memchr(b'\n', &bytes).map_or(bytes.len(), |end| end + 1) };
    let mut head = None;
    while let Some(end) = memchr::memchr(b'\n', &bytes[at..]).map(|end| at + end + 1) {
        let problem = match Link::read(&bytes[at..end]) {
            Ok(link) if head.map_or(start > 0 || link.anchor.seq == name.0, |_| link.follows(head)) => {
                (head, at) = (Some(link.anchor), end);
                continue;
            }
            Ok(link) if head.is_some_and(|head| link.anchor.seq <= head.seq && link.anchor != head) => FORKED.into(),
            Err(_) if is_conflict_mark(&bytes[at..]) => FORKED.into(),
            Ok(_) => "it does not follow the line before it".into(),
            Err(_) if is_unwritten(&bytes[at..], start as usize + at) => break,
            Err(flaw) => flaw.to_string(),
        };
        let place =
            head.map_or(format!("the line at byte {}", start + at as u64), |head| format!("record {}", head.seq + 1));
        return Err(Error::damaged(&reader.path, format!("{place}: {problem}")));
    }
    match head {
        None if start > 0 && window < OPENING_WINDOW => read_end(reader, name, OPENING_WINDOW),
        None if start > 0 => Err(Error::damaged(&reader.path, "its end holds no record")),
        _ => Ok((head, start + at as u64, bytes[at..].into())),
    }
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
