//! The flags that say how a replay matches requests, and which requests it records.

use tapstone_config::Settings;
use tapstone_replay::{Record, Setup};

const MATCHING: &str = "Replay";

#[derive(clap::Args, Default, PartialEq)]
pub struct Matching {
    /// A field or query parameter that may differ: a name at any depth, or a path such as options.seed
    #[arg(long, value_name = "FIELD", value_delimiter = ',', help_heading = MATCHING)]
    ignore: Vec<String>,
    /// Text that may differ within any value, such as a time in a prompt
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, help_heading = MATCHING)]
    ignore_pattern: Vec<String>,
    /// When the chunks are sent [default: instant]
    #[arg(long, value_enum, help_heading = MATCHING)]
    timing: Option<Timing>,
    /// Give each answer once, instead of repeating a request's last answer
    #[arg(long, help_heading = MATCHING)]
    once: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Timing {
    Instant,
    Recorded,
}

impl Timing {
    pub fn is_recorded(self) -> bool {
        self == Self::Recorded
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RecordMode {
    /// Requests that have no recording
    Missing,
    /// Every request. A file whose answer is the same stays as it is
    All,
    /// Nothing, so a request with no recording fails
    None,
}

impl From<RecordMode> for Record {
    fn from(mode: RecordMode) -> Self {
        match mode {
            RecordMode::Missing => Self::Missing,
            RecordMode::All => Self::All,
            RecordMode::None => Self::None,
        }
    }
}

impl Matching {
    pub fn setup(&self, settings: &Settings) -> Setup {
        Setup {
            ignore: self.ignore.clone(),
            ignore_patterns: self.ignore_pattern.clone(),
            once: self.once,
            recorded_timing: self.timing.map(Timing::is_recorded),
            mask: settings.mask.clone(),
            ..Setup::default()
        }
    }
}
