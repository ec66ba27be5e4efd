//! What follows an export: a note in the ledger, and a word about the instructions for its receiver.

use std::path::Path;

use tapstone_supervisor::console;

pub(super) fn note_in_ledger(ledger: &Path, format: &'static str, out: &Path) {
    if let Err(error) = tapstone_export::note(ledger, format, out) {
        console::warn(format!("the export could not be noted in the ledger: {error}"));
    }
}

pub(super) fn mention_instructions(out: &Path) {
    console::note(format!(
        "send {} along, which says how to check it",
        tapstone_export::instructions_for(out).display()
    ));
}
