//! Lays out a proof as a temporary ledger. The lines keep their numbers, so that ledger's chain has holes.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use tapstone_core::{
    Anchor, Artifact, Derivation, DerivedEvent, Id, Line, MAX_LINE_BYTES, Record, Retention, block::MAX_BLOCK_BYTES,
    portable::MAX_FILES,
};
use tapstone_verify::tlog::{ContentNames, LINES, block_name, line_name};

use super::{EvidenceView, FIRST_SEGMENT, read_regular_file, view_line};
use crate::{Error, error::at};

impl EvidenceView {
    /// Copies the proof's lines and content into the ledger. Unreadable lines are skipped; verification reports them.
    pub(super) fn read_proof(&self, proof: &Path) -> Result<(), Error> {
        let files = fs::read_dir(proof.join(LINES)).into_iter().flatten().flatten();
        let seq = |file: fs::DirEntry| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok();
        let lines: BTreeSet<u64> = files.take(MAX_FILES).filter_map(seq).collect();
        let segment = self.root().join(FIRST_SEGMENT);
        let mut out = BufWriter::new(File::create(&segment).map_err(at(&segment))?);
        let mut names = ContentNames::default();
        let mut absent = BTreeSet::new();
        let mut derivation = Derivation::default();
        for seq in lines {
            let bytes = read_regular_file(&proof.join(line_name(seq)), MAX_LINE_BYTES as u64).unwrap_or_default();
            let Ok(mut line) = Line::read(&bytes) else { continue };
            let block = read_regular_file(&proof.join(block_name(seq)), MAX_BLOCK_BYTES).unwrap_or_default();
            let has_block = line.block.is_none_or(|named| named.id == Id::of(&block) && line.attach(&block).is_ok());
            for (name, artifact) in names.new_in(&line) {
                if !self.link_content(&proof.join(name), artifact.id)? {
                    absent.insert(artifact.id);
                }
            }
            let mut artifacts = line.records.iter().flat_map(|record| &record.artifacts);
            let is_whole = has_block && artifacts.all(|artifact| !absent.contains(&artifact.id));
            let mut stand_ins = Vec::new();
            for record in &line.records {
                let derived = derivation.next(record)?;
                if !is_whole {
                    stand_ins.extend(with_digests_only(&absent, record, derived)?);
                }
            }
            out.write_all(if is_whole { &bytes } else { &stand_ins }).map_err(at(&segment))?;
        }
        out.flush().map_err(at(&segment))
    }
}

/// Returns a line for one event, in which the `absent` artifacts are digest-only.
fn with_digests_only(absent: &BTreeSet<Id>, record: &Record, derived: DerivedEvent) -> Result<Vec<u8>, Error> {
    let as_held = |(_, artifact): (_, Artifact)| {
        let retention = if absent.contains(&artifact.id) { Retention::DigestOnly } else { artifact.retention };
        (artifact.id, Artifact { retention, ..artifact })
    };
    let known = derived.artifacts.into_iter().map(as_held).collect();
    let seq = record.anchor().seq.saturating_sub(1);
    let previous = record.link.previous.map(|record_hash| Anchor { seq, record_hash });
    Ok(view_line::encode(derived.id, &derived.event, &derived.facts, record.time, &known, previous)?.0)
}
