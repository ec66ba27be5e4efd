//! `tapstone fixture`, which a test runner starts beside itself.

use std::path::PathBuf;

use tapstone_config::{Settings, Sources};
use tapstone_replay::{Folder, Setup};
use tapstone_supervisor::{
    fixture,
    replay::{ReplayOptions, default_record},
};

use crate::{
    exit::Result,
    flags::{Matching, RecordMode, Timing},
    run,
};

#[derive(clap::Args)]
pub struct Args {
    pub recordings: PathBuf,
    #[arg(long, value_enum)]
    record: Option<RecordMode>,
    #[arg(long, value_enum)]
    timing: Option<Timing>,
    /// An empty folder that the workers of one run share
    #[arg(long)]
    turns: Option<PathBuf>,
}

/// `outer` has the flags of the `tapstone run` that started the test runner.
pub fn main(settings: &Settings, sources: &Sources, args: &Args, outer: Option<&run::Args>) -> Result {
    let mut setup = match outer {
        Some(outer) => outer.folder_setup(settings, sources)?,
        None => Setup { record: default_record(sources), ..Matching::default().setup(settings) },
    };
    setup.record = args.record.map_or(setup.record, Into::into);
    setup.recorded_timing = args.timing.map(Timing::is_recorded).or(setup.recorded_timing);
    let folder = Folder::open(&args.recordings, Setup { is_by_test: true, turns: args.turns.clone(), ..setup })?;
    let options = ReplayOptions {
        passed: outer.map_or(&[], |outer| &outer.pass),
        sets_base_urls: outer.is_some_and(|outer| outer.set_base_urls),
        is_verbose: false,
        folder: Some(&folder),
        drops_unused: outer.is_some_and(|outer| outer.drop_unused),
    };
    Ok(fixture::serve(settings, sources, &folder, &options)?)
}
