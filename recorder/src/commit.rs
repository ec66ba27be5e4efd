//! The thread that writes the ledger.

use std::{
    sync::mpsc::SyncSender,
    time::{Duration, Instant},
};

use parking_lot::{MappedMutexGuard, MutexGuard};
use tapstone_core::Status;
use tapstone_store::{Batch, Encoder, Writer};

use crate::{Error, Notice, Policy, Shared, Stopped, Summary, backlog::Pending, queue::Waiter};

/// Under load, commits are this far apart: each costs two syncs, however much it holds.
const COMMIT_EVERY: Duration = Duration::from_millis(20);
/// A commit of this many events counts as load.
const BUSY_COMMIT: usize = 12;
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// How often a failing disk is tried again once the run is stopping.
const LAST_TRIES: u32 = 5;

pub(crate) struct Committer<'a> {
    shared: &'a Shared,
    wake_sealer: SyncSender<()>,
}

/// One commit, and who is to hear of it.
struct Group {
    batch: Batch,
    waiters: Vec<Waiter>,
    #[expect(clippy::vec_box, reason = "each is passed on in its box")]
    summaries: Vec<Box<Summary>>,
    gaps: u64,
}

/// Until the backlog is closed.
fn groups(shared: &Shared, mut encoder: Encoder) -> impl Iterator<Item = Group> {
    let mut not_before = Instant::now();
    std::iter::from_fn(move || {
        let events = Some(shared.backlog.take(not_before)).filter(|events| !events.is_empty())?;
        if events.len() >= BUSY_COMMIT && shared.options.policy != Policy::FailClosed {
            not_before = Instant::now() + COMMIT_EVERY;
        }
        let (mut items, mut waiters, mut summaries, mut gaps) =
            (Vec::with_capacity(events.len()), Vec::new(), Vec::new(), 0);
        for Pending { item, waiter, summary, .. } in events {
            gaps += u64::from(item.entry.status() == Status::GapOpened);
            items.push(item);
            waiters.extend(waiter);
            summaries.extend(summary);
        }
        Some(Group { batch: encoder.encode(items), waiters, summaries, gaps })
    })
}

impl<'a> Committer<'a> {
    pub fn new(shared: &'a Shared, wake_sealer: SyncSender<()>) -> Self {
        Self { shared, wake_sealer }
    }

    fn writer(&self) -> MappedMutexGuard<'a, Writer> {
        MutexGuard::map(self.shared.writer.lock(), |writer| {
            writer.as_mut().expect("only this thread takes the writer, as its last act")
        })
    }

    pub fn run(mut self) -> Result<Stopped, Error> {
        let Shared { backlog, options, .. } = self.shared;
        let groups = groups(self.shared, self.writer().encoder());
        self.announce();
        let commit = |group| self.commit(group).inspect_err(|_| backlog.close(false));
        if options.policy == Policy::FailClosed {
            // Here a group should be taken as late as possible: its clients are all waiting for it.
            groups.into_iter().try_for_each(commit)?;
        } else {
            let (encoded, ready) = std::sync::mpsc::sync_channel(0);
            std::thread::scope(|scope| {
                let encoder = std::thread::Builder::new().name("encoder".into());
                encoder.spawn_scoped(scope, move || {
                    groups.into_iter().try_for_each(|group| encoded.send(group).map_err(drop))
                })?;
                ready.into_iter().try_for_each(commit)
            })?;
        }
        if !backlog.is_whole() {
            return Err(Error::Panicked);
        }
        let totals = self.shared.health.lock().totals;
        let head = self
            .shared
            .writer
            .lock()
            .take()
            .ok_or(Error::Panicked)?
            .finish(totals.exchanges)
            .map_err(Error::Unwritten)?;
        Ok(Stopped { head, totals })
    }

    fn announce(&mut self) {
        let recovered = self.writer().take_recovered().into_iter().map(Notice::Recovered);
        let head = self.writer().head();
        recovered.chain(head.map(Notice::Committed)).for_each(&self.shared.notify);
    }

    fn commit(&mut self, Group { batch, waiters, summaries, gaps }: Group) -> Result<(), Error> {
        let began = Instant::now();
        self.writer().stage(batch);
        self.write_until_durable()?;
        for waiter in waiters {
            let _ = waiter.send(());
        }
        self.announce();
        self.shared.health.lock().add_commit(began.elapsed(), gaps, &summaries);
        summaries.into_iter().map(Notice::Exchange).for_each(&self.shared.notify);
        if self.writer().take_finished_file() {
            let _ = self.wake_sealer.try_send(());
        }
        Ok(())
    }

    fn write_until_durable(&mut self) -> Result<(), Error> {
        let Shared { queue, notify, options, backlog, .. } = self.shared;
        let mut tries_left = LAST_TRIES;
        let commit = || self.writer().commit();
        while let Err(error) = commit() {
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
