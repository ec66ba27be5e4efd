//! What holds for a whole folder: its settings, its rules for matching, and its stand-ins.

use std::path::PathBuf;

use parking_lot::Mutex;
use tapstone_relay::Origin;

use super::{
    credentials::Issuer,
    settings::{self, Settings},
    stand_ins::StandIns,
};
use crate::{Setup, question::Rules};

pub(super) struct Shared {
    pub root: PathBuf,
    pub setup: Setup,
    pub rules: Rules,
    pub settings: Settings,
    /// The servers on this machine that are recorded instead of being let through.
    pub servers: Mutex<Vec<Origin>>,
    pub stand_ins: Mutex<StandIns>,
    pub logging_in: tokio::sync::Mutex<()>,
}

impl Shared {
    pub(super) fn settings_file(&self) -> PathBuf {
        self.root.join(settings::NAME)
    }

    pub(super) fn issuer(&self) -> Issuer<'_> {
        Issuer { masker: &self.rules.masker }
    }
}
