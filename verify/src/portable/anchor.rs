//! Checks that a package is anchored in a Git commit. The `git` program reads the repository.

use std::{
    io,
    path::Path,
    process::{Command, Stdio},
};

use tapstone_core::{Id, portable::GitAnchor};

use crate::{
    Verdict,
    code::Code,
    findings::{Dimension, Findings, Goal, Place},
};

/// Runs `git` in `repository` without the network or replacement objects, and returns what it printed.
pub fn git(repository: &Path, arguments: &[&str]) -> io::Result<String> {
    let mut git = Command::new("git");
    git.arg("-C").arg(repository).args(["--no-replace-objects", "--literal-pathspecs"]).args(arguments);
    git.env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE")
        .env("GIT_ALLOW_PROTOCOL", "none");
    let output =
        git.stdin(Stdio::null()).output().map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    let text_of = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text_of(&output.stdout))
    } else {
        Err(io::Error::other(format!("git {}: {}", arguments[0], text_of(&output.stderr).trim())))
    }
}

pub(crate) fn check(anchor: &GitAnchor, package: Id, repository: Option<&Path>, file: &str, findings: &mut Findings) {
    let payload = GitAnchor::payload(package);
    let problem = match repository {
        _ if (anchor.subject_identity, anchor.payload_content_identity) != (package, Id::of(&payload)) => {
            "it anchors another package".into()
        }
        None => {
            findings.notes.push(format!("it names the commit {}; --git-repo DIR checks that", anchor.commit_oid));
            return findings.add_verdict(Dimension::Anchor, Verdict::Unknown);
        }
        Some(repository) => match holds(anchor, &payload, repository) {
            Ok(true) if !is_reachable(&anchor.commit_oid, repository) => {
                format!("no branch or tag reaches the commit {}, so it is no part of the history", anchor.commit_oid)
            }
            Ok(true) => {
                findings.establish(Goal::AnchoringCommit);
                return findings.add_verdict(Dimension::Anchor, Verdict::Verified);
            }
            Ok(false) => format!("{} is not a commit with this package's anchor at {}", anchor.commit_oid, anchor.path),
            Err(error) => error.to_string(),
        },
    };
    findings.fail(Dimension::Anchor, Code::AnchorMismatch, Place::File(file), problem);
}

/// Returns whether a ref reaches `commit`. Anybody who can write an object could add an unseen commit, which `git gc`
/// would later delete.
fn is_reachable(commit: &str, repository: &Path) -> bool {
    git(repository, &["for-each-ref", "--count=1", "--contains", commit]).is_ok_and(|refs| !refs.trim().is_empty())
}

fn holds(anchor: &GitAnchor, payload: &[u8], repository: &Path) -> io::Result<bool> {
    let ask = |arguments: &[&str]| git(repository, arguments);
    let commit = &*anchor.commit_oid;
    let is_commit = ask(&["rev-parse", "--show-object-format"])?.trim() == anchor.git_object_format
        && ask(&["cat-file", "-t", commit])?.trim() == "commit";
    match ask(&["ls-tree", "--long", "--full-tree", commit, "--", &anchor.path])?.split_whitespace().collect::<Vec<_>>()
        [..]
    {
        ["100644" | "100755", "blob", blob, size, _] if is_commit && size.parse() == Ok(payload.len()) => {
            Ok(ask(&["cat-file", "blob", blob])?.as_bytes() == payload)
        }
        _ => Ok(false),
    }
}
