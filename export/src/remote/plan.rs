//! Planning what a push must upload and delete, from the listings of the ledger and of its copy. A push is refused if
//! the copy has a file that the ledger cannot account for.

use std::collections::{BTreeMap, BTreeSet};

use tapstone_core::Id;
use tapstone_store::{Extent, Ledger, Listed, Listing, StoredFile};
use tapstone_verify::VerifiedLedger;

use super::{
    pieces::{self, PushedPiece},
    segments, stem,
};
use crate::{Error, error::refuse};

#[derive(Clone, Copy)]
pub(super) enum Upload<'a> {
    Whole(&'a StoredFile),
    Piece(&'a Listed, Extent),
    /// An open pack of format 1, which can only be sent again as it is.
    Plain(&'a Listed, Extent),
}

/// A segment of the copy, and the lines of the ledger that it has.
pub(super) struct PlannedSegment<'a> {
    pub file: &'a Listed,
    pub start: u64,
    pub end: u64,
    pub first_seq: u64,
    /// `None` if the copy already has the segment.
    pub upload: Option<Upload<'a>>,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub artifacts: Vec<Upload<'a>>,
    /// Every segment that the copy will have, oldest first.
    pub segments: Vec<PlannedSegment<'a>>,
    /// Packs that an erasure has rewritten. They are uploaded after the erasure's record.
    pub rewritten: Vec<Upload<'a>>,
    /// The names of the files that the uploads replace, in the order in which to delete them.
    pub outdated: Vec<String>,
    /// The files that are replaced too, and stay in the archive since an eviction has replaced them.
    pub archived: Vec<String>,
}

struct Planner<'a, 'b> {
    ledger: &'b Ledger,
    url: &'b str,
    remote: &'b BTreeMap<String, u64>,
    has_eviction: bool,
    pieces: BTreeMap<String, Vec<PushedPiece>>,
    /// The names in the store that have been accounted for.
    known: BTreeSet<String>,
    /// Pieces whose bytes differ from what the ledger has at the same offsets.
    differing: Vec<PushedPiece>,
    plan: Plan<'a>,
}

impl Upload<'_> {
    /// Returns the stem of the ledger file that is uploaded.
    pub fn stem(&self) -> &str {
        match self {
            Self::Whole(file) => stem(&file.name),
            Self::Piece(file, _) | Self::Plain(file, _) => &file.stem,
        }
    }
}

pub(super) fn first_seq(name: &str) -> u64 {
    stem(name.rsplit('/').next().unwrap_or(name)).parse().unwrap_or(0)
}

impl<'a> Plan<'a> {
    /// Plans a push of the files in `local` to the copy at `url`, whose files outside the archive are `remote`.
    /// `has_eviction` says whether content has been evicted since the last push.
    pub fn new(
        ledger: &Ledger,
        local: &'a Listing,
        url: &str,
        remote: &BTreeMap<String, u64>,
        has_eviction: bool,
    ) -> Result<Self, Error> {
        let pieces = pieces::by_source(remote);
        let mut planner = Planner {
            ledger,
            url,
            remote,
            has_eviction,
            pieces,
            known: BTreeSet::new(),
            differing: Vec::new(),
            plan: Plan::default(),
        };
        let lost = PushedPiece::noted_in(remote).filter(|piece| !remote.contains_key(&piece.name));
        planner.plan.outdated.extend(lost.map(|piece| piece.note()));

        for segment in &local.segments {
            planner.add_segment(segment)?;
        }
        if !planner.differing.is_empty() || segments(remote).any(|name| !planner.known.contains(name)) {
            return refuse(format!(
                "{url} holds a history that this ledger does not continue, so nothing was pushed. One of the two was \
                 cut short, restored or rewritten: to compare them, pull the store into a new folder"
            ));
        }
        for pack in &local.packs {
            planner.add_pack(pack)?;
        }
        for object in &local.objects {
            let upload = planner.upload_if_missing(object)?;
            planner.plan.artifacts.extend(upload);
        }
        planner.account_for_leftovers(local)?;
        Ok(planner.plan)
    }
}

impl<'a> Planner<'a, '_> {
    fn require_len(&mut self, name: &str, len: u64) -> Result<(), Error> {
        self.known.insert(name.into());
        if self.remote.get(name).is_some_and(|found| *found != len) {
            let url = self.url;
            return refuse(format!(
                "{url}/{name} was changed after it was pushed; delete it there to have it pushed again"
            ));
        }
        Ok(())
    }

    fn upload_if_missing(&mut self, file: &'a StoredFile) -> Result<Option<Upload<'a>>, Error> {
        self.require_len(&file.name, file.len)?;
        Ok((!self.remote.contains_key(&file.name)).then_some(Upload::Whole(file)))
    }

    fn retire(&mut self, pieces: impl IntoIterator<Item = PushedPiece>) {
        for piece in pieces {
            let note = piece.note();
            self.plan.outdated.extend([piece.name, note]);
        }
    }

    /// Returns the store's pieces of `file` that are contiguous from its start. Any others are marked for deletion.
    fn contiguous_pieces(&mut self, file: &Listed) -> Result<Vec<PushedPiece>, Error> {
        let mut all = self.pieces.remove(&file.stem).unwrap_or_default();
        for piece in &all {
            self.require_len(&piece.name, piece.len)?;
        }
        // If one piece covered the whole file, the sealed file is identical to that piece, so only its note is deleted.
        if let Some(at) = all.iter().position(|piece| file.sealed.as_ref().is_some_and(|it| it.name == piece.name)) {
            let note = all.remove(at).note();
            self.retire(all);
            self.plan.outdated.push(note);
            return Ok(Vec::new());
        }
        if let Some(furthest) = all.iter().max_by_key(|piece| piece.extent.end)
            && pieces::short_fingerprint(file.fingerprint(furthest.extent)?) != furthest.fingerprint
        {
            self.differing.append(&mut all);
        }
        let (contiguous, others) = pieces::split_contiguous(all);
        self.retire(others);
        Ok(contiguous)
    }

    /// Returns the extent of an unsealed file to upload next: the new bytes, and as many of the last pieces as are
    /// worth sending again. Those pieces are removed from `contiguous`.
    fn next_piece(&mut self, file: &Listed, contiguous: &mut Vec<PushedPiece>) -> Result<Option<Extent>, Error> {
        let end_of = |contiguous: &[PushedPiece]| contiguous.last().map_or(0, |piece| piece.extent.end);
        let Some(new) = file.extent_from(end_of(contiguous))? else { return Ok(None) };
        let kept = if new.is_closed { 0 } else { pieces::count_to_keep(contiguous, new.end - new.start) };
        if kept == contiguous.len() {
            return Ok(Some(new));
        }
        self.retire(contiguous.split_off(kept));
        Ok(file.extent_from(end_of(contiguous))?)
    }

    fn add_segment(&mut self, file: &'a Listed) -> Result<(), Error> {
        let mut contiguous = self.contiguous_pieces(file)?;
        if let Some(sealed) = &file.sealed {
            self.retire(contiguous);
            let upload = self.upload_if_missing(sealed)?;
            self.plan.segments.push(PlannedSegment {
                file,
                start: 0,
                end: u64::MAX,
                first_seq: first_seq(&file.stem),
                upload,
            });
            return Ok(());
        }
        let new = self.next_piece(file, &mut contiguous)?;
        for PushedPiece { name, extent: Extent { start, end, .. }, .. } in contiguous {
            self.plan.segments.push(PlannedSegment { file, start, end, first_seq: first_seq(&name), upload: None });
        }
        if let Some(extent @ Extent { start, end, .. }) = new {
            let first_seq = first_seq(&file.stem_of(extent)?);
            let upload = Some(Upload::Piece(file, extent));
            self.plan.segments.push(PlannedSegment { file, start, end, first_seq, upload });
        }
        Ok(())
    }

    fn add_pack(&mut self, file: &'a Listed) -> Result<(), Error> {
        let mut contiguous = self.contiguous_pieces(file)?;
        let is_fully_pushed = contiguous.last().is_some_and(|piece| piece.extent.is_closed);
        let upload = match &file.sealed {
            _ if is_fully_pushed => None,
            Some(sealed) => {
                self.retire(contiguous);
                self.upload_if_missing(sealed)?
            }
            None => match self.next_piece(file, &mut contiguous)? {
                Some(extent) if extent.is_closed || self.ledger.format() >= 2 => Some(Upload::Piece(file, extent)),
                Some(extent) if self.remote.get(&format!("{}.tar", file.stem)) != Some(&extent.end) => {
                    Some(Upload::Plain(file, extent))
                }
                _ => None,
            },
        };
        self.plan.artifacts.extend(upload);
        Ok(())
    }

    /// Marks for deletion the files that the copy has and the ledger lacks. Each must have been gathered into another
    /// pack, or erased from a ledger that verifies.
    fn account_for_leftovers(&mut self, local: &Listing) -> Result<(), Error> {
        let current: BTreeSet<&str> = local.packs.iter().map(|pack| &*pack.stem).collect();
        let sourceless: Vec<PushedPiece> = std::mem::take(&mut self.pieces).into_values().flatten().collect();
        self.known.extend(sourceless.iter().map(|piece| piece.name.clone()));
        let is_leftover = |name: &&String| {
            let is_artifact = name.starts_with("objects/") || name.starts_with("packs/");
            let is_being_filled = name.ends_with(".tar") && current.contains(stem(name));
            is_artifact && !is_being_filled && !self.known.contains(*name)
        };
        let files: Vec<&String> = self.remote.keys().filter(is_leftover).collect();
        let mut unexplained: BTreeMap<&str, &str> = files.iter().map(|name| (&name[..], stem(name))).collect();
        unexplained.extend(sourceless.iter().map(|piece| (&*piece.name, &*piece.source)));

        let vanished = unexplained.values().filter(|source| !current.contains(*source));
        let vanished = vanished.filter_map(|source| source.strip_prefix("packs/")?.parse().ok()).collect();
        let gathered = self.ledger.gathered_among(vanished)?;
        let gathered: BTreeSet<String> = gathered.iter().map(|pack| format!("packs/{pack}")).collect();
        unexplained.retain(|_, source| !gathered.contains(*source));
        if !self.has_eviction && (!unexplained.is_empty() || !self.differing.is_empty()) {
            self.require_erasure(&unexplained, &current)?;
        }

        let replaced: BTreeSet<&str> = unexplained.keys().map(|name| stem(name)).collect();
        let is_rewritten = |upload: &mut Upload<'_>| {
            replaced.contains(upload.stem()) || self.differing.iter().any(|piece| stem(&piece.name) == upload.stem())
        };
        self.plan.rewritten = self.plan.artifacts.extract_if(.., is_rewritten).collect();
        let replaced = sourceless.into_iter().chain(std::mem::take(&mut self.differing));
        if self.has_eviction {
            self.plan.archived.extend(files.into_iter().cloned());
            for piece in replaced {
                self.plan.outdated.push(piece.note());
                self.plan.archived.push(piece.name);
            }
        } else {
            self.plan.outdated.extend(files.into_iter().cloned());
            self.retire(replaced);
        }
        Ok(())
    }

    /// Fails unless the ledger verifies and an erasure accounts for each `unexplained` file. Pieces that merely differ
    /// need no erasure, since recovery too can cut the end of a pack.
    fn require_erasure(&self, unexplained: &BTreeMap<&str, &str>, current: &BTreeSet<&str>) -> Result<(), Error> {
        let verified = VerifiedLedger::check(self.ledger.root(), &mut |_, _| ())
            .map_err(|error| tapstone_analysis::Error::from(Box::new(error)))?;
        let has_erased = !verified.report().erasures.is_empty();
        for (name, source) in unexplained {
            // An erasure does not name a body. Since the ledger verifies, no record needs an object that is gone.
            let is_object = name.strip_prefix("objects/sha256/").and_then(Id::from_hex).is_some();
            let is_explained = is_object || current.contains(source);
            if !has_erased || !is_explained {
                let url = self.url;
                return refuse(format!(
                    "{url}/{name} is not a file of this ledger, and no erasure explains that, so nothing was pushed"
                ));
            }
        }
        Ok(())
    }
}
