//! The one rule of what is erased: an artifact is erased if the last thing that the chain says of it is an erasure.
//!
//! So an erasure excuses only the references before it, and bytes that are recorded again afterwards must be there.

use crate::{Artifact, Id, Record, Retention, event::Erasure};

/// What one record says has become of one artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its bytes are in the ledger from this record on.
    Kept(Artifact),
    /// Its bytes are to be gone from this record on.
    Erased(Id),
}

/// The fates come in order, so that the last for each artifact stands. A digest-only reference says nothing of the bytes.
pub fn fates(record: &Record) -> impl Iterator<Item = Fate> {
    let erased: &[Id] = if record.is_a::<Erasure>() { &record.event.inputs } else { &[] };
    let kept = record.artifacts.iter().filter(|artifact| artifact.retention == Retention::Content);
    erased.iter().copied().map(Fate::Erased).chain(kept.copied().map(Fate::Kept))
}
