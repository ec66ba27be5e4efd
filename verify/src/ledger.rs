//! Runs the checks of a ledger in order, and derives each dimension's verdict from them.

use std::{fs::File, path::Path};

use tapstone_core::{Record, event::LedgerCreated};

use crate::{
    Error, Kind, Options, Progress, Report, Verdict,
    artifacts::References,
    chain,
    code::Code,
    coverage::Coverage,
    files::Files,
    findings::{Dimension, Findings, Goal, Place},
    platform::{self, Access},
    stored::Stored,
    threads::Threads,
    tlog::{CheckpointChecker, Published},
    verdict, waiting,
};

pub(crate) fn verify(
    root: &Path,
    options: &Options,
    published: &[Published],
    expected_id: Option<&str>,
    threads: Threads,
    progress: Progress<'_>,
) -> Result<Report, Error> {
    let mut findings = Findings::default();
    let _no_erasure = hold_off_erasures(root);
    let files = Files::list(root, &mut findings)?;
    let total = (files.packs.len() + files.objects.len() + files.segments.len()) as u64;
    let mut done = 0;
    let mut finished_file = || {
        done += 1;
        progress(done, total);
    };

    let mut stored =
        Stored::read(&files, threads, &mut findings, &mut finished_file).map_err(|cause| Error::Sorting { cause })?;
    let unfinished_packs = std::mem::take(&mut stored.unfinished_packs);
    let gathered = std::mem::take(&mut stored.gathered);
    let mut references = References::new(stored);
    let mut coverage = Coverage::default();
    let mut checkpoints = CheckpointChecker::new(published);
    let torn =
        chain::walk(&files, options, &mut checkpoints, threads, &mut findings, &mut finished_file, |line, findings| {
            check_id(line.last(), expected_id, findings);
            references.add(line, findings);
            coverage.add(line, findings);
        });

    // Only now is it known which markers belong to a run that has ended, and so excuse nothing.
    for (run, flaws) in unfinished_packs {
        if coverage.has_ended(run) {
            findings.append_violations(flaws);
        }
    }
    if let Some(torn) = torn {
        torn.judge(files.marked.keys().any(|&run| !coverage.has_ended(run)), &mut findings);
    }
    coverage.finish(&files, Some(gathered).filter(|_| !options.skips_content), &mut findings);
    if options.skips_content {
        findings.add_verdict(Dimension::Artifacts, Verdict::Unknown);
        findings.notes.push("the content is encrypted, and was not checked; --identity FILE checks it too".into());
    } else {
        references.finish(!files.marked.is_empty(), &mut findings).map_err(|cause| Error::Sorting { cause })?;
    }
    for other in Kind::all_of(root).filter(|&kind| kind != Kind::Ledger) {
        let note = format!("the folder also holds files of the kind \"{}\", which were not checked", other.word());
        findings.unvouched.push(note);
    }
    checkpoints.finish(&options.signers, &mut findings);
    judge_dimensions(&mut findings);
    findings.establish(Goal::Checked);
    Ok(verdict::conclude(findings, Kind::Ledger, None, options, published))
}

/// Takes a shared lock on `events`. Erasing and gathering need it exclusively, so no listed file is removed meanwhile.
fn hold_off_erasures(root: &Path) -> Option<File> {
    let events = root.join("events");
    if !events.is_dir() {
        return None;
    }
    let folder = platform::open_lock(root, "events", Access::Read).ok()??;
    waiting::lock_shared(&folder, &events).ok()?;
    Some(folder)
}

fn check_id(record: &Record, expected: Option<&str>, findings: &mut Findings) {
    if let Some(expected) = expected
        && let Some(found) = record.get::<LedgerCreated>().and_then(|created| created.ledger)
        && found != expected
    {
        let message = format!("this is the ledger {found}, under the id of {expected}");
        findings.fail(Dimension::Chain, Code::WrongLedger, Place::Record(record.anchor().seq), message);
    }
}

fn judge_dimensions(findings: &mut Findings) {
    let of_lines = if findings.lost_lines || findings.records == 0 { Verdict::Unknown } else { Verdict::Verified };
    findings.add_verdict(Dimension::Chain, if findings.records == 0 { Verdict::Unknown } else { Verdict::Verified });
    for dimension in [Dimension::Artifacts, Dimension::Events, Dimension::Coverage] {
        findings.add_verdict(dimension, of_lines);
    }
    if !findings.erasures.is_empty() {
        findings.add_verdict(Dimension::Artifacts, Verdict::Partial);
    }
    if !findings.gaps.is_empty() {
        findings.add_verdict(Dimension::Coverage, Verdict::Partial);
    }
    findings.add_verdict(Dimension::Custody, Verdict::NotPresent);
    for dimension in [Dimension::Signature, Dimension::Anchor] {
        if findings.verdict(dimension).is_none() {
            findings.add_verdict(dimension, Verdict::NotPresent);
        }
    }
    let is_verified = |dimension| findings.verdict(dimension) == Some(Verdict::Verified);
    let is_whole = [Dimension::Chain, Dimension::Artifacts, Dimension::Coverage].into_iter().all(is_verified);
    if is_whole && findings.unsettled.is_empty() && findings.unvouched.is_empty() {
        findings.establish(Goal::Complete);
    }
}
