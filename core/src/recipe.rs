//! Format 2 stores a large artifact as chunks, which other artifacts can share, and a recipe that lists them.

use crate::Id;

/// The largest artifact that a recipe may describe.
pub const MAX_JOINED_BYTES: u64 = 1 << 30;
pub const MAX_CHUNK_BYTES: u64 = 64 << 10;
pub const MAX_RECIPE_BYTES: u64 = 16 << 20;

/// Each line after the first is a chunk's name in its pack, so that `cat` can take the list as it is.
const FOLDER: &str = "chunks/";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    /// This is the length of the whole artifact.
    pub len: u64,
    pub chunks: Vec<Id>,
}

impl Recipe {
    pub fn encode(&self) -> Vec<u8> {
        let mut text = format!("{}\n", self.len);
        for chunk in &self.chunks {
            text.extend([FOLDER, &chunk.hex(), "\n"]);
        }
        text.into_bytes()
    }

    /// `None` unless `bytes` are exactly what [`Self::encode`] gives, within the limits.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.strip_suffix('\n')?.split('\n');
        let first = lines.next()?;
        let len: u64 = first.parse().ok()?;
        let chunks: Vec<Id> = lines.map(|line| Id::from_hex(line.strip_prefix(FOLDER)?)).collect::<Option<_>>()?;
        let is_sound = len <= MAX_JOINED_BYTES && first == len.to_string() && !chunks.is_empty();
        is_sound.then_some(Self { len, chunks })
    }
}
