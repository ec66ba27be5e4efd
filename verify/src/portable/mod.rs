//! Evidence that has left a ledger, in the PROVENANCE v1 formats.

mod anchor;
mod bundle;
mod disclosure;
mod package;
mod signature;
mod transfer;
mod tree;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use anchor::git;
pub use package::VerifiedPackage;
pub use signature::Signer;
use tapstone_core::{
    Id,
    envelope::{self, Core},
    portable::{GitAnchor, MAX_RECORD_BYTES, PACKAGE_NAMESPACE, Signature, Transfer},
};

use self::tree::Tree;
use crate::{
    Error, Options, Progress, Report, Verdict,
    report::{Dimension, Findings, Place},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Ledger,
    Bundle,
    Package,
    /// A folder of `part-N-of-M` packages.
    Packages,
    Disclosure,
    Transfer,
    Receipt,
}

/// A report, and what a sound package or transfer holds.
#[non_exhaustive]
pub struct Evidence {
    pub report: Report,
    pub package: Option<VerifiedPackage>,
    pub transfer: Option<Transfer>,
}

impl Kind {
    /// By any file that only one kind has, so that evidence with a file missing is still judged as what it is.
    pub fn of(path: &Path) -> Option<Self> {
        let signs: [(Self, &[&str]); 7] = [
            (Self::Ledger, &["FORMAT", "packs"]),
            (Self::Bundle, &["manifest.json", "artifact_records"]),
            (Self::Package, &["package.json", "verification.json"]),
            (Self::Disclosure, &["disclosure.json", "derivative.bin"]),
            (Self::Transfer, &["transfer.json", "offer.json"]),
            (Self::Receipt, &["receipt.json", "receiver_custody"]),
            (Self::Ledger, &["events"]),
        ];
        let found =
            signs.into_iter().find(|(_, names)| names.iter().any(|name| path.join(name).symlink_metadata().is_ok()));
        found.map(|(kind, _)| kind).or_else(|| part_count(path).map(|_| Self::Packages))
    }

    pub fn word(self) -> &'static str {
        ["ledger", "bundle", "package", "packages", "disclosure", "transfer", "receipt"][self as usize]
    }
}

fn part_count(folder: &Path) -> Option<u16> {
    let count = |name: &str| name.strip_prefix("part-")?.split_once("-of-")?.1.parse().ok();
    fs::read_dir(folder).ok()?.flatten().filter_map(|entry| count(entry.file_name().to_str()?)).max()
}

/// The file beside a package for its `signature` or `git-anchor`.
pub fn sidecar(package: &Path, kind: &str) -> PathBuf {
    let named = package.file_name().map(|_| package.components().collect());
    let mut path = named.unwrap_or_else(|| package.canonicalize().unwrap_or_else(|_| package.into())).into_os_string();
    path.push(format!(".{kind}.json"));
    path.into()
}

/// Checks whatever kind of evidence is at `path`. An option that cannot apply to it is an error, never ignored.
pub fn verify_evidence(path: &Path, options: &Options, progress: Progress<'_>) -> Result<Evidence, Error> {
    let unknown = || if path.exists() { Error::NotEvidence(path.into()) } else { Error::NoLedger(path.into()) };
    let kind = Kind::of(path).ok_or_else(unknown)?;
    let applies: [(&str, bool, &[Kind]); 6] = [
        ("--expect", !options.expect.is_empty(), &[Kind::Ledger]),
        ("--signer", !options.signers.is_empty(), &[Kind::Package, Kind::Packages, Kind::Transfer, Kind::Receipt]),
        ("--signature or --anchor", options.signature.is_some() || options.git_anchor.is_some(), &[Kind::Package]),
        ("--git-repo", options.git_repo.is_some(), &[Kind::Package, Kind::Packages]),
        ("--package", options.package.is_some(), &[Kind::Disclosure, Kind::Receipt]),
        ("--transfer", options.transfer.is_some(), &[Kind::Receipt]),
    ];
    if let Some((flag, ..)) = applies.iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&kind)) {
        return Err(Error::Inapplicable(format!("{} is a {}, which {flag} cannot check", path.display(), kind.word())));
    }
    if kind == Kind::Ledger {
        return Ok(Evidence {
            report: crate::verify_ledger_with_progress(path, options, progress)?,
            package: None,
            transfer: None,
        });
    }
    let (mut findings, mut package, mut transfer) = (Findings::default(), None, None);
    let identity = check(kind, path, options, &mut package, &mut transfer, &mut findings);
    let report = findings.into_report(kind.word(), identity, options);
    Ok(Evidence { package: package.filter(|_| report.ok), transfer: transfer.filter(|_| report.ok), report })
}

fn check(
    kind: Kind,
    path: &Path,
    options: &Options,
    package: &mut Option<VerifiedPackage>,
    transfer: &mut Option<Transfer>,
    findings: &mut Findings,
) -> Option<Id> {
    if kind == Kind::Packages {
        let count = part_count(path)?;
        for name in (1..=count).map(|n| format!("part-{n:04}-of-{count:04}")) {
            assured_package(&path.join(&name), &format!("{name}/"), options, findings);
        }
        return None;
    }
    if kind == Kind::Package {
        *package = assured_package(path, "", options, findings);
        return package.as_ref().map(VerifiedPackage::identity);
    }
    let (tree, signers) = (Tree::list(path, "", findings)?, &options.signers);
    let source = apart(options.package.as_deref(), findings, package::check)?;
    let offered =
        apart(options.transfer.as_deref(), findings, |tree, findings| transfer::check_transfer(&tree, &[], findings))?;
    match kind {
        Kind::Disclosure => disclosure::check(&tree, source.as_ref(), findings),
        Kind::Receipt => {
            let offered = offered.as_ref().map(|(identity, core, _)| (*identity, core));
            transfer::check_receipt(&tree, offered, source.map(|source| source.identity()), signers, findings)
        }
        Kind::Transfer => transfer::check_transfer(&tree, signers, findings).map(|(identity, core, sent)| {
            (*transfer, *package) = (Some(core), Some(sent));
            identity
        }),
        _ => {
            findings.find(Dimension::Custody, Verdict::NotPresent);
            bundle::check(&tree.without_record_limit(), findings).map(|bundle| bundle.identity)
        }
    }
}

/// Checks other evidence that the caller named. Only its violations are reported.
fn apart<T>(
    path: Option<&Path>,
    findings: &mut Findings,
    check: impl FnOnce(Tree, &mut Findings) -> Option<T>,
) -> Option<Option<T>> {
    let (Some(path), mut own) = (path, Findings::default()) else { return Some(None) };
    let checked = Tree::list(path, &format!("{}/", path.display()), &mut own).and_then(|tree| check(tree, &mut own));
    findings.append(own);
    checked.map(Some)
}

fn assured_package(path: &Path, shown_as: &str, options: &Options, findings: &mut Findings) -> Option<VerifiedPackage> {
    let package = package::check(Tree::list(path, shown_as, findings)?, findings)?;
    let (given, is_required) = (options.signature.as_deref(), !options.signers.is_empty());
    match read_sidecar::<Signature>(path, "signature", given, is_required, Dimension::Signature, findings) {
        Some((file, record)) if record.subject_identity != package.identity() => {
            findings.fail(
                Dimension::Signature,
                "BAD_SIGNATURE",
                Place::File(&file),
                "it is the signature of another package",
            );
        }
        Some((file, record)) => drop(signature::check(
            &record.signed,
            PACKAGE_NAMESPACE,
            package.envelope(),
            &options.signers,
            &file,
            findings,
        )),
        None => {}
    }
    let (given, repository) = (options.git_anchor.as_deref(), options.git_repo.as_deref());
    if let Some((file, record)) =
        read_sidecar::<GitAnchor>(path, "git-anchor", given, repository.is_some(), Dimension::Anchor, findings)
    {
        anchor::check(&record, package.identity(), repository, &file, findings);
    }
    Some(package)
}

fn read_sidecar<T: Core>(
    package: &Path,
    kind: &str,
    given: Option<&Path>,
    is_required: bool,
    dimension: Dimension,
    findings: &mut Findings,
) -> Option<(String, T)> {
    let path = given.map_or_else(|| sidecar(package, kind), Into::into);
    let (name, file) =
        (path.display().to_string(), if given.is_some() { fs::File::open(&path) } else { tree::open_plain(&path) });
    match file.and_then(|file| tree::read_within(file, MAX_RECORD_BYTES)).map(|bytes| envelope::open(&bytes)) {
        Ok(Ok((_, record))) => return Some((name, record)),
        Ok(Err(error)) => findings.fail(dimension, "INVALID_RECORD", Place::File(&name), error),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && given.is_none() && !is_required => {
            findings.find(dimension, Verdict::NotPresent)
        }
        Err(error) => findings.fail(
            dimension,
            "UNREADABLE_FILE",
            Place::File(&name),
            format!("the package's {kind} is required: {error}"),
        ),
    }
    None
}
