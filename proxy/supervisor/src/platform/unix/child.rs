//! A command that behaves as if we were not between it and its terminal.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, ExitCode, ExitStatus},
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{
        Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpgid, getpgrp, kill_process, kill_process_group, wait,
        waitid,
    },
    termios::{tcgetpgrp, tcsetpgrp},
};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
    low_level::siginfo::Origin,
};

use super::{group_monitor::GroupMonitor, signals::is_ignored};
use crate::platform::{CommandExit, cannot_start};

/// How long to wait for a signal to reach the group. `timeout` and systemd signal us first, and the group a moment
/// later.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(25);
/// Limits how often the monitor is asked in a row, so that a flood of signals cannot keep us from passing any on.
const MAX_QUESTIONS: usize = 4;

pub(crate) struct RunningCommand {
    pub child: Child,
    signals: SignalsInfo<WithOrigin>,
    monitor: Option<GroupMonitor>,
}

/// Starts the command. On failure it prints why, and returns the exit code that a shell would give.
pub(crate) fn start(command: &mut Command) -> Result<RunningCommand, ExitCode> {
    // A handler here would undo, for the child, an ignore that it should inherit.
    let mut passed = vec![SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    passed.retain(|&signal| !is_ignored(signal));
    let mut start = || {
        let signals = SignalsInfo::new(passed.iter().chain(&[SIGCHLD]))?;
        let mut monitor = GroupMonitor::start(&passed);
        // The monitor is ready once it answers.
        monitor.take_if(|monitor| monitor.received_signals().is_none());
        Ok(RunningCommand { child: command.spawn()?, signals, monitor })
    };
    start().map_err(|error: io::Error| match Errno::from_io_error(&error) {
        Some(Errno::NOEXEC) => {
            cannot_start(command, &io::Error::other("it is no program for this machine; a script needs a #! line"))
        }
        _ => cannot_start(command, &error),
    })
}

fn is_in_the_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Returns whether the terminal sent the signal. A terminal signals the whole group.
fn is_typed(origin: &Origin, may_be_to_group: bool) -> bool {
    let has_no_sender = origin.process.is_none_or(|sender| sender.pid == 0);
    // macOS names the terminal's own process as the sender.
    let looks_typed = !cfg!(target_os = "linux") && may_be_to_group && is_in_the_foreground();
    matches!(origin.signal, SIGINT | SIGQUIT) && (has_no_sender || looks_typed)
}

impl RunningCommand {
    /// Passes signals on until the command exits.
    pub fn wait(mut self) -> io::Result<CommandExit> {
        let mut saw_ctrl_c = false;
        loop {
            let mut received: Vec<Origin> = self.signals.wait().filter(|origin| origin.signal != SIGCHLD).collect();
            if !received.is_empty() {
                let to_group = self.sent_to_group(&mut received);
                for origin in &received {
                    let was_to_group = to_group.contains(&origin.signal);
                    let is_typed = is_typed(origin, was_to_group || self.monitor.is_none());
                    saw_ctrl_c |= is_typed && origin.signal == SIGINT;
                    self.pass_on(origin.signal, is_typed || was_to_group);
                }
            }
            if let Some(status) = self.reap()? {
                return Ok(CommandExit { status, saw_ctrl_c });
            }
            self.stop_along();
        }
    }

    /// Returns the signals that our whole group got. Signals that reach us meanwhile are added to `received`.
    fn sent_to_group(&mut self, received: &mut Vec<Origin>) -> Vec<i32> {
        std::thread::sleep(GROUP_SIGNAL_DELAY);
        let mut to_group = Vec::new();
        for _ in 0..MAX_QUESTIONS {
            match self.monitor.as_mut().and_then(GroupMonitor::received_signals) {
                Some(signals) => to_group.extend(signals),
                None => self.monitor = None,
            }
            let known = received.len();
            received.extend(self.signals.pending().filter(|origin| origin.signal != SIGCHLD));
            if received.len() == known {
                break;
            }
        }
        to_group
    }

    /// Passes a signal on, unless the child already got it as part of our group. A second signal would read as "stop
    /// now".
    fn pass_on(&self, signal: i32, was_to_group: bool) -> Option<()> {
        let child = Pid::from_child(&self.child);
        let signal = Signal::from_named_raw(signal)?;
        match getpgid(Some(child)) {
            Ok(group) if was_to_group && group == getpgrp() => None,
            Ok(group) if was_to_group && group == child => kill_process_group(group, signal).ok(),
            _ => kill_process(child, signal).ok(),
        }
    }

    /// Reaps the orphans that have ended. Returns the child's status if it has ended too.
    fn reap(&self) -> io::Result<Option<ExitStatus>> {
        while let Some((ended, status)) = wait(WaitOptions::NOHANG)? {
            if ended == Pid::from_child(&self.child) {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
        }
        Ok(None)
    }

    /// Suspends us when the child suspends itself. Otherwise nobody would get the terminal, since the shell waits for
    /// us.
    fn stop_along(&self) -> Option<()> {
        let child = Pid::from_child(&self.child);
        let signal =
            waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG).ok()??.stopping_signal()?;
        let terminal = std::fs::File::open("/dev/tty").ok()?;
        let had_terminal = tcgetpgrp(&terminal).ok()? == child;
        // We would not be told when any other stop ends, such as a debugger's.
        if !had_terminal && signal != SIGTSTP {
            return None;
        }
        signal_hook::low_level::raise(SIGTSTP).ok()?;
        if had_terminal && tcgetpgrp(&terminal).ok()? == getpgrp() {
            tcsetpgrp(&terminal, child).ok()?;
        }
        if had_terminal { kill_process_group(child, Signal::CONT) } else { kill_process(child, Signal::CONT) }.ok()
    }
}

impl CommandExit {
    /// Returns the command's code, or 128 plus its signal. If Ctrl-C killed the command, this process dies the same
    /// way, or a shell's loop would go on.
    pub fn mirror(self) -> ExitCode {
        if self.saw_ctrl_c && self.status.signal() == Some(SIGINT) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
        }
        ExitCode::from(self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}
