//! What a push must send and delete, worked out from the two listings. It refuses to replace what it cannot explain.

use std::collections::{BTreeMap, BTreeSet};

use tapstone_analysis::VerifiedReader;
use tapstone_core::Id;
use tapstone_store::{Extent, Ledger, Listed, Listing, StoredFile};

use super::{
    pieces::{self, Piece},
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
pub(super) struct Segment<'a> {
    pub file: &'a Listed,
    pub start: u64,
    pub end: u64,
    pub first_seq: u64,
    /// `None` if it is there already.
    pub upload: Option<Upload<'a>>,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub artifacts: Vec<Upload<'a>>,
    /// All that the copy will have, oldest first.
    pub segments: Vec<Segment<'a>>,
    /// Packs that an erasure has rewritten. They follow the erasure's record.
    pub rewritten: Vec<Upload<'a>>,
    /// What the uploads replace, in the order in which to delete it.
    pub outdated: Vec<String>,
}

struct Planner<'a, 'b> {
    ledger: &'b Ledger,
    url: &'b str,
    there: &'b BTreeMap<String, u64>,
    pieces: BTreeMap<String, Vec<Piece>>,
    /// The names in the store that have been accounted for.
    known: BTreeSet<String>,
    /// Pieces that are not what the ledger has in their place.
    differing: Vec<Piece>,
    plan: Plan<'a>,
}

impl Upload<'_> {
    /// Returns the name of the ledger's file.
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
    /// `url` is that of the copy, whose files are `there`.
    pub fn new(ledger: &Ledger, here: &'a Listing, url: &str, there: &BTreeMap<String, u64>) -> Result<Self, Error> {
        let pieces = pieces::by_source(there);
        let (known, differing, plan) = Default::default();
        let mut planner = Planner { ledger, url, there, pieces, known, differing, plan };
        let lost = Piece::noted_in(there).filter(|piece| !there.contains_key(&piece.name));
        planner.plan.outdated.extend(lost.map(|piece| piece.note()));

        for segment in &here.segments {
            planner.add_segment(segment)?;
        }
        if !planner.differing.is_empty() || segments(there).any(|name| !planner.known.contains(name)) {
            return refuse(format!(
                "{url} holds a history that this ledger does not continue, so nothing was pushed. One of the two was \
                 cut short, restored or rewritten: compare them with `tapstone pull`"
            ));
        }
        for pack in &here.packs {
            planner.add_pack(pack)?;
        }
        for object in &here.objects {
            let upload = planner.unless_there(object)?;
            planner.plan.artifacts.extend(upload);
        }
        planner.explain_the_rest(here)?;
        Ok(planner.plan)
    }
}

impl<'a> Planner<'a, '_> {
    fn require_len(&mut self, name: &str, len: u64) -> Result<(), Error> {
        self.known.insert(name.into());
        if self.there.get(name).is_some_and(|found| *found != len) {
            let url = self.url;
            return refuse(format!(
                "{url}/{name} was changed after it was pushed; delete it there to have it pushed again"
            ));
        }
        Ok(())
    }

    fn unless_there(&mut self, file: &'a StoredFile) -> Result<Option<Upload<'a>>, Error> {
        self.require_len(&file.name, file.len)?;
        Ok((!self.there.contains_key(&file.name)).then_some(Upload::Whole(file)))
    }

    fn retire(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        for piece in pieces {
            let note = piece.note();
            self.plan.outdated.extend([piece.name, note]);
        }
    }

    /// The pieces that the store has of `file`, one after the other from its start. Any others are retired.
    fn series_of(&mut self, file: &Listed) -> Result<Vec<Piece>, Error> {
        let mut all = self.pieces.remove(&file.stem).unwrap_or_default();
        for piece in &all {
            self.require_len(&piece.name, piece.len)?;
        }
        // Sealing a file gives the very piece that had all of it.
        if let Some(at) = all.iter().position(|piece| file.sealed.as_ref().is_some_and(|it| it.name == piece.name)) {
            let note = all.remove(at).note();
            self.retire(all);
            self.plan.outdated.push(note);
            return Ok(Vec::new());
        }
        if let Some(furthest) = all.iter().max_by_key(|piece| piece.extent.end)
            && pieces::shortened(file.fingerprint(furthest.extent)?) != furthest.fingerprint
        {
            self.differing.append(&mut all);
        }
        let (series, others) = pieces::series(all);
        self.retire(others);
        Ok(series)
    }

    /// What is new in a plain file, with as many of the last pieces as are worth sending again. Those leave `series`.
    fn next_piece(&mut self, file: &Listed, series: &mut Vec<Piece>) -> Result<Option<Extent>, Error> {
        let end_of = |series: &[Piece]| series.last().map_or(0, |piece| piece.extent.end);
        let Some(new) = file.extent_from(end_of(series))? else { return Ok(None) };
        let staying = if new.is_closed { 0 } else { pieces::staying(series, new.end - new.start) };
        if staying == series.len() {
            return Ok(Some(new));
        }
        self.retire(series.split_off(staying));
        Ok(file.extent_from(end_of(series))?)
    }

    fn add_segment(&mut self, file: &'a Listed) -> Result<(), Error> {
        let mut series = self.series_of(file)?;
        if let Some(sealed) = &file.sealed {
            self.retire(series);
            let upload = self.unless_there(sealed)?;
            self.plan.segments.push(Segment {
                file,
                start: 0,
                end: u64::MAX,
                first_seq: first_seq(&file.stem),
                upload,
            });
            return Ok(());
        }
        let new = self.next_piece(file, &mut series)?;
        for Piece { name, extent: Extent { start, end, .. }, .. } in series {
            self.plan.segments.push(Segment { file, start, end, first_seq: first_seq(&name), upload: None });
        }
        if let Some(extent @ Extent { start, end, .. }) = new {
            let first_seq = first_seq(&file.stem_of(extent)?);
            let upload = Some(Upload::Piece(file, extent));
            self.plan.segments.push(Segment { file, start, end, first_seq, upload });
        }
        Ok(())
    }

    fn add_pack(&mut self, file: &'a Listed) -> Result<(), Error> {
        let mut series = self.series_of(file)?;
        let is_there_whole = series.last().is_some_and(|piece| piece.extent.is_closed);
        let upload = match &file.sealed {
            _ if is_there_whole => None,
            Some(sealed) => {
                self.retire(series);
                self.unless_there(sealed)?
            }
            None => match self.next_piece(file, &mut series)? {
                Some(extent) if extent.is_closed || self.ledger.format() >= 2 => Some(Upload::Piece(file, extent)),
                Some(extent) if self.there.get(&format!("{}.tar", file.stem)) != Some(&extent.end) => {
                    Some(Upload::Plain(file, extent))
                }
                _ => None,
            },
        };
        self.plan.artifacts.extend(upload);
        Ok(())
    }

    /// What the copy has and the ledger no longer does must have been gathered, or erased from a ledger that verifies.
    fn explain_the_rest(&mut self, here: &Listing) -> Result<(), Error> {
        let current: BTreeSet<&str> = here.packs.iter().map(|pack| &*pack.stem).collect();
        let sourceless: Vec<Piece> = std::mem::take(&mut self.pieces).into_values().flatten().collect();
        self.known.extend(sourceless.iter().map(|piece| piece.name.clone()));
        let is_left = |name: &&String| {
            let is_artifact = name.starts_with("objects/") || name.starts_with("packs/");
            let is_being_filled = name.ends_with(".tar") && current.contains(stem(name));
            is_artifact && !is_being_filled && !self.known.contains(*name)
        };
        let files: Vec<&String> = self.there.keys().filter(is_left).collect();
        let mut unexplained: BTreeMap<&str, &str> = files.iter().map(|name| (&name[..], stem(name))).collect();
        unexplained.extend(sourceless.iter().map(|piece| (&*piece.name, &*piece.source)));

        let vanished = unexplained.values().filter(|source| !current.contains(*source));
        let vanished = vanished.filter_map(|source| source.strip_prefix("packs/")?.parse().ok()).collect();
        let gathered = self.ledger.gathered_among(vanished)?;
        let gathered: BTreeSet<String> = gathered.iter().map(|pack| format!("packs/{pack}")).collect();
        unexplained.retain(|_, source| !gathered.contains(*source));
        if !unexplained.is_empty() || !self.differing.is_empty() {
            self.require_erasure(&unexplained, &current)?;
        }

        let replaced: BTreeSet<&str> = unexplained.keys().map(|name| stem(name)).collect();
        let is_rewritten = |upload: &mut Upload<'_>| {
            replaced.contains(upload.stem()) || self.differing.iter().any(|piece| stem(&piece.name) == upload.stem())
        };
        self.plan.rewritten = self.plan.artifacts.extract_if(.., is_rewritten).collect();
        self.plan.outdated.extend(files.into_iter().cloned());
        let differing = std::mem::take(&mut self.differing);
        self.retire(sourceless.into_iter().chain(differing));
        Ok(())
    }

    /// Pieces that differ need only a ledger that verifies, since recovery too can cut the end of a pack.
    fn require_erasure(&self, unexplained: &BTreeMap<&str, &str>, current: &BTreeSet<&str>) -> Result<(), Error> {
        let mut reader = VerifiedReader::open(self.ledger.root(), drop)?;
        let has_erased = !reader.verified().report().erasures.is_empty();
        for (name, source) in unexplained {
            let is_explained = match name.strip_prefix("objects/sha256/").and_then(Id::from_hex) {
                Some(id) => reader.erased_at(id)?.is_some(),
                None => current.contains(source),
            };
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
