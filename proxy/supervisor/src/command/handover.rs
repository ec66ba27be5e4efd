//! Letting a test runner's plugin take over from `tapstone run --recordings`.
//!
//! Only the plugin knows which test is running. So it gets back the variables as they were before `run`, and starts
//! `tapstone fixture` as it always does. That command then takes its flags from the [`Handover`].

use std::{
    collections::BTreeMap,
    env, fs,
    path::{self, Path, PathBuf},
    process::Command,
};

use serde::{Deserialize, Serialize};
use tapstone_config::Sources;

use crate::error::Result;

const VARIABLE: &str = "NODE_TAPSTONE_HANDOVER";
/// The variables from which the plugins restore their environment.
const OUTER: [&str; 2] = ["PYTEST_TAPSTONE_OUTER", "NODE_TAPSTONE_OUTER"];

#[derive(Deserialize, Serialize)]
pub struct Handover {
    /// The command line of `tapstone run`.
    pub arguments: Vec<String>,
    working_folder: PathBuf,
    /// The file that tells `run` that a plugin has taken over.
    marker: PathBuf,
}

impl Handover {
    /// Offers the handover to `command`, once all its other variables are set. The user wrote it as `command_len`
    /// words. `scratch` is a folder of this run.
    pub(crate) fn offer(command: &mut Command, command_len: usize, scratch: &Path) -> Result<Self> {
        let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
        let before = command.get_envs().map(|(name, _)| (text(name.into()), env::var_os(name).map(text)));
        let before = serde_json::to_string(&BTreeMap::from_iter(before))?;
        // The command's own words may be too long for a variable, so only its first stays.
        let mut arguments = Vec::from_iter(env::args_os().map(text));
        arguments.truncate(arguments.len().saturating_sub(command_len) + 1);
        let handover = Self { arguments, working_folder: env::current_dir()?, marker: scratch.join("taken-over") };
        command.envs(OUTER.map(|name| (name, &before))).env(VARIABLE, serde_json::to_string(&handover)?);
        Ok(handover)
    }

    /// Keeps a plugin under `command` from taking over by an outer run's offer.
    pub(crate) fn withdraw(command: &mut Command) {
        for name in OUTER.into_iter().chain([VARIABLE]).filter(|name| env::var_os(name).is_some()) {
            command.env_remove(name);
        }
    }

    /// Takes up an offer, if there is one. Its flags may have relative paths, so this changes to its working folder,
    /// and makes `recordings` absolute if that is another one.
    pub fn accept(sources: &Sources, recordings: &mut PathBuf) -> Result<Option<Self>> {
        let Some(offer) = sources.variable(VARIABLE) else { return Ok(None) };
        let handover: Self = serde_json::from_str(offer)?;
        fs::write(&handover.marker, "")?;
        if env::current_dir()? != handover.working_folder {
            *recordings = path::absolute(&*recordings)?;
            env::set_current_dir(&handover.working_folder)?;
        }
        Ok(Some(handover))
    }

    pub(crate) fn was_accepted(&self) -> bool {
        self.marker.exists()
    }
}
