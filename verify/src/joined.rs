//! Checks artifacts that are stored as chunks: each recipe's chunks, joined, must have the hash in its name.

use std::{fs::File, io, rc::Rc};

use lru::LruCache;
use rayon::prelude::*;
use tapstone_core::{
    Hasher, Id,
    frames::{self, Frame},
    recipe::Recipe,
};

use crate::{
    chunk_table::{ChunkTable, SPAN_BYTES, Span},
    files::{Files, PackKey},
    platform::FileExt,
    sorter::{Sorter, array_of},
    threads::Threads,
};

/// Each worker caches this many bytes of chunks, and one frame.
const CACHED_BYTES: usize = 32 << 20;
const MAX_WORKERS: usize = 4;
/// The format's limit for a frame that holds a chunk or a recipe.
const MAX_FRAME: u64 = 32 << 20;
const OPEN_PACKS: usize = 8;
const RECIPES_AT_ONCE: usize = 1 << 16;

pub(crate) struct RecipeMember {
    /// The id of the artifact that the recipe describes.
    pub id: Id,
    pub span: Span,
    /// The start of the least id among the recipe's chunks. The turns of one conversation mostly share it, so it groups
    /// them.
    pub family: u64,
}

pub(crate) enum JoinOutcome {
    /// The chunks make up the artifact, which has this length.
    Intact(u64),
    Altered,
    /// The recipe lists this chunk, which is in no pack.
    Lacks(Id),
    Unreadable(io::Error),
}

/// Sorting brings each conversation's turns together, so a small cache is enough however they were interleaved.
#[derive(Default)]
pub(crate) struct Recipes(Sorter<{ 8 + SPAN_BYTES + 32 }>);

impl Recipes {
    pub fn add(&mut self, RecipeMember { id, span, family }: RecipeMember) {
        self.0.push(array_of(family.to_be_bytes().into_iter().chain(span.encode()).chain(id.0)));
    }

    /// Joins the chunks of every recipe, and gives each outcome to `visit`.
    pub fn join_all(
        self,
        files: &Files,
        chunks: &ChunkTable,
        threads: Threads,
        mut visit: impl FnMut(&RecipeMember, JoinOutcome),
    ) -> io::Result<()> {
        let workers = if threads == Threads::All { rayon::current_num_threads().min(MAX_WORKERS) } else { 1 };
        let work = |share: &[RecipeMember]| {
            let mut reader = MemberReader::new(files);
            share
                .iter()
                .map(|recipe| join(recipe, chunks, &mut reader).unwrap_or_else(JoinOutcome::Unreadable))
                .collect()
        };
        let decode = |bytes: [u8; 8 + SPAN_BYTES + 32]| RecipeMember {
            family: u64::from_be_bytes(array_of(bytes)),
            span: Span::decode(&bytes[8..]),
            id: Id(array_of(bytes.into_iter().skip(8 + SPAN_BYTES))),
        };
        let mut sorted = self.0.into_sorted()?.map(|bytes| bytes.map(decode));
        loop {
            let batch: Vec<RecipeMember> = sorted.by_ref().take(RECIPES_AT_ONCE).collect::<io::Result<_>>()?;
            if batch.is_empty() {
                return Ok(());
            }
            let outcomes: Vec<Vec<JoinOutcome>> = batch.par_chunks(batch.len().div_ceil(workers)).map(work).collect();
            batch.iter().zip(outcomes.into_iter().flatten()).for_each(|(recipe, outcome)| visit(recipe, outcome));
        }
    }
}

fn join(listed: &RecipeMember, chunks: &ChunkTable, reader: &mut MemberReader<'_>) -> io::Result<JoinOutcome> {
    let recipe = Recipe::read(&reader.read(listed.span)?).ok_or_else(|| io::Error::other("it has changed"))?;
    let mut spans = Vec::with_capacity(recipe.chunks.len());
    let mut lacking = None;
    for &id in &recipe.chunks {
        match chunks.list(id)? {
            Some(span) => spans.push((id, span)),
            None => lacking = Some(id),
        }
    }
    if let Some(id) = lacking {
        return Ok(JoinOutcome::Lacks(id));
    }
    if spans.iter().map(|(_, span)| u64::from(span.len)).sum::<u64>() != recipe.len {
        return Ok(JoinOutcome::Altered);
    }
    let mut hasher = Hasher::default();
    for (id, span) in spans {
        hasher.update(&reader.chunk(id, span)?);
    }
    Ok(if hasher.id() == listed.id { JoinOutcome::Intact(recipe.len) } else { JoinOutcome::Altered })
}

/// Reads members in any order.
struct MemberReader<'a> {
    files: &'a Files,
    /// The open packs, each with its frames if it is sealed.
    packs: LruCache<PackKey, Rc<(File, Vec<Frame>)>>,
    /// The last frame that was decoded: its pack, its plain offset and its bytes.
    frame: Option<(PackKey, u64, Vec<u8>)>,
    chunks: LruCache<Id, Rc<[u8]>>,
    chunk_bytes: usize,
}

impl<'a> MemberReader<'a> {
    fn new(files: &'a Files) -> Self {
        Self { files, packs: LruCache::unbounded(), frame: None, chunks: LruCache::unbounded(), chunk_bytes: 0 }
    }

    fn chunk(&mut self, id: Id, span: Span) -> io::Result<Rc<[u8]>> {
        const OVERHEAD: usize = 128;
        if let Some(bytes) = self.chunks.get(&id) {
            return Ok(bytes.clone());
        }
        let bytes: Rc<[u8]> = self.read(span)?.into();
        self.chunk_bytes += bytes.len() + OVERHEAD;
        self.chunks.put(id, bytes.clone());
        while self.chunk_bytes > CACHED_BYTES
            && let Some((_, oldest)) = self.chunks.pop_lru()
        {
            self.chunk_bytes -= oldest.len() + OVERHEAD;
        }
        Ok(bytes)
    }

    fn read(&mut self, Span { pack, offset, len }: Span) -> io::Result<Vec<u8>> {
        let opened = self.open(pack)?;
        let (file, frames) = &*opened;
        let Some(frame) = frames::holding(frames, offset) else {
            let mut bytes = vec![0; len as usize];
            return file.read_exact_at(&mut bytes, offset).map(|()| bytes);
        };
        let decoded = match self.frame.take() {
            Some((known, start, decoded)) if (known, start) == (pack, frame.plain_start) => decoded,
            _ => decode(file, frame)?,
        };
        let start = (offset - frame.plain_start) as usize;
        let bytes = decoded.get(start..start + len as usize).map(Vec::from);
        self.frame = Some((pack, frame.plain_start, decoded));
        bytes.ok_or_else(|| io::Error::other("a frame ends within a member"))
    }

    fn open(&mut self, pack: PackKey) -> io::Result<Rc<(File, Vec<Frame>)>> {
        if let Some(opened) = self.packs.get(&pack) {
            return Ok(opened.clone());
        }
        let (file, is_sealed) = self.files.open_pack_file(pack)?;
        let mut frames = Vec::new();
        if is_sealed {
            frames = frames::find(file.metadata()?.len(), |bytes, at| file.read_exact_at(bytes, at))?;
        }
        if self.packs.len() == OPEN_PACKS {
            self.packs.pop_lru();
        }
        Ok(self.packs.get_or_insert(pack, || Rc::new((file, frames))).clone())
    }
}

fn decode(file: &File, frame: Frame) -> io::Result<Vec<u8>> {
    if frame.plain_len.max(frame.len) > MAX_FRAME {
        return Err(io::Error::other(format!("a frame with chunks is over the limit of {} MiB", MAX_FRAME >> 20)));
    }
    let mut compressed = vec![0; frame.len as usize];
    file.read_exact_at(&mut compressed, frame.start)?;
    zstd::bulk::decompress(&compressed, frame.plain_len as usize)
}
