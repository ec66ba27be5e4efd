//! The bounded queue between the traffic and the rest, and the count of what did not get in.

use std::{pin::pin, time::Duration};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tapstone_adapters::http::coding::Coding;
use tapstone_core::{
    Micros, Moment,
    event::{Category, GapReason},
};
use tapstone_proxy::{Carried, Direction, Ending, Failure, Fingerprint, Opening, Part};
use tapstone_store::Clock;
use tokio::sync::{Notify, oneshot, watch};

use crate::{Policy, backlog::Pending};

/// What a message costs besides its bytes.
const MESSAGE_WEIGHT: usize = 256;

/// Told when the events that a message gives rise to are durable. Dropped if they never will be.
pub(crate) type Waiter = oneshot::Sender<()>;

/// Exchanges are numbered in the order in which they enter the queue.
pub(crate) type Serial = u64;
/// Stands for the run's command, which is no exchange.
pub(crate) const PROCESS: Serial = Serial::MAX;

pub(crate) struct Message {
    pub serial: Serial,
    pub at: Moment,
    pub what: What,
    pub waiter: Option<Waiter>,
}

pub(crate) enum What {
    /// `target` is already masked.
    Began {
        opening: Opening,
        masked: bool,
    },
    /// Takes the batch's next `parts`, and their bytes.
    Arrived {
        direction: Direction,
        parts: usize,
        masked: bool,
        codings: Vec<Coding>,
        /// Read before masking, which can take every value away.
        grpc_status: Option<u64>,
    },
    Ended {
        direction: Direction,
        ending: Ending,
    },
    /// Takes the batch's next `len` bytes.
    Streamed {
        direction: Direction,
        len: usize,
    },
    Secured(Fingerprint),
    Pushed,
    HalfClosed,
    Closed {
        carried: Carried,
        failure: Option<Failure>,
    },
    /// The traffic went on without us.
    Dropped(Reason),
    /// The proxy was stopped under it.
    Gone,
    /// Of a command's standard stream. Takes the batch's next `len` bytes.
    Stdio {
        stream: usize,
        len: usize,
    },
    /// A finished event about the command.
    Process(Box<Pending>),
}

#[derive(Default)]
pub(crate) struct Batch {
    pub messages: Vec<Message>,
    /// A [`Part::Unparsed`] has a length here, and no bytes.
    pub parts: Vec<(Part, usize)>,
    pub bytes: Vec<u8>,
}

/// A gap with several reasons is given the last of them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    Unfollowed,
    QueueFull,
    DiskFailing,
}

/// A stretch of time in which not everything could be recorded.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loss {
    pub from: Micros,
    pub reason: Reason,
    /// Exchanges of which nothing was recorded, as far as they were seen.
    pub missed: u64,
    /// Bytes passed that may hold any number more.
    pub is_uncounted: bool,
    /// Exchanges of which only the start was.
    pub cut: u64,
}

pub(crate) struct Queue {
    state: Mutex<State>,
    limit: usize,
    clock: Clock,
    filled: Condvar,
    drained: Notify,
    failing: watch::Sender<bool>,
}

#[derive(Default)]
pub(crate) struct State {
    pub batch: Batch,
    pub next_serial: Serial,
    loss: Option<Loss>,
    /// Somebody already waited in vain, so nobody else does until the queue moves.
    stuck: bool,
    consumer_asleep: bool,
    closed: bool,
}

/// The queue, locked, with the time. Times are read under the lock, so they never run against the queue's order.
pub(crate) struct Door<'a> {
    pub state: MutexGuard<'a, State>,
    pub now: Moment,
    queue: &'a Queue,
}

impl Reason {
    pub fn of_gap(self) -> GapReason {
        match self {
            Self::Unfollowed => GapReason::Unfollowed,
            Self::QueueFull => GapReason::QueueFull,
            Self::DiskFailing => GapReason::DiskFailing,
        }
    }

    pub fn category(self) -> Category {
        Category::from_word(self.of_gap().word())
    }
}

impl Batch {
    fn weight(&self) -> usize {
        self.bytes.len() + self.parts.len() * size_of::<(Part, usize)>() + self.messages.len() * MESSAGE_WEIGHT
    }
}

impl Loss {
    pub fn merge(into: &mut Option<Self>, later: Self) {
        let loss = into.get_or_insert(Self { missed: 0, cut: 0, ..later });
        (loss.from, loss.missed, loss.cut) =
            (loss.from.min(later.from), loss.missed + later.missed, loss.cut + later.cut);
        loss.reason = loss.reason.max(later.reason);
        loss.is_uncounted |= later.is_uncounted;
    }
}

impl Door<'_> {
    pub fn push(&mut self, serial: Serial, what: What, waiter: Option<Waiter>) {
        let urgent = waiter.is_some();
        self.state.batch.messages.push(Message { serial, at: self.now, what, waiter });
        if std::mem::take(&mut self.state.consumer_asleep) || urgent || self.state.batch.weight() > self.queue.limit / 2
        {
            self.queue.filled.notify_one();
        }
    }

    pub fn lose(&mut self, from: Micros, missed: u64, cut: u64) -> Reason {
        let reason = if self.queue.is_failing() { Reason::DiskFailing } else { Reason::QueueFull };
        self.note(Loss { from, reason, missed, cut, is_uncounted: false });
        reason
    }

    pub fn lose_to_disk(&mut self, from: Micros) {
        self.note(Loss { from, reason: Reason::DiskFailing, missed: 0, cut: 1, is_uncounted: false });
    }

    pub fn lose_track(&mut self, from: Micros, cut: u64) {
        self.note(Loss { from, reason: Reason::Unfollowed, missed: 0, cut, is_uncounted: true });
    }

    fn note(&mut self, loss: Loss) {
        Loss::merge(&mut self.state.loss, loss);
        self.queue.filled.notify_one();
    }
}

impl Queue {
    pub fn new(limit: usize, clock: Clock) -> Self {
        let (state, filled, drained) = Default::default();
        Self { state, limit, clock, filled, drained, failing: watch::Sender::new(false) }
    }

    /// Enters without regard to the limit. Only for an exchange's endings, of which there are few.
    pub fn door(&self) -> Door<'_> {
        let state = self.state.lock();
        Door { state, now: self.clock.now(), queue: self }
    }

    /// Waits for room as long as `policy` allows, and returns whether there is any. One message may then overfill it.
    pub async fn wait_for_room(&self, policy: Policy) -> bool {
        let has_room = || self.state.lock().batch.weight() < self.limit;
        if has_room() {
            return true;
        }
        let room = async {
            loop {
                let mut drained = pin!(self.drained.notified());
                drained.as_mut().enable();
                if has_room() || self.is_failing() {
                    return has_room();
                }
                drained.await;
            }
        };
        match policy {
            Policy::FailClosed => room.await,
            Policy::FailOpen { max_stall } if max_stall.is_zero() || self.state.lock().stuck => false,
            Policy::FailOpen { max_stall } => tokio::time::timeout(max_stall, room).await.unwrap_or_else(|_| {
                let mut state = self.state.lock();
                state.stuck = state.batch.weight() >= self.limit;
                !state.stuck
            }),
        }
    }

    /// Swaps the empty `batch` for the queued one, after a `nap` that lets it grow, and then after at most `patience`.
    /// Returns any new loss, and whether more may come.
    pub fn take(&self, batch: &mut Batch, nap: Duration, patience: Option<Duration>) -> (Option<Loss>, bool) {
        let mut state = self.state.lock();
        if !nap.is_zero() && state.batch.weight() <= self.limit / 2 && !state.closed {
            self.filled.wait_for(&mut state, nap);
        }
        if state.batch.messages.is_empty() && state.loss.is_none() && !state.closed {
            state.consumer_asleep = true;
            match patience {
                Some(patience) => drop(self.filled.wait_for(&mut state, patience)),
                None => self.filled.wait(&mut state),
            }
        }
        std::mem::swap(batch, &mut state.batch);
        (state.stuck, state.consumer_asleep) = (false, false);
        let taken = (state.loss.take(), !state.closed);
        drop(state);
        self.drained.notify_waiters();
        taken
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_one();
    }

    /// How much it holds, and may.
    pub fn fill(&self) -> (usize, usize) {
        (self.state.lock().batch.weight(), self.limit)
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub fn is_failing(&self) -> bool {
        *self.failing.borrow()
    }

    /// Returns whether that is a change.
    pub fn set_failing(&self, failing: bool) -> bool {
        let changed = self.failing.send_if_modified(|state| std::mem::replace(state, failing) != failing);
        if changed && failing {
            let mut door = self.door();
            door.lose(door.now.wall, 0, 0);
            self.drained.notify_waiters();
        }
        changed
    }

    pub async fn until_failing(&self) {
        let _ = self.failing.subscribe().wait_for(|&failing| failing).await;
    }
}
