//! Opening evidence that must pass verification first.

use std::path::{Path, PathBuf};

use tapstone_verify::{Evidence, Kind, Options, VerifiedPackage};

use crate::error::{Error, refuse};

/// Verifies the evidence at `path`, and turns its first violation into an error.
pub(crate) fn verify_evidence(path: &Path, options: &Options) -> Result<Evidence, Error> {
    let evidence = tapstone_verify::verify_evidence(path, options, &mut |_, _| ())?;
    match evidence.report.violations.first() {
        Some(first) => Err(Error::Unsound { path: path.into(), problem: first.to_string() }),
        None => Ok(evidence),
    }
}

/// Returns the parts of the split export at `path`, after verifying them as a set. Any other `path` is returned alone.
pub fn packages_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if Kind::of(path) != Some(Kind::Packages) {
        return Ok(vec![path.into()]);
    }
    verify_evidence(path, &Options::default())?;
    tapstone_verify::part_folders(path)
        .map_err(|first| Error::Unsound { path: path.into(), problem: first.to_string() })
}

/// Verifies the package but not the files beside it, so that a stale signature cannot stop a new one from being made.
pub(crate) fn verified_package(path: &Path) -> Result<VerifiedPackage, Error> {
    if Kind::of(path) != Some(Kind::Package) {
        return refuse(format!(
            "{} is not one package; make one with `tapstone export --format package`",
            path.display()
        ));
    }
    VerifiedPackage::open(path).map_err(|first| Error::Unsound { path: path.into(), problem: first.to_string() })
}
