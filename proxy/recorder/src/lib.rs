//! Records what the proxy relays into a ledger, while keeping all disk work off the traffic's threads.
//!
//! [`Recorder::start`] begins a run with some [`Options`]. The proxy reports to the run's [`Sink`], a wrapped command
//! to its [`Process`], and other threads use a [`Handle`]. Progress comes back as a [`Notice`].
//!
//! ```text
//! tap (masks, hashes) → queue → builder (spools, encodes) → outbox → committer (writes, syncs) → sealer
//!                         └─ reader ←┘ (large or compressed model calls)
//! ```
//!
//! All stages share one memory budget. While the disk is slow, content waits in spool files. Once the budget is full all
//! the same, the [`Policy`] decides whether traffic waits or passes unrecorded.
//! Whatever is not recorded, or cannot be spooled, is declared as a gap.

mod accounts;
mod backlog;
mod bodies;
mod budget;
mod builder;
mod clients;
mod collect;
mod commit;
mod context;
mod credentials;
mod error;
mod exchange;
mod message;
mod notice;
mod options;
mod outbox;
mod piece;
mod platform;
mod process;
mod queue;
mod reading;
mod report;
mod sealer;
mod stream;
mod tap;

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

pub use error::Error;
pub use notice::{Health, Notice, Stopped, Summary, Totals};
pub use options::{CallObserver, Keep, Options, Policy, Rule};
use parking_lot::Mutex;
pub use process::Process;
pub use tap::Sink;
use tapstone_core::{
    Micros, Tag,
    event::{Asked, Typed},
};
use tapstone_store::{Clock, Ledger, Writer};

use crate::{
    budget::Budget,
    collect::{Collected, Contents},
    commit::{Committer, Opening},
    context::RunContext,
    outbox::Outbox,
    queue::Queue,
    reading::CallReader,
};

/// One run of recording, with its threads.
pub struct Recorder {
    pub run: Tag,
    /// The `seq` of the run's first record.
    pub first_seq: u64,
    context: Arc<RunContext>,
    builder: JoinHandle<bool>,
    reader: JoinHandle<()>,
    committer: JoinHandle<Result<Stopped, Error>>,
    sealer: JoinHandle<()>,
}

impl Recorder {
    /// Returns once dead runs are recovered and this run's start is durable. Under fail-open it also returns if the
    /// ledger at `root` cannot be written yet, and then goes on trying. `notify` must not block.
    pub fn start(
        root: &Path,
        options: Options,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let clock = Clock::start();
        let opening = Opening::new(root, &options, clock);
        let run = opening.options.run;
        let mut writer = None;
        let ledger = match opening.commit(&mut writer, &options) {
            Err(error) if options.policy == Policy::FailClosed || error.is_wrong_folder() => return Err(error.into()),
            _ => writer.as_ref().map_or_else(|| Ledger::unopened(root), |writer| Ok(writer.ledger().clone()))?,
        };
        let queue = Queue::new(Budget::new(options.memory), clock);
        let outbox = Outbox::new(opening.options.encoder(), &queue.budget, ledger.file_limit(options.seal_at));
        let first_seq = writer.as_ref().and_then(Writer::head).map_or(0, |head| head.seq);
        let writer = Mutex::new(writer);
        let health = Mutex::default();
        let context =
            Arc::new(RunContext { options, ledger, clock, queue, outbox, writer, health, notify: Box::new(notify) });
        let (call_reader, read_jobs) = CallReader::new();
        let (wake_sealer, finished_files) = mpsc::sync_channel(1);
        Ok(Self {
            run,
            first_seq,
            builder: spawn("builder", &context, move |context| builder::run(context, call_reader))?,
            reader: spawn("reader", &context, read_jobs)?,
            committer: spawn("committer", &context, move |context| {
                Committer::new(context, opening, wake_sealer).run()
            })?,
            sealer: spawn("sealer", &context, move |context| sealer::run(context, finished_files))?,
            context,
        })
    }

    pub fn sink(&self) -> Sink {
        Sink(self.context.clone())
    }

    pub fn handle(&self) -> Handle {
        Handle(self.context.clone())
    }

    pub fn process(&self) -> Process {
        Process(self.context.clone())
    }

    /// Writes what is left and ends the run. Every tap must have been dropped.
    pub fn stop(self) -> Result<Stopped, Error> {
        self.context.queue.close();
        let is_intact = self.builder.join().unwrap_or(false) & self.reader.join().is_ok();
        self.context.outbox.close(is_intact);
        let stopped = self.committer.join().map_err(|_| Error::Panicked)?;
        self.sealer.join().map_err(|_| Error::Panicked)?;
        stopped
    }
}

/// Gives other threads access to a running recorder.
#[derive(Clone)]
pub struct Handle(Arc<RunContext>);

impl Handle {
    /// Records Ollama's answer to tapstone's own request, made at `began`, for the list of loaded models.
    pub fn record_ollama_probe(&self, origin: &str, began: Micros, status: u16, body: Vec<u8>) {
        let mut contents = Contents::default();
        let asked = Asked {
            origin: Some(origin.into()),
            began: Some(began),
            status: Some(status),
            body: Some(contents.add(Collected::of(body))),
        };
        // The answer is not part of the traffic, so it is dropped when the queue is full.
        if self.0.queue.budget.has_room() {
            Process(self.0.clone()).add(asked.entry(self.0.clock.now()), contents);
        }
    }

    pub fn now(&self) -> Micros {
        self.0.clock.now().wall
    }

    pub fn health(&self) -> Health {
        let queue = &self.0.queue;
        let queue_bytes = queue.budget.used();
        let queue_limit = queue.budget.limit;
        let is_disk_failing = queue.is_failing();
        Health { queue_bytes, queue_limit, is_disk_failing, ..*self.0.health.lock() }
    }

    /// Finishes the current ledger file, so that all that has been committed can be sealed.
    pub fn roll(&self) -> Result<(), Error> {
        Ok(self.0.writer.lock().as_mut().map_or(Ok(()), Writer::roll)?)
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    context: &Arc<RunContext>,
    work: impl FnOnce(&RunContext) -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    /// Makes a dead thread look like a dead disk, so that the policy applies and nothing waits for it.
    struct OnPanic(Arc<RunContext>);
    impl Drop for OnPanic {
        fn drop(&mut self) {
            if thread::panicking() {
                self.0.outbox.close(false);
                self.0.queue.set_failing(true);
            }
        }
    }
    let guard = OnPanic(context.clone());
    thread::Builder::new().name(name.into()).spawn(move || work(&guard.0))
}
