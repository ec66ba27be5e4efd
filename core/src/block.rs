//! The detail block: all that a line says about content, kept apart so that it can be erased.
//!
//! A block is a salt, a table with a row for each of the line's artifacts, an empty line, and the bytes of the small
//! artifacts. The line has only the block's hash, and the salt makes that hash useless for confirming a guess.

use std::{io::Write, ops::Range};

use crate::{Artifact, Id, Place, Retention};

/// The largest block that readers accept.
pub const MAX_BLOCK_BYTES: u64 = 16 << 20;
const MAX_ROWS: usize = 256;

pub type Salt = [u8; 16];

/// What a block says of one artifact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    /// The artifact is this range of the block's data.
    Inside(Range<usize>),
    /// The artifact is stored under its own hash, or only its hash was kept.
    Outside(Artifact),
}

/// A parsed block. Nothing in it has been hashed yet.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    pub salt: Salt,
    pub rows: Vec<Row>,
    pub data: &'a [u8],
}

/// Collects the artifacts of one line, in order.
pub struct BlockBuilder<'a> {
    table: Vec<u8>,
    /// The artifacts that go inside, each with its offset in the data.
    inside: Vec<(Id, usize, &'a [u8])>,
    data_len: usize,
}

impl<'a> BlockBuilder<'a> {
    pub fn new(salt: Salt) -> Self {
        let mut table = Vec::with_capacity(256);
        table.extend_from_slice(const_hex::Buffer::<16>::new().format(&salt).as_bytes());
        table.push(b'\n');
        Self { table, inside: Vec::with_capacity(6), data_len: 0 }
    }

    /// Adds an artifact whose bytes go into the block. Equal artifacts share their bytes.
    pub fn add_inside(&mut self, id: Id, bytes: &'a [u8]) {
        let known = self.inside.iter().find(|(other, ..)| *other == id).map(|(_, offset, _)| *offset);
        let offset = known.unwrap_or(self.data_len);
        if known.is_none() {
            self.inside.push((id, offset, bytes));
            self.data_len += bytes.len();
        }
        for part in ["inside ", itoa::Buffer::new().format(bytes.len()), " ", itoa::Buffer::new().format(offset), "\n"]
        {
            self.table.extend_from_slice(part.as_bytes());
        }
    }

    pub fn add_outside(&mut self, artifact: Artifact) {
        let word = if artifact.retention == Retention::DigestOnly { "digest" } else { "stored" };
        writeln!(self.table, "{word} {} {}", artifact.len, artifact.id.hex()).expect("writing to a Vec");
    }

    pub fn finish(self) -> Vec<u8> {
        let mut block = Vec::with_capacity(self.table.len() + 1 + self.data_len);
        block.extend_from_slice(&self.table);
        block.push(b'\n');
        for (_, _, bytes) in self.inside {
            block.extend_from_slice(bytes);
        }
        block
    }
}

impl<'a> Block<'a> {
    /// Returns `None` unless `bytes` are a well-formed block in which every byte of the data belongs to an artifact.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let end = bytes.windows(2).position(|pair| pair == b"\n\n")?;
        let data = &bytes[end + 2..];
        let mut lines = str::from_utf8(&bytes[..end]).ok()?.split('\n');
        let salt = crate::id::lower_hex(lines.next()?)?;
        let mut rows = Vec::with_capacity(8);
        let mut covered = 0;
        for line in lines {
            let row = read_row(line).filter(|_| rows.len() < MAX_ROWS)?;
            // A range either starts where the data so far ends, or repeats an earlier one.
            match &row {
                Row::Inside(range) if range.start == covered => covered = range.end,
                Row::Inside(_) if !rows.contains(&row) => return None,
                _ => {}
            }
            rows.push(row);
        }
        (covered == data.len()).then_some(Self { salt, rows, data })
    }

    /// Returns the artifacts that are stored under their own hashes.
    pub fn stored(&self) -> impl Iterator<Item = Artifact> {
        self.rows.iter().filter_map(|row| match row {
            Row::Outside(artifact) if artifact.retention == Retention::Content => Some(*artifact),
            _ => None,
        })
    }

    /// Returns the artifact of each row, hashing those inside. `id` is the block's own hash.
    pub fn artifacts(&self, id: Id) -> Vec<Artifact> {
        let mut artifacts: Vec<Artifact> = Vec::with_capacity(self.rows.len());
        for row in &self.rows {
            let first = self.rows.iter().position(|other| other == row).and_then(|at| artifacts.get(at));
            artifacts.push(match (row, first) {
                (_, Some(first)) => *first,
                (Row::Outside(artifact), None) => *artifact,
                (Row::Inside(range), None) => {
                    Artifact { place: Place::Inside(id), ..Artifact::of(&self.data[range.clone()]) }
                }
            });
        }
        artifacts
    }
}

fn read_row(line: &str) -> Option<Row> {
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+'));
    let (word, rest) = line.split_once(' ')?;
    let (len, last) = rest.split_once(' ')?;
    let len = number(len).filter(|&len| len <= crate::canonical::MAX_INTEGER)?;
    let outside = |retention| Some(Row::Outside(Artifact::new(Id::from_hex(last)?, len, retention)));
    match word {
        "inside" => {
            let offset = usize::try_from(number(last)?).ok()?;
            Some(Row::Inside(offset..offset.checked_add(len.try_into().ok()?)?))
        }
        "stored" => outside(Retention::Content),
        "digest" => outside(Retention::DigestOnly),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_gives_back_its_artifacts_and_holds_equal_bytes_once() {
        let large = Artifact::of(b"stored elsewhere");
        let mut builder = BlockBuilder::new([7; 16]);
        for bytes in [&b"head\n\n"[..], b"", b"body", b"head\n\n", b""] {
            builder.add_inside(Id::of(bytes), bytes);
        }
        builder.add_outside(large);
        let bytes = builder.finish();
        let block = Block::read(&bytes).unwrap();
        assert_eq!(block.data, b"head\n\nbody");
        let ids: Vec<Id> = block.artifacts(Id::of(&bytes)).iter().map(|artifact| artifact.id).collect();
        assert_eq!(ids, [&b"head\n\n"[..], b"", b"body", b"head\n\n", b"", b"stored elsewhere"].map(Id::of));
        assert_eq!(Vec::from_iter(block.stored()), [large]);
    }

    #[test]
    fn no_byte_can_hide_in_a_block_and_no_row_can_point_outside_it() {
        let block = |rows: &str, data: &str| format!("{}\n{rows}\n\n{data}", "0".repeat(32));
        assert!(Block::read(block("inside 2 0\ninside 1 2", "abc").as_bytes()).is_some());
        for rows in ["inside 2 0", "inside 4 0", "inside 2 1", "inside 3 0\ninside 1 1", "inside +3 0", "kept 3 0"] {
            assert!(Block::read(block(rows, "abc").as_bytes()).is_none(), "{rows}");
        }
    }
}
