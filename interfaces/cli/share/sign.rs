//! `tapstone sign`.

use std::{path::PathBuf, process::ExitCode};

use super::parts::packages;
use crate::{
    exit::{self, Result},
    flags::KeyFlag,
};

#[derive(clap::Args)]
pub struct Args {
    /// A package, or a folder of parts
    package: PathBuf,
    #[command(flatten)]
    key: KeyFlag,
    /// Where the signature goes [default: PACKAGE.signature.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result {
    let key = args.key.read();
    for package in packages(&args.package, args.output.is_some())? {
        let (file, fingerprint) = tapstone_export::sign(&package, &key, args.output.as_deref())?;
        let file = file.display();
        exit::print(|out| writeln!(out, "signed by {fingerprint}; send {file} along with the package"))?;
    }
    Ok(ExitCode::SUCCESS)
}
