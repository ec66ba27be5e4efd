//! `--keep-for` and `--keep-at-most`: pruning beside a service.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant, SystemTime},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tapstone_analysis::{ErasureRequest, Reader, settle_for_erasure};
use tapstone_config::Settings;
use tapstone_core::Micros;
use tapstone_export::remote::{self, Store};
use tapstone_recorder::Handle;
use tapstone_store::Ledger;

use super::health::{TaskState, TaskStates};
use crate::{console::printer::Printer, error::Result};

const SIZE_CHECKED_EVERY: Duration = Duration::from_millis(500);
const CLOCK_BELIEVED_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(600);

pub(crate) struct Pruner {
    ledger: PathBuf,
    run: Handle,
    store: Option<Arc<Mutex<Store>>>,
    /// The readings of the monotonic clock and the wall clock when they last began to keep in step.
    steady_since: (Instant, SystemTime),
    keep_for: Option<Duration>,
    keep_at_most: Option<u64>,
    /// When content is next pruned by age. `None` without `--keep-for`.
    due: Option<Instant>,
    /// The size above which the ledger is pruned. It is raised past the limit while pruning cannot reach the limit.
    threshold: Option<u64>,
    has_warned: bool,
}

impl Pruner {
    pub fn new(settings: &Settings, run: Handle, store: Option<Arc<Mutex<Store>>>) -> Option<Self> {
        let keep_for = settings.keep_for;
        let keep_at_most = settings.keep_at_most;
        let due = keep_for.map(|_| Instant::now());
        (keep_for.is_some() || keep_at_most.is_some()).then(|| Self {
            ledger: settings.ledger.clone(),
            run,
            store,
            steady_since: (Instant::now(), SystemTime::now()),
            keep_for,
            keep_at_most,
            due,
            threshold: keep_at_most,
            has_warned: false,
        })
    }

    pub fn work(mut self, stop: &Receiver<()>, notes: &Printer, task_states: &TaskStates) {
        let mut failures = 0u32;
        loop {
            let mut pause =
                self.keep_for.map_or(SIZE_CHECKED_EVERY, |keep_for| interval(keep_for).min(SIZE_CHECKED_EVERY));
            let outcome = self.prune_if_due(notes);
            task_states.set("prune", if outcome.is_ok() { TaskState::Working } else { TaskState::Failing });
            if let Err(error) = outcome {
                if failures == 0 {
                    notes.warn(format_args!("cannot prune, and will keep trying: {error}"));
                }
                failures += 1;
                pause = pause.saturating_mul(1 << failures.min(10)).min(RETRY);
            } else {
                failures = 0;
            }
            if stop.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
    }

    fn prune_if_due(&mut self, notes: &Printer) -> Result<()> {
        if let Some(keep_for) = self.keep_for.filter(|_| self.due.is_some_and(|due| Instant::now() >= due)) {
            let distrusts_clock = !self.has_steady_clock();
            let unused_since = Some(time_ago(keep_for));
            self.prune(&ErasureRequest { unused_since, distrusts_clock, ..ErasureRequest::default() }, notes)?;
            self.due = Some(Instant::now() + interval(keep_for));
        }
        match self.keep_at_most.zip(self.threshold) {
            Some((limit, threshold)) if self.size_now()? > threshold => self.shrink(limit, notes),
            _ => Ok(()),
        }
    }

    /// Compresses the ledger, and erases only if that is not enough. If the ledger cannot fit, the next try waits until
    /// it has grown.
    fn shrink(&mut self, limit: u64, notes: &Printer) -> Result<()> {
        let _room = Ledger::open(&self.ledger)?.make_room();
        // A run that cannot commit cannot finish its files either, and is what needs the room.
        if !self.run.health().is_disk_failing {
            self.run.roll()?;
        }
        tapstone_store::compact_if_possible(&Ledger::create(&self.ledger)?)?;
        let mut size = self.size_now()?;
        if size > limit - limit / 10 {
            let mut reader = Reader::open(&self.ledger, drop)?;
            // What is recorded from here on may miss the push, and must then stay.
            let before_push = reader.latest_traffic()?;
            let pushed = self.store.as_ref().map(|store| remote::push(&self.ledger, &store.lock()));
            if let Some(Err(error)) = &pushed {
                notes.warn(format_args!(
                    "cannot push before making room, so what was never pushed may be lost: {error}"
                ));
            }
            let spares_since = matches!(pushed, Some(Ok(_))).then_some(before_push);
            let (records, _) = reader.ledger().bytes_on_disk()?;
            let shrunk = reader.shrink_to(limit - limit.saturating_sub(records) / 5, spares_since)?;
            if !shrunk.plan.is_empty() {
                notes.note(format_args!("pruned {}", shrunk.plan.extent()));
            }
            size = shrunk.size;
            // With a store, what came after the push is over the limit only until the next round.
            let is_stuck = size > limit && (spares_since.is_none() || records >= limit || size / 2 > limit);
            if is_stuck && !self.has_warned {
                notes.warn(format_args!(
                    "the ledger cannot fit into {}, since records and the content of open exchanges cannot be erased. \
                     It takes {}, and its records alone {}. Raise --keep-at-most, or start a new ledger",
                    ByteSize(limit),
                    ByteSize(size),
                    ByteSize(records)
                ));
            }
            self.has_warned = size > limit && (self.has_warned || is_stuck);
        }
        self.threshold = Some(if size > limit { size + size / 10 } else { limit });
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
        let _room = Ledger::open(&self.ledger)?.make_room();
        settle_for_erasure(&self.ledger)?;
        let mut reader = Reader::open(&self.ledger, drop)?;
        let planned = reader.plan_erasure(request)?;
        let plan = planned.plan();
        if !plan.is_empty() {
            planned.carry_out(&mut reader)?;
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
