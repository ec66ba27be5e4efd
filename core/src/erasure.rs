//! The rule that decides what is erased: an artifact is erased if the last record that mentions it is an erasure.
//!
//! An erasure therefore excuses only earlier references. Bytes that are recorded again afterwards must be present.

use crate::{Artifact, Id, Place, Record, Retention, event::Erasure};

/// What one record says has become of one artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The artifact's bytes are in the ledger from this record on.
    Kept(Artifact),
    /// The artifact's bytes should be absent from this record on.
    Erased(Id),
}

/// Returns the fates in order, so that the last one for each artifact applies. A digest-only reference gives none.
pub fn fates(record: &Record) -> impl Iterator<Item = Fate> {
    let erased = if record.is_a::<Erasure>() { &record.artifacts[..record.inputs] } else { &[] };
    let erased =
        erased.iter().filter(|artifact| artifact.place == Place::Own).map(|artifact| Fate::Erased(artifact.id));
    let kept = record.members().filter(|(_, artifact)| artifact.retention == Retention::Content);
    erased.chain(kept.map(|(_, artifact)| Fate::Kept(artifact)))
}
