//! Erases content that was evicted. The ledger no longer has it, so the erasure's record is all that is needed: the next
//! push then removes it from the store.

use std::collections::HashSet;

use tapstone_core::{Artifact, Micros, Retention};

use super::Plan;
use crate::{Error, read::Reader};

/// Returns the evicted entries that were last used before `time`.
pub(super) fn before(reader: &Reader, time: Micros) -> Result<Vec<u64>, Error> {
    let sql = "SELECT seq FROM evicted CROSS JOIN entry USING (seq) WHERE latest < ?";
    Ok(reader.index.numbers(sql, [time.0])?.into_iter().map(|seq| seq as u64).collect())
}

/// Adds to `plan` what was evicted of the entries at `seqs`.
pub(super) fn add_to(plan: &mut Plan, reader: &mut Reader, seqs: &[u64]) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for &seq in seqs {
        if reader.index.number("SELECT seq FROM evicted WHERE seq = ?", [seq as i64])?.is_none() {
            continue;
        }
        let row = reader.index.row_at(seq)?;
        for at in reader.lines_of_row(&row)? {
            let line = reader.bare_line(at)?;
            let named = line.records.iter().flat_map(|record| record.artifacts.iter().filter_map(|it| it.known()));
            for Artifact { id, len, .. } in line.block.into_iter().chain(named) {
                if reader.is_evicted(id)? && reader.erasure_of(id)?.is_some() && seen.insert(id) {
                    let erasure = &mut plan.erasure;
                    erasure.uses.extend(line.last().exchange().map(|it| (it, erasure.artifacts.len() as u32)));
                    erasure.artifacts.push(Artifact::new(id, len, Retention::Content));
                }
            }
        }
    }
    Ok(())
}
