//! `tapstone trust`.

use std::process::ExitCode;

use tapstone_config::{Sources, Trusted};
use tapstone_supervisor::console;

use crate::exit::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,
}

pub fn main(sources: &Sources, args: &Args) -> Result {
    let Trusted { file, keys } = tapstone_config::trust(sources, !args.revoke)?;
    let file = std::path::absolute(file)?;
    console::note(match (args.revoke, keys.is_empty()) {
        (true, _) => format!("{} is no longer trusted", file.display()),
        (false, true) => format!("{} sets nothing that needs trust", file.display()),
        (false, false) => format!("{} is trusted until it changes. It sets {}", file.display(), keys.join(", ")),
    });
    Ok(ExitCode::SUCCESS)
}
