//! Turns a command's result into an exit code.

use std::{io, process::ExitCode};

use tapstone_supervisor::console;

pub type Result<T = ExitCode> = anyhow::Result<T>;

/// An error in how the command was typed, which gives exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn usage<T>(message: impl ToString) -> Result<T> {
    Err(Usage(message.to_string()).into())
}

pub fn passed(passed: bool) -> ExitCode {
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints `error` and returns the exit code for it.
pub fn report(error: anyhow::Error) -> ExitCode {
    let io_error = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(tapstone_analysis::Error::Io(cause)), _) | (_, Some(tapstone_supervisor::Error::Io(cause))) => {
            Some(cause)
        }
        _ => error.downcast_ref::<io::Error>(),
    };
    // Whoever reads our output has seen enough, as in `tapstone log | head`.
    if io_error.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    console::note(format!("{error:#}"));
    ExitCode::from(if is_wrong_usage(&error) { 2 } else { 1 })
}

fn is_wrong_usage(error: &anyhow::Error) -> bool {
    use tapstone_supervisor::Error as Supervisor;
    error.is::<Usage>()
        || error.is::<tapstone_config::Error>()
        || matches!(error.downcast_ref(), Some(Supervisor::Usage(_) | Supervisor::Config(_)))
        || matches!(error.downcast_ref(), Some(tapstone_replay::Error::Setup(_)))
}

/// Prints a check's result and returns its exit code. A closed pipe must not turn a failed check into success.
pub fn verdict(ok: bool, print: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result {
    match print(&mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(passed(ok)),
    }
}

/// Prints the output of a command that has succeeded. A closed pipe is not an error.
pub fn print(write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result {
    verdict(true, write)
}
