//! The switch for the limits that bound memory when evidence is read.
//!
//! Release 1 could write bundles and provtrail lines that are past them, and those must still open.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static ARE_LIFTED: AtomicBool = AtomicBool::new(false);

/// What follows a refusal that [`lift`] would have prevented.
pub const HOW_TO_LIFT: &str = "if you trust it and have the memory, set TAPSTONE_UNLIMITED=1";

/// From now on this process reads bundles, packages and provtrail lines as large as release 1 did.
pub fn lift() {
    ARE_LIFTED.store(true, Relaxed);
}

pub fn are_lifted() -> bool {
    ARE_LIFTED.load(Relaxed)
}
