//! Reads settings from `.provtrail.json` and the `PROVTRAIL_*` variables. A variable overrides the file, and an empty
//! value counts as unset.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use crate::{Error, at, record::is_truthy};

const FILE: &str = ".provtrail.json";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Report,
    Enforce,
    Strict,
}

pub struct Config {
    file: PathBuf,
    values: Map<String, Value>,
    pub ledger: Option<PathBuf>,
}

/// Returns the ledger that provtrail would use in the folder `project`.
pub fn configured_ledger(project: &Path) -> Result<Option<PathBuf>, Error> {
    Ok(Config::read(project)?.ledger)
}

/// Returns the ledger that the hook would check for an agent in this process's working directory.
pub fn ledger_of_this_project() -> Result<Option<PathBuf>, Error> {
    let working = std::env::current_dir().unwrap_or_default();
    let project = project_of(&working);
    configured_ledger(if project == working { Path::new("") } else { &project })
}

/// Returns the folder whose settings the hook follows. `working` is the directory of the agent's shell, and a `cd`
/// there must not change the result.
pub fn project_of(working: &Path) -> PathBuf {
    let named = std::env::var_os("CLAUDE_PROJECT_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let mut folders = named.as_deref().into_iter().chain(working.ancestors());
    let configured = folders.find(|folder| folder.join(FILE).symlink_metadata().is_ok());
    configured.or(named.as_deref()).unwrap_or(working).into()
}

fn read_small(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(bytes)
}

impl Config {
    pub fn read(project: &Path) -> Result<Self, Error> {
        let file = project.join(FILE);
        let values = match read_small(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Map::new(),
            bytes => serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes.map_err(at(&file))?).0)
                .map_err(|error| Error::Config(format!("{} is not a JSON object: {error}", file.display())))?,
        };
        let config = Self { file, values, ledger: None };
        Ok(Self { ledger: config.setting("ledger")?.map(|ledger| project.join(ledger)), ..config })
    }

    fn setting(&self, key: &str) -> Result<Option<String>, Error> {
        let variable =
            std::env::var(format!("PROVTRAIL_{}", key.to_ascii_uppercase())).ok().filter(|value| !value.is_empty());
        let legacy = (key == "mode" && std::env::var("PROVTRAIL_ENFORCE").is_ok_and(|value| value == "1"))
            .then(|| "enforce".into());
        match (variable.or(legacy), self.values.get(key).filter(|value| is_truthy(value))) {
            (None, Some(Value::String(text))) => Ok(Some(text.clone())),
            (None, Some(_)) => Err(Error::Config(format!("{}: {key} must be a string", self.file.display()))),
            (variable, _) => Ok(variable),
        }
    }

    pub fn mode(&self) -> Result<Mode, Error> {
        match self.setting("mode")?.as_deref() {
            None if self.values.get("enforce").is_some_and(is_truthy) => Ok(Mode::Enforce),
            None | Some("report") => Ok(Mode::Report),
            Some("enforce") => Ok(Mode::Enforce),
            Some("strict") => Ok(Mode::Strict),
            Some(other) => Err(Error::Config(format!("the mode {other:?} is none of report, enforce and strict"))),
        }
    }

    pub fn is_turn_scope(&self) -> Result<bool, Error> {
        match self.setting("scope")?.as_deref() {
            None | Some("session") => Ok(false),
            Some("turn") => Ok(true),
            Some(other) => Err(Error::Config(format!("the scope {other:?} is neither session nor turn"))),
        }
    }
}
