//! Keeps the index's list of pack members in step with the packs, which grow, are sealed, and are replaced.

use tapstone_store::{PackMembers, PackName};

use super::{Progress, Reader, SHARE, Workers};
use crate::Error;

/// How many packs are read in one step of a transaction.
const PACKS_AT_ONCE: usize = 4;

impl Reader {
    /// Drops the packs that are gone or have another file now, and notes which packs are to be read.
    pub(super) fn compare_packs(&mut self) -> Result<(), Error> {
        self.snapshot.refresh_packs()?;
        let mut known = self.index.packs()?;
        self.unlocated.clear();
        for pack in self.snapshot.packs() {
            match known.remove(&pack) {
                Some(same) if same.version == self.snapshot.version_of(pack) => {
                    self.unlocated.extend(same.goes_on_at.map(|offset| (pack, offset)));
                }
                outdated => {
                    outdated.iter().try_for_each(|old| self.index.drop_pack(old))?;
                    self.unlocated.push((pack, 0));
                }
            }
        }
        if self.scope.is_partial() {
            let snapshot = &self.snapshot;
            self.unlocated.sort_by_cached_key(|(pack, _)| (snapshot.modified(*pack), pack.number));
        }
        known.values().try_for_each(|gone| self.index.drop_pack(gone))
    }

    /// Lists the members of the next few packs, and returns whether there were any.
    pub(super) fn locate_some(&mut self, workers: &mut Workers<()>) -> Result<bool, Error> {
        let count = if self.scope.is_partial() { 1 } else { PACKS_AT_ONCE };
        let packs = self.unlocated.split_off(self.unlocated.len().saturating_sub(count));
        let has_any = !packs.is_empty();
        // What cannot be read of a damaged pack is reported when somebody asks for it.
        let read = |reader: &mut Self, (): &mut (), (pack, from): (PackName, u64)| {
            let version = reader.snapshot.version_of(pack);
            let found = reader.snapshot.members_and_chunks(pack, from).ok();
            found.filter(|found| from == 0 || found.goes_on_at != Some(from)).map(|found| (pack, version, found))
        };
        let apply = |reader: &mut Self, found: Option<(PackName, String, PackMembers)>| {
            let Some((pack, version, found)) = found else { return Ok(()) };
            let total = reader.snapshot.packs().len() as u64;
            let done = total.saturating_sub(reader.unlocated.len() as u64);
            (reader.progress)(Some(Progress { stage: "locating content", done, total }));
            reader.index.put_members(pack, &version, &found)
        };
        let weighed = packs.into_iter().map(|(pack, from)| ((pack, from), if from == 0 { SHARE } else { 0 }));
        workers.run(self, weighed, read, apply).map(|()| has_any)
    }
}
