//! The script that leads Node programs to us, since most of them follow no proxy variable.

use std::{
    ffi::{OsStr, OsString},
    io::Write,
    path::Path,
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tempfile::NamedTempFile;

use crate::{
    console,
    platform::{self, TEMPORARY_FOLDER},
};

const SCRIPT: &str = include_str!("node.cjs");
const OPTIONS: &str = "NODE_OPTIONS";

/// The script's file, which is deleted when this is dropped.
pub(crate) struct Preload(Option<NamedTempFile>);

impl Preload {
    /// Has every Node program under `command` load the script first, and then whatever the user's own options name.
    pub fn add_to(command: &mut Command) -> Self {
        let warn = |error: &_| {
            console::warn(format!(
                "Node programs may go around tapstone: {error}. Set {TEMPORARY_FOLDER} to a writable folder"
            ));
        };
        let Ok(file) = write().inspect_err(warn) else { return Self(None) };
        let own = std::env::var_os(OPTIONS).filter(|own| !own.is_empty());
        let mut options = OsString::from(match uses_permissions(command, own.as_deref()) {
            true => format!("--import {}", as_data_url()),
            false => format!("--require {}", quoted(file.path())),
        });
        if let Some(own) = own {
            options.push(" ");
            options.push(own);
        }
        command.env(OPTIONS, options);
        Self(Some(file))
    }

    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref().map(NamedTempFile::path)
    }

    /// Leaves the file to any processes that outlive us, since Node refuses to start if it is missing.
    pub fn finish(self, has_survivors: bool) {
        if let Some(file) = self.0.filter(|_| has_survivors) {
            let _ = file.keep();
        }
    }
}

/// Returns whether the command names Node's permission model, under which versions before 22.17 may not read our file.
fn uses_permissions(command: &Command, own_options: Option<&OsStr>) -> bool {
    const MAX_MANIFEST_BYTES: u64 = 1 << 20;
    let manifest = tapstone_config::read_text(Path::new("package.json"), MAX_MANIFEST_BYTES).unwrap_or_default();
    let mut texts = command.get_args().chain(own_options).map(OsStr::to_string_lossy).chain([manifest.into()]);
    texts.any(|text| {
        text.split([' ', '"', '\'', '=']).any(|word| matches!(word, "--permission" | "--experimental-permission"))
    })
}

/// Returns the script as a module that needs no file. Only Node 18.18 and later accept that, so it is not the default.
fn as_data_url() -> String {
    let opening = "import { createRequire } from 'node:module'; const require = createRequire(process.execPath);";
    format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(format!("{opening}\n{SCRIPT}")))
}

fn write() -> std::io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("tapstone-").suffix(".cjs").tempfile()?;
    file.write_all(SCRIPT.as_bytes())?;
    // The command may go on as another user, and the script holds no secret.
    platform::let_anyone_read(file.as_file())?;
    Ok(file)
}

/// Quotes a path only where Node needs that, since some programs split the options at spaces and pass them on.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    if !path.contains([' ', '"']) {
        return path.into_owned();
    }
    format!("\"{}\"", path.replace('\\', "\\\\").replace('"', "\\\""))
}
