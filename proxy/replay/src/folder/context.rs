//! What holds for a whole folder: its settings, its rules for matching, and its stand-ins.

use std::path::PathBuf;

use parking_lot::Mutex;
use tapstone_relay::Origin;

use super::{
    credentials::CredentialFinder,
    known_tests::KnownTests,
    settings::{self, Settings},
    stand_ins::StandIns,
};
use crate::{Setup, matching::MatchRules};

pub(super) struct FolderContext {
    pub root: PathBuf,
    pub setup: Setup,
    pub rules: MatchRules,
    pub settings: Settings,
    /// The servers on this machine that are recorded instead of being let through.
    pub servers: Mutex<Vec<Origin>>,
    pub stand_ins: Mutex<StandIns>,
    pub known_tests: Mutex<KnownTests>,
    pub logging_in: tokio::sync::Mutex<()>,
}

impl FolderContext {
    pub fn settings_file(&self) -> PathBuf {
        self.root.join(settings::NAME)
    }

    pub fn credential_finder(&self) -> CredentialFinder<'_> {
        CredentialFinder { masker: &self.rules.masker }
    }
}
