//! What a replay answers from: a ledger, or a folder of recordings.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tapstone_adapters::secrets::Scanner;
use tapstone_query::Filter;

use crate::{Error, Folder, Record, Server, folder, ledger::Ledger};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub filter: Filter,
    /// Fields and query parameters that a match disregards.
    pub ignore: Vec<String>,
    /// The further parameter names that were masked when recording.
    pub mask: Vec<String>,
    /// Asking more often than was recorded is a miss. Otherwise the last answer is repeated.
    pub once: bool,
    pub recorded_timing: bool,
}

/// [`Options`], and all else that can be asked of a replay.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Setup {
    pub options: Options,
    /// Regular expressions for the text that a match disregards.
    pub ignore_patterns: Vec<String>,
    /// The rest is for a folder.
    pub record: Record,
    /// What it finds stops a file from being written.
    pub scanner: Scanner,
    /// Each test has a folder of its own, which [`Folder::enter`] chooses.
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

pub struct Library(pub(crate) Shelf);

pub(crate) enum Shelf {
    Ledger(Arc<Mutex<Ledger>>),
    Folder(Folder),
}

impl Library {
    /// Verifies the ledger at `root`, or reads the folder of recordings there, and never writes to it.
    pub fn open(root: &Path, options: Options) -> Result<Self, Error> {
        Self::open_with(root, Setup { options, ..Setup::default() })
    }

    /// As [`Self::open`]. To record, open a [`Folder`].
    pub fn open_with(root: &Path, setup: Setup) -> Result<Self, Error> {
        if folder::is_at(root) {
            return Ok(Folder::open(root, Setup { record: Record::None, ..setup })?.into());
        }
        Ok(Self(Shelf::Ledger(Arc::new(Mutex::new(Ledger::open(root, setup)?)))))
    }

    /// The folder that it answers from, if it is no ledger.
    pub fn folder(&self) -> Option<&Folder> {
        if let Shelf::Folder(folder) = &self.0 { Some(folder) } else { None }
    }

    pub fn tally(&self) -> Tally {
        match &self.0 {
            Shelf::Ledger(ledger) => ledger.lock().tally,
            Shelf::Folder(folder) => folder.tally(),
        }
    }

    pub(crate) fn count_miss(&self, request: &str, why: &str) {
        match &self.0 {
            Shelf::Ledger(ledger) => ledger.lock().tally.missed += 1,
            Shelf::Folder(folder) => folder.count_miss(request, why),
        }
    }

    /// Whether `server`, when it is asked for `path`, is to be taken for a model's. This may block.
    pub(crate) fn knows(&self, server: &Server, path: &str) -> bool {
        match &self.0 {
            Shelf::Ledger(ledger) => ledger.lock().serves_models(server),
            Shelf::Folder(folder) => folder.is_for(server, path),
        }
    }
}

impl From<Folder> for Library {
    fn from(folder: Folder) -> Self {
        Self(Shelf::Folder(folder))
    }
}
