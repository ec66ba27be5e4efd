//! Parses lines on every core. Only batches without a flaw are handled here; the serial walk reports on the rest.

use std::io::{self, BufRead, Cursor, Read};

use rayon::prelude::*;
use tapstone_core::{Flaw, Id, Line, MAX_LINE_BYTES};

use crate::tlog::leaf_hash;

/// A batch is small enough that its records are still in the CPU cache when they are visited.
const BATCH_BYTES: usize = 512 << 10;

type Bytes = Box<dyn BufRead + Send>;

/// A line that passed every check that needs no other line.
pub(crate) struct ValidLine {
    pub line: Line,
    /// The line's leaf hash in the Merkle tree, if that was asked for.
    pub leaf: Option<Id>,
}

impl ValidLine {
    pub fn read(line: &[u8], wants_leaf: bool) -> Result<Self, Flaw> {
        Ok(Self { line: Line::read(line)?, leaf: wants_leaf.then(|| leaf_hash(line)) })
    }
}

/// A run of lines, all of them whole unless the input ended or failed first.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    error: Option<io::Error>,
}

/// A reader that returns a saved error once, and then the end of input.
struct DeferredError(Option<io::Error>);

impl Batch {
    fn fill(&mut self, input: &mut Bytes) {
        self.bytes.clear();
        self.ends.clear();
        while self.bytes.len() < BATCH_BYTES {
            match input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.bytes) {
                Ok(0) => break,
                Ok(_) => self.ends.push(self.bytes.len()),
                Err(error) => {
                    self.error = Some(error);
                    break;
                }
            }
        }
    }

    fn records(&self, wants_leaves: bool) -> Option<Vec<ValidLine>> {
        let line = |n: usize| &self.bytes[n.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[n]];
        (0..self.ends.len())
            .into_par_iter()
            .with_min_len(8)
            .map(|n| ValidLine::read(line(n), wants_leaves).ok())
            .collect()
    }

    fn put_back(self, input: Bytes) -> Bytes {
        Box::new(Cursor::new(self.bytes).chain(io::BufReader::new(DeferredError(self.error))).chain(input))
    }
}

impl Read for DeferredError {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// Visits records in order, up to the first batch with a flaw. Returns the bytes consumed, and the rest of the input.
pub(crate) fn visit_sound_records(
    mut input: Bytes,
    wants_leaves: bool,
    mut visit: impl FnMut(&ValidLine) + Send,
) -> (u64, Bytes) {
    let mut batch = Batch::default();
    let mut next = Batch::default();
    let mut unvisited = Vec::new();
    let mut offset = 0;
    rayon::scope(|_| {
        batch.fill(&mut input);
        while batch.error.is_none() && !batch.bytes.is_empty() {
            let serial_part = || {
                for line in unvisited.drain(..) {
                    visit(&line);
                }
                next.fill(&mut input);
            };
            let ((), Some(records)) = rayon::join(serial_part, || batch.records(wants_leaves)) else { return };
            (unvisited, offset) = (records, offset + batch.bytes.len() as u64);
            std::mem::swap(&mut batch, &mut next);
            next.bytes.clear();
        }
    });
    unvisited.iter().for_each(visit);
    (offset, batch.put_back(next.put_back(input)))
}
