//! Remembers each ledger's last head outside the ledger, so that a lost end is noticed with no set-up.
//!
//! The memory is never synced, and is written only after a commit is durable. So it can be behind, and never ahead.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use tapstone_core::{Anchor, Id, Line, Micros, chain::Link, event::LedgerCreated};

use crate::{
    Clock, Ledger, Snapshot,
    file_reader::FileReader,
    ledger::SegmentName,
    platform::{FileExt, make_private_folder, private_file},
};

const MAX_FILE_BYTES: u64 = 16 << 10;
/// The head of a ledger that no longer exists is forgotten after this long.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// The last record that this user is known to have written to a ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastSeen {
    pub anchor: Anchor,
    pub time: Option<Micros>,
}

/// Makes this process remember heads in `folder`. Until this is called, none is remembered.
pub fn remember_heads_in(folder: PathBuf) {
    FOLDER.get_or_init(|| folder);
}

/// Returns the three lines of a memory: the head with its time, the ledger's id, and the ledger's path.
fn read(file: &Path) -> Option<(LastSeen, String, PathBuf)> {
    let text = io::read_to_string(File::open(file).ok()?.take(MAX_FILE_BYTES)).ok()?;
    let mut lines = text.splitn(3, '\n');
    let seen = parse_first_line(lines.next()?)?;
    Some((seen, lines.next()?.into(), lines.next()?.into()))
}

fn first_line(head: Anchor) -> String {
    let text = format!("{:016}:{} {:020}", head.seq, head.record_hash, Clock::start().now().wall.0);
    format!("{text} {}\n", checksum(&text))
}

/// Writers overwrite the line in place, so a reader may get parts of two heads. The checksum rules such a line out.
fn parse_first_line(line: &str) -> Option<LastSeen> {
    let (text, _) = line.rsplit_once(' ').filter(|(text, sum)| checksum(text) == *sum)?;
    let (anchor, time) = text.split_once(' ')?;
    Some(LastSeen { anchor: anchor.parse().ok()?, time: time.parse().ok().map(Micros) })
}

fn checksum(text: &str) -> String {
    Id::of(text.as_bytes()).hex()[..16].into()
}

fn forget_vanished_ledgers(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let is_old = path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR);
        if is_old && read(&path).is_none_or(|(.., ledger)| !ledger.exists()) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Ledger {
    fn memory_path(&self) -> Option<(PathBuf, PathBuf)> {
        let root = self.root.canonicalize().ok()?;
        Some((FOLDER.get()?.join(&Id::of(root.as_os_str().as_encoded_bytes()).hex()[..32]), root))
    }

    /// Returns the random name in the ledger's first record, if that can be read.
    pub fn id(&self) -> Option<String> {
        self.created()?.ledger
    }

    pub(crate) fn created(&self) -> Option<LedgerCreated> {
        let mut line = Vec::new();
        FileReader::open(self, SegmentName(1)).ok()?.next_line(&mut line).ok()?;
        Line::read(&line).ok()?.last().get()
    }

    /// Returns the last head that was remembered for this ledger. Another ledger in the same place has none.
    pub fn last_seen(&self) -> Option<LastSeen> {
        self.last_seen_besides(None)
    }

    /// Works as [`Self::last_seen`], and saves reading the ledger's id if its `head` is the remembered one.
    pub(crate) fn last_seen_besides(&self, head: Option<Anchor>) -> Option<LastSeen> {
        let (seen, id, _) = read(&self.memory_path()?.0)?;
        let has_files =
            || ["events", "packs"].iter().any(|folder| self.names_in(folder).is_ok_and(|all| !all.is_empty()));
        (head == Some(seen.anchor) || self.id().map_or_else(has_files, |own| own == id)).then_some(seen)
    }

    /// Notes that the chain has grown from `before` to `head`. Evidence does not rest on this, so a user without a
    /// writable home folder goes on without it.
    pub(crate) fn remember_head(&self, before: Option<Anchor>, head: Anchor) {
        let open = || {
            let (path, root) = self.memory_path()?;
            let known = read(&path);
            let folder = path.parent()?;
            make_private_folder(folder).ok()?;
            let file = private_file().write(true).create(true).open(&path).ok()?;
            if known.as_ref().is_none_or(|(seen, ..)| Some(seen.anchor) != before) {
                let id = self.id().or(known.map(|(_, id, _)| id)).unwrap_or_default();
                let text = format!("{}{id}\n{}", first_line(head), root.display());
                file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64)).ok()?;
                let _ = forget_vanished_ledgers(folder);
            }
            Some(file)
        };
        if let Some(file) = self.head_memory.get_or_init(open) {
            let _ = file.write_all_at(first_line(head).as_bytes(), 0);
        }
    }
}

impl Snapshot {
    /// Returns whether the chain has another record than `anchor` in its place. Damage there is not another record.
    pub(crate) fn contradicts(&mut self, anchor: Anchor) -> bool {
        let found = self.line_of(anchor.seq).ok().flatten().and_then(|(_, line)| Link::read(&line).ok());
        found.is_some_and(|link| link.anchor.seq == anchor.seq && link.anchor != anchor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_overwritten_line_gives_one_of_the_two_heads_or_none() {
        let heads = [3u8, 4].map(|seq| Anchor { seq: seq.into(), record_hash: Id::of(&[seq]) });
        let [old, new] = heads.map(first_line);
        assert_eq!(parse_first_line(new.trim_end()).map(|seen| seen.anchor), Some(heads[1]));
        for at in 0..old.len() {
            let torn = format!("{}{}", &old[..at], &new[at..]);
            assert!(parse_first_line(torn.trim_end()).is_none_or(|seen| heads.contains(&seen.anchor)), "{torn}");
        }
    }
}
