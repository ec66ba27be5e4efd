//! The committer thread, which writes and syncs what the builder has encoded.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::SyncSender,
    time::{Duration, Instant},
};

use parking_lot::{MappedMutexGuard, MutexGuard};
use tapstone_core::Moment;
use tapstone_store::{Clock, Ledger, Writer, WriterOptions};

use crate::{Error, Notice, Options, Policy, Stopped, context::RunContext, outbox::CommitGroup};

/// Under load, commits are this far apart: each costs two syncs, however much it holds.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);
/// A commit of this many events counts as load.
const BUSY_COMMIT: usize = 12;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How many times a failing disk is tried once the run is stopping.
const MAX_TRIES_WHEN_STOPPING: u32 = 5;

/// What it takes to open the ledger for a run.
pub(crate) struct Opening {
    root: PathBuf,
    pub options: WriterOptions,
    clock: Clock,
    began: Moment,
}

pub(crate) struct Committer<'a> {
    context: &'a RunContext,
    opening: Opening,
    wake_sealer: SyncSender<()>,
}

impl Opening {
    pub fn new(root: &Path, run: &Options, clock: Clock) -> Self {
        let session = run.session.clone();
        let options = WriterOptions { session, file_limit: run.seal_at, anchored: run.anchored, ..Default::default() };
        Self { root: root.into(), options, clock, began: clock.now() }
    }

    /// Commits what `writer` has staged. If there is no writer yet, opens the ledger and commits the run's start.
    pub fn commit(&self, writer: &mut Option<Writer>, run: &Options) -> Result<(), tapstone_store::Error> {
        let writer = match writer {
            Some(writer) => writer,
            None => {
                let ledger = Ledger::create(&self.root)?;
                writer.insert(Writer::open(&ledger, self.options.clone(), self.clock, run.run_started(self.began))?)
            }
        };
        writer.commit().map(drop)
    }
}

impl<'a> Committer<'a> {
    pub fn new(context: &'a RunContext, opening: Opening, wake_sealer: SyncSender<()>) -> Self {
        Self { context, opening, wake_sealer }
    }

    fn writer(&self) -> MappedMutexGuard<'a, Writer> {
        MutexGuard::map(self.context.writer.lock(), |writer| {
            writer.as_mut().expect("this thread opens the writer as its first act, and takes it as its last")
        })
    }

    pub fn run(mut self) -> Result<Stopped, Error> {
        let RunContext { outbox, options, .. } = self.context;
        self.write_until_durable().inspect_err(|_| outbox.close(false))?;
        self.announce();
        let mut not_before = Instant::now();
        while let Some(group) = outbox.take(not_before) {
            // Commits are never delayed under fail-closed, because clients are waiting for them.
            if group.lines >= BUSY_COMMIT && options.policy != Policy::FailClosed {
                not_before = Instant::now() + COMMIT_INTERVAL;
            }
            self.commit(group).inspect_err(|_| outbox.close(false))?;
        }
        if !outbox.is_intact() {
            return Err(Error::Panicked);
        }
        let totals = self.context.health.lock().totals;
        let mut writer = self.context.writer.lock();
        let head = writer.take().ok_or(Error::Panicked)?.finish(totals.exchanges).map_err(Error::Unwritten)?;
        Ok(Stopped { head, totals })
    }

    fn announce(&mut self) {
        let recovered = self.writer().take_recovered();
        self.context.health.lock().recovered_gaps += recovered.len() as u64;
        let recovered = recovered.into_iter().map(Notice::Recovered);
        let head = self.writer().head();
        recovered.chain(head.map(Notice::Committed)).for_each(&self.context.notify);
    }

    fn commit(
        &mut self,
        CommitGroup { batch, waiters, summaries, gaps, weight, .. }: CommitGroup,
    ) -> Result<(), Error> {
        let began = Instant::now();
        self.writer().stage(batch);
        self.write_until_durable()?;
        self.context.queue.release(weight);
        for waiter in waiters {
            let _ = waiter.send(());
        }
        self.announce();
        self.context.health.lock().add_commit(began.elapsed(), gaps, &summaries);
        if gaps > 0 {
            (self.context.notify)(Notice::Gap);
        }
        summaries.into_iter().map(Notice::Exchange).for_each(&self.context.notify);
        if self.writer().take_finished_file() {
            let _ = self.wake_sealer.try_send(());
        }
        Ok(())
    }

    fn write_until_durable(&mut self) -> Result<(), Error> {
        let RunContext { queue, notify, options, outbox, .. } = self.context;
        let mut tries_left = MAX_TRIES_WHEN_STOPPING;
        let commit = || self.opening.commit(&mut self.context.writer.lock(), options);
        while let Err(error) = commit() {
            let has_begun_failing = queue.set_failing(true);
            if has_begun_failing {
                let meanwhile = match options.policy {
                    Policy::FailClosed => "Requests get 503 until writing works again",
                    Policy::FailOpen { .. } => {
                        "Traffic still passes; what does not fit in memory will be declared as a gap"
                    }
                };
                notify(Notice::DiskFailing(format!("{error}. {meanwhile}")));
            }
            tries_left -= u32::from(queue.is_closed());
            if tries_left == 0 {
                return Err(Error::Unwritten(error));
            }
            // Opening a ledger costs more than a commit, and what keeps it shut seldom passes by itself.
            let is_open = self.context.writer.lock().is_some() || queue.is_closed();
            std::thread::sleep(if is_open { RETRY_INTERVAL } else { 5 * RETRY_INTERVAL });
        }
        if queue.is_failing() && outbox.is_intact() {
            let has_recovered = queue.set_failing(false);
            if has_recovered {
                notify(Notice::Warning("the ledger can be written again".into()));
            }
        }
        Ok(())
    }
}
