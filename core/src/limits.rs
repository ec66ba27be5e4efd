//! The switch for the limits that bound memory when evidence is read.
//!
//! Bundles and provtrail lines that were written with format 1 can exceed the limits, and those must still open.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static ARE_LIFTED: AtomicBool = AtomicBool::new(false);

/// The advice appended to an error that [`lift`] would have prevented.
pub const HOW_TO_LIFT: &str = "if you trust it and have the memory, set TAPSTONE_UNLIMITED=1";

/// Lets this process read bundles, packages and provtrail lines as large as format 1 allowed.
pub fn lift() {
    ARE_LIFTED.store(true, Relaxed);
}

pub fn are_lifted() -> bool {
    ARE_LIFTED.load(Relaxed)
}
