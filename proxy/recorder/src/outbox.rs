//! Holds encoded events for the committer. The budget bounds them, so the builder never waits for the disk.

use std::{collections::VecDeque, time::Instant};

use parking_lot::{Condvar, Mutex};
use tapstone_core::{Micros, NewEvent, Status};
use tapstone_store::{Batch, Content, Encoder, Item, MAX_COMMIT_LINES};
use tokio::sync::oneshot;

use crate::{
    Summary,
    budget::{Budget, LINE_WEIGHT, MAX_BACKLOG_FILE, SPOOL_WEIGHT},
    collect::Contents,
};

/// The events of one line on their way to the outbox, with whoever is to be told once they are durable.
pub(crate) struct PendingEvent {
    pub item: Item,
    pub waiter: Option<Waiter>,
    pub summary: Option<Box<Summary>>,
    /// Bytes that the event should hold could not be spooled.
    pub lost_bytes: bool,
}

/// The events of one commit, with whoever is to be told once they are durable.
#[derive(Default)]
pub(crate) struct CommitGroup {
    pub batch: Batch,
    pub lines: usize,
    pub gaps: u64,
    pub waiters: Vec<Waiter>,
    #[expect(clippy::vec_box, reason = "each is passed on in its box")]
    pub summaries: Vec<Box<Summary>>,
    /// The bytes that the group has charged to the budget.
    pub weight: usize,
}

pub(crate) struct Outbox {
    state: Mutex<OutboxState>,
    added: Condvar,
    /// A group of this weight is full, so that the next can grow while it is written.
    max_group_weight: usize,
}

struct OutboxState {
    encoder: Encoder,
    full: VecDeque<CommitGroup>,
    growing: CommitGroup,
    /// The growing group's newest event. It is encoded once it is known whether it carries the commit's watermark.
    newest: Option<Item>,
    /// `Some` once nothing more will be added, and then `true` if no event was lost.
    closed: Option<bool>,
    is_committer_asleep: bool,
}

impl PendingEvent {
    /// Wraps `entry` with a watermark of zero, which the builder raises.
    pub fn new(entry: NewEvent, contents: Contents) -> Self {
        let item = Item::of(entry, contents.kept, Micros(0));
        Self { item, waiter: None, summary: None, lost_bytes: contents.lost }
    }

    /// Adds the next event of the same exchange to this line.
    pub fn join(&mut self, mut next: Self) {
        debug_assert!(self.waiter.is_none() && self.summary.is_none());
        self.item.events.append(&mut next.item.events);
        self.item.contents.append(&mut next.item.contents);
        self.waiter = next.waiter;
        self.summary = next.summary;
        self.lost_bytes |= next.lost_bytes;
    }

    pub fn is_piece(&self) -> bool {
        self.item.events.iter().any(NewEvent::is_piece)
    }

    pub fn weight(&self) -> usize {
        let of = |(_, content): &(_, Content)| match content {
            Content::Memory(bytes) => bytes.len(),
            Content::Spooled { .. } => SPOOL_WEIGHT,
            Content::Region { len, .. } => (len * SPOOL_WEIGHT as u64 / MAX_BACKLOG_FILE) as usize,
        };
        LINE_WEIGHT + self.item.contents.iter().map(of).sum::<usize>()
    }
}

impl OutboxState {
    fn add(&mut self, event: PendingEvent) {
        let group = &mut self.growing;
        group.weight += event.weight();
        group.lines += 1;
        group.gaps += event.item.events.iter().filter(|event| event.status() == Status::GapOpened).count() as u64;
        group.waiters.extend(event.waiter);
        group.summaries.extend(event.summary);
        if let Some(earlier) = self.newest.replace(event.item) {
            self.encoder.add(&mut group.batch, earlier, false);
        }
    }

    fn end_group(&mut self) -> Option<CommitGroup> {
        self.encoder.add(&mut self.growing.batch, self.newest.take()?, true);
        Some(std::mem::take(&mut self.growing))
    }
}

impl Outbox {
    /// A commit goes into one pack, so a group is kept below `file_limit`.
    pub fn new(encoder: Encoder, budget: &Budget, file_limit: u64) -> Self {
        let state = OutboxState {
            encoder,
            full: VecDeque::new(),
            growing: CommitGroup::default(),
            newest: None,
            closed: None,
            is_committer_asleep: false,
        };
        Self {
            state: Mutex::new(state),
            added: Condvar::new(),
            max_group_weight: file_limit.max(512 << 10).min(budget.limit as u64 / 4) as usize,
        }
    }

    /// Encodes `events`, and charges them to `budget` until the committer releases them.
    pub fn add(&self, events: impl IntoIterator<Item = PendingEvent>, budget: &Budget) {
        let mut state = self.state.lock();
        if state.closed.is_some() {
            return;
        }
        for event in events {
            budget.charge(event.weight());
            state.add(event);
            if state.growing.lines == MAX_COMMIT_LINES || state.growing.weight >= self.max_group_weight {
                let full = state.end_group();
                state.full.extend(full);
            }
        }
        if !state.full.is_empty() || (state.is_committer_asleep && state.newest.is_some()) {
            self.added.notify_one();
        }
    }

    /// Returns the next commit, which grows until `not_before` unless it fills sooner, or `None` once closed and empty.
    pub fn take(&self, not_before: Instant) -> Option<CommitGroup> {
        let mut state = self.state.lock();
        if state.full.is_empty() && state.closed.is_none() && Instant::now() < not_before {
            self.added.wait_until(&mut state, not_before);
        }
        while state.full.is_empty() && state.newest.is_none() && state.closed.is_none() {
            state.is_committer_asleep = true;
            self.added.wait(&mut state);
        }
        state.is_committer_asleep = false;
        state.full.pop_front().or_else(|| state.end_group())
    }

    /// Returns whether a full group is waiting, which means that the committer is behind.
    pub fn is_backed_up(&self) -> bool {
        !self.state.lock().full.is_empty()
    }

    pub fn close(&self, is_intact: bool) {
        self.state.lock().closed.get_or_insert(is_intact);
        self.added.notify_one();
    }

    /// Returns false once a thread has failed, and events have been or will be lost.
    pub fn is_intact(&self) -> bool {
        self.state.lock().closed != Some(false)
    }
}

/// A channel that is signalled when a report's events are durable, and dropped if they never will be.
pub(crate) type Waiter = oneshot::Sender<()>;
