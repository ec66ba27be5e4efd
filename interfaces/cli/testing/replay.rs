//! `tapstone replay`.

use std::path::PathBuf;

use tapstone_config::Settings;
use tapstone_replay::{Library, Setup};

use crate::{
    exit::Result,
    flags::{Filters, Matching},
    setting_flags::{switch, value},
};

#[derive(clap::Args)]
#[command(args = [
    value("listen", "ADDR", "Where to listen [default: 127.0.0.1:11435]"),
    switch("allow_remote", "Allow --listen beyond loopback. Whoever can connect can then get the recorded answers"),
    switch("quiet", "Print only misses").short('q'),
])]
pub struct Args {
    /// A ledger, or a folder of recordings [default: as --ledger]
    path: Option<PathBuf>,
    #[command(flatten)]
    matching: Matching,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let setup = Setup { filter: args.filters.read()?, ..args.matching.setup(settings) };
    let library = Library::open(args.path.as_ref().unwrap_or(&settings.ledger), setup)?;
    Ok(tapstone_supervisor::replay::serve(settings, library)?)
}
