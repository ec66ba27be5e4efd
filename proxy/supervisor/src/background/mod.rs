//! The tasks that run beside a recording and never touch its traffic, such as pushing, pruning, spans and metrics.

pub(crate) mod alerts;
pub(crate) mod anchoring;
mod health;
pub(crate) mod indexing;
pub(crate) mod metrics;
pub(crate) mod ollama_probe;
mod pruning;
pub(crate) mod push;
pub(crate) mod spans;
pub(crate) mod warnings;

use std::{
    io,
    net::{SocketAddr, TcpListener},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tapstone_config::{Settings, Sources};
use tapstone_export::{
    remote::Store,
    telemetry::{Collector, Spans},
};
use tapstone_recorder::{Handle, Recorder};

use self::{
    alerts::{AlertCommand, Alerts},
    health::{TaskState, TaskStates},
    metrics::CallMetrics,
    pruning::Pruner,
    warnings::WarningWatcher,
};
use crate::{
    Error,
    console::printer::Printer,
    error::{Result, failed},
    listener::refuse_exposure,
    platform,
};

/// How long the tasks' last work may hold up a stop. Kubernetes allows 30 s by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

/// The tasks whose settings are checked before the run starts.
pub(crate) struct PlannedTasks {
    store: Option<Store>,
    collector: Option<(Collector, String)>,
    metrics: Option<TcpListener>,
    alert: Option<AlertCommand>,
}

pub(crate) struct BackgroundTasks {
    /// Dropping these senders tells the threads to finish.
    stops: Vec<Sender<()>>,
    /// Each thread holds a clone of this sender, so that `finished` disconnects once all threads have ended.
    working: Sender<()>,
    finished: Receiver<()>,
    task_states: TaskStates,
    /// True from the start of pushing until the last push has succeeded.
    lacks_last_push: Arc<AtomicBool>,
    store: Option<Arc<Mutex<Store>>>,
    /// Stops the pruning, and tells when it has ended.
    pruning: Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>,
    /// The thread that runs the alert command. It stops last, since the other tasks may raise alerts as they stop.
    alerting: Option<(Sender<()>, std::thread::JoinHandle<()>)>,
}

type Work = Box<dyn FnOnce(Receiver<()>, Printer) + Send>;

impl PlannedTasks {
    pub fn new(settings: &Settings, sources: &Sources, listener: SocketAddr) -> Result<Self> {
        let listen = |address| {
            refuse_exposure(address, settings)?;
            TcpListener::bind(address).map_err(|error| {
                failed(format!("cannot serve metrics on {address}; choose another --metrics: {error}"))
            })
        };
        if settings.push.is_none() && sources.flags.contains_key("encrypt_to") {
            return crate::error::usage(
                "--encrypt-to is for the copy in a store; add --push URL. The ledger itself is not encrypted",
            );
        }
        // Nothing is contacted yet, so any failure is a wrong setting, which a service manager should not retry.
        let open =
            |url| push::open_store(url, settings, Some(listener)).map_err(|error| Error::Usage(error.to_string()));
        Ok(Self {
            alert: AlertCommand::of(settings)?,
            store: settings.push.as_deref().map(open).transpose()?,
            collector: spans::collector(settings, sources, listener)?,
            metrics: settings.metrics.map(|address| listen(address.0)).transpose()?,
        })
    }

    pub fn start(
        self,
        settings: &Settings,
        recorder: &Recorder,
        alerts: &Alerts,
        calls: &CallMetrics,
        notes: &Printer,
    ) -> Result<BackgroundTasks> {
        let mut background = BackgroundTasks::new();
        let store = self.store.map(|store| Arc::new(Mutex::new(store)));
        background.store = store.clone();
        background.alerting = self.alert.map(|command| command.start(alerts.clone(), notes.clone())).transpose()?;
        let task_states = background.task_states.clone();
        let lacks_last_push = background.lacks_last_push.clone();
        let mut spawn = |name: &'static str, work: Work| background.spawn(name, notes, work);
        if let Some(store) = store {
            let alerts = alerts.clone();
            let settings = settings.clone();
            let run = recorder.handle();
            let task_states = task_states.clone();
            lacks_last_push.store(true, Relaxed);
            spawn(
                "push",
                Box::new(move |stop, notes| {
                    let is_pushed = push::keep_pushing(&settings, &store, &run, &alerts, &stop, &notes, &task_states);
                    lacks_last_push.store(!is_pushed, Relaxed);
                }),
            )?;
        }
        if let Some((collector, service)) = self.collector {
            let spans = Spans {
                collector,
                service,
                with_content: settings.otlp_content,
                run: recorder.run,
                first_seq: recorder.first_seq,
            };
            let ledger = settings.ledger.clone();
            let task_states = task_states.clone();
            spawn(
                "spans",
                Box::new(move |stop, notes| {
                    let warn = |error: &tapstone_export::Error| notes.warn(format_args!("cannot send spans: {error}"));
                    if let Err(error) = spans.follow(&ledger, &stop, &warn) {
                        if stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
                            task_states.set("spans", TaskState::Dead);
                        }
                        notes.warn(format_args!("some spans did not reach the collector: {error}"));
                    }
                }),
            )?;
        }
        if let Some(listener) = self.metrics {
            notes.note(format_args!("metrics at http://{}/metrics", listener.local_addr()?));
            metrics::start(listener, recorder.handle(), task_states, calls.clone())?;
        }
        Ok(background)
    }
}

impl BackgroundTasks {
    fn new() -> Self {
        let (working, finished) = mpsc::channel();
        Self {
            stops: Vec::new(),
            working,
            finished,
            task_states: TaskStates::default(),
            lacks_last_push: Arc::default(),
            store: None,
            alerting: None,
            pruning: None,
        }
    }

    fn spawn(&mut self, name: &'static str, notes: &Printer, work: Work) -> io::Result<()> {
        let (stop, stopped) = mpsc::channel();
        let working = self.working.clone();
        let notes = notes.clone();
        let task_states = self.task_states.clone();
        self.stops.push(stop);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let _working = working;
            platform::yield_to_traffic();
            if catch_unwind(AssertUnwindSafe(|| work(stopped, notes.clone()))).is_err() {
                task_states.set(name, TaskState::Dead);
                notes.warn(format_args!("{name} has stopped for good, by a fault in tapstone"));
            }
        });
        thread.map(drop)
    }

    pub fn start_pruning(&mut self, settings: &Settings, run: Handle, notes: &Printer) -> io::Result<()> {
        let Some(pruner) = Pruner::new(settings, run, self.store.clone()) else { return Ok(()) };
        let task_states = self.task_states.clone();
        let (is_pruning, has_ended) = mpsc::channel();
        let work = move |stop, notes| {
            let _dropped_last = is_pruning;
            pruner.work(&stop, &notes, &task_states);
        };
        self.spawn("prune", notes, Box::new(work))?;
        self.pruning = self.stops.pop().map(|stop| (stop, has_ended));
        Ok(())
    }

    pub fn start_watching(&mut self, watcher: WarningWatcher, notes: &Printer) -> io::Result<()> {
        self.spawn("watch", notes, Box::new(move |stop, notes| watcher.work(&stop, &notes)))
    }

    /// Stops the tasks and waits for them. Fails if a task died, or if the last push was not made.
    pub fn finish(self, notes: &Printer) -> Result<()> {
        if let Some((stop, has_ended)) = self.pruning {
            // A pruning adds a record, which the last push must include. If it takes too long, the wait below says so.
            drop(stop);
            let _ = has_ended.recv_timeout(STOP_TIMEOUT);
        }
        drop((self.stops, self.working));
        if self.finished.recv_timeout(STOP_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            notes.warn("gave up waiting for the store, the collector or a pruning");
        }
        if let Some((stop, thread)) = self.alerting {
            drop(stop);
            thread.join().map_err(|_| Error::TaskDied("alerts"))?;
        }
        match self.task_states.first_in(TaskState::Dead) {
            Some(name) => Err(Error::TaskDied(name)),
            None if self.lacks_last_push.load(Relaxed) => Err(Error::NotPushed),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_dies_is_known_and_fails_the_run() -> io::Result<()> {
        let mut background = BackgroundTasks::new();
        let notes = Printer::start(io::sink())?;
        background.spawn("prune", &notes, Box::new(|stop, _| assert!(stop.recv().is_err())))?;
        background.spawn("push", &notes, Box::new(|_, _| panic!("as a library might")))?;
        let task_states = background.task_states.clone();
        assert!(background.finish(&notes).is_err());
        assert_eq!(task_states.all(), [("push", TaskState::Dead)].into());
        Ok(())
    }
}
