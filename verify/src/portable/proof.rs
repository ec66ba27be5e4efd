//! Checks proofs that one exchange is in a checkpoint, and proofs that one checkpoint extends another.

use std::collections::BTreeSet;

use tapstone_core::{Id, Line, MAX_LINE_BYTES, Retention, block::MAX_BLOCK_BYTES, portable::Member};

use super::tree::Tree;
use crate::{
    Signer, Verdict,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
    tlog::{
        self, BadCheckpoint, CHECKPOINT, CONSISTENCY, Checkpoint, ContentNames, LINES, OLDER, ProofFile, Published,
        WITHHELD, block_name, check_signer, line_name, proof_name,
    },
};

/// The largest checkpoint or proof file. It leaves room for as many cosignatures as a signed note may have.
const MAX_NOTE_BYTES: u64 = 1 << 20;

pub(super) fn check_inclusion(
    tree: &Tree,
    published: &[Published],
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<()> {
    let note = tree.read_up_to(MAX_NOTE_BYTES, CHECKPOINT, Dimension::Signature, findings)?;
    let checkpoint = read_checkpoint(tree, CHECKPOINT, &note, signers, findings)?;
    check_published(&[&checkpoint], published, findings);

    let mut expected = vec![CHECKPOINT.to_owned()];
    let mut names = ContentNames::default();
    let mut content = Vec::new();
    let mut last: Option<Line> = None;
    let mut only_hashed = BTreeSet::new();
    for seq in listed_lines(tree) {
        let name = line_name(seq);
        let mut line = read_proved_line(tree, seq, &checkpoint, findings)?;
        attach_block(tree, &mut line, findings)?;
        let problem = "it is not the next event of this exchange, so a line is missing or is of another";
        tree.require(continues(last.as_ref(), findings.records, &line), Dimension::Events, &name, problem, findings)?;
        findings.records += 1;
        expected.extend([proof_name(&name), name]);
        content.extend(names.new_in(&line));
        let artifacts = line.records.iter().flat_map(|record| &record.artifacts);
        only_hashed.extend(artifacts.filter(|it| it.retention != Retention::Content).map(|it| it.id));
        last = Some(line);
    }
    let Some(exchange) = last.filter(|line| line.last().ends()).and_then(|line| line.last().exchange()) else {
        return tree.fail(
            Dimension::Events,
            Code::ExchangeUnended,
            LINES,
            "the exchange's last line is missing",
            findings,
        );
    };
    findings.exchanges = 1;
    findings.add_verdict(Dimension::Chain, Verdict::Verified);
    findings.add_verdict(Dimension::Events, Verdict::Verified);

    only_hashed.retain(|id| content.iter().all(|(_, artifact)| artifact.id != *id));
    let content = content.into_iter().map(|(path, it)| Member { byte_count: it.len, content_identity: it.id, path });
    let is_whole = check_content(tree, content.collect(), expected, findings)?;
    if !only_hashed.is_empty() {
        findings.notes.push(format!("the recorder kept only the hash of {} of the artifacts", only_hashed.len()));
    }
    if is_whole {
        findings.establish(Goal::Complete);
    }
    findings.add_verdict(Dimension::Coverage, Verdict::NotApplicable);
    let ledger = checkpoint.ledger();
    let size = checkpoint.size();
    let shown =
        format!("all lines of the exchange {exchange} are among the first {size} records of the ledger {ledger}");
    explain(&shown, published, findings);
    Some(())
}

pub(super) fn check_consistency(
    tree: &Tree,
    published: &[Published],
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<()> {
    tree.check_file_list([OLDER, CONSISTENCY].map(String::from), findings)?;
    tree.check_folder_list(&[], findings)?;
    let note = tree.read_up_to(MAX_NOTE_BYTES, OLDER, Dimension::Signature, findings)?;
    let older = read_checkpoint(tree, OLDER, &note, signers, findings)?;
    let bytes = tree.read_up_to(MAX_NOTE_BYTES, CONSISTENCY, Dimension::Chain, findings)?;
    let Some(proof) = ProofFile::consistency(&bytes) else {
        return tree.fail(Dimension::Chain, Code::BadProof, CONSISTENCY, "it is not a consistency proof", findings);
    };
    let newer = read_checkpoint(tree, CONSISTENCY, proof.note.as_bytes(), signers, findings)?;
    check_published(&[&older, &newer], published, findings);
    if proof.number != older.size() || older.ledger() != newer.ledger() || !tlog::extends(&newer, &older, &proof.path) {
        let problem = "it does not show that its checkpoint extends the older one";
        return tree.fail(Dimension::Chain, Code::BadProof, CONSISTENCY, problem, findings);
    }
    findings.add_verdict(Dimension::Chain, Verdict::Verified);
    findings.establish(Goal::Complete);
    findings.records = newer.size();
    let ledger = older.ledger();
    let kept = older.size();
    let size = newer.size();
    explain(
        &format!("the ledger {ledger} grew from {kept} records to {size}, and kept the first {kept}"),
        published,
        findings,
    );
    Some(())
}

fn read_checkpoint(
    tree: &Tree,
    name: &str,
    note: &[u8],
    signers: &[Signer],
    findings: &mut Findings,
) -> Option<Checkpoint> {
    match Checkpoint::read(note) {
        Ok(checkpoint) => {
            check_signer(&checkpoint, signers, findings);
            Some(checkpoint)
        }
        Err(problem @ BadCheckpoint::Forged) => {
            tree.fail(Dimension::Signature, Code::BadSignature, name, problem, findings)
        }
        Err(problem) => tree.fail(Dimension::Signature, Code::InvalidRecord, name, problem, findings),
    }
}

/// Checks that each `published` file holds one of the proof's `own` checkpoints, and none that contradicts them.
fn check_published(own: &[&Checkpoint], published: &[Published], findings: &mut Findings) {
    if published.is_empty() {
        findings.add_verdict(Dimension::Anchor, Verdict::NotPresent);
    }
    for file in published {
        let holds = |test: fn(&Checkpoint, &Checkpoint) -> bool| {
            file.checkpoints().iter().any(|given| own.iter().any(|own| test(own, given)))
        };
        if holds(Checkpoint::is) && !holds(Checkpoint::contradicts) {
            findings.add_verdict(Dimension::Anchor, Verdict::Verified);
            findings.establish(Goal::Checkpoints);
            continue;
        }
        let message = if holds(Checkpoint::contradicts) {
            "a checkpoint that you gave has other records at the same size, so the ledger was rewritten"
        } else {
            "the proof is not for a checkpoint that you gave; ask for one that is made with yours"
        };
        findings.fail(Dimension::Anchor, Code::CheckpointMismatch, Place::Whole, message);
    }
}

/// Returns the `seq` of each line file, in order. A file with any other name is reported later as unlisted.
fn listed_lines(tree: &Tree) -> BTreeSet<u64> {
    let seq = |name: &String| name.strip_prefix(LINES)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok();
    tree.files.keys().filter_map(seq).collect()
}

fn read_proved_line(tree: &Tree, seq: u64, checkpoint: &Checkpoint, findings: &mut Findings) -> Option<Line> {
    let name = line_name(seq);
    let line = tree.read_up_to(MAX_LINE_BYTES as u64, &name, Dimension::Chain, findings)?;
    let bytes = tree.read_up_to(MAX_NOTE_BYTES, &proof_name(&name), Dimension::Chain, findings)?;
    let is_proved = ProofFile::inclusion(&bytes).is_some_and(|proof| {
        seq.checked_sub(1) == Some(proof.number)
            && proof.note == checkpoint.note()
            && tlog::includes(checkpoint, proof.number, &line, &proof.path)
    });
    if !is_proved {
        let problem = "its proof does not show that it is in the checkpoint";
        return tree.fail(Dimension::Chain, Code::BadProof, &name, problem, findings);
    }
    match Line::read(&line) {
        Ok(line) if line.anchor().seq == seq => Some(line),
        Ok(_) => tree.fail(Dimension::Chain, Code::BadSeq, &name, "its seq is not its place in the tree", findings),
        Err(flaw) => tree.fail(Dimension::Events, Code::InvalidEvent, &name, flaw, findings),
    }
}

/// Gives `line` its detail block, if the proof has it.
fn attach_block(tree: &Tree, line: &mut Line, findings: &mut Findings) -> Option<()> {
    let name = block_name(line.anchor().seq);
    let Some(block) = line.block.filter(|_| tree.files.contains_key(&name)) else { return Some(()) };
    let bytes = tree.read_up_to(MAX_BLOCK_BYTES, &name, Dimension::Artifacts, findings)?;
    if Id::of(&bytes) != block.id {
        return tree.fail(
            Dimension::Artifacts,
            Code::ArtifactAltered,
            &name,
            "it is not the block that its line names",
            findings,
        );
    }
    line.attach(&bytes)
        .map_or_else(|flaw| tree.fail(Dimension::Events, Code::InvalidEvent, &name, flaw, findings), Some)
}

/// Returns whether `line` directly follows the `count` lines of its exchange that end in `previous`. Each line states
/// its part or names its predecessor, so none can be left out unnoticed.
fn continues(previous: Option<&Line>, count: u64, line: &Line) -> bool {
    let previous = previous.map(Line::last);
    if previous.is_some_and(|previous| previous.ends() || previous.exchange() != line.last().exchange()) {
        return false;
    }
    match (line.last().stated(), previous) {
        (None, _) => line.part == Some(count),
        (Some((_, event)), None) => event.relationships.is_empty(),
        (Some((_, event)), Some(previous)) => {
            previous.stated().is_some_and(|(id, _)| event.relationships.iter().any(|link| link.target == *id))
        }
    }
}

/// Checks the content, and returns whether all is present. Absent content must be listed as withheld.
fn check_content(
    tree: &Tree,
    content: Vec<Member>,
    mut expected: Vec<String>,
    findings: &mut Findings,
) -> Option<bool> {
    let mut listed = Vec::new();
    if tree.files.contains_key(WITHHELD) {
        listed = tree.read(WITHHELD, Dimension::Artifacts, findings)?;
    }
    let ids: BTreeSet<Id> = String::from_utf8_lossy(&listed).lines().filter_map(|line| line.parse().ok()).collect();
    let (withheld, held): (Vec<_>, Vec<_>) = content.into_iter().partition(|it| ids.contains(&it.content_identity));
    let list: String = withheld.iter().map(|member| format!("{}\n", member.content_identity)).collect();
    let problem = "it must list content of this exchange, in the order of the lines";
    tree.require(list.as_bytes() == listed, Dimension::Artifacts, WITHHELD, problem, findings)?;
    expected.extend(held.iter().map(|member| member.path.clone()));
    if !withheld.is_empty() {
        expected.push(WITHHELD.into());
    }
    tree.check_file_list(expected, findings)?;
    tree.check_folder_list(&[], findings)?;
    tree.check_hashes(&held, findings)?;
    findings.artifacts = held.len() as u64;
    findings.add_verdict(Dimension::Artifacts, if withheld.is_empty() { Verdict::Verified } else { Verdict::Partial });
    for member in &withheld {
        findings.notes.push(format!("{} is withheld, so only its hash and length are proved", member.path));
    }
    Some(withheld.is_empty())
}

/// Adds notes on what the proof shows and does not show. A proof that failed gets none.
fn explain(shown: &str, published: &[Published], findings: &mut Findings) {
    if findings.count() > 0 {
        return;
    }
    let dating = if published.is_empty() {
        "it does not show when: its owner could have signed this today. Give --checkpoint one that you saw earlier"
    } else {
        "it does not show when: the checkpoint is as old as you know your copy of it to be"
    };
    let limits = "nor that the recorder was honest, that nothing else happened, or that others saw the same checkpoint";
    findings.notes.splice(..0, [format!("this shows that {shown}"), dating.into(), limits.into()]);
}
