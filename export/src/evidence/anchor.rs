//! Anchoring a package in a Git commit. Nothing is pushed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tapstone_core::{
    Id, envelope,
    portable::{GitAnchor, is_portable_path},
};
use tapstone_verify::git;

use super::{packages::verified_package, sign::output_beside};
use crate::{
    Error,
    error::{at, refuse},
    stage::publish_file,
};

/// Commits the package's anchor at `file` in the repository, unless `commit` names one that holds it already.
/// Returns where the anchor record is, and the commit.
pub fn anchor(
    path: &Path,
    repository: &Path,
    file: Option<&str>,
    commit: Option<&str>,
    output: Option<&Path>,
) -> Result<(PathBuf, String), Error> {
    let package = verified_package(path)?.identity();
    let output = output_beside(path, "git-anchor", output)?;
    let payload = GitAnchor::payload(package);
    let file = file.map_or_else(|| format!("{}.provenance", &package.hex()[..16]), Into::into);
    if !is_portable_path(&file) {
        return refuse("the path in the repository may hold only letters, digits and . _ - /");
    }
    let run_git =
        |arguments: &[&str]| git(repository, arguments).map(|stdout| stdout.trim().to_owned()).map_err(at(repository));
    let commit_oid = publish_file(&output, |out| {
        let holds = |commit: &str| {
            git(repository, &["cat-file", "blob", &format!("{commit}:{file}")])
                .is_ok_and(|held| held.as_bytes() == payload)
        };
        if commit.is_none() && !holds("HEAD") {
            let anchor_file = PathBuf::from(run_git(&["rev-parse", "--show-toplevel"])?).join(&file);
            if !fs::read(&anchor_file).is_ok_and(|held| held == payload) {
                publish_file(&anchor_file, |out| out.write_all(&payload).map_err(at(&anchor_file)))?;
            }
            let anchor_file = anchor_file.to_string_lossy();
            run_git(&["add", "--force", "--", &anchor_file])?;
            run_git(&[
                "commit",
                "--quiet",
                "--only",
                "--message",
                &format!("Anchor the evidence package {package}"),
                "--",
                &anchor_file,
            ])?;
        }
        let commit_oid = run_git(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{}^{{commit}}", commit.unwrap_or("HEAD")),
        ])?;
        if !holds(&commit_oid) {
            return refuse(format!(
                "the commit {commit_oid} does not hold this package's anchor at {file}; leave --commit out to make one"
            ));
        }
        let git_object_format = run_git(&["rev-parse", "--show-object-format"])?;
        let record = GitAnchor {
            subject_identity: package,
            git_object_format,
            commit_oid,
            path: file.clone(),
            payload_content_identity: Id::of(&payload),
            repository_hint: None,
        };
        out.write_all(&envelope::seal(&record)?.bytes).map_err(at(&output))?;
        Ok(record.commit_oid)
    })?;
    Ok((output, commit_oid))
}
