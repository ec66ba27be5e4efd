//! A command that behaves as if we were not between it and its terminal.

use std::{
    io::{self, ErrorKind},
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitCode, ExitStatus},
    thread::JoinHandle,
};

use rustix::{
    process::{Pid, Signal, WaitId, WaitIdOptions, getpgrp, kill_process, kill_process_group, waitid},
    termios::{tcgetpgrp, tcsetpgrp},
};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
};
use tokio::sync::oneshot;

use super::signals::is_ignored;
use crate::text;

pub struct Started {
    pub child: Child,
    signals: SignalsInfo<WithOrigin>,
}

#[derive(Clone, Copy)]
pub struct Ended {
    pub status: ExitStatus,
    pub saw_ctrl_c: bool,
}

/// Says why it could not be started, and returns the code that a shell would give.
pub fn start(command: &mut Command) -> Result<Started, ExitCode> {
    // A handler here would undo, for the child, an ignore that it should inherit.
    let passed = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]
        .into_iter()
        .filter(|&signal| is_ignored(signal) != Some(true));
    let started =
        SignalsInfo::new(passed.chain([SIGCHLD])).and_then(|signals| Ok(Started { child: command.spawn()?, signals }));
    started.map_err(|error| cannot_start(command, &error))
}

pub fn cannot_start(command: &Command, error: &io::Error) -> ExitCode {
    let is_missing = error.kind() == ErrorKind::NotFound;
    let cause = if is_missing { "there is no such program; check its name and PATH".into() } else { error.to_string() };
    text::note(format!("cannot run {}: {cause}", command.get_program().display()));
    ExitCode::from(if is_missing { 127 } else { 126 })
}

impl Started {
    /// Passes signals on until it exits. The receiver completes then.
    pub fn watch(self) -> io::Result<(oneshot::Receiver<()>, JoinHandle<io::Result<Ended>>)> {
        let (exited, has_exited) = oneshot::channel::<()>();
        let watcher = std::thread::Builder::new().name("child".into()).spawn(move || {
            let _dropped_last = exited;
            self.wait()
        })?;
        Ok((has_exited, watcher))
    }

    fn wait(mut self) -> io::Result<Ended> {
        let mut saw_ctrl_c = false;
        loop {
            for origin in self.signals.wait() {
                // The terminal sends these to the child too. Twice would read as "stop now".
                let is_typed =
                    matches!(origin.signal, SIGINT | SIGQUIT) && origin.process.is_none_or(|sender| sender.pid == 0);
                saw_ctrl_c |= is_typed && origin.signal == SIGINT;
                if let Some(signal) =
                    Signal::from_named_raw(origin.signal).filter(|_| !is_typed && origin.signal != SIGCHLD)
                {
                    let _ = kill_process(Pid::from_child(&self.child), signal);
                }
            }
            if let Some(status) = self.child.try_wait()? {
                return Ok(Ended { status, saw_ctrl_c });
            }
            self.stop_along();
        }
    }

    /// A child that suspends itself would leave the terminal to nobody, since the shell waits for us and not for it.
    fn stop_along(&self) -> Option<()> {
        let child = Pid::from_child(&self.child);
        let signal =
            waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG).ok()??.stopping_signal()?;
        let terminal = std::fs::File::open("/dev/tty").ok()?;
        let had_terminal = tcgetpgrp(&terminal).ok()? == child;
        // Any other stop, such as a debugger's, will be ended without a word to us.
        (had_terminal || signal == SIGTSTP).then_some(())?;
        signal_hook::low_level::raise(SIGTSTP).ok()?;
        if had_terminal && tcgetpgrp(&terminal).ok()? == getpgrp() {
            tcsetpgrp(&terminal, child).ok()?;
        }
        if had_terminal { kill_process_group(child, Signal::CONT) } else { kill_process(child, Signal::CONT) }.ok()
    }
}

impl Ended {
    /// Its code, or 128 plus its signal. After Ctrl-C this dies the same way, or a shell's loop would go on.
    pub fn mirror(self) -> ExitCode {
        if self.saw_ctrl_c && self.status.signal() == Some(SIGINT) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
        }
        ExitCode::from(self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}
