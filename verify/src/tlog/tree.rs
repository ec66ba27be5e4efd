//! The Merkle tree over a ledger's lines. Leaf `n` is the line with `seq` n + 1, LF included.

use std::ops::Range;

use ct_merkle::{ConsistencyProof, InclusionProof, RootHash};
use sha2::Sha256;
use tapstone_core::{Hasher, Id};

use super::Checkpoint;

pub fn leaf_hash(line: &[u8]) -> Id {
    Hasher::default().update(&[0]).update(line).id()
}

pub(super) fn node_hash(left: Id, right: Id) -> Id {
    Hasher::default().update(&[1]).update(&left.0).update(&right.0).id()
}

/// Returns the root over leaves, or over whole subtrees of one size, of which only the last may be smaller.
pub fn root_of(hashes: &[Id]) -> Id {
    match hashes {
        [] => Id::of(b""),
        [only] => *only,
        _ => {
            let (left, right) = hashes.split_at(hashes.len().next_power_of_two() / 2);
            node_hash(root_of(left), root_of(right))
        }
    }
}

/// Returns the leaves under a node. ct-merkle numbers leaves and inner nodes together, from left to right.
fn leaves_under(node: u64, size: u64) -> Range<u64> {
    let level = node.trailing_ones();
    let start = node >> (level + 1) << level;
    start..size.min(start + (1 << level))
}

/// Returns the subtrees whose roots prove that record `seq` is in `checkpoint`, or `None` if it is not covered.
pub fn inclusion_path(checkpoint: &Checkpoint, seq: u64) -> Option<Vec<Range<u64>>> {
    let size = checkpoint.size();
    let index = seq.checked_sub(1).filter(|&index| index < size)?;
    Some(ct_merkle::indices_for_inclusion_proof(size, index).into_iter().map(|node| leaves_under(node, size)).collect())
}

/// Returns the subtrees whose roots prove that `newer` extends `older`, or `None` if `newer` is smaller.
pub fn consistency_path(older: &Checkpoint, newer: &Checkpoint) -> Option<Vec<Range<u64>>> {
    let nodes = ct_merkle::indices_for_consistency_proof(older.size(), newer.size().checked_sub(older.size())?);
    Some(nodes.into_iter().map(|node| leaves_under(node, newer.size())).collect())
}

fn root_hash(checkpoint: &Checkpoint) -> RootHash<Sha256> {
    RootHash::new(checkpoint.root().0.into(), checkpoint.size())
}

fn joined(path: &[Id]) -> Vec<u8> {
    path.iter().flat_map(|hash| hash.0).collect()
}

pub(crate) fn includes(checkpoint: &Checkpoint, index: u64, line: &[u8], path: &[Id]) -> bool {
    let proof = InclusionProof::try_from_bytes(joined(path));
    proof.is_ok_and(|proof| root_hash(checkpoint).verify_inclusion(&line, index, &proof).is_ok())
}

pub(crate) fn extends(newer: &Checkpoint, older: &Checkpoint, path: &[Id]) -> bool {
    let proof = ConsistencyProof::try_from_bytes(joined(path));
    proof.is_ok_and(|proof| root_hash(newer).verify_consistency(&root_hash(older), &proof).is_ok())
}
