//! Stored bytes: each pack member and each object must be what its name says.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, ErrorKind, Read},
};

use rayon::prelude::*;
use tapstone_core::{Hasher, Id, Tag};

use crate::{
    code::Code,
    files::{Files, Series, Window, digest},
    findings::{Dimension::Artifacts, Findings, Place},
    ledger::Threads,
};

const BLOCK: usize = 512;
/// A small sealed file can unpack to any number of false members, so a pack is read no further than this many.
const MAX_ALTERED_MEMBERS: usize = 1000;

#[derive(Default)]
pub(crate) struct Stored {
    pub sound: HashMap<Id, Held>,
    pub altered: HashSet<Id>,
    /// In a sealed pack that no longer counts, as an interrupted erasure can leave one.
    pub superseded: HashSet<Id>,
    /// The flaws in the last pack of each marked run. They are violations if the chain says that the run has ended.
    pub unfinished_packs: Vec<(Tag, Findings)>,
}

pub(crate) struct Held {
    pub len: u64,
    /// Some record keeps or erases it.
    pub is_named: bool,
}

enum Source<'a> {
    Pack((Tag, u64), &'a Series),
    Object(&'a str, Id),
}

/// What one pack or object turned out to hold.
#[derive(Default)]
struct Examined {
    sound: HashMap<Id, u64>,
    /// Each with its offset.
    altered: Vec<(Id, u64)>,
    superseded: Vec<Id>,
    findings: Findings,
    unfinished: Option<(Tag, Findings)>,
}

impl Stored {
    pub fn read(files: &Files, threads: Threads, findings: &mut Findings, finished_file: &mut dyn FnMut()) -> Self {
        let packs = files.packs.iter().map(|(name, series)| Source::Pack(*name, series));
        let objects = files.objects.iter().map(|(name, id)| Source::Object(name, *id));
        let sources: Vec<_> = packs.chain(objects).collect();
        let mut stored = Self::default();
        for batch in sources.chunks(4 * rayon::current_num_threads()) {
            let quickly: Vec<_> = match threads {
                Threads::All => batch.par_iter().map(|source| Examined::if_plainly_sound(files, source)).collect(),
                Threads::One => batch.iter().map(|_| None).collect(),
            };
            for (source, examined) in batch.iter().zip(quickly) {
                stored.add(examined.unwrap_or_else(|| Examined::of(files, source, Window::Largest)), findings);
                finished_file();
            }
        }
        findings.artifacts = stored.sound.len() as u64;
        stored
    }

    fn add(&mut self, file: Examined, findings: &mut Findings) {
        self.sound.extend(file.sound.into_iter().map(|(id, len)| (id, Held { len, is_named: false })));
        self.altered.extend(file.altered.iter().map(|(id, _)| id));
        self.superseded.extend(file.superseded);
        self.unfinished_packs.extend(file.unfinished);
        findings.append_violations(file.findings);
    }
}

impl Examined {
    /// Many threads with the largest zstd window would take too much memory. Whatever may need it is read alone.
    fn if_plainly_sound(files: &Files, source: &Source<'_>) -> Option<Self> {
        if matches!(source, Source::Pack(_, series) if series.superseded().is_some()) {
            return None;
        }
        let examined = Self::of(files, source, Window::Usual);
        (examined.findings.count() == 0 && examined.unfinished.is_none()).then_some(examined)
    }

    fn of(files: &Files, source: &Source<'_>, window: Window) -> Self {
        let mut examined = Self::default();
        match *source {
            Source::Pack(name, series) => examined.pack(files, name, series, window),
            Source::Object(name, id) => examined.object(files, name, id),
        }
        examined
    }

    fn pack(&mut self, files: &Files, (run, number): (Tag, u64), series: &Series, window: Window) {
        if let Some(old) = series.superseded() {
            self.superseded = Self::of(files, &Source::Pack((run, number), &old), window).sound.into_keys().collect();
        }
        let Some(mut pack) = files.open(series, Artifacts, window, &mut self.findings) else { return };
        let mut offset = 0;
        let outcome = self.read_pack(&mut pack.bytes, &mut offset);

        let mut flaws = Findings::default();
        let place = Place::File(&pack.name);
        for (id, at) in &self.altered {
            let message = format!("artifact {id}, at byte {at}, does not have that hash");
            flaws.fail(Artifacts, Code::ArtifactAltered, place, message);
        }
        if let Err(error) = outcome {
            let problem =
                if error.kind() == ErrorKind::UnexpectedEof { "it is cut short".into() } else { error.to_string() };
            flaws.fail(Artifacts, Code::PackMalformed, place, format!("at byte {offset}: {problem}"));
        }
        // The end of a pack still being filled may be anything. What lines need of it is checked all the same.
        let is_last = !files.packs.contains_key(&(run, number + 1));
        let may_be_unfinished = is_last && series.plain_len.is_some() && files.marked.contains_key(&run);
        if may_be_unfinished && flaws.count() > 0 {
            self.unfinished = Some((run, flaws));
        } else {
            self.findings.append_violations(flaws);
        }
    }

    fn object(&mut self, files: &Files, name: &str, id: Id) {
        match files.open_regular(name).and_then(|file| digest(&file)) {
            Ok(found) if found.id() == id => {
                self.sound.insert(id, found.count());
            }
            Ok(_) => {
                self.altered.push((id, 0));
                let message = format!("artifact {id} does not have that hash");
                self.findings.fail(Artifacts, Code::ArtifactAltered, Place::File(name), message);
            }
            Err(error) => self.findings.fail(Artifacts, Code::UnreadableFile, Place::File(name), error),
        }
    }

    fn read_pack(&mut self, pack: &mut dyn BufRead, offset: &mut u64) -> io::Result<()> {
        let mut block = [0; BLOCK];
        while self.altered.len() < MAX_ALTERED_MEMBERS {
            pack.read_exact(&mut block)?;
            if block == [0; BLOCK] {
                pack.read_exact(&mut block)?;
                let ends = block == [0; BLOCK] && pack.fill_buf()?.is_empty();
                return if ends { Ok(()) } else { Err(io::Error::other("something follows the end of the archive")) };
            }
            let (id, size) = member(&block).ok_or_else(|| io::Error::other("this is not an artifact's header"))?;
            if hash_next(pack, size)? == id {
                self.sound.insert(id, size);
            } else {
                self.altered.push((id, *offset));
            }
            let padding = &mut block[..(size.wrapping_neg() % BLOCK as u64) as usize];
            pack.read_exact(padding)?;
            if *padding != [0; BLOCK][..padding.len()] {
                return Err(io::Error::other(format!("the padding after artifact {id} is not zeros")));
            }
            *offset += (BLOCK + padding.len()) as u64 + size;
        }
        Err(io::Error::other(format!("{MAX_ALTERED_MEMBERS} members are altered, so the rest was not read")))
    }
}

fn hash_next(pack: &mut dyn BufRead, size: u64) -> io::Result<Id> {
    let mut hasher = Hasher::default();
    let mut content = pack.take(size);
    while hasher.count() < size {
        let bytes = content.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        hasher.update(bytes);
        content.consume(count);
    }
    Ok(hasher.id())
}

/// The artifact that `block` announces, if every byte of it is as the format fixes it.
fn member(block: &[u8; BLOCK]) -> Option<(Id, u64)> {
    let found = tar::Header::from_byte_slice(block);
    let (id, size) = (Id::from_hex(str::from_utf8(&block[7..71]).ok()?)?, found.entry_size().ok()?);
    let mut expected = tar::Header::new_ustar();
    expected.as_old_mut().name[..71].copy_from_slice(&[b"sha256/", &block[7..71]].concat());
    expected.set_mode(0o600);
    expected.set_uid(0);
    expected.set_gid(0);
    expected.set_size(size);
    expected.set_entry_type(tar::EntryType::Regular);
    expected.set_cksum();
    (expected.as_bytes() == block).then_some((id, size))
}
