//! One recorded run: the relay joined to the recorder, and what they tell the user.

pub(crate) mod overview;

use std::{io, net::SocketAddr, path::Path, sync::Arc};

use parking_lot::Mutex;
use tapstone_adapters::terminal;
use tapstone_config::{Settings, Sources};
use tapstone_recorder::{Notice, Recorder, Stopped, Summary, Totals};
use tapstone_store::{Ledger, Recovered};

use self::overview::Overview;
use crate::{
    background::{
        BackgroundTasks, PlannedTasks,
        alerts::{AlertKind, Alerts},
        anchoring::Anchoring,
        indexing::Indexer,
        metrics::CallMetrics,
        ollama_probe::{OllamaProbe, RunningProbe},
        warnings::{WarningState, WarningWatcher},
    },
    console::{self, printer::Printer},
    error::Result,
    listener::{Listener, on_this_machine},
    options,
    platform::{self, signals},
};

/// A connection has two sockets, and may spool both its bodies.
const FILES_PER_CONNECTION: u64 = 4;
const FILES_FOR_THE_LEDGER: u64 = 256;

/// Starts the web viewer for `--ui`, given the ledger and the address of the recorder. The viewer is a front end, so
/// the caller supplies it.
pub type StartViewer = fn(&Path, SocketAddr) -> io::Result<()>;

pub(crate) struct Recording {
    pub listener: Listener,
    pub recorder: Recorder,
    pub proxy: tapstone_relay::Options,
    /// The printer for notes and warnings, on stderr.
    pub notes: Printer,
    pub exchanges: Option<Printer>,
    pub prints_totals: bool,
    /// A service's log is a place for its anchor, and the end of each short command is not.
    pub prints_anchor: bool,
    pub overview: Arc<Mutex<Overview>>,
    background: BackgroundTasks,
    anchoring: Option<Arc<Anchoring>>,
    probe: Option<RunningProbe>,
    watch: Arc<WarningState>,
}

impl Recording {
    /// Returns once the run's start is durable. Each exchange gets a line on `exchanges`.
    pub fn start(
        settings: &Settings,
        sources: &Sources,
        listener: Listener,
        proxy: tapstone_relay::Options,
        exchanges: Option<Printer>,
        start_viewer: StartViewer,
    ) -> Result<Self> {
        let planned = PlannedTasks::new(settings, sources, listener.address)?;
        signals::survive_file_size_limit()?;
        let notes = Printer::start(io::stderr())?;
        let anchoring = Anchoring::start(settings, &notes)?;
        let to_notes = notes.clone();
        let to_exchanges = exchanges.clone();
        let to_anchors = anchoring.clone();
        let overview = Arc::<Mutex<Overview>>::default();
        let to_overview = overview.clone();
        let watch = Arc::<WarningState>::default();
        let to_watch = watch.clone();
        let indexer = Indexer::start(settings.ledger.clone(), notes.clone())?;
        let alerts = Alerts::default();
        let to_alerts = alerts.clone();
        let is_reporting = settings.alert.is_some() || settings.metrics.is_some();
        let notify = move |notice| match notice {
            Notice::Exchange(summary) => {
                if is_reporting || summary.model.is_some() || summary.status == Some(101) {
                    to_watch.note_call();
                }
                if let Some(printer) = &to_exchanges {
                    printer.print(line(&summary));
                }
                to_overview.lock().add(&summary);
            }
            Notice::Committed(head) => {
                to_watch.note_commit(head.seq);
                indexer.note_commit(head.seq);
                if let Some(anchoring) = &to_anchors {
                    anchoring.advance(head);
                }
            }
            Notice::Recovered(recovered) => {
                let message = describe_recovery(&recovered);
                if matches!(recovered, Recovered::Crash { .. }) {
                    to_notes.note(&message);
                    to_alerts.raise(AlertKind::Gap, message);
                } else {
                    to_notes.warn(&message);
                    to_alerts.raise(AlertKind::Damage, message);
                }
            }
            Notice::Gap => {
                to_alerts.raise(AlertKind::Gap, "some traffic was not recorded; `tapstone log` shows when and why")
            }
            Notice::DiskFailing(message) => {
                to_notes.warn(&message);
                to_alerts.raise(AlertKind::DiskFailing, message);
            }
            Notice::Warning(message) => to_notes.warn(message),
        };
        let probe = (settings.ask_ollama == Some(true)).then(|| OllamaProbe::new(&proxy, &notes));
        let is_old = || {
            Ledger::open(&settings.ledger)
                .is_ok_and(|ledger| (1..tapstone_core::NEWEST_FORMAT).contains(&ledger.format()))
        };
        let was_old = is_old();
        let recorder = Recorder::start(
            &settings.ledger,
            options::recorder(settings, crate::last_anchor(settings), probe.as_ref().map(OllamaProbe::observer)),
            notify,
        )?;
        if was_old && !is_old() {
            notes.note("the ledger was upgraded to a format that an older tapstone cannot open");
        }
        let probe = probe.map(|probe| probe.start(recorder.handle(), notes.clone())).transpose()?;
        if settings.ui {
            start_viewer(&settings.ledger, on_this_machine(listener.address))?;
        }
        let calls = CallMetrics::default();
        let mut background = planned.start(settings, &recorder, &alerts, &calls, &notes)?;
        if !settings.quiet || is_reporting {
            let ledger = settings.ledger.clone();
            let prints_each = exchanges.is_some();
            let watcher = WarningWatcher {
                watch: watch.clone(),
                ledger,
                run: recorder.run,
                start: recorder.first_seq,
                prints_each,
                is_quiet: settings.quiet,
                reports_to: is_reporting.then_some((alerts, calls)),
            };
            background.start_watching(watcher, &notes)?;
        }
        Ok(Self {
            probe,
            watch,
            background,
            listener,
            recorder,
            proxy,
            notes,
            exchanges,
            prints_totals: true,
            prints_anchor: true,
            overview,
            anchoring,
        })
    }

    /// Applies `keep_for` and `keep_at_most` from now on.
    pub fn start_pruning(&mut self, settings: &Settings) -> Result<()> {
        Ok(self.background.start_pruning(settings, self.recorder.handle(), &self.notes)?)
    }

    /// Proxies until `stop` completes, calls `then`, finishes writing, and prints the totals and the anchor.
    pub fn until(mut self, stop: impl Future, then: impl FnOnce()) -> Result<Stopped> {
        let Listener { runtime, socket, .. } = self.listener;
        let limits = &mut self.proxy.limits;
        limits.max_connections = limits.max_connections.min(connections_allowed());
        let served = runtime.block_on(tapstone_relay::serve(socket, self.proxy, self.recorder.sink(), stop));
        runtime.shutdown_background();
        if let Some(probe) = self.probe {
            probe.finish();
        }
        then();
        let stopped = self.recorder.stop();
        if let Some(anchoring) = &self.anchoring {
            if let Ok(Stopped { head: Some(head), .. }) = &stopped {
                anchoring.advance(*head);
            }
            anchoring.write();
        }
        self.watch.note_end();
        let background = self.background.finish(&self.notes);
        if let Some(printer) = &self.exchanges {
            printer.flush();
        }
        if let (Ok(stopped), true) = (&stopped, self.prints_totals) {
            let overview = self.overview.lock();
            if overview.model_calls > 0 {
                self.notes.note(describe_calls(&overview, &stopped.totals, self.watch.cost_and_warnings()));
            }
            self.watch.summary(self.exchanges.is_some()).iter().for_each(|line| self.notes.note(line));
            let anchor = stopped.head.filter(|_| self.prints_anchor).map(|head| format!(". Anchor: {head}"));
            self.notes.note(describe_run(stopped, &overview) + &anchor.unwrap_or_default());
        }
        self.notes.flush();
        served?;
        background?;
        Ok(stopped?)
    }
}

/// Raises the limit on open files as far as it goes, and leaves enough of it for the ledger.
fn connections_allowed() -> usize {
    let files = platform::raise_file_limit();
    ((files - FILES_FOR_THE_LEDGER.min(files / 2)) / FILES_PER_CONNECTION).max(1) as usize
}

fn line(summary: &Summary) -> String {
    let origin = summary.origin.as_ref().map(ToString::to_string).unwrap_or_default();
    let line = console::ExchangeLine {
        id: summary.id,
        time: summary.began,
        status: summary.status,
        duration_micros: Some(summary.elapsed_micros),
        method: summary.method.as_deref(),
        url: &(origin + &summary.target),
        model: summary.model.as_deref(),
        tokens: (summary.input_tokens, summary.output_tokens),
        failure: summary.failure.as_deref(),
        is_open: false,
        absence: None,
        was_stopped: false,
        warnings: &[],
        gist: None,
    };
    line.to_string()
}

pub fn describe_recovery(recovered: &Recovered) -> String {
    match recovered {
        Recovered::Crash { run, gap_from, open_exchanges, torn_bytes } => format!(
            "run {} did not stop cleanly, so there is a gap from {}. Ended {}, and kept {}",
            terminal::short_id(*run),
            terminal::local_time(*gap_from),
            terminal::count(*open_exchanges as u64, "open exchange"),
            terminal::count(*torn_bytes, "half-written byte"),
        ),
        Recovered::Damage { path, problem } => format!(
            "{} is damaged: {problem}. It stays as it is, and recording goes on in a new file, after a gap that names it. See `tapstone verify`",
            path.display()
        ),
        Recovered::LostEnd { lost, head } => format!(
            "this ledger once had record {}, and has lost it; it ends at record {}. It was cut short, or an older copy took its place. Declared the loss as a gap",
            lost.seq,
            head.map_or(0, |head| head.seq)
        ),
    }
}

fn describe_calls(overview: &Overview, totals: &Totals, cost_and_warnings: Vec<String>) -> String {
    let mut parts = vec![terminal::count(overview.model_calls, "model call")];
    if overview.failed_model_calls > 0 {
        parts.push(format!("{} failed", overview.failed_model_calls));
    }
    if totals.input_tokens > 0 || totals.output_tokens > 0 {
        parts.push(format!("{} tokens in, {} out", totals.input_tokens, totals.output_tokens));
    }
    parts.extend(cost_and_warnings);
    parts.join(", ")
}

fn describe_run(Stopped { totals, .. }: &Stopped, overview: &Overview) -> String {
    let mut parts = vec![format!("recorded {}", terminal::count(totals.exchanges, "exchange"))];
    match totals.failed.saturating_sub(overview.failed_model_calls) {
        0 => {}
        failed if overview.model_calls == 0 => parts.push(format!("{failed} failed")),
        failed => parts.push(format!("{} failed", terminal::count(failed, "other request"))),
    }
    if totals.gaps > 0 {
        parts.push(terminal::count(totals.gaps, "gap"));
    }
    parts.join(", ")
}
