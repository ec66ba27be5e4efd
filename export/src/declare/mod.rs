//! Adding to a ledger what somebody declares: a note, a file, a source, or that evidence was handed on.

pub(crate) mod handling;
pub(crate) mod sources;
