//! Warnings about a run's calls, as they end. The calls are read back from the ledger, so traffic is never held up.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tapstone_adapters::{secrets::Scanner, terminal};
use tapstone_analysis::{Entry, Error, Filter, Follower, Reader, Usd, WarningKind};
use tapstone_core::Tag;

use super::{
    alerts::{AlertKind, Alerts},
    metrics::CallMetrics,
};
use crate::console::printer::Printer;

/// The pause before reading, which is long enough for Ollama's answer to our probe to reach the ledger.
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// If more records than this came since the last look, the watcher skips them. Reading a call costs more than recording
/// it, and nobody follows warnings at such a rate.
const MAX_BACKLOG: u64 = 2000;
/// The watcher's private index is started afresh after this many records, which bounds its size.
const MAX_INDEXED: u64 = 100_000;
const SEARCHED_AT_ONCE: usize = 256;

/// The state that the recorder shares with the watcher: the news of the run, and the warnings that were found.
#[derive(Default)]
pub(crate) struct WarningState {
    head: AtomicU64,
    news: Mutex<News>,
    has_news: Condvar,
    has_skipped: AtomicBool,
    /// For each kind of warning, how many calls have it, and the line about the first call.
    found: Mutex<BTreeMap<WarningKind, (u64, String)>>,
    costs: Mutex<Costs>,
}

#[derive(Clone, Copy, Default)]
struct Costs {
    priced: Option<Usd>,
    unpriced_calls: u64,
    local_calls: u64,
}

#[derive(Default)]
struct News {
    has_new_call: bool,
    has_run_ended: bool,
}

pub(crate) struct WarningWatcher {
    pub watch: Arc<WarningState>,
    pub ledger: PathBuf,
    pub run: Tag,
    /// The `seq` after which the watcher reads.
    pub start: u64,
    pub prints_each: bool,
    pub is_quiet: bool,
    /// Where to report calls and secrets. With this, no call is skipped.
    pub reports_to: Option<(Alerts, CallMetrics)>,
}

impl WarningState {
    pub fn note_commit(&self, head: u64) {
        self.head.store(head, Relaxed);
    }

    pub fn note_call(&self) {
        self.news.lock().has_new_call = true;
        self.has_news.notify_one();
    }

    pub fn note_end(&self) {
        self.news.lock().has_run_ended = true;
        self.has_news.notify_one();
    }

    /// Waits for a call or for the end of the run. There is no time limit, so an idle recorder uses no processor time.
    fn wait_for_news(&self) {
        self.has_news.wait_while(&mut self.news.lock(), |news| !news.has_new_call && !news.has_run_ended);
    }

    /// Returns what the calls cost and how many warnings they had, unless some were not looked at.
    pub fn cost_and_warnings(&self) -> Vec<String> {
        let Costs { priced, unpriced_calls, local_calls } = *self.costs.lock();
        let warnings = self.found.lock().values().map(|(count, _)| count).sum();
        let parts = [
            priced.map(|cost| cost.to_string()),
            (unpriced_calls > 0).then(|| format!("{unpriced_calls} unpriced")),
            (local_calls > 0 && priced.is_none() && unpriced_calls == 0).then(|| "local".into()),
            (warnings > 0).then(|| terminal::count(warnings, "warning")),
        ];
        parts.into_iter().flatten().filter(|_| !self.has_skipped.load(Relaxed)).collect()
    }

    /// Returns a line for each kind of warning. Unless each warning was printed, the line gives the first warning in
    /// full.
    pub fn summary(&self, was_each_printed: bool) -> Vec<String> {
        let line = |(kind, (count, first)): (&WarningKind, &(u64, String))| match (was_each_printed, count) {
            (true, _) => format!("warning: {} had {kind}", terminal::count(*count, "call")),
            (false, 1) => first.clone(),
            (false, _) => format!("{first} ({count} calls in all)"),
        };
        let mut lines: Vec<String> = self.found.lock().iter().map(line).collect();
        if self.has_skipped.load(Relaxed) {
            lines.push("not every call was looked at for warnings; `tapstone log --warning any` lists them all".into());
        }
        lines
    }
}

impl WarningWatcher {
    pub fn work(mut self, stop: &Receiver<()>, notes: &Printer) {
        let mut reading = None;
        let mut read_to = self.start;
        let mut is_due = false;
        let mut is_behind = false;
        loop {
            if !is_due {
                self.watch.wait_for_news();
            }
            let is_last = stop.recv_timeout(POLL_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let has_new_call = std::mem::take(&mut self.watch.news.lock().has_new_call);
            let head = self.watch.head.load(Relaxed);
            if is_due || (is_last && has_new_call) {
                // Starting afresh reads all of the run's packs, which a stop should not wait for.
                is_behind =
                    (head.saturating_sub(read_to) > MAX_BACKLOG || (is_behind && is_last)) && self.reports_to.is_none();
                if is_behind || self.look(&mut reading, notes).is_err() {
                    self.watch.has_skipped.store(true, Relaxed);
                    (reading, self.start) = (None, head);
                } else if head.saturating_sub(self.start) > MAX_INDEXED {
                    (reading, self.start) = (None, head);
                }
                read_to = head;
            }
            is_due = has_new_call;
            if is_last {
                return;
            }
        }
    }

    fn look(&self, reading: &mut Option<(Reader, Follower)>, notes: &Printer) -> Result<(), Error> {
        let (reader, follower) = match reading {
            Some(reading) => reading,
            None => reading.insert((Reader::open_run(&self.ledger, self.run, self.start)?, Follower::default())),
        };
        let mut ids = Vec::new();
        reader.follow(follower, &Filter::default(), |entry| {
            let Entry::Exchange(exchange) = entry else { return Ok::<_, Error>(()) };
            if let Some((_, calls)) = &self.reports_to {
                calls.add(&exchange);
                ids.push(exchange.id);
            }
            let mut costs = self.watch.costs.lock();
            costs.priced = costs.priced.into_iter().chain(exchange.cost_usd).reduce(std::ops::Add::add);
            costs.local_calls += u64::from(exchange.local);
            costs.unpriced_calls +=
                u64::from(exchange.is_model_call() && exchange.cost_usd.is_none() && !exchange.local);
            for warning in exchange.warning_details().iter().filter(|_| !self.is_quiet) {
                let line =
                    format!("warning: {} {}: {}", terminal::short_id(exchange.id), warning.warning, warning.message);
                if self.prints_each {
                    notes.note(&line);
                }
                self.watch.found.lock().entry(warning.warning).or_insert((0, line)).0 += 1;
            }
            Ok(())
        })?;
        let Some((alerts, calls)) = &self.reports_to else { return Ok(()) };
        for ids in ids.chunks(SEARCHED_AT_ONCE) {
            let filter = Filter { ids: ids.into(), ..Filter::default() };
            for leak in tapstone_analysis::leaks(reader, &Scanner::default(), &filter)?.found {
                calls.add_secrets(leak.destinations.values().sum());
                let id = terminal::short_id(leak.first.id);
                alerts.raise(AlertKind::SecretSent, format_args!("{} was sent in {id}", leak.heading()));
            }
        }
        Ok(())
    }
}
