//! A server that we started, and that ends when we do, even if we are killed.

use std::{
    ffi::OsString,
    io,
    os::windows::{io::AsRawHandle, process::CommandExt},
    process::{Child, Command, ExitCode, ExitStatus},
    time::Duration,
};

use tokio::sync::mpsc;
use win32job::Job;

use crate::platform::{CommandExit, cannot_start};

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct TetheredServer {
    pub child: Child,
    _job: Option<Job>,
}

/// Returns a channel that gets a message whenever a child may have ended. Windows does not announce that, so it is a
/// timer.
pub(crate) fn child_exits() -> io::Result<mpsc::Receiver<()>> {
    let (exited, exits) = mpsc::channel(1);
    std::thread::Builder::new().name("child".into()).spawn(move || {
        while exited.blocking_send(()).is_ok() {
            std::thread::sleep(POLL_INTERVAL);
        }
    })?;
    Ok(exits)
}

impl TetheredServer {
    /// Starts the command in a process group of its own, which gets no Ctrl-C, so that running answers can finish.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).spawn()?;
        let job = super::kill_on_close_job().filter(|job| job.assign_process(child.as_raw_handle() as isize).is_ok());
        Ok(Self { child, _job: job })
    }

    /// Kills the server, since Windows has no request to stop that a server without a window would get.
    pub fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        self.child.wait().ok()
    }
}

/// Runs `command`, which then ends with this process, and so do its model runners.
pub fn run(command: &[OsString]) -> ExitCode {
    // The handle stays open until we exit, since closing it would kill us too.
    let _ = super::kill_on_close_job().filter(|job| job.assign_current_process().is_ok()).map(Job::into_handle);
    let mut program = super::command(&command[0]);
    match program.args(&command[1..]).status() {
        Ok(status) => CommandExit { status, saw_ctrl_c: false }.mirror(),
        Err(error) => cannot_start(&program, &error),
    }
}
