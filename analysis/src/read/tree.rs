//! The ledger's RFC 6962 tree, kept in the index and grown only when it is asked for.
//!
//! The tree is stored in *tiles* of 256 hashes. The hashes of level 0 are leaves, and each higher hash is the root of
//! a full tile below. So any subtree takes a few tiles to hash, however large the ledger is.

use std::ops::Range;

use rayon::prelude::*;
use rusqlite::params;
use serde::{Deserialize, Serialize};
use tapstone_core::{Anchor, Id, Line, chain::Link, portable::MAX_FILES};
use tapstone_store::Position;
use tapstone_verify::tlog::{leaf_hash, root_of};

use super::{Progress, Reader};
use crate::{
    Error,
    index::{self, Index, LineRef},
    rows::Detail,
};

const TILE_BITS: u32 = 8;
const TILE: u64 = 1 << TILE_BITS;
const BYTES_AT_ONCE: usize = 1 << 20;
/// The row of the table `mark` that holds a [`TreeMark`].
const MARK: u8 = 100;

/// How far into the ledger the tree has been built.
#[derive(Default, Serialize, Deserialize)]
struct TreeMark {
    /// The last leaf's `seq` and `record_hash`.
    head: Option<(u64, Id)>,
    /// The segment and offset after that line.
    next: (u64, u64),
}

impl TreeMark {
    fn size(&self) -> u64 {
        self.head.map_or(0, |(seq, _)| seq)
    }
}

/// Returns the root of each subtree. Only the lines that are not in the tree yet are read.
pub fn subtree_roots(reader: &mut Reader, subtrees: &[Range<u64>]) -> Result<Vec<Id>, Error> {
    let size = subtrees.iter().map(|leaves| leaves.end).max().unwrap_or(0);
    if size > reader.mark.head_seq() {
        return Err(Error::NotFound(format!("the ledger has {} records, and not {size}", reader.mark.head_seq())));
    }
    reader.with_recovery(|reader| {
        grow_tree(reader, size)?;
        subtrees.iter().map(|leaves| reader.index.subtree_root(leaves.clone())).collect()
    })
}

/// Returns the root over the records up to `head`. Fails unless their chain ends in exactly that anchor.
pub fn root_up_to(reader: &mut Reader, head: Anchor) -> Result<Id, Error> {
    let root = subtree_roots(reader, &[Range { start: 0, end: head.seq }])?[0];
    let mut tree_mark = reader.with_recovery(|reader| reader.index.tree_mark())?;
    // Another process may have grown the tree further, and then the line itself must be looked for.
    if tree_mark.size() > head.seq {
        tree_mark.head = find_leaf(reader, head.seq)?;
    }
    if tree_mark.head == Some((head.seq, head.record_hash)) { Ok(root) } else { Err(Error::ChainBroken(head.seq)) }
}

/// Returns the `seq` and `record_hash` of the line that is in the tree as record `seq`.
fn find_leaf(reader: &mut Reader, seq: u64) -> Result<Option<(u64, Id)>, Error> {
    let leaf = subtree_roots(reader, &[Range { start: seq.saturating_sub(1), end: seq }])?[0];
    let line = reader.snapshot.line_of(seq)?.filter(|(_, line)| leaf_hash(line) == leaf);
    let link = line.and_then(|(_, line)| Link::read(&line).ok());
    Ok(link.map(|link| (link.anchor.seq, link.anchor.record_hash)))
}

/// Returns the `seq` of each of an entry's records, in order, with its line exactly as the ledger has it.
pub fn lines_of(reader: &mut Reader, detail: &Detail) -> Result<Vec<(u64, Vec<u8>)>, Error> {
    let row = reader.with_recovery(|reader| reader.index.row_at(detail.entry.seq()))?;
    let lines = reader.lines_of_row(&row)?;
    if lines.len() > MAX_FILES {
        return Err(Error::NotKept("it has more lines than a folder of evidence may hold".into()));
    }
    lines.into_iter().map(|line| reader.with_recovery(|reader| exact_line(reader, line))).collect()
}

fn exact_line(reader: &mut Reader, line: LineRef) -> Result<(u64, Vec<u8>), Error> {
    let bytes = reader.snapshot.line_at(line.position())?;
    let read = Line::read(&bytes).ok().filter(|read| line.is_of(read)).ok_or(Error::Stale)?;
    Ok((read.anchor().seq, bytes))
}

fn grow_tree(reader: &mut Reader, size: u64) -> Result<(), Error> {
    if reader.index.tree_mark()?.size() >= size {
        return Ok(());
    }
    reader.in_transactions(
        &mut TreeMark::default(),
        |reader, tree_mark| {
            *tree_mark = reader.index.tree_mark()?;
            Ok(())
        },
        |reader, tree_mark| add_leaves(reader, tree_mark, size),
        |reader, tree_mark| reader.index.put_mark(MARK, &index::encode(tree_mark)),
    )
}

/// Adds the next few lines, and returns whether more are needed.
fn add_leaves(reader: &mut Reader, tree_mark: &mut TreeMark, size: u64) -> Result<bool, Error> {
    let before = tree_mark.size();
    if before >= size {
        return Ok(false);
    }
    let (segment, offset) = tree_mark.next;
    let lines = reader.snapshot.lines_from(Position { segment, offset }).batch(size - before, BYTES_AT_ONCE, 0)?;
    if let Some((last, line)) = lines.last() {
        tree_mark.next = (last.segment, last.offset + line.len() as u64);
    }
    let hashed = lines.par_iter().with_min_len(32).map(|(_, line)| (Link::read(line), leaf_hash(line)));
    let (links, leaves): (Vec<_>, Vec<_>) = hashed.unzip();
    if links.is_empty() {
        return Err(Error::ChainBroken(before + 1));
    }
    for link in links {
        let previous = tree_mark.head.map(|(seq, record_hash)| Anchor { seq, record_hash });
        let link = link.ok().filter(|link| link.follows(previous)).ok_or(Error::ChainBroken(tree_mark.size() + 1))?;
        tree_mark.head = Some((link.anchor.seq, link.anchor.record_hash));
    }
    reader.index.append_hashes(0, before, &leaves)?;
    (reader.progress)(Some(Progress { stage: "hashing the tree", done: tree_mark.size(), total: size }));
    Ok(true)
}

impl Index {
    fn tree_mark(&self) -> Result<TreeMark, Error> {
        Ok(self.values("SELECT value FROM mark WHERE kind = ?", [MARK])?.pop().unwrap_or_default())
    }

    fn tile(&self, level: u32, n: u64) -> Result<Vec<Id>, Error> {
        let sql = "SELECT value FROM tile WHERE level = ? AND n = ?";
        Ok(self.values(sql, params![level, n as i64])?.pop().unwrap_or_default())
    }

    /// Appends `hashes` to a level that has `count` hashes so far.
    fn append_hashes(&self, level: u32, mut count: u64, mut hashes: &[Id]) -> Result<(), Error> {
        while !hashes.is_empty() {
            let n = count / TILE;
            let mut tile = self.tile(level, n)?;
            if tile.len() as u64 != count % TILE {
                return Err(Error::Stale);
            }
            let (fitting, rest) = hashes.split_at(hashes.len().min(TILE as usize - tile.len()));
            tile.extend(fitting);
            self.execute(
                "INSERT OR REPLACE INTO tile VALUES (?, ?, ?)",
                params![level, n as i64, index::encode(&tile)],
            )?;
            if tile.len() as u64 == TILE {
                self.append_hashes(level + 1, n, &[root_of(&tile)])?;
            }
            count += fitting.len() as u64;
            hashes = rest;
        }
        Ok(())
    }

    fn subtree_root(&self, leaves: Range<u64>) -> Result<Id, Error> {
        let Some(bits) = leaves.end.saturating_sub(leaves.start).checked_ilog2() else { return Ok(root_of(&[])) };
        let level = bits / TILE_BITS;
        let shift = level * TILE_BITS;
        let first = leaves.start >> shift;
        let end = leaves.end >> shift;
        let tile = self.tile(level, first / TILE)?;
        let start = (first % TILE) as usize;
        let mut hashes = tile.get(start..start + (end - first) as usize).ok_or(Error::Stale)?.to_vec();
        if end << shift < leaves.end {
            hashes.push(self.subtree_root(end << shift..leaves.end)?);
        }
        Ok(root_of(&hashes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_give_the_root_that_the_leaves_give_at_every_level() -> Result<(), Error> {
        let leaves: Vec<Id> = (0..66_000_u32).map(|n| Id::of(&n.to_le_bytes())).collect();
        let index = Index::private()?;
        for (n, some) in leaves.chunks(1000).enumerate() {
            index.append_hashes(0, 1000 * n as u64, some)?;
        }
        let whole = [1, 2, 3, 255, 256, 257, 511, 513, 65_535, 65_536, 65_537, 66_000].map(|size| 0..size);
        for range in whole.into_iter().chain([7..8, 256..512, 768..1000, 32_768..65_536, 65_536..66_000]) {
            assert_eq!(
                index.subtree_root(range.start as u64..range.end as u64)?,
                root_of(&leaves[range.clone()]),
                "{range:?}"
            );
        }
        Ok(())
    }
}
