//! Stored bytes: each must be what its name says, and each that a line needs must be there.

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufRead, ErrorKind, Read},
    sync::Arc,
};

use rayon::prelude::*;
use tapstone_core::{Hasher, Id, Record, Retention, Tag, operations::ERASURE};

use crate::{
    files::{Files, Series, digest},
    report::{Dimension::Artifacts, Erasure, Findings, Place},
};

const BLOCK: usize = 512;

#[derive(Default)]
pub(crate) struct Stored {
    lengths: HashMap<Id, u64>,
    altered: HashSet<Id>,
    /// In a sealed pack that no longer counts, as an interrupted erasure can leave one.
    superseded: HashSet<Id>,
    /// The first reference to each absent artifact that no erasure has excused yet.
    absent: HashMap<Id, Reference>,
    /// Erased by the record with this `seq`, not referred to since, and still here.
    lingering: HashMap<Id, u64>,
    names: HashSet<Arc<str>>,
}

struct Reference {
    seq: u64,
    exchange: Option<Tag>,
    /// Its operation and role, of which there are few.
    name: Arc<str>,
}

/// What one pack or object turned out to hold.
#[derive(Default)]
struct Examined {
    sound: Vec<(Id, u64)>,
    /// Each with its offset.
    altered: Vec<(Id, u64)>,
    superseded: Vec<Id>,
    findings: Findings,
}

enum Source<'a> {
    Pack((Tag, u64), &'a Series),
    Object(&'a str, Id),
}

impl Examined {
    fn of(files: &Files, source: &Source<'_>) -> Self {
        let mut examined = Self::default();
        match *source {
            Source::Pack(name, series) => examined.pack(files, name, series),
            Source::Object(name, id) => examined.object(files, name, id),
        }
        examined
    }

    fn pack(&mut self, files: &Files, (run, number): (Tag, u64), series: &Series) {
        if let Some(old) = series.superseded() {
            let members = Self::of(files, &Source::Pack((run, number), &old)).sound;
            self.superseded = members.into_iter().map(|(id, _)| id).collect();
        }
        let Some(mut pack) = files.open(series, Artifacts, &mut self.findings) else { return };
        let mut offset = 0;
        let outcome = self.read_pack(&mut pack.bytes, &mut offset);
        // The end of a pack still being filled may be anything. What lines need of it is checked all the same.
        if files.marked.contains_key(&run)
            && !files.packs.contains_key(&(run, number + 1))
            && series.plain_len.is_some()
        {
            return;
        }
        for (id, at) in &self.altered {
            let message = format!("artifact {id}, at byte {at}, does not have that hash");
            self.findings.fail(Artifacts, "ARTIFACT_ALTERED", Place::File(&pack.name), message);
        }
        if let Err(error) = outcome {
            let problem =
                if error.kind() == ErrorKind::UnexpectedEof { "it is cut short".into() } else { error.to_string() };
            self.findings.fail(
                Artifacts,
                "PACK_MALFORMED",
                Place::File(&pack.name),
                format!("at byte {offset}: {problem}"),
            );
        }
    }

    fn object(&mut self, files: &Files, name: &str, id: Id) {
        match files.open_regular(name).and_then(|file| digest(&file)) {
            Ok(found) if found.id() == id => self.sound.push((id, found.count())),
            Ok(_) => {
                self.altered.push((id, 0));
                self.findings.fail(
                    Artifacts,
                    "ARTIFACT_ALTERED",
                    Place::File(name),
                    format!("artifact {id} does not have that hash"),
                );
            }
            Err(error) => self.findings.fail(Artifacts, "UNREADABLE_FILE", Place::File(name), error),
        }
    }

    fn read_pack(&mut self, pack: &mut dyn BufRead, offset: &mut u64) -> io::Result<()> {
        let mut block = [0; BLOCK];
        loop {
            pack.read_exact(&mut block)?;
            if block == [0; BLOCK] {
                pack.read_exact(&mut block)?;
                let ends = block == [0; BLOCK] && pack.fill_buf()?.is_empty();
                return if ends { Ok(()) } else { Err(io::Error::other("something follows the end of the archive")) };
            }
            let (id, size) = member(&block).ok_or_else(|| io::Error::other("this is not an artifact's header"))?;
            let (mut hasher, mut content) = (Hasher::default(), pack.take(size));
            while hasher.count() < size {
                let bytes = content.fill_buf()?;
                let count = hasher.update(bytes).count().min(bytes.len() as u64) as usize;
                if count == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                content.consume(count);
            }
            if hasher.id() == id {
                self.sound.push((id, size));
            } else {
                self.altered.push((id, *offset));
            }
            let padding = &mut block[..(size.wrapping_neg() % BLOCK as u64) as usize];
            pack.read_exact(padding)?;
            if padding.iter().fold(0, |all, byte| all | byte) != 0 {
                return Err(io::Error::other(format!("the padding after artifact {id} is not zeros")));
            }
            *offset += (BLOCK + padding.len()) as u64 + size;
        }
    }
}

impl Stored {
    pub fn read(files: &Files, parallel: bool, findings: &mut Findings, finished_file: &mut dyn FnMut()) -> Self {
        let packs = files.packs.iter().map(|(name, series)| Source::Pack(*name, series));
        let sources: Vec<_> = packs.chain(files.objects.iter().map(|(name, id)| Source::Object(name, *id))).collect();
        let (mut stored, examine) = (Self::default(), |source| Examined::of(files, source));
        for some in sources.chunks(if parallel { 4 * rayon::current_num_threads() } else { 1 }) {
            let examined: Vec<_> =
                if parallel { some.par_iter().map(examine).collect() } else { some.iter().map(examine).collect() };
            for file in examined {
                stored.lengths.extend(file.sound);
                stored.altered.extend(file.altered.iter().map(|(id, _)| id));
                stored.superseded.extend(file.superseded);
                findings.append(file.findings);
                finished_file();
            }
        }
        findings.artifacts = stored.lengths.len() as u64;
        stored
    }

    pub fn check_references(&mut self, record: &Record, findings: &mut Findings) {
        let seq = record.anchor().seq;
        if record.is(ERASURE) {
            findings.erasures.push(Erasure { seq, time: record.time, artifacts: record.event.inputs.len() as u64 });
            for id in &record.event.inputs {
                self.absent.remove(id);
                let is_still_here = self.lengths.contains_key(id) || self.superseded.contains(id);
                self.lingering.extend(is_still_here.then_some((*id, seq)));
            }
        }
        for (role, artifact) in record.roles().filter(|(_, artifact)| artifact.retention == Retention::Content) {
            if !self.lingering.is_empty() {
                self.lingering.remove(&artifact.id);
            }
            let length = self.lengths.get(&artifact.id);
            if length == Some(&artifact.len) {
                continue;
            }
            let name: Arc<str> = format!("{} {role}", record.event.operation).into();
            let name = self.names.get(&name).cloned().unwrap_or(name);
            self.names.insert(name.clone());
            let reference = Reference { seq, exchange: record.exchange(), name };
            match length {
                Some(length) => reference.fail(
                    artifact.id,
                    "ARTIFACT_LENGTH",
                    &format!("has {length} bytes, not {}", artifact.len),
                    findings,
                ),
                None if self.altered.contains(&artifact.id) => {
                    reference.fail(artifact.id, "ARTIFACT_ALTERED", "has been altered", findings)
                }
                None => drop(self.absent.entry(artifact.id).or_insert(reference)),
            }
        }
    }

    pub fn finish(self, findings: &mut Findings) {
        let mut absent = Vec::from_iter(self.absent);
        absent.sort_unstable_by_key(|(id, reference)| (reference.seq, *id));
        for (id, reference) in absent {
            reference.fail(id, "ARTIFACT_MISSING", "is in no pack or object, and no erasure accounts for it", findings);
        }
        if let Some(seq) = self.lingering.values().min() {
            findings
                .unsettled
                .push(format!("the erasure at record {seq} was interrupted; `tapstone erase --finish` completes it"));
        }
    }
}

impl Reference {
    fn fail(&self, id: Id, code: &'static str, problem: &str, findings: &mut Findings) {
        let whose = self.exchange.map(|exchange| format!(" of exchange {exchange}")).unwrap_or_default();
        findings.fail(
            Artifacts,
            code,
            Place::Record(self.seq),
            format!("{}{whose}: artifact {id} {problem}", self.name),
        );
    }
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
