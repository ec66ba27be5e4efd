//! What a replay is asked to do, and its count of what it did.

use std::path::PathBuf;

use tapstone_adapters::secrets::Scanner;
use tapstone_analysis::Filter;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub filter: Filter,
    /// Fields and query parameters that a match disregards.
    pub ignore: Vec<String>,
    /// The further parameter names that were masked when recording.
    pub mask: Vec<String>,
    /// Whether asking more often than was recorded is a miss. Otherwise the last answer is repeated.
    pub once: bool,
    /// Whether chunks wait for their recorded times. `None` leaves that to a folder's settings.
    pub recorded_timing: Option<bool>,
    /// Regular expressions for the text that a match disregards.
    pub ignore_patterns: Vec<String>,
    /// What is recorded. This field and those below apply only to a folder.
    pub record: Record,
    /// The scanner for secrets. A file that would hold a secret is not written.
    pub scanner: Scanner,
    /// Whether each test has a folder of its own, which [`Folder::enter`](crate::Folder::enter) chooses.
    pub is_by_test: bool,
    /// An empty folder that the workers of one run share, so that only one of them records a request again.
    pub turns: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub recordings: u64,
    pub unused: u64,
    pub answered: u64,
    pub missed: u64,
}

/// Which requests go to their server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Record {
    #[default]
    None,
    Missing,
    All,
}
