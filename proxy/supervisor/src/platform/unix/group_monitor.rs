//! Tells a signal that went to our whole process group from one that went to us alone.
//!
//! The system does not say which it was, so a shell waits in the group and reports the signals that it gets.

use std::{
    io::{Read, Write},
    process::{Child, Command, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

/// Prints the number of each signal as it comes, and a full stop for each line that it reads.
const SCRIPT: &str = r#"
for signal; do trap "heard=1; echo $signal" "$signal"; done
while :; do
    heard=
    if read -r line; then echo .; elif [ -z "$heard" ]; then exit; fi
done"#;
const TIMEOUT: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const MAX_REPORT_BYTES: usize = 64 << 10;

pub(crate) struct GroupMonitor(Child);

impl GroupMonitor {
    /// Starts the shell. Returns `None` on a machine without one.
    pub fn start(signals: &[i32]) -> Option<Self> {
        // The shell must not bear our name, or a signal to every process of that name would pass for one to the group.
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "signal-witness"]).args(signals.iter().map(i32::to_string));
        shell.env_clear().current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        shell.spawn().ok().map(Self)
    }

    /// Returns the signals that the shell got since the last call, or `None` if it does not answer.
    pub fn received_signals(&mut self) -> Option<Vec<i32>> {
        self.0.stdin.as_mut()?.write_all(b"\n").ok()?;
        let output = self.0.stdout.as_mut()?;
        let mut report = String::new();
        while !report.contains('.') && report.len() < MAX_REPORT_BYTES {
            let ready = retry_on_intr(|| poll(&mut [PollFd::new(output, PollFlags::IN)], Some(&TIMEOUT))).ok()?;
            let mut piece = [0; 256];
            let count = if ready > 0 { output.read(&mut piece).ok()? } else { 0 };
            if count == 0 {
                return None;
            }
            report += str::from_utf8(&piece[..count]).ok()?;
        }
        Some(report.lines().filter_map(|line| line.parse().ok()).collect())
    }
}

impl Drop for GroupMonitor {
    fn drop(&mut self) {
        // If the shell has died and was reaped along with the orphans, its id may be another process's by now.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
