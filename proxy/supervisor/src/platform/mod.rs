//! Processes, signals, shells and limits, where systems differ. `unix` and `windows` have the same items.

mod system_proxy;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::{
    io::{self, ErrorKind},
    process::{Command, ExitCode, ExitStatus},
    thread::JoinHandle,
};

pub(crate) use system_proxy::SystemProxy;
use tokio::sync::oneshot;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

use crate::console;

/// Linux refuses a port on which another program listens at any address. Others let 127.0.0.1 bind beside 0.0.0.0.
pub(crate) const BINDS_BESIDE_A_WILDCARD: bool = !cfg!(target_os = "linux");
/// On macOS and Windows, Go before 1.27 trusts only the system's roots, and ignores `SSL_CERT_FILE`.
pub(crate) const OLD_GO_IGNORES_ROOT_FILES: bool = cfg!(any(target_os = "macos", windows));

/// How a command ended.
#[derive(Clone, Copy)]
pub(crate) struct CommandExit {
    pub status: ExitStatus,
    pub saw_ctrl_c: bool,
}

impl child::RunningCommand {
    /// Waits for the command on a thread. The receiver completes when the command exits.
    pub fn watch(self) -> io::Result<(oneshot::Receiver<()>, JoinHandle<io::Result<CommandExit>>)> {
        let (exited, has_exited) = oneshot::channel::<()>();
        let watcher = std::thread::Builder::new().name("child".into()).spawn(move || {
            let _dropped_last = exited;
            self.wait()
        })?;
        Ok((has_exited, watcher))
    }
}

/// Prints why the command could not start, and returns the exit code that a shell would give.
fn cannot_start(command: &Command, error: &io::Error) -> ExitCode {
    let is_missing = error.kind() == ErrorKind::NotFound;
    let program = command.get_program().to_string_lossy();
    let cause = match is_missing {
        true if program.contains(' ') && command.get_args().len() == 0 => {
            format!(
                "there is no such program. Leave the quotes out, or for a line of shell write `tapstone run -- sh -c {}`",
                tapstone_adapters::terminal::shell_word(&program)
            )
        }
        true => "there is no such program; check its name and PATH".into(),
        false => error.to_string(),
    };
    console::note(format!("cannot run {}: {cause}", command.get_program().display()));
    ExitCode::from(if is_missing { 127 } else { 126 })
}

/// Returns an assignment for a POSIX shell. A value with brackets is quoted, since the shell reads them as a pattern.
fn export(name: &str, value: &str) -> String {
    let quote = if value.contains('[') { "\"" } else { "" };
    format!("export {name}={quote}{value}{quote}")
}

fn give_up() -> ! {
    console::note("stopped without finishing; the next run declares the gap");
    std::process::exit(1)
}
