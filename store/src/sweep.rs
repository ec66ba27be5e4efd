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
    /// These are the packs as they were listed when the erasure was declared. Later ones are not touched.
    pub packs: BTreeMap<PackName, Files>,
    /// The runs that were recording then. Each starts a new pack, and stores again whatever it still needs.
    pub live: HashSet<Tag>,
    pub gone: HashSet<Id>,
}

/// What one pack holds that matters here.
#[derive(Default)]
struct Survey {
    chunks: Vec<Id>,
    loses_artifact: bool,
    loses_recipe: bool,
}

impl Sweep<'_> {
    /// The caller must hold the locks for removing and for sealing.
    pub fn run(&self) -> Result<(), Error> {
        let mut needed = HashSet::new();
        let mut surveys = Vec::new();
        for (name, forms) in &self.packs {
            surveys.push((*name, forms, self.survey(*name, forms, &mut needed)?));
        }
        // Recipes go last. While one is left, the erasure shows as unfinished.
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

    /// Whether its run may still be writing to it.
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

    /// The new pack is published plain, and so counts at once over a sealed one. It is then sealed as any other.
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
