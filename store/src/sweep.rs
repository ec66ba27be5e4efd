//! Rewriting packs without some artifacts, and without the chunks that no remaining artifact needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tapstone_core::Id;

use crate::{
    Erasure, Ledger, PackName,
    disk::{self, DiskFile},
    error::Error,
    file_reader::FileReader,
    ledger::FileForms,
    locks::CommitLock,
    new_pack::NewPack,
    pack::{Header, MemberKind, TRAILER},
};

pub(crate) struct Sweep<'a> {
    pub ledger: &'a Ledger,
    /// The packs that may have held something when the erasure was declared. Later packs are not touched.
    pub packs: BTreeMap<PackName, FileForms>,
    /// The last pack of each run that was recording then. The run starts a new pack, and stores again what it needs.
    pub may_be_open: HashSet<PackName>,
    pub gone: HashSet<Id>,
    pub erasure: &'a Erasure,
}

/// The chunks in one pack, and whether the pack holds anything that is being erased.
#[derive(Default)]
struct PackSummary {
    chunks: Vec<Id>,
    loses_artifact: bool,
    loses_recipe: bool,
    loses_named: bool,
    is_damaged: bool,
}

impl Sweep<'_> {
    /// Rewrites each pack that loses something, and returns how many of those were damaged. The caller must hold the locks
    /// for removing and for sealing.
    pub fn run(&self) -> Result<usize, Error> {
        let mut needed = HashSet::new();
        let mut summaries = Vec::new();
        for (name, forms) in &self.packs {
            summaries.push((*name, forms, self.summarize(*name, forms, &mut needed)?));
        }
        // What the record names goes last, because while that remains it shows that the erasure is unfinished.
        summaries.sort_by_key(|(_, _, summary)| (summary.loses_named, summary.loses_recipe));
        let mut damaged = 0;
        for (name, forms, summary) in summaries {
            let loses_chunk = !summary.chunks.iter().all(|id| self.keeps_chunk(id, &needed));
            let loses_damage = summary.is_damaged && self.erasure.takes_damage;
            if summary.loses_artifact || summary.loses_recipe || loses_chunk || loses_damage {
                self.rewrite(name, forms, &needed, summary.is_damaged)?;
                damaged += usize::from(summary.is_damaged);
            } else if forms.plain {
                forms.sealed.iter().try_for_each(|stale| disk::remove(stale))?;
            }
        }
        Ok(damaged)
    }

    fn keeps_chunk(&self, id: &Id, needed: &HashSet<Id>) -> bool {
        self.erasure.keeps_chunks || needed.contains(id)
    }

    fn summarize(&self, name: PackName, forms: &FileForms, needed: &mut HashSet<Id>) -> Result<PackSummary, Error> {
        let mut summary = PackSummary::default();
        let mut reader = FileReader::open_path(forms.path(self.ledger, name))?;
        let end = reader.each_member(0, |reader, member| {
            let Header { kind, id, .. } = member.header;
            summary.loses_named |= self.gone.contains(&id) && !self.erasure.unnamed.contains(&id);
            match (kind, self.gone.contains(&id)) {
                (MemberKind::Chunk, _) => summary.chunks.push(id),
                (MemberKind::Block | MemberKind::Artifact, true) => summary.loses_artifact = true,
                (MemberKind::Recipe, true) => summary.loses_recipe = true,
                (MemberKind::Recipe, false) => match reader.recipe(member) {
                    Err(Error::Altered(_)) => {}
                    recipe => needed.extend(recipe?.chunks),
                },
                (MemberKind::Block | MemberKind::Artifact | MemberKind::Merged, _) => {}
            }
            Ok(())
        })?;
        summary.is_damaged = reader.has_damage || !(self.may_be_open.contains(&name) || reader.ends_at(end)?);
        Ok(summary)
    }

    /// Moves what stays of a pack into a new sealed one, which takes no more room than the old one frees.
    fn rewrite(&self, name: PackName, forms: &FileForms, needed: &HashSet<Id>, is_damaged: bool) -> Result<(), Error> {
        let stays = |header: Header| match header.kind {
            MemberKind::Chunk => self.keeps_chunk(&header.id, needed),
            MemberKind::Block | MemberKind::Artifact | MemberKind::Recipe => !self.gone.contains(&header.id),
            MemberKind::Merged => true,
        };
        let is_open = forms.plain && self.may_be_open.contains(&name);
        let mut new = NewPack::start(self.ledger)?;
        new.add_from(&mut FileReader::open_path(forms.path(self.ledger, name))?, stays)?;
        // Nothing stands in for a damaged pack, so `verify` goes on reporting it, and a store keeps its sound copy.
        if is_damaged {
            new.disown();
        }
        new.publish(BTreeSet::from_iter((!is_open && !is_damaged).then_some(name)))?;
        // A crash from here on leaves some artifacts twice, and the erasure unfinished.
        if is_open {
            return self.empty_open_pack(name);
        }
        let lock = CommitLock::take(self.ledger)?;
        forms.paths(self.ledger, name).try_for_each(|path| disk::unlink(&path))?;
        drop(lock);
        disk::sync_folder(&self.ledger.root().join("packs"))
    }

    /// Puts an empty pack in the place of one that its run, or that run's recovery, still expects to find.
    fn empty_open_pack(&self, name: PackName) -> Result<(), Error> {
        let old = DiskFile::open(self.ledger.plain(name))?;
        let empty = self.ledger.staging_file("erasing")?;
        empty.write_at(&TRAILER, 0)?;
        empty.publish(&old.path)?;
        // An idle writer would keep the old file, and so its bytes, on the disk.
        old.cut(0)
    }
}
