//! Proofs against a checkpoint.
//!
//! The functions here take a plain [`Reader`], since verifying the whole ledger would cost far more than the proof. The
//! reader's index need not be trusted: each proof is verified against the signed checkpoint before it is published.

use std::path::Path;

use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::{Entry, Reader, unless_erased};
use tapstone_core::Line;
use tapstone_verify::{
    Options,
    tlog::{self, Checkpoint, ContentNames, Published},
};

use super::{checkpoint::require_ledger_extends, instructions, secrets::refuse_secrets};
use crate::{Error, error::refuse, stage::Stage};

/// What went into a proof.
#[derive(Clone, Debug)]
pub struct ProofSummary {
    pub checkpoint: Checkpoint,
    /// How many of the exchange's artifacts had been erased.
    pub withheld: usize,
}

/// Returns this ledger's checkpoints, smallest first. One file may hold the checkpoints of several ledgers.
fn checkpoints_of_ledger<'a>(reader: &mut Reader, published: &'a [Published]) -> Result<Vec<&'a Checkpoint>, Error> {
    let id = reader.ledger_id()?;
    let all = published.iter().flat_map(Published::checkpoints);
    let mut own: Vec<_> = all.clone().filter(|checkpoint| checkpoint.ledger() == id).collect();
    if let (None, Some(other)) = (own.first(), all.clone().next()) {
        require_ledger_extends(reader, other)?;
    }
    own.sort_by_key(|checkpoint| checkpoint.size());
    Ok(own)
}

/// Proves `exchange` against the earliest checkpoint that covers all of it, since that checkpoint dates it most
/// closely.
pub fn write_proof(
    reader: &mut Reader,
    exchange: &Entry,
    published: &[Published],
    secrets: Option<&Scanner>,
    out: &Path,
) -> Result<ProofSummary, Error> {
    let detail = reader.outline(exchange)?;
    let lines = tapstone_analysis::lines_of(reader, &detail)?;
    let ending = lines.last().filter(|(_, line)| Line::read(line).is_ok_and(|line| line.last().ends()));
    let Some(&(last, _)) = ending else {
        return refuse("the exchange has not ended; wait for it, or run `tapstone compact` if its recorder died");
    };
    let Some(checkpoint) = checkpoints_of_ledger(reader, published)?.into_iter().find(|it| it.size() >= last) else {
        return refuse(format!(
            "the exchange ends at record {last}, after every checkpoint given; make one with `tapstone head --checkpoint`"
        ));
    };
    require_ledger_extends(reader, checkpoint)?;

    refuse_secrets(reader, secrets, [exchange.seq()])?;
    let mut stage = Stage::new(out)?;
    let mut names = ContentNames::default();
    let mut paths = Vec::new();
    let mut withheld = Vec::new();
    for (seq, line) in &lines {
        stage.put(&tlog::line_name(*seq), &line[..])?;
        paths.push((
            *seq,
            tapstone_analysis::subtree_roots(reader, &tlog::inclusion_path(checkpoint, *seq).unwrap_or_default())?,
        ));
        let Ok(mut line) = Line::read(line) else { continue };
        reader.resolve(&mut line)?;
        for (name, artifact) in names.new_in(&line) {
            match unless_erased(reader.open_content(artifact))? {
                Some(content) => drop(stage.put(&name, content)?),
                None => withheld.push(format!("{}\n", artifact.id)),
            }
        }
    }
    for (name, text) in tlog::proof_files(checkpoint, &paths) {
        stage.put(&name, text.as_bytes())?;
    }
    if !withheld.is_empty() {
        stage.put(tlog::WITHHELD, withheld.concat().as_bytes())?;
    }
    verify_and_publish(stage, checkpoint, out)?;
    instructions::write(out, instructions::FOR_A_PROOF)?;
    Ok(ProofSummary { checkpoint: checkpoint.clone(), withheld: withheld.len() })
}

/// Proves that the largest of the checkpoints extends the smallest, and returns both sizes.
pub fn write_consistency(reader: &mut Reader, published: &[Published], out: &Path) -> Result<(u64, u64), Error> {
    let [older, .., newer] = checkpoints_of_ledger(reader, published)?[..] else {
        return refuse(
            "a consistency proof needs two checkpoints of this ledger; give --checkpoint OLD --checkpoint NEW",
        );
    };
    require_ledger_extends(reader, older)?;
    require_ledger_extends(reader, newer)?;
    let path = tapstone_analysis::subtree_roots(reader, &tlog::consistency_path(older, newer).unwrap_or_default())?;
    let mut stage = Stage::new(out)?;
    for (name, text) in tlog::consistency_files(older, newer, &path) {
        stage.put(name, text.as_bytes())?;
    }
    verify_and_publish(stage, older, out)?;
    instructions::write(out, instructions::FOR_CONSISTENCY)?;
    Ok((older.size(), newer.size()))
}

fn verify_and_publish(stage: Stage, checkpoint: &Checkpoint, out: &Path) -> Result<(), Error> {
    let published = [checkpoint.clone().into()];
    let evidence = tapstone_verify::verify_against(&stage.path(""), &Options::default(), &published, &mut |_, _| ())?;
    match evidence.report.violations.first() {
        Some(first) => Err(Error::Unsound { path: out.into(), problem: first.to_string() }),
        None => stage.publish(),
    }
}
