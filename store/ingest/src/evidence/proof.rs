//! Lays out a proof as a temporary ledger. The lines keep their numbers, so that ledger's chain has holes.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use serde_json::Value;
use tapstone_core::{Anchor, Id, MAX_LINE_BYTES, Record, Retention, canonical, portable::MAX_FILES};
use tapstone_verify::tlog::{ContentNames, LINES, line_name};

use super::{EvidenceView, FIRST_SEGMENT, read_regular_file};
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
        for seq in lines {
            let line = read_regular_file(&proof.join(line_name(seq)), MAX_LINE_BYTES as u64).unwrap_or_default();
            let Ok(record) = Record::read(&line) else { continue };
            for (name, artifact) in names.new_in(&record) {
                if !self.link_content(&proof.join(name), artifact.id)? {
                    absent.insert(artifact.id);
                }
            }
            out.write_all(&with_digests_only(&absent, &record, &line).unwrap_or(line)).map_err(at(&segment))?;
        }
        out.flush().map_err(at(&segment))
    }
}

/// Rewrites `line` with the `absent` artifacts marked as digest-only. Returns `None` if it names none of them.
fn with_digests_only(absent: &BTreeSet<Id>, record: &Record, line: &[u8]) -> Option<Vec<u8>> {
    record.artifacts.iter().find(|artifact| absent.contains(&artifact.id))?;
    let Value::Object(mut fields) = serde_json::from_slice(line).ok()? else { return None };
    let stated = fields.get_mut("extra")?.get_mut("artifacts")?.as_array_mut()?;
    for (stated, _) in stated.iter_mut().zip(&record.artifacts).filter(|(_, artifact)| absent.contains(&artifact.id)) {
        stated["retention"] = Retention::DigestOnly.word().into();
    }
    fields.retain(|key, _| !["id", "record_hash"].contains(&key.as_str()));
    let seq = record.anchor().seq.checked_sub(1)?;
    let previous = record.link.previous.map(|record_hash| Anchor { seq, record_hash });
    canonical::encode(&tapstone_provtrail::seal(fields, previous).ok()?.0).ok()
}
