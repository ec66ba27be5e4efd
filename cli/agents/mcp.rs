//! `tapstone mcp`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use tapstone_config::{Settings, Sources};
use tapstone_store::Ledger;

use crate::exit::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The one folder whose files callers may record [default: a provtrail file's folder, else the working folder]
    #[arg(long, value_name = "DIR")]
    allow_dir: Option<PathBuf>,
    /// The one folder that callers may export to
    #[arg(long, value_name = "DIR", default_value = "tapstone-exports")]
    export_dir: PathBuf,
}

pub fn main(settings: &Settings, sources: &Sources, args: Args) -> Result {
    let configured = tapstone_provtrail::configured_ledger(Path::new(""))?;
    let plain = configured.as_ref().filter(|path| !path.is_dir()).map(tapstone_provtrail::Ledger::new);
    let is_named = sources.flags.get("ledger").is_some_and(|given| !given.is_empty());
    let ledger = configured.clone().filter(|path| path.is_dir() && !is_named).unwrap_or(settings.ledger.clone());
    if matches!(Ledger::open(&ledger), Err(tapstone_store::Error::NoLedger(_))) {
        tapstone_store::append(&Ledger::create(&ledger)?, Vec::new(), &[], None)?;
    }
    tapstone_mcp::serve(tapstone_mcp::Options {
        ledger,
        allowed: args.allow_dir.unwrap_or_else(|| plain.as_ref().map_or(Path::new("."), |file| file.folder()).into()),
        provtrail: configured.filter(|_| plain.is_some()),
        forbidden: [&settings.ca_dir, &settings.file].into_iter().flatten().cloned().collect(),
        exports: args.export_dir,
        session: sources.variable(super::add::SESSION_VARIABLE).map(Into::into),
    })?;
    Ok(ExitCode::SUCCESS)
}
