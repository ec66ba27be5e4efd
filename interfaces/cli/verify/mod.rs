//! `tapstone verify`.

mod provtrail;
mod remote;

use std::path::{Path, PathBuf};

use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_core::Anchor;
use tapstone_supervisor::console;
use tapstone_verify::Options;

use crate::{
    exit::{self, Result},
    flags::{anchors, checkpoints, signers},
    open, verification,
};

const EXPORTED: &str = "Exported evidence";

#[derive(clap::Args)]
#[command(arg = crate::setting_flags::identity())]
pub struct Args {
    /// A ledger, provtrail file, bundle, package, disclosure, transfer, receipt, proof or store's URL [default: the ledger]
    path: Option<PathBuf>,
    /// An anchor from `tapstone head`, which the chain must still hold
    #[arg(long, value_name = "ANCHOR", value_parser = anchors::parse)]
    expect: Vec<Anchor>,
    /// A file of such anchors, one a line
    #[arg(long, value_name = "FILE")]
    expect_file: Vec<PathBuf>,
    /// A file of checkpoints from `head --checkpoint`. A ledger must hold them all, and a proof must be for one
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// Fail on a declared gap, an erasure, a run that has not ended, content that no record names, or an export that is only a part
    #[arg(long)]
    complete: bool,
    /// For a provtrail file, also hash the files that it names. Other evidence always has its content checked
    #[arg(long)]
    check_files: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Require a signature by this key: a fingerprint, a public key's file or an allowed-signers file
    #[arg(long, value_name = "KEY", help_heading = EXPORTED)]
    signer: Vec<String>,
    /// The package's signature [default: PATH.signature.json, if it is there]
    #[arg(long, value_name = "FILE", help_heading = EXPORTED)]
    signature: Option<PathBuf>,
    /// The package's anchor record, to check against --git-repo [default: PATH.git-anchor.json, if it is there]
    #[arg(long, value_name = "FILE", help_heading = EXPORTED)]
    anchor: Option<PathBuf>,
    /// The repository that must hold the anchoring commit
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    git_repo: Option<PathBuf>,
    /// The package that a disclosure or receipt must be of
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    package: Option<PathBuf>,
    /// The transfer that a receipt must answer
    #[arg(long, value_name = "DIR", help_heading = EXPORTED)]
    transfer: Option<PathBuf>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let mut options = Options {
        expect: args.expect.clone(),
        complete: args.complete,
        signers: signers::read(&args.signer)?,
        signature: args.signature.clone(),
        git_anchor: args.anchor.clone(),
        git_repo: args.git_repo.clone(),
        package: args.package.clone(),
        transfer: args.transfer.clone(),
        ..Options::default()
    };
    let url = args.path.as_ref().and_then(|path| path.to_str()).filter(|path| tapstone_export::remote::is_url(path));
    let provtrail_file = open::provtrail_file(args.path.as_deref()).filter(|_| url.is_none());
    for file in &args.expect_file {
        let anchors = anchors::read_file(file)?;
        let complaint =
            format!("{} holds no anchor, so it checks nothing; add one with `tapstone head`", file.display());
        match (anchors.is_empty(), &provtrail_file) {
            (true, None) => return exit::usage(complaint),
            // provtrail accepts a file with no anchors, and scripts may rely on that.
            (true, Some(_)) => console::warn(complaint),
            (false, _) => options.expect.extend(anchors),
        }
    }
    let published = checkpoints::read(&args.checkpoint)?;
    if let Some(url) = url {
        return remote::verify(settings, url, &options, &published, args.json);
    }
    if let Some(file) = provtrail_file {
        let others = [&args.signature, &args.anchor, &args.git_repo, &args.package, &args.transfer];
        if !args.signer.is_empty() || !published.is_empty() || others.iter().any(|given| given.is_some()) {
            return exit::usage(
                "this is a file, so it is read as a provtrail ledger, which has no signature; name the package's folder",
            );
        }
        return provtrail::verify(
            args.path.as_deref().unwrap_or(Path::new("")),
            &file,
            args.check_files,
            &options,
            args.json,
        );
    }
    let path = args.path.as_ref().unwrap_or(&settings.ledger);
    options.last_seen = verification::last_seen(settings, path);
    let report = verification::verify_against(path, &options, &published)?;
    exit::verdict(
        report.ok,
        |out| if args.json { terminal::json(out, &report) } else { verification::print(out, &report) },
    )
}
