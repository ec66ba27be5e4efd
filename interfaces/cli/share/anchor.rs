//! `tapstone anchor`.

use std::{path::PathBuf, process::ExitCode};

use super::parts::packages;
use crate::exit::{self, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A package, or a folder of parts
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

pub fn main(args: &Args) -> Result {
    for package in packages(&args.package, args.output.is_some() || args.path.is_some())? {
        let (file, commit) = tapstone_export::anchor(
            &package,
            &args.git_repo,
            args.path.as_deref(),
            args.commit.as_deref(),
            args.output.as_deref(),
        )?;
        let file = file.display();
        exit::print(|out| {
            writeln!(out, "anchored in commit {commit}; push it, and send {file} along with the package")
        })?;
    }
    Ok(ExitCode::SUCCESS)
}
