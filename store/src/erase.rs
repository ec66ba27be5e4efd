//! Deleting content. The erasure is durable before the first byte goes, and a crash at any step leaves a sound ledger.

use std::{collections::HashSet, fs, io::ErrorKind};

use tapstone_core::{
    Anchor, Artifact, Id, Retention, Tag,
    event::{self, ErasureReason, Typed},
};
use tapstone_verify::VerifiedLedger;

use crate::{
    Clock, Ledger, PackName,
    append::Appender,
    disk,
    error::{Doing, Error},
    ledger::{Forms, Lock, Name, SegmentName},
    marker::Marker,
    pack::{self, TRAILER},
    snapshot::members_from,
    source::Source,
};

/// Keeps a line well under its limit.
const PER_EVENT: usize = 2000;

#[derive(Clone, Debug, Default)]
pub struct Erasure {
    /// The head of the ledger that this was worked out from.
    pub planned_at: Option<Anchor>,
    pub reason: &'static str,
    pub artifacts: Vec<Artifact>,
    /// Those that lose content.
    pub exchanges: Vec<Tag>,
    /// Named by an earlier erasure that was interrupted.
    pub lingering: Vec<Id>,
}

/// Declares `erasure` and deletes its artifacts, provided that the ledger still ends where it was verified.
/// Returns the new head.
///
/// An erasure excuses missing content, so it must never be written over a ledger that has lost some. A live run may
/// refer again to what it has stored, so this refuses beside one. `chosen` are the exchanges that it is meant for.
pub fn delete_content(verified: &VerifiedLedger, erasure: &Erasure, chosen: &[Tag]) -> Result<Option<Anchor>, Error> {
    let ledger = &Ledger::create(verified.root())?;
    let no_verifier = Lock::exclusive(&ledger.root().join(SegmentName::FOLDER))?;
    let no_sealer = Lock::exclusive(&ledger.root().join(PackName::FOLDER))?;
    // This comes first, so that a cache that cannot be cleared stops the erasure before anything is declared.
    clear_cache(ledger)?;
    let mut appender = Appender::open(ledger)?;
    let is_unchanged = appender.tail.head == verified.head() && erasure.planned_at == verified.head();
    if Marker::list(ledger)?.len() > 1 || !is_unchanged {
        return appender.close().and(Err(Error::Busy));
    }
    for event in events(erasure, chosen) {
        appender.commit(event.entry(Clock::start().now()), None)?;
    }

    let gone: HashSet<Id> =
        erasure.artifacts.iter().map(|artifact| artifact.id).chain(erasure.lingering.iter().copied()).collect();
    ledger.list::<PackName>()?.iter().try_for_each(|(name, forms)| rewrite(ledger, *name, forms, &gone))?;
    gone.iter()
        .map(|&id| ledger.object(id))
        .filter(|object| object.exists())
        .try_for_each(|object| disk::remove(&object))?;
    // A reader may have built a new index meanwhile.
    clear_cache(ledger)?;
    let head = appender.tail.head;
    appender.close()?;
    drop((no_sealer, no_verifier));
    Ok(head)
}

/// As many events as it takes to name everything.
fn events(erasure: &Erasure, chosen: &[Tag]) -> Vec<event::Erasure> {
    fn nth_share<T>(all: &[T], n: usize) -> &[T] {
        all.chunks(PER_EVENT).nth(n).unwrap_or_default()
    }
    let chosen: HashSet<&Tag> = chosen.iter().collect();
    let digest_only = |artifact: &Artifact| Artifact { retention: Retention::DigestOnly, ..*artifact };
    let nth_event = |n: usize| {
        let mut event = event::Erasure::default();
        event.reason = Some(ErasureReason::from_word(erasure.reason));
        event.erased = nth_share(&erasure.artifacts, n).iter().map(digest_only).collect();
        event.erased_exchanges = nth_share(&erasure.exchanges, n).to_vec();
        event.chosen_exchanges = event.erased_exchanges.iter().copied().filter(|id| chosen.contains(id)).collect();
        event
    };
    let count = erasure.artifacts.len().max(erasure.exchanges.len()).div_ceil(PER_EVENT);
    (0..count).map(nth_event).collect()
}

/// The index holds URLs and pieces of text, and a staging file may hold anything.
fn clear_cache(ledger: &Ledger) -> Result<(), Error> {
    let cache = ledger.cache()?;
    for name in ledger.names_in("cache")?.iter().filter(|name| *name != ".gitignore") {
        let path = cache.join(name);
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let removed = if is_folder { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        match removed {
            // A reader may have removed it first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.doing("remove", &path)?,
        }
    }
    disk::sync_folder(&cache)
}

/// The new pack is published plain, and so counts at once over a sealed one. It is then sealed as any other.
fn rewrite(ledger: &Ledger, name: PackName, forms: &Forms, gone: &HashSet<Id>) -> Result<(), Error> {
    let (mut source, mut kept, mut offset) = (Source::open(ledger, name)?, Vec::new(), 0);
    for member in members_from(&mut source, 0)?.0 {
        kept.extend((!gone.contains(&member.id)).then_some((offset, pack::footprint(member.len))));
        offset += pack::footprint(member.len);
    }
    if source.bytes_at(offset, 2 * TRAILER.len() as u64)? != TRAILER {
        return Err(Error::damaged(&source.path, format!("byte {offset} starts neither an artifact nor the end")));
    }
    let is_changed = kept.iter().map(|(_, length)| length).sum::<u64>() < offset;
    if is_changed {
        let (staged, mut end, mut buffer) = (ledger.staging_file("erasing")?, 0, Vec::new());
        for (offset, length) in kept {
            buffer.extend(source.bytes_at(offset, length)?);
            if buffer.len() >= 1 << 20 {
                end = staged.copy_at(&std::mem::take(&mut buffer)[..], end)?;
            }
        }
        staged.write_at(&[&buffer, &TRAILER[..]].concat(), end)?;
        staged.publish(&ledger.plain(name))?;
    }
    forms.sealed.iter().filter(|_| is_changed || forms.plain).try_for_each(|stale| disk::remove(stale))?;
    if is_changed && !forms.plain { crate::seal::seal_pack(ledger, name) } else { Ok(()) }
}
