//! `--keep-for` and `--keep-at-most`: pruning beside a service.
//!
//! Each pruning is a `tapstone prune` of its own, so that the memory which it needs is never the recorder's.

use std::{
    path::PathBuf,
    process::{Command, Output, Stdio},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant, SystemTime},
};

use anyhow::ensure;
use bytesize::ByteSize;
use tapstone_config::Settings;
use tapstone_store::Ledger;

use super::{
    printer::Printer,
    troubles::{State, Troubles},
};
use crate::{exit::Result, text};

const SIZE_CHECKED_EVERY: Duration = Duration::from_secs(2);
const CLOCK_BELIEVED_AFTER: Duration = Duration::from_secs(24 * 3600);
const LARGEST_DRIFT: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(600);
/// How long a stop waits for a pruning. The next one completes what this one leaves.
const TIME_TO_FINISH: Duration = Duration::from_secs(10);

pub struct Keeping {
    ledger: PathBuf,
    /// The settings file that this process was given or has accepted.
    config: Option<PathBuf>,
    /// Both clocks at the time since which they have kept in step.
    steady_since: (Instant, SystemTime),
    time: Option<Duration>,
    size: Option<u64>,
    /// When age is next looked at. `None` if never.
    due: Option<Instant>,
    /// Above this size it prunes. It lies past the limit while pruning cannot reach that.
    threshold: Option<u64>,
}

impl Keeping {
    pub fn new(settings: &Settings) -> Option<Self> {
        let time = settings.keep_for;
        let size = settings.keep_at_most;
        let due = time.map(|_| Instant::now());
        (time.is_some() || size.is_some()).then(|| Self {
            ledger: settings.ledger.clone(),
            config: settings.files.first().cloned(),
            steady_since: (Instant::now(), SystemTime::now()),
            time,
            size,
            due,
            threshold: size,
        })
    }

    pub fn work(mut self, stop: &Receiver<()>, notes: &Printer, troubles: &Troubles) {
        loop {
            let mut pause = self.time.map_or(SIZE_CHECKED_EVERY, |time| interval(time).min(SIZE_CHECKED_EVERY));
            let outcome = self.prune_if_due(stop, notes);
            troubles.set("prune", if outcome.is_ok() { State::Working } else { State::Failing });
            if let Err(error) = outcome {
                notes.print(text::noted(format_args!("warning: cannot prune, and will keep trying: {error:#}")));
                pause = self.time.map_or(RETRY, |time| interval(time).min(RETRY));
            }
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn prune_if_due(&mut self, stop: &Receiver<()>, notes: &Printer) -> Result<()> {
        let is_too_large = match self.threshold {
            Some(threshold) => self.size_now()? > threshold,
            None => false,
        };
        if !is_too_large && self.due.is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        let Some(output) = run_unless_stopped(&mut self.command(is_too_large)?, stop)? else { return Ok(()) };
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}", text::inline(complaint.trim().trim_start_matches("tapstone: ")));
        complaint.lines().filter(|line| line.contains("the clock is")).for_each(|line| notes.print(line.into()));
        let report = String::from_utf8_lossy(&output.stdout);
        if let Some(what) = report.lines().next().filter(|line| !line.starts_with("0 ")) {
            notes.print(text::noted(format_args!("pruned {what}")));
        }
        self.due = self.time.map(|time| Instant::now() + interval(time));
        if let Some(limit) = self.size.filter(|_| is_too_large) {
            self.raise_threshold_if_stuck(limit, notes)?;
        }
        Ok(())
    }

    /// Pruning again and again would not help where the records alone are too large.
    fn raise_threshold_if_stuck(&mut self, limit: u64, notes: &Printer) -> Result<()> {
        let (records, content) = Ledger::open(&self.ledger)?.bytes_on_disk()?;
        let is_stuck = records > goal(limit);
        if is_stuck && self.threshold == Some(limit) {
            notes.print(text::noted(format_args!(
                "warning: the records alone take {}, and can never be erased. Raise --keep-at-most, or start a new ledger",
                ByteSize(records)
            )));
        }
        self.threshold = Some(if is_stuck { (records + content).max(limit) + limit / 10 } else { limit });
        Ok(())
    }

    /// Whether the wall clock has kept in step for so long that a wrong one would have been put right.
    fn has_steady_clock(&mut self) -> bool {
        let (monotonic, wall) = self.steady_since;
        if wall.elapsed().ok().is_none_or(|elapsed| elapsed.abs_diff(monotonic.elapsed()) > LARGEST_DRIFT) {
            self.steady_since = (Instant::now(), SystemTime::now());
        }
        self.steady_since.0.elapsed() >= CLOCK_BELIEVED_AFTER
    }

    fn size_now(&self) -> Result<u64> {
        let (records, content) = Ledger::open(&self.ledger)?.bytes_on_disk()?;
        Ok(records + content)
    }

    fn command(&mut self, is_too_large: bool) -> Result<Command> {
        let mut command = Command::new(own_program()?);
        command.arg("prune").arg("--ledger").arg(&self.ledger);
        command.args(self.config.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]));
        if let Some(time) = self.time {
            command.args((!self.has_steady_clock()).then_some("--doubt-clock"));
            command.arg(format!("--older-than={}", jiff::Timestamp::now().checked_sub(time)?));
        }
        if let Some(limit) = self.size.filter(|_| is_too_large) {
            command.arg(format!("--max-ledger-size={}", goal(limit)));
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }
}

/// Content outlives `--keep-for` by this much at most.
fn interval(time: Duration) -> Duration {
    (time / 30).clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600))
}

/// Some room is left, so that the next pruning is not due at once.
fn goal(limit: u64) -> u64 {
    limit - limit / 5
}

/// On Linux this name still leads to our own release after an upgrade has replaced its file.
fn own_program() -> std::io::Result<PathBuf> {
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() { Ok(link) } else { std::env::current_exe() }
}

/// What it prints is a few lines, which its pipes hold.
fn run_unless_stopped(command: &mut Command, stop: &Receiver<()>) -> Result<Option<Output>> {
    let mut child = command.spawn()?;
    let mut stopped = None;
    while child.try_wait()?.is_none() {
        if stop.recv_timeout(Duration::ZERO) != Err(RecvTimeoutError::Timeout)
            && stopped.get_or_insert_with(Instant::now).elapsed() > TIME_TO_FINISH
        {
            child.kill()?;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    let output = child.wait_with_output()?;
    // Ctrl-C reaches it as well as us.
    let was_stopped = stop.recv_timeout(Duration::from_millis(if output.status.code().is_none() { 3000 } else { 0 }));
    Ok(Some(output).filter(|output| output.status.success() || was_stopped == Err(RecvTimeoutError::Timeout)))
}
