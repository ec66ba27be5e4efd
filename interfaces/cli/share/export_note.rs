//! Notes in the ledger that something was exported.

use std::path::Path;

use tapstone_supervisor::console;

pub(super) fn note_in_ledger(ledger: &Path, format: &'static str, out: &Path) {
    if let Err(error) = tapstone_export::note(ledger, format, out) {
        console::warn(format!("the export could not be noted in the ledger: {error}"));
    }
}
