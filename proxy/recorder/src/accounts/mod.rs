//! Tracks the watermark, the open exchanges and the gaps, on which "accounted for" rests. It has no I/O and no clock.
//!
//! The builder tells [`Accounts`] what leaves the queue and what is written, in order. Each watermark that it gets back
//! is true once the lines up to it are durable: every exchange begun earlier has a line, or lies in a declared gap.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use tapstone_core::{
    Micros, Moment,
    event::{Category, Gap, GapReason},
};

/// A loss counts as over once it has not grown for this many microseconds.
const LULL: u64 = 50_000;
/// A loss that goes on is declared in gaps of this many microseconds each.
const LONGEST_UNDECLARED: u64 = 1_000_000;

/// Exchanges are numbered in the order in which they enter the queue.
pub(crate) type Serial = u64;

/// Why traffic was lost. A gap with several reasons is given the one that comes last here.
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
    /// Exchanges of which only a part was recorded.
    pub cut: u64,
}

pub(crate) struct Accounts {
    /// Every exchange begun before this time has left the queue, or belongs to a loss that has been reported.
    seen_until: Micros,
    open: HashMap<Serial, Open>,
    /// The open exchanges that have no line yet, oldest first.
    unwritten: BTreeSet<(Micros, Serial)>,
    undeclared: Option<Undeclared>,
}

struct Open {
    began: Micros,
    has_line: bool,
    has_lost_bytes: bool,
}

/// Losses that await their gap, with the monotonic times at which they were first known and last grew.
struct Undeclared {
    losses: Losses,
    first_known: u64,
    last_grown: u64,
}

impl Reason {
    fn of_gap(self) -> GapReason {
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

/// Losses that are yet to be declared as one gap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Losses {
    sum: Loss,
    /// Bytes passed that may hold any number of exchanges.
    is_uncounted: bool,
}

impl Losses {
    pub fn of(loss: Loss) -> Self {
        Self { sum: loss, is_uncounted: loss.reason == Reason::Unfollowed }
    }

    pub fn add(&mut self, more: Self) {
        self.sum.from = self.sum.from.min(more.sum.from);
        self.sum.reason = self.sum.reason.max(more.sum.reason);
        self.sum.missed += more.sum.missed;
        self.sum.cut += more.sum.cut;
        self.is_uncounted |= more.is_uncounted;
    }
}

impl Accounts {
    pub fn new(started: Micros) -> Self {
        Self { seen_until: started, open: HashMap::new(), unwritten: BTreeSet::new(), undeclared: None }
    }

    /// Notes that a report made at `at` has left the queue. Any earlier loss must have been reported already.
    pub fn saw(&mut self, at: Micros) {
        self.seen_until = at;
    }

    pub fn began(&mut self, serial: Serial, at: Micros) {
        self.open.insert(serial, Open { began: at, has_line: false, has_lost_bytes: false });
        self.unwritten.insert((at, serial));
    }

    pub fn lost(&mut self, losses: Losses, now: Moment) {
        match &mut self.undeclared {
            Some(undeclared) => {
                undeclared.losses.add(losses);
                undeclared.last_grown = now.mono;
            }
            None => self.undeclared = Some(Undeclared { losses, first_known: now.mono, last_grown: now.mono }),
        }
    }

    /// Notes that queued bytes could not be spooled. Returns whether this is the exchange's first such loss.
    pub fn lost_to_disk(&mut self, serial: Serial, now: Moment) -> bool {
        let (from, is_first) = match self.open.get_mut(&serial) {
            Some(open) => (open.began, !std::mem::replace(&mut open.has_lost_bytes, true)),
            None => (self.seen_until, true),
        };
        self.lost(Losses::of(Loss { from, reason: Reason::DiskFailing, missed: 0, cut: is_first.into() }), now);
        is_first
    }

    /// Returns whether the exchange has lost bytes, in which case nobody may be told that it is durable.
    pub fn has_lost_bytes(&self, serial: Serial) -> bool {
        self.open.get(&serial).is_some_and(|open| open.has_lost_bytes)
    }

    /// Notes that the exchange has one more line, and returns the watermark for that line.
    pub fn wrote(&mut self, serial: Serial, is_last: bool) -> Micros {
        if let Some(open) = self.open.get_mut(&serial)
            && !std::mem::replace(&mut open.has_line, true)
        {
            self.unwritten.remove(&(open.began, serial));
        }
        if is_last {
            self.open.remove(&serial);
        }
        self.watermark()
    }

    /// Returns the monotonic time at which the next gap should be declared.
    pub fn gap_due(&self) -> Option<u64> {
        let Undeclared { losses, first_known, last_grown } = self.undeclared.as_ref()?;
        let at_the_latest = first_known + LONGEST_UNDECLARED;
        // A connection that cannot be followed may trickle for hours, and must not give a gap for each read.
        let may_trickle = losses.sum.reason == Reason::Unfollowed;
        Some(if may_trickle { at_the_latest } else { at_the_latest.min(last_grown + LULL) })
    }

    /// Returns the gap for all that was lost so far, and the watermark for its line, which must be written next.
    pub fn declare(&mut self, now: Micros) -> Option<(Gap, Micros)> {
        let Losses { sum, is_uncounted } = self.undeclared.take()?.losses;
        let gap = Gap {
            reason: Some(sum.reason.of_gap()),
            from: Some(sum.from),
            until: Some(now),
            exchanges: Some(sum.missed).filter(|_| !is_uncounted),
            cut_short: Some(sum.cut),
            ..Default::default()
        };
        Some((gap, self.watermark()))
    }

    /// Returns whether no exchange is open and no loss is undeclared, so that the run can stop cleanly.
    pub fn is_settled(&self) -> bool {
        self.open.is_empty() && self.undeclared.is_none()
    }

    fn watermark(&self) -> Micros {
        let oldest_unwritten = self.unwritten.first().map(|(began, _)| *began);
        let oldest_lost = self.undeclared.as_ref().map(|undeclared| undeclared.losses.sum.from);
        [oldest_unwritten, oldest_lost].into_iter().flatten().fold(self.seen_until, Micros::min)
    }
}
