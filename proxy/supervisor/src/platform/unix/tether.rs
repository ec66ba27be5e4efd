//! A server that we started, and that ends when we do, even if we are killed.

use std::{
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use signal_hook::{consts::SIGCHLD, iterator::Signals};
use tokio::sync::mpsc;

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// A script that ends the server's process group when its input closes, which happens only when we end.
const WATCH: &str = r#"read -r line; kill -s TERM -- "-$1""#;

pub(crate) struct TetheredServer {
    pub child: Child,
    /// A shell that ends the server's group if we cannot. Only Linux tells a process that its parent has died.
    watcher: Option<Child>,
}

/// Returns a channel that gets a message whenever a child may have ended.
pub(crate) fn child_exits() -> io::Result<mpsc::Receiver<()>> {
    let mut signals = Signals::new([SIGCHLD])?;
    let (exited, exits) = mpsc::channel(1);
    std::thread::Builder::new().name("child".into()).spawn(move || {
        for _ in signals.forever() {
            let _ = exited.try_send(());
        }
    })?;
    Ok(exits)
}

impl TetheredServer {
    /// Starts the command in a process group of its own, which gets no Ctrl-C, so that running answers can finish.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let child = command.process_group(0).spawn()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCH, "server-watcher", &child.id().to_string()]).env_clear().current_dir("/");
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { child, watcher: shell.spawn().ok() })
    }

    pub fn end(&mut self) -> Option<ExitStatus> {
        let pid = Pid::from_child(&self.child);
        let asked = Instant::now();
        if self.child.try_wait().ok()?.is_none() {
            let _ = kill_process(pid, Signal::TERM);
        }
        while self.child.try_wait().ok()?.is_none() && asked.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
        // The server's model runners are killed too, since they hold the memory.
        let _ = kill_process_group(pid, Signal::KILL);
        if let Some(mut watcher) = self.watcher.take() {
            let _ = watcher.kill().and_then(|()| watcher.wait());
        }
        self.child.wait().ok()
    }
}

/// Becomes `command`, which on Linux then ends with its parent even on a machine without a shell.
pub fn run(command: &[OsString]) -> ExitCode {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    let mut program = Command::new(&command[0]);
    let error = program.args(&command[1..]).exec();
    crate::platform::cannot_start(&program, &error)
}
