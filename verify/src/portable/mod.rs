//! Checks exported evidence: the PROVENANCE v1 formats, and proofs.

mod anchor;
mod bundle;
mod disclosure;
mod git_damage;
mod package;
mod parts;
mod proof;
mod sidecars;
mod signature;
mod transfer;
mod tree;

use std::path::Path;

pub use anchor::git;
pub use package::VerifiedPackage;
pub use parts::part_folders;
pub use sidecars::sidecar;
use tapstone_core::{
    Id, limits,
    portable::{MAX_MANIFEST_BYTES, Transfer},
};

use self::tree::Tree;
use crate::{
    Error, Kind, Options, Progress, Report, Verdict,
    findings::{Dimension, Findings, Goal},
    ledger,
    threads::Threads,
    tlog::Published,
    verdict,
};

/// A report, and what a sound package or transfer holds.
pub struct Evidence {
    pub report: Report,
    pub package: Option<VerifiedPackage>,
    pub transfer: Option<Transfer>,
}

/// What a check that ran to its end leaves behind.
#[derive(Default)]
struct Checked {
    identity: Option<Id>,
    package: Option<VerifiedPackage>,
    transfer: Option<Transfer>,
}

/// Checks whatever kind of evidence is at `path`. An option that cannot apply to it is an error, never ignored.
pub fn verify_evidence(path: &Path, options: &Options, progress: Progress<'_>) -> Result<Evidence, Error> {
    verify_against(path, options, &[], progress)
}

/// Works as [`verify_evidence`]. A ledger must also hold every checkpoint, and a proof must be for one in each file.
pub fn verify_against(
    path: &Path,
    options: &Options,
    published: &[Published],
    progress: Progress<'_>,
) -> Result<Evidence, Error> {
    let unknown = || if path.exists() { Error::NotEvidence(path.into()) } else { Error::NoLedger(path.into()) };
    let kind = Kind::of(path).ok_or_else(unknown)?;
    if let Some(flag) = inapplicable_flag(kind, options, published) {
        return Err(Error::Inapplicable(format!("{} is a {}, which {flag} cannot check", path.display(), kind.word())));
    }
    let mut findings = Findings::default();
    let checked = match kind {
        Kind::Ledger => {
            let report = ledger::verify(path, options, published, None, Threads::All, progress)?;
            return Ok(Evidence { report, package: None, transfer: None });
        }
        Kind::Bundle => check_bundle(path, &mut findings),
        Kind::Package => check_package(path, options, &mut findings),
        Kind::Packages => parts::check(path, options, &mut findings).map(Checked::named),
        Kind::Disclosure => check_disclosure(path, options, &mut findings),
        Kind::Transfer => check_transfer(path, options, &mut findings),
        Kind::Receipt => check_receipt(path, options, &mut findings),
        Kind::Proof | Kind::Consistency => {
            let check = if kind == Kind::Proof { proof::check_inclusion } else { proof::check_consistency };
            let tree = Tree::list(path, "", &mut findings);
            tree.and_then(|tree| check(&tree, published, &options.signers, &mut findings)).map(|()| Checked::default())
        }
    };
    if checked.is_some() {
        findings.establish(Goal::Checked);
    }
    let Checked { identity, package, transfer } = checked.unwrap_or_default();
    let report = verdict::conclude(findings, kind, identity, options, published);
    Ok(Evidence { package: package.filter(|_| report.ok), transfer: transfer.filter(|_| report.ok), report })
}

/// Returns a given flag that cannot apply to `kind`. The verdict would fail anyway, but with a less helpful message.
fn inapplicable_flag(kind: Kind, options: &Options, published: &[Published]) -> Option<&'static str> {
    const SIGNED: &[Kind] =
        &[Kind::Package, Kind::Packages, Kind::Transfer, Kind::Receipt, Kind::Proof, Kind::Consistency];
    let applies: [(&str, bool, &[Kind]); 7] = [
        ("--checkpoint", !published.is_empty(), &[Kind::Ledger, Kind::Proof, Kind::Consistency]),
        ("--expect", !options.expect.is_empty(), &[Kind::Ledger]),
        ("--signer", !options.signers.is_empty() && published.is_empty(), SIGNED),
        ("--signature or --anchor", options.signature.is_some() || options.git_anchor.is_some(), &[Kind::Package]),
        ("--git-repo", options.git_repo.is_some(), &[Kind::Package, Kind::Packages]),
        ("--package", options.package.is_some(), &[Kind::Disclosure, Kind::Receipt]),
        ("--transfer", options.transfer.is_some(), &[Kind::Receipt]),
    ];
    applies.into_iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&kind)).map(|(flag, ..)| flag)
}

impl Checked {
    fn named(identity: Id) -> Self {
        Self { identity: Some(identity), ..Self::default() }
    }
}

fn check_bundle(path: &Path, findings: &mut Findings) -> Option<Checked> {
    let tree = Tree::list(path, "", findings)?;
    findings.add_verdict(Dimension::Custody, Verdict::NotPresent);
    let limit = if limits::are_lifted() { 4 << 30 } else { MAX_MANIFEST_BYTES };
    let bundle = bundle::check(&tree, limit, findings)?;
    bundle.completeness().judge(findings);
    Some(Checked::named(bundle.identity))
}

fn check_package(path: &Path, options: &Options, findings: &mut Findings) -> Option<Checked> {
    let package = package::check(Tree::list(path, "", findings)?, findings)?;
    package.bundle.completeness().judge(findings);
    sidecars::check(path, &package, options, findings);
    Some(Checked { identity: Some(package.identity()), package: Some(package), transfer: None })
}

fn check_disclosure(path: &Path, options: &Options, findings: &mut Findings) -> Option<Checked> {
    let source = match &options.package {
        Some(path) => Some(check_separately(path, findings, package::check)?),
        None => None,
    };
    let tree = Tree::list(path, "", findings)?;
    disclosure::check(&tree, source.as_ref(), findings).map(Checked::named)
}

fn check_transfer(path: &Path, options: &Options, findings: &mut Findings) -> Option<Checked> {
    let tree = Tree::list(path, "", findings)?;
    let (identity, transfer, package) = transfer::check_transfer(&tree, &options.signers, findings)?;
    package.bundle.completeness().judge(findings);
    Some(Checked { identity: Some(identity), package: Some(package), transfer: Some(transfer) })
}

fn check_receipt(path: &Path, options: &Options, findings: &mut Findings) -> Option<Checked> {
    let package = match &options.package {
        Some(path) => Some(check_separately(path, findings, package::check)?.identity()),
        None => None,
    };
    let mut offered = None;
    if let Some(path) = &options.transfer {
        let (identity, transfer, _) =
            check_separately(path, findings, |tree, own| transfer::check_transfer(&tree, &[], own))?;
        offered = Some((identity, transfer));
    }
    let offered = offered.as_ref().map(|(identity, transfer)| (*identity, transfer));
    let tree = Tree::list(path, "", findings)?;
    transfer::check_receipt(&tree, offered, package, &options.signers, findings).map(Checked::named)
}

/// Checks other evidence that the caller named. Only its violations count: it establishes nothing for this evidence.
fn check_separately<T>(
    path: &Path,
    findings: &mut Findings,
    check: impl FnOnce(Tree, &mut Findings) -> Option<T>,
) -> Option<T> {
    let mut own = Findings::default();
    let checked = Tree::list(path, &format!("{}/", path.display()), &mut own).and_then(|tree| check(tree, &mut own));
    findings.append_violations(own);
    checked
}
