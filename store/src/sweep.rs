//! Rewriting packs without some artifacts, and without the chunks that no remaining artifact needs.

use std::collections::{BTreeMap, HashSet};

use tapstone_core::{Id, Tag};

use crate::{
    Ledger, PackName,
    disk::{self, BufferedAppender, DiskFile},
    error::Error,
    file_reader::FileReader,
    ledger::FileForms,
    locks::CommitLock,
    pack::{Header, MemberKind, TRAILER},
    sealer::Sealer,
};

pub(crate) struct Sweep<'a> {
    pub ledger: &'a Ledger,
    /// The packs that existed when the erasure was declared. Later packs are not touched.
    pub packs: BTreeMap<PackName, FileForms>,
    /// The runs that were recording at the declaration. Each starts a new pack, and stores again what it still needs.
    pub live: HashSet<Tag>,
    pub gone: HashSet<Id>,
    /// Those of `gone` that no erasure's record names.
    pub unnamed: HashSet<Id>,
}

/// The chunks in one pack, and whether the pack holds anything that is being erased.
#[derive(Default)]
struct PackSummary {
    chunks: Vec<Id>,
    loses_artifact: bool,
    loses_recipe: bool,
    loses_named: bool,
}

impl Sweep<'_> {
    /// Rewrites each pack that loses something. The caller must hold the locks for removing and for sealing.
    pub fn run(&self) -> Result<(), Error> {
        let mut needed = HashSet::new();
        let mut summaries = Vec::new();
        for (name, forms) in &self.packs {
            summaries.push((*name, forms, self.summarize(*name, forms, &mut needed)?));
        }
        // What the record names goes last, because while that remains it shows that the erasure is unfinished.
        summaries.sort_by_key(|(_, _, summary)| (summary.loses_named, summary.loses_recipe));
        for (name, forms, summary) in summaries {
            if summary.loses_artifact || summary.loses_recipe || !summary.chunks.iter().all(|id| needed.contains(id)) {
                self.rewrite(name, forms, &needed)?;
            } else if forms.plain {
                forms.sealed.iter().try_for_each(|stale| disk::remove(stale))?;
            }
        }
        Ok(())
    }

    /// Returns whether the pack's run may still be writing to it.
    fn may_be_open(&self, name: PackName) -> bool {
        let next = self.packs.range(name..).nth(1);
        self.live.contains(&name.run) && next.is_none_or(|(next, _)| next.run != name.run)
    }

    fn summarize(&self, name: PackName, forms: &FileForms, needed: &mut HashSet<Id>) -> Result<PackSummary, Error> {
        let mut summary = PackSummary::default();
        let mut reader = FileReader::open_path(forms.path(self.ledger, name))?;
        let end = reader.each_member(0, |reader, member| {
            let Header { kind, id, .. } = member.header;
            summary.loses_named |= self.gone.contains(&id) && !self.unnamed.contains(&id);
            match (kind, self.gone.contains(&id)) {
                (MemberKind::Chunk, _) => summary.chunks.push(id),
                (MemberKind::Block | MemberKind::Artifact, true) => summary.loses_artifact = true,
                (MemberKind::Recipe, true) => summary.loses_recipe = true,
                (MemberKind::Recipe, false) => needed.extend(reader.recipe(member)?.chunks),
                (MemberKind::Block | MemberKind::Artifact | MemberKind::Merged, _) => {}
            }
            Ok(())
        })?;
        if !self.may_be_open(name) {
            reader.require_end_at(end)?;
        }
        Ok(summary)
    }

    /// Replaces a pack with a plain copy, which at once supersedes any sealed form. A pack that was sealed is sealed
    /// again.
    fn rewrite(&self, name: PackName, forms: &FileForms, needed: &HashSet<Id>) -> Result<(), Error> {
        let mut out = BufferedAppender::to(self.ledger.staging_file("erasing")?);
        FileReader::open_path(forms.path(self.ledger, name))?.each_member(0, |reader, member| {
            let stays = match member.header.kind {
                MemberKind::Chunk => needed.contains(&member.header.id),
                MemberKind::Block | MemberKind::Artifact | MemberKind::Recipe => !self.gone.contains(&member.header.id),
                MemberKind::Merged => true,
            };
            if stays { out.copy(reader.part(member.offset, member.header.footprint())) } else { Ok(()) }
        })?;
        out.write_with(|buffer| buffer.extend(TRAILER))?;
        let plain = self.ledger.plain(name);
        let replaced = (forms.plain && self.may_be_open(name)).then(|| DiskFile::open(plain.clone())).transpose()?;
        out.finish()?.publish(&plain)?;
        // An idle writer would keep the old file, and so its bytes, on the disk.
        replaced.map_or(Ok(()), |old| old.cut(0))?;
        for stale in &forms.sealed {
            CommitLock::take(self.ledger).and_then(|_lock| disk::unlink(stale))?;
        }
        disk::sync_parent(&plain)?;
        if forms.plain {
            return Ok(());
        }
        Sealer::new(self.ledger, &|| true).seal_pack(name, &FileForms { plain: true, sealed: Vec::new() })
    }
}
