//! Lists all content in the ledger's files, whether or not a record names it.

use std::collections::{BTreeMap, HashSet};

use tapstone_core::Id;

use crate::{
    Snapshot,
    error::Error,
    file_reader::FileReader,
    locks::NoRemovalLock,
    pack::{MemberKind, PackMember},
};

/// An artifact, or a chunk that no recipe lists.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub len: u64,
    /// Only runs that are still recording hold this content, so its record may be yet to come.
    pub is_of_live_run: bool,
}

#[derive(Default)]
struct Inventory {
    artifacts: BTreeMap<Id, Holding>,
    chunks: BTreeMap<Id, Holding>,
    listed_chunks: HashSet<Id>,
}

impl Inventory {
    fn add_pack(&mut self, reader: &mut FileReader, is_of_live_run: bool) -> Result<(), Error> {
        reader.each_member(0, |reader, member| self.add(reader, member, is_of_live_run)).map(drop)
    }

    fn add(&mut self, reader: &mut FileReader, member: PackMember, is_of_live_run: bool) -> Result<(), Error> {
        let (holdings, len) = match member.header.kind {
            MemberKind::Block | MemberKind::Artifact => (&mut self.artifacts, member.header.size),
            MemberKind::Chunk => (&mut self.chunks, member.header.size),
            MemberKind::Recipe => {
                let recipe = match reader.recipe(member) {
                    Err(Error::Altered(_)) => Default::default(),
                    recipe => recipe?,
                };
                self.listed_chunks.extend(recipe.chunks);
                (&mut self.artifacts, recipe.len)
            }
            MemberKind::Merged => return Ok(()),
        };
        holdings.entry(member.header.id).or_insert(Holding { len, is_of_live_run }).is_of_live_run &= is_of_live_run;
        Ok(())
    }
}

impl Snapshot {
    /// Lists all stored content, including that of superseded sealed packs, where an interrupted erasure can leave
    /// bytes.
    pub fn holdings(&mut self) -> Result<BTreeMap<Id, Holding>, Error> {
        // Packs may have been gathered since `self` was taken, so take a new snapshot under a lock that prevents that.
        let _stay = NoRemovalLock::take(self.ledger())?;
        let mut now = Self::take(self.ledger())?;
        let mut inventory = Inventory::default();
        for (id, len) in now.objects()? {
            inventory.artifacts.insert(id, Holding { len, is_of_live_run: false });
        }
        for mut reader in now.superseded_packs()? {
            inventory.add_pack(&mut reader, false)?;
        }
        for pack in now.packs() {
            let is_live = now.unsettled_runs().contains(&(pack.run, true));
            inventory.add_pack(now.pack(pack)?, is_live)?;
        }
        let Inventory { artifacts, mut chunks, listed_chunks } = inventory;
        chunks.retain(|id, _| !listed_chunks.contains(id));
        chunks.extend(artifacts);
        Ok(chunks)
    }
}
