//! The files of a proof. `docs/proofs.md` describes them.

use std::collections::HashSet;

use tapstone_core::{Artifact, Id, Line, Retention};

use super::{
    Checkpoint,
    checkpoint::{read_hash, read_number, write_hash},
};

pub(crate) const CHECKPOINT: &str = "checkpoint";
pub const LINES: &str = "lines";
/// The file that lists the content which was erased before the proof was made.
pub const WITHHELD: &str = "withheld";
pub(crate) const OLDER: &str = "older.checkpoint";
pub(crate) const CONSISTENCY: &str = "consistency";

/// What stands before the number in C2SP's tlog-proof, and in the request to a witness of C2SP's tlog-witness.
const INCLUSION_START: &str = "c2sp.org/tlog-proof@v1\nindex ";
const CONSISTENCY_START: &str = "old ";

pub fn line_name(seq: u64) -> String {
    format!("{LINES}/{seq}.json")
}

pub(crate) fn proof_name(line_name: &str) -> String {
    format!("{line_name}.tlog-proof")
}

/// Names each artifact of an exchange after the first line that keeps it.
#[derive(Default)]
pub struct ContentNames(HashSet<Id>);

impl ContentNames {
    /// Returns the file name and artifact of all content that `line` is the first to keep, its detail block first.
    /// Without that block attached, nothing else of format 3 is known.
    pub fn new_in(&mut self, line: &Line) -> Vec<(String, Artifact)> {
        let seq = line.anchor().seq;
        let mut named = Vec::from_iter(line.block.map(|block| (block_name(seq), block)));
        for record in &line.records {
            for (role, artifact) in record.roles() {
                let is_kept = artifact.retention != Retention::DigestOnly && artifact.known().is_some();
                let is_new = is_kept && self.0.insert(artifact.id);
                if is_new {
                    let name = format!("{seq}-{}-{role}", record.operation);
                    named.push((
                        format!("content/{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
                        artifact,
                    ));
                }
            }
        }
        named
    }
}

pub fn block_name(seq: u64) -> String {
    format!("content/{seq}-detail")
}

/// Either kind of proof: a number, hashes, a blank line and a checkpoint.
pub(crate) struct ProofFile<'a> {
    pub number: u64,
    pub path: Vec<Id>,
    pub note: &'a str,
}

impl<'a> ProofFile<'a> {
    pub fn inclusion(bytes: &'a [u8]) -> Option<Self> {
        Self::read(INCLUSION_START, bytes)
    }

    pub fn consistency(bytes: &'a [u8]) -> Option<Self> {
        Self::read(CONSISTENCY_START, bytes)
    }

    fn read(start: &str, bytes: &'a [u8]) -> Option<Self> {
        let (proof, note) = str::from_utf8(bytes).ok()?.strip_prefix(start)?.split_once("\n\n")?;
        let mut lines = proof.split('\n');
        let number = read_number(lines.next()?)?;
        Some(Self { number, path: lines.map(read_hash).collect::<Option<_>>()?, note })
    }
}

fn write(start: &str, number: u64, path: &[Id], checkpoint: &Checkpoint) -> String {
    let hashes: String = path.iter().map(|&hash| write_hash(hash) + "\n").collect();
    format!("{start}{number}\n{hashes}\n{}", checkpoint.note())
}

/// Returns the name and text of the checkpoint's file, then of the proof for each `seq` and Merkle path in `paths`.
pub fn proof_files(checkpoint: &Checkpoint, paths: &[(u64, Vec<Id>)]) -> impl Iterator<Item = (String, String)> {
    let proof = |(seq, path): &(u64, Vec<Id>)| {
        (proof_name(&line_name(*seq)), write(INCLUSION_START, seq.saturating_sub(1), path, checkpoint))
    };
    std::iter::once((CHECKPOINT.into(), checkpoint.note().into())).chain(paths.iter().map(proof))
}

/// Returns the name and text of each file of a consistency proof.
pub fn consistency_files(older: &Checkpoint, newer: &Checkpoint, path: &[Id]) -> [(&'static str, String); 2] {
    [(OLDER, older.note().into()), (CONSISTENCY, write(CONSISTENCY_START, older.size(), path, newer))]
}
