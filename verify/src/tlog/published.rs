//! Reads a file of saved checkpoints, which may have anchors and comments between them.

use rayon::prelude::*;

use super::{BadCheckpoint, Checkpoint, checkpoint::ORIGIN_START};

/// A note's lines are origin, size, root, a blank line and the log's signature.
const LINES_PER_NOTE: usize = 5;

/// The checkpoints of one file, of which there is at least one.
#[derive(Clone, Debug)]
pub struct Published(Vec<Checkpoint>);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct BadLine {
    pub line: usize,
    pub problem: BadCheckpoint,
}

/// Lines or notes, each with the number of the line where it starts.
type Numbered<T> = Vec<(usize, T)>;

impl Published {
    /// Splits `text` into its checkpoints, still unparsed, and its other lines.
    pub fn split(text: &str) -> (Numbered<String>, Numbered<&str>) {
        let mut lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)).peekable();
        let mut notes = Vec::new();
        let mut others = Vec::new();
        while let Some((number, first)) = lines.next() {
            if !first.starts_with(ORIGIN_START) {
                others.push((number, first));
                continue;
            }
            let mut note = vec![first];
            while let Some((_, line)) = lines.next_if(|(_, line)| note.len() < LINES_PER_NOTE || line.starts_with('—'))
            {
                note.push(line);
            }
            notes.push((number, note.join("\n") + "\n"));
        }
        (notes, others)
    }

    /// Checks the signature of each of the `notes` that [`Self::split`] found.
    pub fn read(notes: &[(usize, String)]) -> Result<Self, BadLine> {
        if notes.is_empty() {
            return Err(BadLine { line: 1, problem: BadCheckpoint::Malformed("no line starts with tapstone/") });
        }
        let read = |&(line, ref note): &(usize, String)| {
            Checkpoint::read(note.as_bytes()).map_err(|problem| BadLine { line, problem })
        };
        // Collect every result first, so that the error is always that of the earliest line.
        let results: Vec<_> = notes.par_iter().map(read).collect();
        results.into_iter().collect::<Result<_, _>>().map(Self)
    }

    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.0
    }
}

impl From<Checkpoint> for Published {
    fn from(checkpoint: Checkpoint) -> Self {
        Self(vec![checkpoint])
    }
}
