//! Format 2 stores a large artifact as chunks, which other artifacts can share, and a recipe that lists them.

use crate::Id;

/// The largest artifact that a recipe may describe.
pub const MAX_JOINED_BYTES: u64 = 1 << 30;
pub const MAX_CHUNK_BYTES: u64 = 64 << 10;
pub const MAX_RECIPE_BYTES: u64 = 16 << 20;

/// The prefix of each chunk line, which makes the line a member name that can be passed to `cat` unchanged.
const FOLDER: &str = "chunks/";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recipe {
    /// The length of the whole artifact.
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

    /// Returns `None` unless `bytes` are exactly what [`Self::encode`] gives, within the limits.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.strip_suffix('\n')?.split('\n');
        let first = lines.next()?;
        let len: u64 = first.parse().ok()?;
        let chunks: Vec<Id> = lines.map(|line| Id::from_hex(line.strip_prefix(FOLDER)?)).collect::<Option<_>>()?;
        let is_sound = len <= MAX_JOINED_BYTES && first == len.to_string() && !chunks.is_empty();
        is_sound.then_some(Self { len, chunks })
    }
}
