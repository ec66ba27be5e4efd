//! Checks stored bytes: each pack member and each object must match the hash in its name.

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, BufRead, ErrorKind, Read},
};

use rayon::prelude::*;
use tapstone_core::{
    Hasher, Id, Tag,
    block::{Block, MAX_BLOCK_BYTES},
    frames,
    recipe::{MAX_CHUNK_BYTES, MAX_RECIPE_BYTES, Recipe},
};

use crate::{
    chunk_table::{NewChunkTable, Span},
    code::Code,
    files::{FileForms, Files, MAX_NAMES, PackKey, ZstdWindow, digest, pack_key},
    findings::{Dimension::Artifacts, Findings, Place},
    joined::{JoinOutcome, RecipeMember, Recipes},
    mention::{Mention, MentionKind, Mentions},
    sorter::array_of,
    threads::Threads,
};

const BLOCK: usize = 512;
/// How the names of members start.
const ARTIFACT: &[u8] = b"sha256/";
const CHUNK: &[u8] = b"chunks/";
const RECIPE: &[u8] = b"recipe/";
const MERGED: &[u8] = b"merged/";
const DETAIL: &[u8] = b"detail/";
const MAX_MERGED_BYTES: u64 = 32 << 20;
/// A small sealed file can unpack to any number of false members, so a pack is read no further than this many.
const MAX_ALTERED_MEMBERS: usize = 1000;
/// The same goes for blocks that belong to no member.
const MAX_STRAY_BLOCKS: usize = 1 << 18;

pub(crate) struct Stored {
    /// A mention for each intact artifact. Those by records are added later.
    pub mentions: Mentions,
    pub altered: HashSet<Id>,
    /// The ids in sealed packs that a plain one supersedes. An interrupted erasure can leave such a pack.
    pub superseded: HashSet<Id>,
    /// Recipes that lack a chunk, and chunks that no recipe lists.
    pub fragments: HashSet<Id>,
    /// Each gathered pack, and each pack that went into one.
    pub gathered: BTreeSet<PackKey>,
    /// The flaws in the last pack of each marked run. They are violations if the chain says that the run has ended.
    pub unfinished_packs: Vec<(Tag, Findings)>,
}

enum StoredFile<'a> {
    Pack(PackKey, &'a FileForms),
    Object(&'a str, Id),
}

/// What one pack or object turned out to hold.
#[derive(Default)]
struct FileContents {
    /// A mention for each intact artifact, and for each that an intact detail block lists.
    sound: Vec<Mention>,
    /// The id and offset of each member that does not match its hash.
    altered: Vec<(Id, u64)>,
    superseded: Vec<Id>,
    chunks: Vec<(Id, Span)>,
    recipes: Vec<RecipeMember>,
    gathered: Vec<PackKey>,
    findings: Findings,
    unfinished: Option<(Tag, Findings)>,
}

impl Stored {
    pub fn read(
        files: &Files,
        threads: Threads,
        findings: &mut Findings,
        finished_file: &mut dyn FnMut(),
    ) -> io::Result<Self> {
        let packs = files.packs.iter().map(|(name, forms)| StoredFile::Pack(*name, forms));
        let objects = files.objects.iter().map(|(name, id)| StoredFile::Object(name, *id));
        let sources: Vec<_> = packs.chain(objects).collect();
        let mut stored = Self {
            mentions: Mentions::default(),
            altered: HashSet::new(),
            superseded: HashSet::new(),
            fragments: HashSet::new(),
            gathered: BTreeSet::new(),
            unfinished_packs: Vec::new(),
        };
        let mut chunks = NewChunkTable::default();
        let mut recipes = Recipes::default();
        for batch in sources.chunks(4 * rayon::current_num_threads()) {
            let quickly: Vec<_> = match threads {
                Threads::All => batch.par_iter().map(|source| FileContents::read_if_flawless(files, source)).collect(),
                Threads::One => batch.iter().map(|_| None).collect(),
            };
            for (source, examined) in batch.iter().zip(quickly) {
                let mut examined = examined.unwrap_or_else(|| FileContents::of(files, source, ZstdWindow::Largest));
                for (id, span) in examined.chunks.drain(..) {
                    chunks.add(id, span);
                }
                examined.recipes.drain(..).for_each(|recipe| recipes.add(recipe));
                stored.add(examined, findings);
                finished_file();
            }
        }
        let chunks = chunks.finish()?;
        recipes.join_all(files, &chunks, threads, |recipe, joined| {
            stored.add_joined(recipe, joined, &files.packs[&recipe.span.pack], findings)
        })?;
        stored.fragments.extend(chunks.unlisted()?);
        Ok(stored)
    }

    fn add_joined(
        &mut self,
        &RecipeMember { id, .. }: &RecipeMember,
        joined: JoinOutcome,
        pack: &FileForms,
        findings: &mut Findings,
    ) {
        let place = Place::File(&pack.plain_name);
        match joined {
            JoinOutcome::Intact(len) => self.mentions.push(Mention::stored(id, len).encode()),
            // The altered chunk has already been reported for its own pack.
            JoinOutcome::Lacks(chunk) if self.altered.contains(&chunk) => drop(self.altered.insert(id)),
            JoinOutcome::Lacks(_) => drop(self.fragments.insert(id)),
            JoinOutcome::Altered => {
                self.altered.insert(id);
                let message = format!("the chunks that the recipe of {id} lists do not have that hash and length");
                findings.fail(Artifacts, Code::ArtifactAltered, place, message);
            }
            JoinOutcome::Unreadable(error) => {
                findings.fail(Artifacts, Code::UnreadableFile, place, format!("cannot join {id}: {error}"));
            }
        }
    }

    fn add(&mut self, file: FileContents, findings: &mut Findings) {
        for mention in file.sound {
            self.mentions.push(mention.encode());
        }
        self.altered.extend(file.altered.iter().map(|(id, _)| id));
        self.superseded.extend(file.superseded);
        self.gathered.extend(file.gathered.into_iter().take(MAX_NAMES.saturating_sub(self.gathered.len())));
        self.unfinished_packs.extend(file.unfinished);
        findings.append_violations(file.findings);
    }
}

impl FileContents {
    /// Reads a file with the small zstd window, which is safe on many threads at once. Returns `None` if the file has a
    /// flaw or a superseded form. It must then be read alone, because the largest window takes much memory.
    fn read_if_flawless(files: &Files, source: &StoredFile<'_>) -> Option<Self> {
        if matches!(source, StoredFile::Pack(_, forms) if forms.superseded().is_some()) {
            return None;
        }
        let examined = Self::of(files, source, ZstdWindow::Usual);
        (examined.findings.count() == 0 && examined.unfinished.is_none()).then_some(examined)
    }

    fn of(files: &Files, source: &StoredFile<'_>, window: ZstdWindow) -> Self {
        let mut examined = Self::default();
        match *source {
            StoredFile::Pack(name, forms) => examined.pack(files, name, forms, window),
            StoredFile::Object(name, id) => examined.object(files, name, id),
        }
        examined
    }

    fn pack(&mut self, files: &Files, (run, number): (Tag, u64), forms: &FileForms, window: ZstdWindow) {
        if let Some(old) = forms.superseded() {
            let old = Self::of(files, &StoredFile::Pack((run, number), &old), window);
            self.superseded.extend(old.sound.iter().filter(|it| it.kind == MentionKind::Stored).map(|it| it.id));
            self.superseded.extend(old.recipes.iter().map(|recipe| recipe.id));
            self.superseded.extend(old.chunks.iter().map(|(id, _)| id));
        }
        let Some(mut pack) = files.open(forms, Artifacts, window, &mut self.findings) else { return };
        let mut offset = 0;
        let outcome =
            self.read_pack(&mut pack.bytes, (run, number), files.format, pack.name.ends_with(".zst"), &mut offset);

        let mut flaws = Findings::default();
        let place = Place::File(&pack.name);
        for (id, at) in &self.altered {
            let message = format!("artifact {id}, at byte {at}, does not have that hash");
            flaws.fail(Artifacts, Code::ArtifactAltered, place, message);
        }
        let problem = outcome.unwrap_or_else(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Some(format!("at byte {offset}: it is cut short")),
            _ => Some(format!("at byte {offset}: {error}")),
        });
        if let Some(problem) = problem {
            flaws.fail(Artifacts, Code::PackMalformed, place, problem);
        }
        // A pack that is still being filled may end in anything. The artifacts that lines refer to are checked anyway.
        let is_last = files.packs.range((run, number + 1)..=(run, u64::MAX)).next().is_none();
        let may_be_unfinished = is_last && forms.plain_len.is_some() && files.marked.contains_key(&run);
        if may_be_unfinished && flaws.count() > 0 {
            self.unfinished = Some((run, flaws));
        } else {
            self.findings.append_violations(flaws);
        }
    }

    fn object(&mut self, files: &Files, name: &str, id: Id) {
        match files.open_regular(name).and_then(|file| digest(&file)) {
            Ok(found) if found.id() == id => self.sound.push(Mention::stored(id, found.count())),
            Ok(_) => {
                self.altered.push((id, 0));
                let message = format!("artifact {id} does not have that hash");
                self.findings.fail(Artifacts, Code::ArtifactAltered, Place::File(name), message);
            }
            Err(error) => self.findings.fail(Artifacts, Code::UnreadableFile, Place::File(name), error),
        }
    }

    fn read_pack(
        &mut self,
        pack: &mut dyn BufRead,
        name: PackKey,
        format: Option<u64>,
        is_sealed: bool,
        offset: &mut u64,
    ) -> io::Result<Option<String>> {
        let mut block = [0; BLOCK];
        let mut zero_blocks = 0;
        let mut strays = 0;
        // The first bytes that are no member. Reading goes on at the next member after them.
        let mut first_fault = None;
        let mut fault = |at: u64, problem: &str| {
            first_fault.get_or_insert(format!("at byte {at}: {problem}"));
        };
        let outcome = loop {
            if self.altered.len() == MAX_ALTERED_MEMBERS {
                break Err(io::Error::other(format!(
                    "{MAX_ALTERED_MEMBERS} members are altered, so the rest was not read"
                )));
            }
            if is_sealed && pack.fill_buf()?.first() == Some(&frames::FILLER) {
                fault(*offset, "a frame cannot be decoded");
                *offset += pack.skip_until(b'\n')? as u64;
                continue;
            }
            if let Err(error) = pack.read_exact(&mut block) {
                break Err(error);
            }
            let member = member(&block).filter(|(folder, ..)| ![CHUNK, RECIPE].contains(folder) || format != Some(1));
            let Some((folder, id, size)) = member else {
                zero_blocks = if block == [0; BLOCK] { zero_blocks + 1 } else { 0 };
                match zero_blocks {
                    0 => fault(*offset, "this is not an artifact's header"),
                    2 if pack.fill_buf()?.is_empty() => break Ok(()),
                    1 => {}
                    _ => fault(*offset, "something follows the end of the archive"),
                }
                *offset += BLOCK as u64;
                strays += 1;
                if strays > MAX_STRAY_BLOCKS {
                    break Ok(());
                }
                continue;
            };
            if std::mem::take(&mut zero_blocks) > 0 {
                fault(*offset, "something follows the end of the archive");
            }
            let span = Span { pack: name, offset: *offset + BLOCK as u64, len: size as u32 };
            if !self.read_member(pack, folder, id, size, span)? {
                self.altered.push((id, *offset));
            }
            let padding = &mut block[..(size.wrapping_neg() % BLOCK as u64) as usize];
            pack.read_exact(padding)?;
            if *padding != [0; BLOCK][..padding.len()] {
                fault(*offset, &format!("the padding after artifact {id} is not zeros"));
            }
            *offset += (BLOCK + padding.len()) as u64 + size;
        };
        first_fault.map_or(outcome.map(|()| None), |fault| Ok(Some(fault)))
    }

    /// Returns whether the member matches the hash in its name. A recipe is only checked for being well formed.
    fn read_member(
        &mut self,
        pack: &mut dyn BufRead,
        folder: &[u8],
        id: Id,
        size: u64,
        span: Span,
    ) -> io::Result<bool> {
        match folder {
            ARTIFACT if hash_next(pack, size)? == id => self.sound.push(Mention::stored(id, size)),
            DETAIL => return Ok(self.read_block(&read_next(pack, size, MAX_BLOCK_BYTES)?, id)),
            CHUNK if Id::of(&read_next(pack, size, MAX_CHUNK_BYTES)?) == id => self.chunks.push((id, span)),
            RECIPE => {
                let recipe = Recipe::read(&read_next(pack, size, MAX_RECIPE_BYTES)?);
                let Some(family) = recipe.and_then(|recipe| recipe.chunks.into_iter().min()) else { return Ok(false) };
                self.recipes.push(RecipeMember { id, span, family: u64::from_be_bytes(array_of(family.0)) });
            }
            MERGED => return self.read_merged(&read_next(pack, size, MAX_MERGED_BYTES)?, id, span.pack),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read_block(&mut self, bytes: &[u8], id: Id) -> bool {
        let Some(block) = Block::read(bytes).filter(|_| Id::of(bytes) == id) else { return false };
        let number = block.rows.len() as u32;
        self.sound.push(Mention { is_block: true, number, ..Mention::stored(id, bytes.len() as u64) });
        self.sound.extend(block.stored().map(|artifact| Mention::listed(artifact.id, artifact.len, id)));
        true
    }

    fn read_merged(&mut self, list: &[u8], id: Id, pack: PackKey) -> io::Result<bool> {
        if Id::of(list) != id {
            return Ok(false);
        }
        let names: Option<Vec<PackKey>> = String::from_utf8_lossy(list).lines().map(pack_key).collect();
        let is_in_place = pack.1 == 0 && self.gathered.is_empty();
        let problem = "only a gathered pack has a list of packs, and it has one, with a name on each line";
        self.gathered = names.filter(|_| is_in_place).ok_or_else(|| io::Error::other(problem))?;
        self.gathered.push(pack);
        Ok(true)
    }
}

fn read_next(pack: &mut dyn BufRead, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    if size > limit {
        return Err(io::Error::other(format!("a member of this kind is over the limit of {limit} bytes")));
    }
    let mut content = vec![0; size as usize];
    pack.read_exact(&mut content).map(|()| content)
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

/// Returns the folder, id and size in a member's header, if every byte of `block` is as the format requires.
fn member(block: &[u8; BLOCK]) -> Option<(&'static [u8], Id, u64)> {
    let folder = [DETAIL, ARTIFACT, CHUNK, RECIPE, MERGED].into_iter().find(|folder| block.starts_with(folder))?;
    let found = tar::Header::from_byte_slice(block);
    let id = Id::from_hex(str::from_utf8(&block[7..71]).ok()?)?;
    let size = found.entry_size().ok()?;
    let mut expected = tar::Header::new_ustar();
    expected.as_old_mut().name[..71].copy_from_slice(&block[..71]);
    expected.set_mode(0o600);
    expected.set_uid(0);
    expected.set_gid(0);
    expected.set_size(size);
    expected.set_entry_type(tar::EntryType::Regular);
    expected.set_cksum();
    (expected.as_bytes() == block).then_some((folder, id, size))
}
