//! The name and arguments that this program was started with.

use std::{ffi::OsString, path::Path};

pub(crate) fn program_name() -> String {
    Path::new(&std::env::args_os().next().unwrap_or_default())
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .trim_end_matches(std::env::consts::EXE_SUFFIX)
        .to_owned()
}

/// Returns the arguments to parse. Started through a link named after one of provtrail's programs, tapstone runs the
/// matching command, so that existing settings need no change.
pub(crate) fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let command: &[&str] = match &*program_name() {
        "provtrail-stop-hook" => &["hook", "stop"],
        "provtrail-mcp" => &["mcp"],
        _ => return arguments,
    };
    arguments.splice(1..1, command.iter().map(Into::into));
    arguments
}

pub(crate) fn is_provtrail() -> bool {
    program_name().starts_with("provtrail")
}
