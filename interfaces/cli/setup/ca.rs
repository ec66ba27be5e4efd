//! `tapstone ca`.

use tapstone_config::Settings;

use crate::{
    exit::{self, Result},
    setting_flags::value,
};

#[derive(clap::Args)]
#[command(args = [
    value("ca_dir", "DIR", "Where the local CA is kept [default: tapstone/ca in your data folder]").global(true),
])]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print where its certificate is, making the CA if there is none
    Path,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let Action::Path = args.action;
    let authority = tapstone_supervisor::ca::open(settings)?;
    exit::print(|out| writeln!(out, "{}", authority.path().display()))
}
