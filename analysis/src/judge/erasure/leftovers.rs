//! Content that no record names. A crash leaves it, and so does an erasure that is interrupted. Finding it takes reading
//! the whole ledger, so that is done only when the chain shows that there may be some.

use tapstone_core::event::{Erasure, GapReason, Typed};

use crate::{Error, read::Reader, rows::Entry};

/// What the chain says of leftovers.
pub(super) struct Signs {
    /// A run has died since the last erasure.
    pub has_crash: bool,
    /// The last erasure names something that is still stored.
    pub has_unfinished_erasure: bool,
    /// Some records are lost, so content that seems to have none may be theirs.
    pub has_lost_records: bool,
}

impl Signs {
    pub fn of(reader: &mut Reader) -> Result<Self, Error> {
        let others = reader.other_rows()?;
        let last_erasure = reader.mark.last_erasure.unwrap_or(0);
        let is_crash = |entry: &Entry| matches!(entry, Entry::Gap(gap) if gap.reason == GapReason::RecorderDied);
        let has_crash = others.iter().any(|row| row.entry.seq() > last_erasure && is_crash(&row.entry));
        // A large erasure has several records in a row.
        let mut has_unfinished_erasure = false;
        for (row, seq) in
            others.iter().rev().skip_while(|row| row.entry.seq() > last_erasure).zip((1..=last_erasure).rev())
        {
            if !matches!(&row.entry, Entry::Event(event) if event.seq == seq && event.operation == Erasure::OPERATION) {
                break;
            }
            for artifact in reader.read_unpriced_row(row.clone())?.get::<Erasure>().into_iter().flat_map(|it| it.erased)
            {
                has_unfinished_erasure |= reader.is_stored(artifact.id)? && reader.erasure_of(artifact.id)?.is_some();
            }
        }
        let has_lost_records = reader.mark.first_damage.is_some() || !reader.has_accounted_end(&others)?;
        Ok(Self { has_crash, has_unfinished_erasure, has_lost_records })
    }
}
