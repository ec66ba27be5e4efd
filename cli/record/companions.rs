//! What works beside a run without ever touching its traffic: pushing, pruning, warnings, spans and metrics.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use anyhow::Context;
use tapstone_config::{Settings, Sources};
use tapstone_export::{
    remote::{self, Store},
    telemetry::{Collector, Spans},
};
use tapstone_recorder::Recorder;
use tapstone_store::Ledger;

use super::{keeping::Keeping, listener::refuse_exposure, metrics, printer::Printer, spans, watching::Watcher};
use crate::{
    exit::{Result, Usage},
    text,
};

/// How long their last work may hold up a stop. Kubernetes allows 30 s by default.
const LAST_WORK: Duration = Duration::from_secs(25);

/// Checked before the run starts.
pub struct Planned {
    store: Option<Store>,
    collector: Option<(Collector, String)>,
    metrics: Option<TcpListener>,
}

pub struct Companions {
    /// Dropping these tells the threads to finish.
    stops: Vec<Sender<()>>,
    /// Each thread has a copy, so that `finished` is disconnected once they all have.
    working: Sender<()>,
    finished: Receiver<()>,
}

type Work = Box<dyn FnOnce(Receiver<()>, Printer) + Send>;

impl Planned {
    pub fn new(settings: &Settings, sources: &Sources, listener: SocketAddr) -> Result<Self> {
        let wrong = |error: tapstone_export::Error| Usage(error.to_string());
        let listen = |address| {
            refuse_exposure(address, settings)?;
            TcpListener::bind(address)
                .with_context(|| format!("cannot serve metrics on {address}; choose another --metrics"))
        };
        Ok(Self {
            store: settings.push.as_deref().map(Store::open).transpose().map_err(wrong)?,
            collector: spans::collector(settings, sources, listener)?,
            metrics: settings.metrics.map(|address| listen(address.0)).transpose()?,
        })
    }

    pub fn start(self, settings: &Settings, recorder: &Recorder, notes: &Printer) -> Result<Companions> {
        let (working, finished) = mpsc::channel();
        let mut companions = Companions { stops: Vec::new(), working, finished };
        let mut spawn = |name: &str, work: Work| companions.spawn(name, notes, work);
        if let Some(store) = self.store {
            let (settings, run) = (settings.clone(), recorder.handle());
            spawn("push", Box::new(move |stop, notes| keep_pushing(&settings, &store, &run, &stop, &notes)))?;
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
            spawn(
                "spans",
                Box::new(move |stop, notes| {
                    let warn = |error: &tapstone_export::Error| {
                        notes.print(text::noted(format_args!("warning: cannot send spans: {error}")))
                    };
                    if let Err(error) = spans.follow(&ledger, &stop, &warn) {
                        notes.print(text::noted(format_args!(
                            "warning: some spans did not reach the collector: {error}"
                        )));
                    }
                }),
            )?;
        }
        if let Some(listener) = self.metrics {
            notes.print(text::noted(format_args!("metrics at http://{}/metrics", listener.local_addr()?)));
            metrics::start(listener, recorder.handle())?;
        }
        Ok(companions)
    }
}

impl Companions {
    fn spawn(&mut self, name: &str, notes: &Printer, work: Work) -> io::Result<()> {
        let (stop, stopped) = mpsc::channel();
        let (working, notes) = (self.working.clone(), notes.clone());
        self.stops.push(stop);
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let _working = working;
            crate::platform::yield_to_traffic();
            work(stopped, notes);
        });
        thread.map(drop)
    }

    pub fn start_pruning(&mut self, settings: &Settings, notes: &Printer) -> io::Result<()> {
        let Some(keeping) = Keeping::new(settings) else { return Ok(()) };
        self.spawn("prune", notes, Box::new(move |stop, notes| keeping.work(&stop, &notes)))
    }

    pub fn start_watching(&mut self, watcher: Watcher, notes: &Printer) -> io::Result<()> {
        self.spawn("watch", notes, Box::new(move |stop, notes| watcher.work(&stop, &notes)))
    }

    /// Once the run has stopped.
    pub fn finish(self, notes: &Printer) {
        drop((self.stops, self.working));
        if self.finished.recv_timeout(LAST_WORK) == Err(RecvTimeoutError::Timeout) {
            notes.print(text::noted(
                "warning: gave up waiting for the store or the collector; `tapstone push` sends the rest",
            ));
        }
    }
}

fn keep_pushing(
    settings: &Settings,
    store: &Store,
    run: &tapstone_recorder::Handle,
    stop: &Receiver<()>,
    notes: &Printer,
) {
    let (mut pushed_at, mut was_working) = (None, None);
    loop {
        let is_last = stop.recv_timeout(settings.push_every) != Err(RecvTimeoutError::Timeout);
        let commits = Some(run.health().commits);
        if commits == pushed_at && !is_last {
            continue;
        }
        let outcome = push(settings, store, run);
        pushed_at = commits.filter(|_| outcome.is_ok());
        if was_working.replace(outcome.is_ok()) != Some(outcome.is_ok()) || is_last {
            notes.print(text::noted(match outcome {
                Ok(pushed) => format!("pushed to {}", pushed.url),
                Err(error) if is_last => {
                    format!("warning: the last push failed, so the store lacks the end; run `tapstone push`. {error}")
                }
                Err(error) => format!("warning: cannot push, and will keep trying: {error}"),
            }));
        }
        if is_last {
            return;
        }
    }
}

fn push(settings: &Settings, store: &Store, run: &tapstone_recorder::Handle) -> Result<remote::Pushed> {
    // In format 1, an open pack can only be sent whole, again and again.
    if Ledger::open(&settings.ledger)?.format() == 1 {
        run.roll()?;
    }
    Ok(remote::push(&settings.ledger, store)?)
}
