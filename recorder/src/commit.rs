//! The threads that touch the ledger: the committer and the sealer.

use std::{
    sync::mpsc::{Receiver, SyncSender},
    time::{Duration, Instant},
};

use tapstone_core::Status;
use tapstone_store::Writer;

use crate::{Error, Notice, Policy, Shared, Stopped, Totals, backlog::Pending};

/// Under load, commits are this far apart: each costs two syncs, however much it holds.
const COMMIT_EVERY: Duration = Duration::from_millis(20);
/// A commit of this many events counts as load.
const BUSY_COMMIT: usize = 12;
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// How often a failing disk is tried again once the run is stopping.
const LAST_TRIES: u32 = 5;

pub(crate) struct Committer<'a> {
    shared: &'a Shared,
    writer: Writer,
    wake_sealer: SyncSender<()>,
    totals: Totals,
}

impl<'a> Committer<'a> {
    pub fn new(shared: &'a Shared, writer: Writer, wake_sealer: SyncSender<()>) -> Self {
        Self { shared, writer, wake_sealer, totals: Totals::default() }
    }

    pub fn run(mut self) -> Result<Stopped, Error> {
        let Shared { backlog, notify, options, .. } = self.shared;
        let mut not_before = Instant::now();
        loop {
            self.writer.take_recovered().into_iter().map(Notice::Recovered).for_each(notify);
            self.writer.head().map(Notice::Committed).into_iter().for_each(notify);
            let events = backlog.take(not_before);
            if events.is_empty() {
                break;
            }
            if events.len() >= BUSY_COMMIT && options.policy != Policy::FailClosed {
                not_before = Instant::now() + COMMIT_EVERY;
            }
            self.commit(events).inspect_err(|_| backlog.close(false))?;
        }
        if !backlog.is_whole() {
            return Err(Error::Panicked);
        }
        let totals = self.totals;
        let head = self.writer.stop(|stopped| stopped.fact("exchanges", totals.exchanges)).map_err(Error::Unwritten)?;
        Ok(Stopped { head, totals })
    }

    fn commit(&mut self, events: Vec<Pending>) -> Result<(), Error> {
        let (mut items, mut waiters, mut summaries) = (Vec::with_capacity(events.len()), Vec::new(), Vec::new());
        for Pending { item, waiter, summary } in events {
            self.totals.gaps += u64::from(item.entry.status() == Status::GapOpened);
            items.push(item);
            waiters.extend(waiter);
            summaries.extend(summary);
        }
        self.writer.stage(items);
        self.write_until_durable()?;
        for waiter in waiters {
            let _ = waiter.send(());
        }
        for summary in summaries {
            self.totals.add(&summary);
            (self.shared.notify)(Notice::Exchange(summary));
        }
        if self.writer.take_finished_file() {
            let _ = self.wake_sealer.try_send(());
        }
        Ok(())
    }

    fn write_until_durable(&mut self) -> Result<(), Error> {
        let Shared { queue, notify, options, backlog, .. } = self.shared;
        let mut tries_left = LAST_TRIES;
        while let Err(error) = self.writer.commit() {
            if queue.set_failing(true) {
                let meanwhile = match options.policy {
                    Policy::FailClosed => "Requests get 503 until writing works again",
                    Policy::FailOpen { .. } => {
                        "Traffic still passes; what does not fit in memory will be declared as a gap"
                    }
                };
                notify(Notice::Warning(format!("{error}. {meanwhile}")));
            }
            tries_left -= u32::from(queue.is_closed());
            if tries_left == 0 {
                return Err(Error::Unwritten(error));
            }
            std::thread::sleep(RETRY_EVERY);
        }
        if queue.is_failing() && backlog.is_whole() && queue.set_failing(false) {
            notify(Notice::Warning("the ledger can be written again".into()));
        }
        Ok(())
    }
}

pub(crate) fn seal_when_told(shared: &Shared, finished_files: Receiver<()>) {
    // Compressing can wait for idle time; traffic cannot. Elsewhere this call would slow the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(None, 19);
    for () in finished_files {
        if let Err(error) = tapstone_store::seal(&shared.ledger, &|| !shared.queue.is_closed()) {
            (shared.notify)(Notice::Warning(format!("{error}. The file stays uncompressed for now")));
        }
    }
}
