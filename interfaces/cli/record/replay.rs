//! `tapstone replay`, and the flags that it shares with `run`.

use std::path::PathBuf;

use tapstone_config::Settings;
use tapstone_replay::{Library, Record, Setup};

use crate::{
    exit::Result,
    inspect::Filters,
    setting_flags::{switch, value},
};

const MATCHING: &str = "Replay";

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

#[derive(clap::Args, Default, PartialEq)]
pub struct Matching {
    /// A field or query parameter that may differ: a name at any depth, or a path such as options.seed
    #[arg(long, value_name = "FIELD", value_delimiter = ',', help_heading = MATCHING)]
    ignore: Vec<String>,
    /// Text that may differ within any value, such as a time in a prompt
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = MATCHING)]
    ignore_pattern: Vec<String>,
    /// When the chunks are sent
    #[arg(long, value_enum, default_value_t, help_heading = MATCHING)]
    timing: Timing,
    /// Give each answer once, instead of repeating a request's last answer
    #[arg(long, help_heading = MATCHING)]
    once: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Timing {
    #[default]
    Instant,
    Recorded,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Mode {
    /// Requests that have no recording
    Missing,
    /// Every request. A file whose answer is the same stays as it is
    All,
    /// Nothing, so a request with no recording fails
    None,
}

impl From<Mode> for Record {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Missing => Self::Missing,
            Mode::All => Self::All,
            Mode::None => Self::None,
        }
    }
}

impl Matching {
    pub fn setup(&self, settings: &Settings) -> Setup {
        Setup {
            ignore: self.ignore.clone(),
            ignore_patterns: self.ignore_pattern.clone(),
            once: self.once,
            recorded_timing: self.timing == Timing::Recorded,
            mask: settings.mask.clone(),
            ..Setup::default()
        }
    }
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let setup = Setup { filter: args.filters.read()?, ..args.matching.setup(settings) };
    let library = Library::open(args.path.as_ref().unwrap_or(&settings.ledger), setup)?;
    Ok(tapstone_supervisor::replay::serve(settings, library)?)
}
