//! Deletes content. The erasure's record is durable before any byte is deleted, and a crash leaves a valid ledger.

use std::{collections::HashSet, path::Path};

use tapstone_core::{
    Anchor, Artifact, Id, Line, Retention, Tag,
    block::Block,
    erasure::{Fate, fates},
    event::{self, ErasureReason, Typed},
};

use crate::{
    Clock, Erasure, Ledger, PackName,
    append::Appender,
    disk,
    error::Error,
    file_reader::FileReader,
    ledger::SegmentName,
    locks::{RemovalLock, SealLock},
    marker::Marker,
    pack::MemberKind,
    sweep::Sweep,
};

/// The most entries in each list of one erasure event, which keeps its line well under the size limit.
const MAX_PER_EVENT: usize = 2000;

#[derive(Clone, Debug)]
pub struct Deleted {
    pub head: Option<Anchor>,
    /// Artifacts that stay, because a record that was appended since the plan keeps the same bytes.
    pub recorded_again: HashSet<Id>,
    /// Whether any record was appended between the plan and the erasure.
    pub has_grown: bool,
    /// How many of the rewritten packs had bytes that could not be read. Those may have held what was erased, and are gone.
    pub damaged_packs: usize,
}

/// Declares `erasure` and deletes its artifacts. Runs go on recording meanwhile, and wait only for the declaration.
///
/// An erasure excuses the content that it names, so all of that must have been found intact. It must not name an
/// artifact of an open exchange, whose next event may refer to the artifact without storing it again.
///
/// `forget` must leave nothing in the cache of what the ledger then says is erased.
pub fn delete_content<E: From<Error>>(
    ledger: &Ledger,
    erasure: &Erasure,
    mut forget: impl FnMut() -> Result<(), E>,
) -> Result<Deleted, E> {
    ledger.require_same()?;
    let ledger = &Ledger::create(ledger.root())?;
    let _no_verifier = RemovalLock::take(ledger)?;
    let _no_sealer = SealLock::take(ledger)?;
    // A cache that cannot be cleared stops the erasure before anything is declared.
    forget()?;
    let (deleted, sweep) = declare(ledger, erasure)?;
    // The erasure shows as unfinished for as long as the cache may hold some of it.
    forget()?;
    let damaged_packs = sweep.run()?;
    forget().map(|()| Deleted { damaged_packs, ..deleted })
}

/// Removes from the packs and objects at `root` all but the content that `is_wanted`, and what its detail blocks list.
/// The folder holds some files from a store, and no records.
pub fn sweep_copy<E: From<Error>>(root: &Path, mut is_wanted: impl FnMut(Id) -> Result<bool, E>) -> Result<(), E> {
    let copy = &Ledger::unopened(root)?;
    // The file is the commit lock.
    disk::DiskFile::open(root.join("FORMAT"))?;
    let packs = copy.list::<PackName>()?;
    let objects = copy.objects()?;
    let mut stored = HashSet::<Id>::from_iter(objects.iter().map(|(id, _)| *id));
    let mut wanted = HashSet::new();
    for (name, forms) in &packs {
        let mut reader = FileReader::open_path(forms.path(copy, *name))?;
        let mut members = Vec::new();
        reader.check_members()?;
        reader.each_member(0, |_, member| {
            members.push(member);
            Ok(())
        })?;
        for member in members.into_iter().filter(|it| !matches!(it.header.kind, MemberKind::Chunk | MemberKind::Merged))
        {
            let id = member.header.id;
            stored.insert(id);
            if member.header.kind == MemberKind::Block && is_wanted(id)? {
                let bytes = reader.verified_content_of(member)?;
                wanted.extend(Block::read(&bytes).ok_or(Error::Altered(id))?.stored().map(|it| it.id));
            }
        }
    }
    let mut gone = HashSet::new();
    for id in stored.difference(&wanted) {
        if !is_wanted(*id)? {
            gone.insert(*id);
        }
    }
    objects.iter().filter(|(id, _)| gone.contains(id)).try_for_each(|(id, _)| disk::unlink(&copy.object(*id)))?;
    Sweep { ledger: copy, packs, may_be_open: HashSet::new(), gone, erasure: &Erasure::default() }.run()?;
    Ok(())
}

/// Appends the erasure's records and deletes its objects. Returns the rest of the work.
fn declare<'a>(ledger: &'a Ledger, erasure: &'a Erasure) -> Result<(Deleted, Sweep<'a>), Error> {
    let gone = erasure.artifacts.iter().map(|artifact| artifact.id).chain(erasure.lingering.iter().copied()).collect();
    let head = erasure.planned_at;
    let mut new_records =
        NewRecords { head, place: None, gone, recorded_again: HashSet::new(), blocks: HashSet::new() };
    // Read most of the new records before taking the lock that makes writers wait.
    new_records.catch_up(ledger)?;

    let mut appender = Appender::open(ledger)?;
    let live = appender.other_writers()?;
    let markers: Vec<Marker> = live.iter().map(|run| Marker::open(ledger, *run)).collect::<Result<_, _>>()?;
    new_records.catch_up(ledger)?;
    // A run that has died since the plan may have left torn bytes, which the plan does not name.
    if appender.has_recovered || new_records.head != appender.tail.head {
        return appender.close().and(Err(Error::Busy));
    }
    markers.iter().try_for_each(Marker::announce_erasure)?;
    let has_grown = new_records.head != erasure.planned_at;
    let NewRecords { gone, recorded_again, .. } = new_records;
    // The record of an eviction tells a push to keep the packs that are about to be replaced.
    let eviction = event::Erasure { reason: Some(ErasureReason::Size), ..Default::default() };
    for mut event in
        erasure.finishes_eviction.then_some(eviction).into_iter().chain(events(&excluding(erasure, &recorded_again)))
    {
        event.pushed = ledger.last_push().filter(|_| event.is_eviction()).map(|push| push.seq);
        appender.commit(event.entry(Clock::start().now()))?;
    }
    // A writer could store an object again under the same name, so objects are deleted while the writers wait.
    for (id, _) in ledger.objects()?.into_iter().filter(|(id, _)| gone.contains(id)) {
        disk::unlink(&ledger.object(id))?;
    }
    disk::sync_folder(&ledger.root().join("objects/sha256"))?;
    let mut packs = ledger.list::<PackName>()?;
    let may_be_open = live.iter().filter_map(|run| packs.keys().rfind(|pack| pack.run == *run).copied()).collect();
    packs.retain(|name, forms| !erasure.unaffected.contains(name) || (forms.plain && !forms.sealed.is_empty()));
    let head = appender.tail.head;
    appender.close()?;
    Ok((
        Deleted { head, recorded_again, has_grown, damaged_packs: 0 },
        Sweep { ledger, packs, may_be_open, gone, erasure },
    ))
}

/// Follows the records appended since the plan, to find artifacts that were recorded again.
struct NewRecords {
    head: Option<Anchor>,
    /// Where the line after `head` starts, once that is known.
    place: Option<(SegmentName, u64)>,
    gone: HashSet<Id>,
    recorded_again: HashSet<Id>,
    /// The detail blocks of new lines that are still to be looked into.
    blocks: HashSet<Id>,
}

impl NewRecords {
    fn catch_up(&mut self, ledger: &Ledger) -> Result<(), Error> {
        self.read_lines(ledger)?;
        self.read_blocks(ledger)
    }

    /// Looks for the new blocks in the packs, the most recently written first.
    fn read_blocks(&mut self, ledger: &Ledger) -> Result<(), Error> {
        let mut packs =
            Vec::from_iter(ledger.list::<PackName>()?.into_iter().map(|(name, forms)| forms.path(ledger, name)));
        packs.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        while !self.blocks.is_empty() {
            FileReader::open_path(packs.pop().ok_or(Error::Busy)?)?.each_member(0, |reader, member| {
                let is_new = member.header.kind == MemberKind::Block && self.blocks.remove(&member.header.id);
                if is_new {
                    let bytes = reader.verified_content_of(member)?;
                    Block::read(&bytes)
                        .ok_or(Error::Altered(member.header.id))?
                        .stored()
                        .for_each(|it| self.keep(it.id));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Reads the new lines that are whole and chained. A commit may be in progress after them.
    fn read_lines(&mut self, ledger: &Ledger) -> Result<(), Error> {
        let segments: Vec<SegmentName> = ledger.list()?.into_keys().collect();
        let next_seq = self.head.map_or(1, |head| head.seq + 1);
        let first = segments.iter().rposition(|name| name.0 <= next_seq).unwrap_or(0);
        let mut line = Vec::new();
        for &name in &segments[first..] {
            let mut reader = FileReader::open(ledger, name)?;
            match self.place {
                Some((known, offset)) if known == name => reader.position = offset,
                _ => {
                    let head = format!(r#""record_hash":"{}""#, self.head.map_or(Id::of(b""), |head| head.record_hash));
                    let head = memchr::memmem::Finder::new(&head);
                    while name.0 < next_seq && reader.next_line(&mut line)? && head.find(&line).is_none() {}
                }
            }
            self.place = Some((name, reader.position));
            while reader.next_line(&mut line)? {
                if let Some(next) = Line::read(&line).ok().filter(|next| next.link.follows(self.head)) {
                    self.add(&next);
                    self.place = Some((name, reader.position));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &Line) {
        self.head = Some(line.anchor());
        self.blocks.extend(line.block.map(|block| block.id));
        for fate in line.records.iter().flat_map(fates) {
            if let Fate::Kept(artifact) = fate {
                self.keep(artifact.id);
            }
        }
    }

    fn keep(&mut self, id: Id) {
        if let Some(id) = self.gone.take(&id) {
            self.recorded_again.insert(id);
        }
    }
}

/// Returns `erasure` without the `staying` artifacts, and without the unchosen exchanges that would lose only those.
fn excluding(erasure: &Erasure, staying: &HashSet<Id>) -> Erasure {
    let mut narrowed = erasure.clone();
    if !staying.is_empty() {
        let goes =
            |place: u32| erasure.artifacts.get(place as usize).is_some_and(|artifact| !staying.contains(&artifact.id));
        let losing: HashSet<Tag> = erasure.uses.iter().filter(|(_, place)| goes(*place)).map(|(id, _)| *id).collect();
        narrowed.artifacts.retain(|artifact| !staying.contains(&artifact.id));
        let chosen: HashSet<&Tag> = erasure.chosen.iter().collect();
        narrowed.exchanges.retain(|exchange| losing.contains(exchange) || chosen.contains(exchange));
    }
    narrowed
}

/// Returns as many events as it takes to name everything.
fn events(erasure: &Erasure) -> Vec<event::Erasure> {
    fn nth_chunk<T>(all: &[T], n: usize) -> &[T] {
        all.chunks(MAX_PER_EVENT).nth(n).unwrap_or_default()
    }
    let chosen: HashSet<&Tag> = erasure.chosen.iter().collect();
    let named = Vec::from_iter(erasure.artifacts.iter().copied().filter(|it| !erasure.unnamed.contains(&it.id)));
    let digest_only = |artifact: &Artifact| Artifact { retention: Retention::DigestOnly, ..*artifact };
    // The exchanges come no earlier than the last artifacts, so a reader knows by then all that each has lost.
    let first_of_exchanges = named.len().div_ceil(MAX_PER_EVENT).saturating_sub(1);
    let nth_event = |n: usize| {
        let mut event = event::Erasure {
            reason: Some(ErasureReason::from_word(erasure.reason)),
            erased: nth_chunk(&named, n).iter().map(digest_only).collect(),
            ..Default::default()
        };
        let exchanges = n.checked_sub(first_of_exchanges).map(|n| nth_chunk(&erasure.exchanges, n));
        event.erased_exchanges = exchanges.unwrap_or_default().to_vec();
        event.chosen_exchanges = event.erased_exchanges.iter().copied().filter(|id| chosen.contains(id)).collect();
        event.links = nth_chunk(&erasure.links, n).as_flattened().to_vec();
        event
    };
    let count = named
        .len()
        .max(erasure.artifacts.len().min(1))
        .max(first_of_exchanges * MAX_PER_EVENT + erasure.exchanges.len())
        .max(erasure.links.len())
        .div_ceil(MAX_PER_EVENT);
    (0..count).map(nth_event).collect()
}
