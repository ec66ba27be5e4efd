//! `--keep-for` and `--keep-at-most`: pruning beside a service.

use std::{
    path::PathBuf,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant, SystemTime},
};

use bytesize::ByteSize;
use tapstone_analysis::{ErasureRequest, VerifiedReader, settle_for_erasure};
use tapstone_config::Settings;
use tapstone_core::Micros;
use tapstone_store::Ledger;

use super::health::{TaskState, TaskStates};
use crate::{console::printer::Printer, error::Result};

const SIZE_CHECKED_EVERY: Duration = Duration::from_secs(2);
const CLOCK_BELIEVED_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(600);

pub(crate) struct Pruner {
    ledger: PathBuf,
    /// The readings of the monotonic clock and the wall clock when they last began to keep in step.
    steady_since: (Instant, SystemTime),
    keep_for: Option<Duration>,
    keep_at_most: Option<u64>,
    /// When content is next pruned by age. `None` without `--keep-for`.
    due: Option<Instant>,
    /// The size above which the ledger is pruned. It is raised past the limit while pruning cannot reach the limit.
    threshold: Option<u64>,
}

impl Pruner {
    pub fn new(settings: &Settings) -> Option<Self> {
        let keep_for = settings.keep_for;
        let keep_at_most = settings.keep_at_most;
        let due = keep_for.map(|_| Instant::now());
        (keep_for.is_some() || keep_at_most.is_some()).then(|| Self {
            ledger: settings.ledger.clone(),
            steady_since: (Instant::now(), SystemTime::now()),
            keep_for,
            keep_at_most,
            due,
            threshold: keep_at_most,
        })
    }

    pub fn work(mut self, stop: &Receiver<()>, notes: &Printer, task_states: &TaskStates) {
        loop {
            let mut pause =
                self.keep_for.map_or(SIZE_CHECKED_EVERY, |keep_for| interval(keep_for).min(SIZE_CHECKED_EVERY));
            let outcome = self.prune_if_due(notes);
            task_states.set("prune", if outcome.is_ok() { TaskState::Working } else { TaskState::Failing });
            if let Err(error) = outcome {
                notes.warn(format_args!("cannot prune, and will keep trying: {error}"));
                pause = self.keep_for.map_or(RETRY, |keep_for| interval(keep_for).min(RETRY));
            }
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn prune_if_due(&mut self, notes: &Printer) -> Result<()> {
        let is_too_large = match self.threshold {
            Some(threshold) => self.size_now()? > threshold,
            None => false,
        };
        if !is_too_large && self.due.is_none_or(|due| Instant::now() < due) {
            return Ok(());
        }
        let distrusts_clock = self.keep_for.is_some() && !self.has_steady_clock();
        let request = ErasureRequest {
            unused_since: self.keep_for.map(time_ago),
            distrusts_clock,
            keep_on_disk: self.keep_at_most.filter(|_| is_too_large).map(target_size),
            ..ErasureRequest::default()
        };
        self.prune(&request, notes)?;
        self.due = self.keep_for.map(|keep_for| Instant::now() + interval(keep_for));
        if let Some(limit) = self.keep_at_most.filter(|_| is_too_large) {
            self.raise_threshold_if_stuck(limit, notes)?;
        }
        Ok(())
    }

    /// Raises the threshold if the records alone are too large, since pruning again and again would not help.
    fn raise_threshold_if_stuck(&mut self, limit: u64, notes: &Printer) -> Result<()> {
        let (records, content) = Ledger::open(&self.ledger)?.bytes_on_disk()?;
        let is_stuck = records > target_size(limit);
        if is_stuck && self.threshold == Some(limit) {
            notes.warn(format_args!(
                "the records alone take {}, and can never be erased. Raise --keep-at-most, or start a new ledger",
                ByteSize(records)
            ));
        }
        self.threshold = Some(if is_stuck { (records + content).max(limit) + limit / 10 } else { limit });
        Ok(())
    }

    /// Returns whether the wall clock has kept in step for so long that a wrong clock would have been corrected.
    fn has_steady_clock(&mut self) -> bool {
        let (monotonic, wall) = self.steady_since;
        if wall.elapsed().ok().is_none_or(|elapsed| elapsed.abs_diff(monotonic.elapsed()) > MAX_CLOCK_DRIFT) {
            self.steady_since = (Instant::now(), SystemTime::now());
        }
        self.steady_since.0.elapsed() >= CLOCK_BELIEVED_AFTER
    }

    fn size_now(&self) -> Result<u64> {
        let (records, content) = Ledger::open(&self.ledger)?.bytes_on_disk()?;
        Ok(records + content)
    }

    fn prune(&self, request: &ErasureRequest, notes: &Printer) -> Result<()> {
        if tapstone_analysis::has_nothing_to_prune(&self.ledger, request) {
            return Ok(());
        }
        settle_for_erasure(&self.ledger)?;
        let planned = VerifiedReader::open(&self.ledger, drop)?.plan_erasure(request)?;
        let plan = planned.plan();
        if !plan.is_empty() {
            planned.carry_out()?;
        }
        if let Some(jump) = plan.distrusted_jump {
            notes.warn(format_args!(
                "the clock is {} days past the ledger's earlier records. In case it is wrong, that time does not count \
                 towards --keep-for until tapstone has run for a day; `tapstone prune` believes it now",
                jump / 86_400_000_000
            ));
        }
        if !plan.erasure.artifacts.is_empty() {
            notes.note(format_args!("pruned {}", plan.extent()));
        }
        Ok(())
    }
}

fn time_ago(age: Duration) -> Micros {
    let now = Micros::from(jiff::Timestamp::now());
    Micros(now.0.saturating_sub_unsigned(age.as_micros().try_into().unwrap_or(u64::MAX)))
}

/// Returns the time between two prunings, which is the most by which content outlives `--keep-for`.
fn interval(keep_for: Duration) -> Duration {
    (keep_for / 30).clamp(Duration::from_secs(1), Duration::from_secs(24 * 3600))
}

/// Returns the size to prune down to. It is below the limit, so that the next pruning is not due at once.
fn target_size(limit: u64) -> u64 {
    limit - limit / 5
}
