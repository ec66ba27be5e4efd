//! Remembers the lines of heads that needed no masking. A client repeats nearly all of its lines in every request.

use std::{
    hash::BuildHasher,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::fast::FixedState;

const SLOTS: usize = 1024;
const MAX_LINE_BYTES: usize = 200;

/// A slot is filled once and for all, so threads need no lock. A line that finds its slot taken is simply judged again.
#[derive(Default)]
pub(super) struct HarmlessLines(OnceLock<Box<[Slot]>>);

#[derive(Default)]
struct Slot {
    line: OnceLock<Box<[u8]>>,
    /// The hash of the latest candidate. A line is kept at its second showing, or ids would soon fill every slot.
    candidate: AtomicU64,
}

impl std::fmt::Debug for HarmlessLines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HarmlessLines")
    }
}

impl HarmlessLines {
    fn slot(&self, line: &[u8]) -> (&Slot, u64) {
        let hash = FixedState::default().hash_one(line);
        let slots = self.0.get_or_init(|| (0..SLOTS).map(|_| Slot::default()).collect());
        (&slots[hash as usize % SLOTS], hash)
    }

    pub fn contains(&self, line: &[u8]) -> bool {
        line.len() <= MAX_LINE_BYTES && self.slot(line).0.line.get().is_some_and(|known| **known == *line)
    }

    pub fn add(&self, line: &[u8]) {
        let (slot, hash) = self.slot(line);
        if line.len() <= MAX_LINE_BYTES && slot.candidate.swap(hash, Relaxed) == hash {
            slot.line.get_or_init(|| line.into());
        }
    }
}
