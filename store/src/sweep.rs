//! Rewriting packs without some artifacts, and without the chunks that no remaining artifact needs.

use std::collections::{BTreeMap, HashSet};

use tapstone_core::{Id, Tag};

use crate::{
    Ledger, PackName,
    disk::{self, Appending, DiskFile},
    error::Error,
    file_reader::FileReader,
    ledger::Files,
    locks::CommitLock,
    pack::{Header, MemberKind, TRAILER},
    sealer::Sealer,
};

pub(crate) struct Sweep<'a> {
    pub ledger: &'a Ledger,
    /// The packs that existed when the erasure was declared. Later packs are not touched.
    pub packs: BTreeMap<PackName, Files>,
    /// The runs that were recording at the declaration. Each starts a new pack, and stores again what it still needs.
    pub live: HashSet<Tag>,
    pub gone: HashSet<Id>,
}

/// The chunks in one pack, and whether the pack holds anything that is being erased.
#[derive(Default)]
struct Survey {
    chunks: Vec<Id>,
    loses_artifact: bool,
    loses_recipe: bool,
}

impl Sweep<'_> {
    /// Rewrites each pack that loses something. The caller must hold the locks for removing and for sealing.
    pub fn run(&self) -> Result<(), Error> {
        let mut needed = HashSet::new();
        let mut surveys = Vec::new();
        for (name, forms) in &self.packs {
            surveys.push((*name, forms, self.survey(*name, forms, &mut needed)?));
        }
        // Packs that lose a recipe are rewritten last, because a remaining recipe is what shows an unfinished erasure.
        surveys.sort_by_key(|(_, _, survey)| survey.loses_recipe);
        for (name, forms, survey) in surveys {
            if survey.loses_artifact || survey.loses_recipe || !survey.chunks.iter().all(|id| needed.contains(id)) {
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

    fn survey(&self, name: PackName, forms: &Files, needed: &mut HashSet<Id>) -> Result<Survey, Error> {
        let mut survey = Survey::default();
        let mut source = FileReader::open_path(forms.path(self.ledger, name))?;
        let end = source.each_member(0, |source, member| {
            let Header { kind, id, .. } = member.header;
            match (kind, self.gone.contains(&id)) {
                (MemberKind::Chunk, _) => survey.chunks.push(id),
                (MemberKind::Artifact, true) => survey.loses_artifact = true,
                (MemberKind::Recipe, true) => survey.loses_recipe = true,
                (MemberKind::Recipe, false) => needed.extend(source.recipe(member)?.chunks),
                (MemberKind::Artifact | MemberKind::Merged, _) => {}
            }
            Ok(())
        })?;
        if !self.may_be_open(name) {
            source.require_end_at(end)?;
        }
        Ok(survey)
    }

    /// Replaces a pack with a plain copy, which at once supersedes any sealed form. A pack that was sealed is sealed
    /// again.
    fn rewrite(&self, name: PackName, forms: &Files, needed: &HashSet<Id>) -> Result<(), Error> {
        let mut out = Appending::to(self.ledger.staging_file("erasing")?);
        FileReader::open_path(forms.path(self.ledger, name))?.each_member(0, |source, member| {
            let stays = match member.header.kind {
                MemberKind::Chunk => needed.contains(&member.header.id),
                MemberKind::Artifact | MemberKind::Recipe => !self.gone.contains(&member.header.id),
                MemberKind::Merged => true,
            };
            if stays { out.copy(source.part(member.offset, member.header.footprint())) } else { Ok(()) }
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
        Sealer::new(self.ledger, &|| true).seal_pack(name, &Files { plain: true, sealed: Vec::new() })
    }
}
