//! Time and randomness, which `core` leaves to its callers.

use std::time::Instant;

use tapstone_core::{Moment, Tag};

/// A run's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(&self) -> Moment {
        Moment { wall: jiff::Timestamp::now().into(), mono: self.0.elapsed().as_micros() as u64 }
    }
}

pub fn random_tag() -> Tag {
    Tag(getrandom::u64().expect("the operating system supplies random numbers"))
}
