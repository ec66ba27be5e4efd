//! Lists all content in the ledger's files, whether or not a record names it.

use std::collections::{BTreeMap, HashSet};

use tapstone_core::Id;

use crate::{
    Snapshot,
    error::Error,
    file_reader::FileReader,
    locks::NoRemovalLock,
    pack::{MemberKind, Placed},
};

/// An artifact, or a chunk that no recipe lists.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub len: u64,
    /// Only runs that are still recording hold this content, so its record may be yet to come.
    pub is_of_live_run: bool,
}

#[derive(Default)]
struct Census {
    artifacts: BTreeMap<Id, Holding>,
    chunks: BTreeMap<Id, Holding>,
    listed_chunks: HashSet<Id>,
}

impl Census {
    fn add_pack(&mut self, source: &mut FileReader, is_of_live_run: bool) -> Result<(), Error> {
        source.each_member(0, |source, member| self.add(source, member, is_of_live_run)).map(drop)
    }

    fn add(&mut self, source: &mut FileReader, member: Placed, is_of_live_run: bool) -> Result<(), Error> {
        let (holdings, len) = match member.header.kind {
            MemberKind::Artifact => (&mut self.artifacts, member.header.size),
            MemberKind::Chunk => (&mut self.chunks, member.header.size),
            MemberKind::Recipe => {
                let recipe = source.recipe(member)?;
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
        let mut census = Census::default();
        for (id, len) in now.objects()? {
            census.artifacts.insert(id, Holding { len, is_of_live_run: false });
        }
        for mut source in now.superseded_packs()? {
            census.add_pack(&mut source, false)?;
        }
        for pack in now.packs() {
            let is_live = now.unsettled_runs().contains(&(pack.run, true));
            census.add_pack(now.pack(pack)?, is_live)?;
        }
        let Census { artifacts, mut chunks, listed_chunks } = census;
        chunks.retain(|id, _| !listed_chunks.contains(id));
        chunks.extend(artifacts);
        Ok(chunks)
    }
}
