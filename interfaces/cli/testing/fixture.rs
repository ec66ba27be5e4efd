//! `tapstone fixture`, which a test runner starts beside itself.

use std::path::PathBuf;

use tapstone_config::{Settings, Sources};
use tapstone_replay::{Folder, Setup};
use tapstone_supervisor::{fixture, replay::default_record};

use crate::{
    exit::Result,
    flags::{Matching, RecordMode},
};

#[derive(clap::Args)]
pub struct Args {
    recordings: PathBuf,
    #[arg(long, value_enum)]
    record: Option<RecordMode>,
    /// An empty folder that the workers of one run share
    #[arg(long)]
    turns: Option<PathBuf>,
}

pub fn main(settings: &Settings, sources: &Sources, args: &Args) -> Result {
    let setup = Setup {
        record: args.record.map_or_else(|| default_record(sources), Into::into),
        is_by_test: true,
        turns: args.turns.clone(),
        ..Matching::default().setup(settings)
    };
    Ok(fixture::serve(settings, sources, Folder::open(&args.recordings, setup)?)?)
}
