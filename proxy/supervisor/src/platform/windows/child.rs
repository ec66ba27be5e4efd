//! A command that behaves as if we were not between it and its console.
//!
//! The console gives Ctrl-C to both of us, so nothing is passed on. All else that stops us is a kill, which a job
//! extends to the command.

use std::{
    io,
    process::{Child, Command, ExitCode},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use win32job::{ExtendedLimitInfo, Job};

use super::signals::{self, Event};
use crate::platform::{CommandExit, cannot_start};

static SAW_CTRL_C: AtomicBool = AtomicBool::new(false);

pub(crate) struct RunningCommand {
    pub child: Child,
    _guard: Option<JobGuard>,
}

/// Until this is dropped, whatever we start dies with us. We join the job ourselves, so no child can start outside it.
struct JobGuard(Job);

impl Drop for JobGuard {
    fn drop(&mut self) {
        let _ = self.0.set_extended_limit_info(ExtendedLimitInfo::new().limit_breakaway_ok());
    }
}

/// Starts the command. On failure it prints why, and returns the exit code that a shell would give.
pub(crate) fn start(command: &mut Command) -> Result<RunningCommand, ExitCode> {
    let mut start = || {
        signals::listen(|event| _ = SAW_CTRL_C.fetch_or(event == Event::Typed, SeqCst))?;
        let guard = super::kill_on_close_job().filter(|job| job.assign_current_process().is_ok()).map(JobGuard);
        Ok(RunningCommand { child: command.spawn()?, _guard: guard })
    };
    start().map_err(|error| cannot_start(command, &error))
}

impl RunningCommand {
    /// Waits until the command exits.
    pub fn wait(mut self) -> io::Result<CommandExit> {
        Ok(CommandExit { status: self.child.wait()?, saw_ctrl_c: SAW_CTRL_C.load(SeqCst) })
    }
}

impl CommandExit {
    /// Returns the command's code. A code that needs more than 8 bits can only be given by exiting here.
    pub fn mirror(self) -> ExitCode {
        let code = self.status.code().unwrap_or(1);
        u8::try_from(code).map_or_else(|_| std::process::exit(code), ExitCode::from)
    }
}
