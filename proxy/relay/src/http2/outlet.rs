//! Which of the bytes that have arrived in one direction may leave.
//!
//! A body can reach its declared length some frames before its stream ends, and trailers may come between. Its last
//! bytes, and so all behind them, then wait for that end, since the message cannot be made durable without it.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::watch::frames::StreamId;

/// Past either of these, the message is taken to end at its declared length.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
const MOST_HELD: u64 = 1 << 20;

/// Positions count from the start of the connection.
#[derive(Default)]
pub(super) struct Outlet {
    passed: u64,
    seen: u64,
    /// Oldest first.
    holds: VecDeque<Hold>,
    is_within_frame: bool,
}

struct Hold {
    stream: StreamId,
    from: u64,
    due: Instant,
}

impl Outlet {
    /// How much of the inbox has been read and reported.
    pub fn seen(&self) -> usize {
        (self.seen - self.passed) as usize
    }

    pub fn saw(&mut self, count: usize) {
        self.seen += count as u64;
    }

    /// Holds back whatever is seen next, until this stream's message ends.
    pub fn hold(&mut self, stream: StreamId) {
        if self.holds.iter().all(|hold| hold.stream != stream) {
            self.holds.push_back(Hold { stream, from: self.seen, due: Instant::now() + LONGEST_HOLD });
        }
    }

    pub fn release(&mut self, stream: StreamId) {
        self.holds.retain(|hold| hold.stream != stream);
    }

    pub fn due(&self) -> Option<Instant> {
        self.holds.front().map(|hold| hold.due)
    }

    /// Whether the oldest hold can wait no longer. `is_last` says that no more will be seen.
    pub fn must_let_go(&self, is_last: bool) -> bool {
        self.holds.front().is_some_and(|hold| is_last || self.seen - hold.from > MOST_HELD)
    }

    pub fn let_go(&mut self) -> Option<StreamId> {
        self.holds.pop_front().map(|hold| hold.stream)
    }

    /// How many bytes the caller is now to pass. `is_between_frames` is about the end of what was seen.
    pub fn take_passable(&mut self, is_between_frames: bool) -> usize {
        let until = self.holds.front().map_or(self.seen, |hold| hold.from);
        let count = until - std::mem::replace(&mut self.passed, until);
        if count > 0 {
            self.is_within_frame = until < self.seen || !is_between_frames;
        }
        count as usize
    }

    pub fn has_passed_any(&self) -> bool {
        self.passed > 0
    }

    /// Whether the receiver may be waiting for the rest of a frame.
    pub fn is_within_frame(&self) -> bool {
        self.is_within_frame
    }
}
