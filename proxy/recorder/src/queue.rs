//! The queue between the traffic and the builder, and the count of what did not get in.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tapstone_core::{Micros, Moment};
use tapstone_relay::Part;
use tapstone_store::Clock;
use tokio::sync::{Notify, watch};

use crate::{
    Policy,
    accounts::{Loss, Losses, Reason, Serial},
    budget::Budget,
    outbox::Waiter,
    report::{QueuedReport, ReportKind},
};

/// The queue is a list of blocks of about this many bytes, so that its memory is freed as it is processed.
const BLOCK_BYTES: usize = 64 << 10;
/// The builder is woken early when this many bytes wait for it, or a quarter of the budget if that is less.
const WAKE_WEIGHT: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Block {
    pub reports: Vec<QueuedReport>,
    /// Each part's kind, its length, and how many of its bytes are in `bytes`, which is zero if they will not be kept.
    pub parts: Vec<(Part, usize, usize)>,
    pub bytes: Vec<u8>,
    /// The bytes that the block has charged to the budget.
    pub weight: usize,
}

pub(crate) struct Queue {
    pub budget: Budget,
    state: Mutex<QueueState>,
    clock: Clock,
    filled: Condvar,
    freed: Notify,
    /// An exchange waited all of `max_stall` in vain, so no other waits until there is room again.
    is_stuck: AtomicBool,
    failing: watch::Sender<bool>,
}

#[derive(Default)]
struct QueueState {
    full_blocks: Vec<Block>,
    block: Block,
    weight: usize,
    next_serial: Serial,
    losses: Option<Losses>,
    is_builder_asleep: bool,
    is_closed: bool,
}

/// The locked queue and the current time. The time is read under the lock, so reports are queued in time order.
pub(crate) struct Intake<'a> {
    pub now: Moment,
    state: MutexGuard<'a, QueueState>,
    /// The weight of the bytes that were added for the next report.
    added: usize,
    queue: &'a Queue,
}

/// All that was in the queue at one moment.
pub(crate) struct Drained {
    pub at: Moment,
    pub blocks: Vec<Block>,
    pub losses: Option<Losses>,
    /// No more traffic will come.
    pub is_closed: bool,
}

impl Intake<'_> {
    pub fn new_serial(&mut self) -> Serial {
        self.state.next_serial += 1;
        self.state.next_serial
    }

    /// Adds a part to the next report. For a part that will not be kept, `bytes` is empty and only `length` counts.
    pub fn add_part(&mut self, part: Part, length: usize, bytes: &[u8]) {
        if self.state.block.bytes.capacity() == 0 {
            self.state.block.bytes.reserve(BLOCK_BYTES);
        }
        self.state.block.parts.push((part, length, bytes.len()));
        self.state.block.bytes.extend_from_slice(bytes);
        self.added += bytes.len() + size_of::<(Part, usize, usize)>();
    }

    /// Makes room for a report of about `bytes` bytes. It must be called before the report's first part is added.
    pub fn reserve(&mut self, bytes: usize) {
        let QueueState { block, full_blocks, .. } = &mut *self.state;
        if block.bytes.len() + bytes > BLOCK_BYTES {
            let next = Block { bytes: Vec::with_capacity(bytes.max(BLOCK_BYTES)), ..Block::default() };
            let mut full = std::mem::replace(block, next);
            // Unused capacity is not charged to the budget, so there must be little of it.
            if full.bytes.len() < full.bytes.capacity() / 2 {
                full.bytes.shrink_to_fit();
            }
            full_blocks.push(full);
        }
    }

    pub fn push(&mut self, serial: Serial, kind: ReportKind, waiter: Option<Waiter>) {
        let weight = std::mem::take(&mut self.added) + kind.weight();
        let needed_builder = self.queue.needs_builder(&self.state);
        let is_urgent = waiter.is_some();
        self.queue.budget.charge(weight);
        self.state.weight += weight;
        self.state.block.weight += weight;
        self.state.block.reports.push(QueuedReport { serial, at: self.now, kind, waiter });
        let newly_needs_builder = !needed_builder && self.queue.needs_builder(&self.state);
        if self.state.is_builder_asleep || is_urgent || newly_needs_builder {
            self.state.is_builder_asleep = false;
            self.queue.filled.notify_one();
        }
    }

    /// Counts exchanges for which there was no room.
    pub fn lose(&mut self, from: Micros, missed: u64, cut: u64) -> Reason {
        let reason = if self.queue.is_failing() { Reason::DiskFailing } else { Reason::QueueFull };
        self.note(Loss { from, reason, missed, cut });
        reason
    }

    pub fn lose_unfollowed(&mut self, from: Micros, cut: u64) {
        self.note(Loss { from, reason: Reason::Unfollowed, missed: 0, cut });
    }

    fn note(&mut self, loss: Loss) {
        match &mut self.state.losses {
            Some(losses) => losses.add(Losses::of(loss)),
            None => self.state.losses = Some(Losses::of(loss)),
        }
        if self.state.is_builder_asleep {
            self.state.is_builder_asleep = false;
            self.queue.filled.notify_one();
        }
    }
}

impl Queue {
    pub fn new(budget: Budget, clock: Clock) -> Self {
        Self {
            budget,
            state: Mutex::default(),
            clock,
            filled: Condvar::new(),
            freed: Notify::new(),
            is_stuck: AtomicBool::new(false),
            failing: watch::Sender::new(false),
        }
    }

    /// Locks the queue without checking the budget. Only endings, which are few, may be added without waiting for room.
    pub fn intake(&self) -> Intake<'_> {
        let state = self.state.lock();
        Intake { state, now: self.clock.now(), added: 0, queue: self }
    }

    /// Returns whether there is room, and how long that took. `waited` is what the same exchange has waited before.
    pub async fn wait_for_room(&self, policy: Policy, waited: Duration) -> (bool, Duration) {
        if self.budget.has_room() {
            return (true, Duration::ZERO);
        }
        let Policy::FailOpen { max_stall } = policy else {
            return (self.until(Budget::has_room).await, Duration::ZERO);
        };
        let timeout = max_stall.saturating_sub(waited);
        if timeout.is_zero() || self.is_stuck.load(SeqCst) {
            return (false, Duration::ZERO);
        }
        let began = Instant::now();
        let has_room = tokio::time::timeout(timeout, self.until(Budget::has_room)).await.unwrap_or_else(|_| {
            self.is_stuck.fetch_or(waited.is_zero(), SeqCst);
            self.check_for_room()
        });
        (has_room, began.elapsed())
    }

    /// Delays a large body while a quarter of the budget is on its way to the disk, and returns for how long.
    /// Under fail-open this takes at most half of `max_stall`, and the rest is kept for when the budget is full.
    pub async fn throttle(&self, policy: Policy, waited: Duration) -> Duration {
        let timeout = match policy {
            Policy::FailOpen { max_stall } => (max_stall / 2).saturating_sub(waited),
            Policy::FailClosed => Duration::MAX,
        };
        if timeout.is_zero() || self.is_stuck.load(SeqCst) {
            return Duration::ZERO;
        }
        let began = Instant::now();
        let _ = tokio::time::timeout(timeout, self.until(Budget::has_room_to_spare)).await;
        began.elapsed()
    }

    /// Waits until `has_room` holds and returns true, or returns false if the disk fails first.
    async fn until(&self, has_room: fn(&Budget) -> bool) -> bool {
        loop {
            let mut freed = pin!(self.freed.notified());
            freed.as_mut().enable();
            if has_room(&self.budget) {
                return true;
            } else if self.is_failing() {
                return false;
            }
            freed.await;
        }
    }

    fn check_for_room(&self) -> bool {
        let has_room = self.budget.has_room();
        if has_room {
            self.is_stuck.store(false, SeqCst);
            self.freed.notify_waiters();
        }
        has_room
    }

    /// Gives bytes back to the budget, and lets the traffic that waits for them go on.
    pub fn release(&self, weight: usize) {
        self.budget.release(weight);
        self.check_for_room();
    }

    fn needs_builder(&self, state: &QueueState) -> bool {
        state.weight >= WAKE_WEIGHT.min(self.budget.limit / 4)
    }

    /// Empties the queue, after a `delay` that lets it grow. If it is empty, waits for at most `timeout`.
    /// The first call after [`Self::close`] does not wait.
    pub fn take(&self, delay: Duration, timeout: Option<Duration>, knows_of_close: bool) -> Drained {
        let mut state = self.state.lock();
        let is_newly_closed = |state: &QueueState| state.is_closed && !knows_of_close;
        if !delay.is_zero() && !self.needs_builder(&state) && !state.is_closed {
            self.filled.wait_for(&mut state, delay);
        }
        if state.weight == 0 && state.losses.is_none() && !is_newly_closed(&state) {
            state.is_builder_asleep = true;
            match timeout {
                Some(timeout) => drop(self.filled.wait_for(&mut state, timeout)),
                None => self.filled.wait(&mut state),
            }
        }
        let mut blocks = std::mem::take(&mut state.full_blocks);
        blocks.push(std::mem::take(&mut state.block));
        state.weight = 0;
        state.is_builder_asleep = false;
        Drained { at: self.clock.now(), blocks, losses: state.losses.take(), is_closed: state.is_closed }
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub fn is_failing(&self) -> bool {
        *self.failing.borrow()
    }

    /// Sets whether the disk is failing, and returns whether that is a change.
    pub fn set_failing(&self, failing: bool) -> bool {
        let changed = self.failing.send_if_modified(|state| std::mem::replace(state, failing) != failing);
        if changed && failing {
            let mut intake = self.intake();
            intake.lose(intake.now.wall, 0, 0);
            self.freed.notify_waiters();
        }
        changed
    }

    pub async fn until_failing(&self) {
        let _ = self.failing.subscribe().wait_for(|&failing| failing).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_exchange_that_has_used_up_its_own_wait_takes_none_from_the_others() {
        let max_stall = Duration::from_secs(3600);
        let policy = Policy::FailOpen { max_stall };
        let queue = Queue::new(Budget::new(1 << 20), Clock::start());
        queue.budget.charge(1 << 20);
        assert_eq!(queue.wait_for_room(policy, max_stall).await, (false, Duration::ZERO));
        assert!(!queue.wait_for_room(policy, max_stall - Duration::from_millis(1)).await.0);
        let free = async { queue.release(1 << 20) };
        let ((has_room, _), ()) = tokio::join!(biased; queue.wait_for_room(policy, Duration::ZERO), free);
        assert!(has_room);
    }

    #[tokio::test]
    async fn a_file_in_transit_waits_while_others_still_find_room() {
        let max_stall = Duration::from_secs(3600);
        let policy = Policy::FailOpen { max_stall };
        let queue = Queue::new(Budget::new(1 << 20), Clock::start());
        queue.budget.charge(1 << 19);
        assert_eq!(queue.wait_for_room(policy, Duration::ZERO).await, (true, Duration::ZERO));
        assert_eq!(queue.throttle(policy, max_stall / 2).await, Duration::ZERO);
        let mut file = pin!(queue.throttle(policy, Duration::ZERO));
        assert!(tokio::time::timeout(Duration::ZERO, &mut file).await.is_err());
        queue.release(1 << 19);
        file.await;
    }
}
