//! Decides which bytes of one HTTP/2 direction may be passed on, and which are held back.
//!
//! A body can reach its declared length some frames before its stream ends, and trailers may come between. Its last
//! bytes, and so all behind them, then wait for that end, since the message cannot be made durable without it.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::watch::frames::StreamId;

/// When a hold exceeds this time or `MAX_HELD_BYTES`, the message is taken to end at its declared length.
const MAX_HOLD_TIME: Duration = Duration::from_secs(1);
const MAX_HELD_BYTES: u64 = 1 << 20;

/// The progress of one direction. Positions count bytes from the start of the connection.
#[derive(Default)]
pub(super) struct Holdback {
    passed: u64,
    seen: u64,
    /// The active holds, oldest first.
    holds: VecDeque<Hold>,
    is_within_frame: bool,
}

struct Hold {
    stream: StreamId,
    from: u64,
    due: Instant,
}

impl Holdback {
    /// Returns how many bytes of the inbox have been read and reported.
    pub fn seen(&self) -> usize {
        (self.seen - self.passed) as usize
    }

    pub fn saw(&mut self, count: usize) {
        self.seen += count as u64;
    }

    /// Holds back whatever is seen next, until this stream's message ends.
    pub fn hold(&mut self, stream: StreamId) {
        if self.holds.iter().all(|hold| hold.stream != stream) {
            self.holds.push_back(Hold { stream, from: self.seen, due: Instant::now() + MAX_HOLD_TIME });
        }
    }

    pub fn release(&mut self, stream: StreamId) {
        self.holds.retain(|hold| hold.stream != stream);
    }

    pub fn due(&self) -> Option<Instant> {
        self.holds.front().map(|hold| hold.due)
    }

    /// Returns whether the oldest hold must be released. `is_last` means that no more input will be seen.
    pub fn must_release_oldest(&self, is_last: bool) -> bool {
        self.holds.front().is_some_and(|hold| is_last || self.seen - hold.from > MAX_HELD_BYTES)
    }

    pub fn release_oldest(&mut self) -> Option<StreamId> {
        self.holds.pop_front().map(|hold| hold.stream)
    }

    /// Returns how many bytes the caller must pass on. `is_between_frames` says whether the seen bytes end a frame.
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

    /// Returns whether the receiver may be waiting for the rest of a frame.
    pub fn is_within_frame(&self) -> bool {
        self.is_within_frame
    }
}
