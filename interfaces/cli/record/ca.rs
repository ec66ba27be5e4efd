//! `tapstone ca`.

use serde::Serialize;
use tapstone_config::Settings;
use tapstone_relay::Authority;

use crate::exit::{self, Result, usage};

#[derive(clap::Args, Serialize)]
pub struct Args {
    #[command(subcommand)]
    #[serde(skip)]
    action: Action,
    /// Where the local CA is kept [default: tapstone/ca in your data folder]
    #[arg(long, global = true, value_name = "DIR")]
    ca_dir: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print where its certificate is, making the CA if there is none
    Path,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let (Action::Path, authority) = (&args.action, open(settings)?);
    exit::verdict(true, |out| writeln!(out, "{}", authority.path().display()))
}

pub fn open(settings: &Settings) -> Result<Authority> {
    let Some(folder) = &settings.ca_dir else {
        return usage("there is no home folder to keep the CA in; name one with --ca-dir");
    };
    if std::path::absolute(folder)?.starts_with(std::path::absolute(&settings.ledger)?) {
        return usage(format!(
            "the CA's key would be inside the ledger, at {}; name another folder with --ca-dir",
            folder.display()
        ));
    }
    Ok(Authority::open(folder)?)
}
