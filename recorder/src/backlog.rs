//! Finished events waiting for the committer. Whoever adds to a full backlog waits.

use std::{collections::VecDeque, time::Instant};

use parking_lot::{Condvar, Mutex};
use tapstone_core::{Entry, Micros};
use tapstone_store::{Content, Item, MAX_COMMIT_LINES};

use crate::{Summary, collect::Contents, queue::Waiter};

const ENTRY_WEIGHT: usize = 1 << 10;
/// A spooled artifact takes no memory, but holds a file descriptor.
const SPOOL_WEIGHT: usize = 32 << 10;

pub(crate) struct Pending {
    pub item: Item,
    pub waiter: Option<Waiter>,
    pub summary: Option<Box<Summary>>,
    /// Bytes that it should hold could not be spooled.
    pub lost_bytes: bool,
}

pub(crate) struct Backlog {
    state: Mutex<State>,
    limit: usize,
    added: Condvar,
    taken: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Pending>,
    weight: usize,
    /// Set when nothing more will be added: whether everything that should have been added was.
    closed: Option<bool>,
    committer_asleep: bool,
}

impl Pending {
    /// The watermark is for the assembler to raise.
    pub fn new(entry: Entry, contents: Contents) -> Self {
        let item = Item { entry, contents: contents.kept, watermark: Micros(0) };
        Self { item, waiter: None, summary: None, lost_bytes: contents.lost }
    }

    /// For an event that turns out to have another after it.
    pub fn not_last(&mut self) {
        self.item.entry.set_ends(false);
        self.summary = None;
    }

    fn weight(&self) -> usize {
        let of =
            |(_, content): &(_, Content)| if let Content::Memory(bytes) = content { bytes.len() } else { SPOOL_WEIGHT };
        ENTRY_WEIGHT + self.item.contents.iter().map(of).sum::<usize>()
    }
}

impl Backlog {
    pub fn new(limit: usize) -> Self {
        Self { state: Mutex::default(), limit, added: Condvar::new(), taken: Condvar::new() }
    }

    fn is_pressing(&self, state: &State) -> bool {
        state.waiting.len() >= MAX_COMMIT_LINES || state.weight >= self.limit / 2 || state.closed.is_some()
    }

    pub fn add(&self, events: impl IntoIterator<Item = Pending>) {
        let mut state = self.state.lock();
        for event in events {
            while state.weight >= self.limit && state.closed.is_none() {
                self.added.notify_one();
                self.taken.wait(&mut state);
            }
            if state.closed.is_none() {
                state.weight += event.weight();
                state.waiting.push_back(event);
            }
        }
        if (state.committer_asleep && !state.waiting.is_empty()) || self.is_pressing(&state) {
            self.added.notify_one();
        }
    }

    /// The next commit's events, gathered until `not_before` unless the backlog is filling. Empty only when closed.
    pub fn take(&self, not_before: Instant) -> Vec<Pending> {
        let mut state = self.state.lock();
        if !self.is_pressing(&state) && Instant::now() < not_before {
            self.added.wait_until(&mut state, not_before);
        }
        while state.waiting.is_empty() && state.closed.is_none() {
            state.committer_asleep = true;
            self.added.wait(&mut state);
        }
        let count = state.waiting.len().min(MAX_COMMIT_LINES);
        let events: Vec<Pending> = state.waiting.drain(..count).collect();
        state.weight -= events.iter().map(Pending::weight).sum::<usize>();
        state.committer_asleep = false;
        self.taken.notify_all();
        events
    }

    pub fn close(&self, whole: bool) {
        self.state.lock().closed.get_or_insert(whole);
        self.added.notify_one();
        self.taken.notify_all();
    }

    pub fn is_whole(&self) -> bool {
        self.state.lock().closed != Some(false)
    }
}
