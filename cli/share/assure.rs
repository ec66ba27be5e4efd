//! `tapstone sign` and `tapstone anchor`.

use std::path::PathBuf;

use super::KeyFlag;
use crate::exit::{self, Result};

#[derive(clap::Args)]
pub struct SignArgs {
    package: PathBuf,
    #[command(flatten)]
    key: KeyFlag,
    /// Where the signature goes [default: PACKAGE.signature.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct AnchorArgs {
    package: PathBuf,
    /// The repository to commit one small file to. Nothing is pushed
    #[arg(long, value_name = "DIR")]
    git_repo: PathBuf,
    /// That file's path in the repository [default: from the package's identity]
    #[arg(long)]
    path: Option<String>,
    /// A commit that holds the file already, instead of a new one
    #[arg(long, value_name = "REVISION")]
    commit: Option<String>,
    /// Where the anchor record goes [default: PACKAGE.git-anchor.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn sign(args: &SignArgs) -> Result {
    let (file, fingerprint) = tapstone_export::sign(&args.package, &args.key.read(), args.output.as_deref())?;
    exit::verdict(true, |out| writeln!(out, "signed by {fingerprint}; send {} along with the package", file.display()))
}

pub fn anchor(args: &AnchorArgs) -> Result {
    let (file, commit) = tapstone_export::anchor(
        &args.package,
        &args.git_repo,
        args.path.as_deref(),
        args.commit.as_deref(),
        args.output.as_deref(),
    )?;
    exit::verdict(true, |out| {
        writeln!(out, "anchored in commit {commit}; push it, and send {} along with the package", file.display())
    })
}
