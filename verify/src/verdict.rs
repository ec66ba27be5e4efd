//! The one place where a report is made, and so the one place that can say "ok".
//!
//! Finding nothing wrong is not a pass. Each thing that was asked for must have been established by a check, so a check
//! that is skipped or returns early gives a failure.

use tapstone_core::Id;

use crate::{
    Dimensions, Kind, Options, Report, Verdict,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
    tlog::Published,
};

/// Returns the goals that `options` ask for, each with the message to give if it was not established.
fn goals(options: &Options, published: &[Published]) -> impl Iterator<Item = (Goal, &'static str)> {
    // Every field is named, so that a new option cannot be left out of this list.
    let Options {
        expect,
        complete,
        signers,
        signature,
        git_anchor,
        git_repo,
        package,
        transfer,
        last_seen: _,
        skips_content: _,
    } = options;
    let no_commit = "no anchoring commit was checked; a package's anchor needs the repository, given with --git-repo";
    let all = [
        (true, Goal::Checked, "the evidence was not checked to its end"),
        (!expect.is_empty(), Goal::Anchors, "no chain was checked against the anchors of --expect"),
        (!published.is_empty(), Goal::Checkpoints, "nothing was checked against the checkpoints of --checkpoint"),
        (!signers.is_empty(), Goal::TrustedSigner, "no signature by a key of --signer was checked"),
        (signature.is_some(), Goal::ValidSignature, "the signature of --signature was not checked"),
        (git_anchor.is_some() || git_repo.is_some(), Goal::AnchoringCommit, no_commit),
        (package.is_some(), Goal::Package, "nothing was checked against --package"),
        (transfer.is_some(), Goal::Transfer, "nothing was checked against --transfer"),
        (*complete, Goal::Complete, "it is a part of the record, or lacks some content"),
    ];
    all.into_iter().filter(|(is_asked, ..)| *is_asked).map(|(_, goal, otherwise)| (goal, otherwise))
}

/// Returns whether a check reached `goal` and no other check of its dimension fell short, such as that of another part.
fn is_met(goal: Goal, findings: &Findings) -> bool {
    let is_verified = |dimension| findings.verdict(dimension) == Some(Verdict::Verified);
    let holds_throughout = match goal {
        Goal::TrustedSigner => is_verified(Dimension::Signature),
        Goal::Anchors | Goal::Checkpoints | Goal::AnchoringCommit => is_verified(Dimension::Anchor),
        Goal::Checked | Goal::ValidSignature | Goal::Package | Goal::Transfer | Goal::Complete => true,
    };
    holds_throughout && findings.has_established(goal)
}

/// Adds a violation for each thing that a sound ledger may have but a complete one may not.
fn list_omissions(findings: &mut Findings) {
    for gap in findings.gaps.clone() {
        findings.add_violation(
            Code::GapDeclared,
            Place::Record(gap.seq),
            format!("a gap is declared ({})", gap.reason),
        );
    }
    for erasure in findings.erasures.clone() {
        findings.add_violation(Code::ContentErased, Place::Record(erasure.seq), "content was erased");
    }
    for note in findings.unsettled.clone() {
        findings.add_violation(Code::Unsettled, Place::Whole, note);
    }
    for note in findings.unvouched.clone() {
        findings.add_violation(Code::UnvouchedContent, Place::Whole, note);
    }
}

/// Returns each dimension's verdict. One that no check judged is not applicable, or unknown if there was a violation.
fn dimensions(findings: &Findings) -> Dimensions {
    let unjudged = if findings.count() > 0 { Verdict::Unknown } else { Verdict::NotApplicable };
    let verdict = |dimension| findings.verdict(dimension).unwrap_or(unjudged);
    Dimensions {
        chain: findings.verdict(Dimension::Chain).unwrap_or(Verdict::NotApplicable),
        artifacts: verdict(Dimension::Artifacts),
        events: verdict(Dimension::Events),
        coverage: verdict(Dimension::Coverage),
        custody: verdict(Dimension::Custody),
        signature: verdict(Dimension::Signature),
        anchor: verdict(Dimension::Anchor),
    }
}

/// Turns `findings` into a report. A report that is not ok always lists a violation.
pub(crate) fn conclude(
    mut findings: Findings,
    kind: Kind,
    identity: Option<Id>,
    options: &Options,
    published: &[Published],
) -> Report {
    let dimensions = dimensions(&findings);
    if options.complete {
        list_omissions(&mut findings);
    }
    // A violation already explains why a goal was missed.
    if findings.count() == 0 {
        for (goal, otherwise) in goals(options, published) {
            if !is_met(goal, &findings) {
                let code = if goal == Goal::Complete { Code::Incomplete } else { Code::NotEstablished };
                findings.add_violation(code, Place::Whole, otherwise);
            }
        }
    }
    Report {
        ok: findings.count() == 0,
        kind: kind.word(),
        identity,
        record_count: findings.records,
        violations: findings.violations,
        violations_not_listed: findings.not_listed,
        dimensions,
        head: findings.head,
        exchange_count: findings.exchanges,
        artifact_count: findings.artifacts,
        gaps: findings.gaps,
        unsettled: findings.unsettled,
        erasures: findings.erasures,
        not_recording: findings.pauses,
        hash_only_runs: findings.hash_only_runs,
        signatures: findings.signatures,
        notes: [findings.notes, findings.unvouched].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn codes(findings: Findings, options: &Options) -> Vec<&'static str> {
        let report = conclude(findings, Kind::Packages, None, options, &[]);
        assert_eq!(report.ok, report.violations.is_empty());
        report.violations.iter().map(|violation| violation.code).collect()
    }

    #[test]
    fn finding_nothing_is_not_a_pass() {
        assert_eq!(codes(Findings::default(), &Options::default()), ["NOT_ESTABLISHED"]);
    }

    #[test]
    fn a_goal_that_only_some_parts_reach_is_not_met() {
        let mut findings = Findings::default();
        findings.establish(Goal::Checked);
        findings.establish(Goal::AnchoringCommit);
        findings.add_verdict(Dimension::Anchor, Verdict::Verified);
        findings.add_verdict(Dimension::Anchor, Verdict::NotPresent);
        let options = Options { git_repo: Some("repository".into()), complete: true, ..Options::default() };
        assert_eq!(codes(findings, &options), ["NOT_ESTABLISHED", "INCOMPLETE"]);
    }
}
