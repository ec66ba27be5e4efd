//! `tapstone mcp`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use tapstone_config::{Settings, Sources};
use tapstone_store::Ledger;

use super::add::SESSION_VARIABLE;
use crate::exit::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The one folder whose files callers may record [default: a provtrail file's folder, else the working folder, but
    /// never / or your home folder]
    #[arg(long, value_name = "DIR")]
    allow_dir: Option<PathBuf>,
    /// The one folder that callers may export to [default: tapstone-exports; if started in /, in your data folder]
    #[arg(long, value_name = "DIR")]
    export_dir: Option<PathBuf>,
}

/// Returns whether `folder` is a root, holds the home folder, or cannot be resolved. Desktop clients start a server in
/// such folders, although nobody has chosen to share all of their files.
fn holds_home(folder: &Path) -> bool {
    let Ok(folder) = folder.canonicalize() else { return true };
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder))
}

pub fn main(settings: &Settings, sources: &Sources, args: Args) -> Result {
    let configured = tapstone_provtrail::ledger_of_this_project()?;
    let provtrail_file = configured.as_ref().filter(|path| !path.is_dir()).map(tapstone_provtrail::Ledger::new);
    let has_ledger_flag = sources.flags.get("ledger").is_some_and(|given| !given.is_empty());
    let ledger = configured.clone().filter(|path| path.is_dir() && !has_ledger_flag).unwrap_or(settings.ledger.clone());
    if matches!(Ledger::open(&ledger), Err(tapstone_store::Error::NoLedger(_))) {
        tapstone_store::begin(&Ledger::create(&ledger)?)?;
    }
    let default_folder = provtrail_file.as_ref().map_or(Path::new("."), |file| file.folder());
    let is_in_root = std::env::current_dir().is_ok_and(|folder| folder.parent().is_none());
    let exports_in_data_folder =
        sources.data_folder.as_ref().filter(|_| is_in_root).map(|folder| folder.join("exports"));
    tapstone_mcp::serve(tapstone_mcp::Options {
        ledger,
        allowed: args
            .allow_dir
            .unwrap_or_else(|| if holds_home(default_folder) { PathBuf::new() } else { default_folder.into() }),
        provtrail: configured.filter(|_| provtrail_file.is_some()),
        forbidden: settings.ca_dir.iter().chain(&settings.files).cloned().collect(),
        exports: args.export_dir.or(exports_in_data_folder).unwrap_or("tapstone-exports".into()),
        session: sources.variable(SESSION_VARIABLE).map(Into::into),
    })?;
    Ok(ExitCode::SUCCESS)
}
