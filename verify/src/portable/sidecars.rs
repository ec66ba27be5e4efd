//! The files beside a package: its signature, and the record of its Git anchor.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use tapstone_core::{
    envelope::{self, Core},
    portable::{GitAnchor, MAX_RECORD_BYTES, PACKAGE_NAMESPACE, Signature},
};

use super::{VerifiedPackage, anchor, git_damage, signature, tree::read_within};
use crate::{
    Options, Verdict,
    code::Code,
    files::open_regular_file,
    findings::{Dimension, Findings, Place},
};

pub(super) const SIGNATURE: &str = "signature";
pub(super) const GIT_ANCHOR: &str = "git-anchor";

/// Returns the path of the file beside a package for its `signature` or `git-anchor`.
pub fn sidecar(package: &Path, kind: &str) -> PathBuf {
    let named = package.file_name().map(|_| package.components().collect());
    let mut path = named.unwrap_or_else(|| package.canonicalize().unwrap_or_else(|_| package.into())).into_os_string();
    path.push(format!(".{kind}.json"));
    path.into()
}

/// Checks the signature and the Git anchor, each if it is present or asked for. `path` is the package's folder.
pub(super) fn check(path: &Path, package: &VerifiedPackage, options: &Options, findings: &mut Findings) {
    let signature = Sidecar {
        kind: SIGNATURE,
        dimension: Dimension::Signature,
        given: options.signature.as_deref(),
        is_required: !options.signers.is_empty(),
    };
    if let Some((file, record)) = signature.read::<Signature>(path, findings) {
        if record.subject_identity == package.identity() {
            signature::check(&record.signed, PACKAGE_NAMESPACE, package.envelope(), &options.signers, &file, findings);
        } else {
            let problem = "it is the signature of another package";
            findings.fail(Dimension::Signature, Code::BadSignature, Place::File(&file), problem);
        }
    }
    let git_anchor = Sidecar {
        kind: GIT_ANCHOR,
        dimension: Dimension::Anchor,
        given: options.git_anchor.as_deref(),
        is_required: options.git_repo.is_some(),
    };
    if let Some((file, record)) = git_anchor.read::<GitAnchor>(path, findings) {
        anchor::check(&record, package.identity(), options.git_repo.as_deref(), &file, findings);
    }
}

struct Sidecar<'a> {
    kind: &'static str,
    dimension: Dimension,
    /// The path that the caller gave, to be used instead of the one beside the package.
    given: Option<&'a Path>,
    is_required: bool,
}

impl Sidecar<'_> {
    /// Returns the file's name and its record.
    fn read<T: Core>(&self, package: &Path, findings: &mut Findings) -> Option<(String, T)> {
        let path = self.given.map_or_else(|| sidecar(package, self.kind), Into::into);
        let name = path.display().to_string();
        // A path that the caller chose may be a link or a pipe, but a file that came with the package may not.
        let file = if self.given.is_some() { File::open(&path) } else { open_regular_file(&path) };
        let may_be_absent = self.given.is_none() && !self.is_required;
        match file.and_then(|file| read_within(file, MAX_RECORD_BYTES)) {
            Ok(bytes) if git_damage::is_converted_record(&bytes) => {
                findings.fail(self.dimension, Code::InvalidRecord, Place::File(&name), git_damage::LINE_ENDS)
            }
            Ok(bytes) => match envelope::open(&bytes) {
                Ok((_, record)) => return Some((name, record)),
                Err(error) => findings.fail(self.dimension, Code::InvalidRecord, Place::File(&name), error),
            },
            Err(error) if error.kind() == ErrorKind::NotFound && may_be_absent => {
                findings.add_verdict(self.dimension, Verdict::NotPresent);
            }
            Err(error) => {
                let problem = format!("the package's {} is required: {error}", self.kind);
                findings.fail(self.dimension, Code::UnreadableFile, Place::File(&name), problem);
            }
        }
        None
    }
}
