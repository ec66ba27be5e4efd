//! What a replay answers from: a ledger, or a folder of recordings.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use tapstone_relay::Origin;

use crate::{
    Error, Folder, Record, folder,
    ledger::Ledger,
    setup::{Setup, Tally},
};

pub struct Library(pub(crate) Backing);

pub(crate) enum Backing {
    Ledger(Arc<Mutex<Ledger>>),
    Folder(Folder),
}

impl Library {
    /// Verifies the ledger at `root`, or reads the folder of recordings there, and never writes to it. To record, open
    /// a [`Folder`].
    pub fn open(root: &Path, setup: Setup) -> Result<Self, Error> {
        if folder::is_at(root) {
            return Ok(Folder::open(root, Setup { record: Record::None, ..setup })?.into());
        }
        Ok(Self(Backing::Ledger(Arc::new(Mutex::new(Ledger::open(root, setup)?)))))
    }

    /// Returns the folder of recordings, or `None` for a ledger.
    pub fn folder(&self) -> Option<&Folder> {
        if let Backing::Folder(folder) = &self.0 { Some(folder) } else { None }
    }

    pub fn tally(&self) -> Tally {
        match &self.0 {
            Backing::Ledger(ledger) => ledger.lock().tally,
            Backing::Folder(folder) => folder.tally(),
        }
    }

    pub(crate) fn count_miss(&self, request: &str, why: &str) {
        match &self.0 {
            Backing::Ledger(ledger) => ledger.lock().tally.missed += 1,
            Backing::Folder(folder) => folder.count_miss(request, why),
        }
    }

    /// Returns whether `server`, when it is asked for `path`, counts as a model server. This call may block.
    pub(crate) fn knows(&self, server: &Origin, path: &str) -> bool {
        match &self.0 {
            Backing::Ledger(ledger) => ledger.lock().serves_models(server),
            Backing::Folder(folder) => folder.is_for(server, path),
        }
    }
}

impl From<Folder> for Library {
    fn from(folder: Folder) -> Self {
        Self(Backing::Folder(folder))
    }
}
