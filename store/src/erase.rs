//! Deleting content. The erasure is durable before the first byte goes, and a crash at any step leaves a sound ledger.

use std::{collections::HashSet, fs};

use tapstone_core::{
    Anchor, Artifact, Draft, Id, Retention, Tag,
    operations::{ACTOR, ERASURE},
};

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

/// Returns the new head. A live run may refer again to what it has stored, so this refuses beside one.
pub fn erase(ledger: &Ledger, erasure: &Erasure) -> Result<Option<Anchor>, Error> {
    let no_verifier = Lock::exclusive(&ledger.root().join(SegmentName::FOLDER))?;
    let no_sealer = Lock::exclusive(&ledger.root().join(PackName::FOLDER))?;
    let mut appender = Appender::open(ledger)?;
    if Marker::list(ledger)?.len() > 1 || appender.tail.head != erasure.planned_at {
        return appender.close().and(Err(Error::Busy));
    }
    let (mut artifacts, mut exchanges) = (erasure.artifacts.chunks(PER_EVENT), erasure.exchanges.chunks(PER_EVENT));
    while artifacts.len() + exchanges.len() > 0 {
        let draft = Draft::new(ERASURE, ACTOR, Clock::start().now()).fact("reason", erasure.reason);
        let draft = draft.fact("erased_exchanges", exchanges.next().unwrap_or_default().to_vec());
        let digests = artifacts
            .next()
            .unwrap_or_default()
            .iter()
            .map(|&artifact| Artifact { retention: Retention::DigestOnly, ..artifact });
        appender.commit(digests.fold(draft, |draft, artifact| draft.input("erased", artifact)).finish(), None)?;
    }

    let gone: HashSet<Id> =
        erasure.artifacts.iter().map(|artifact| artifact.id).chain(erasure.lingering.iter().copied()).collect();
    clear_cache(ledger)?;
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

fn clear_cache(ledger: &Ledger) -> Result<(), Error> {
    let cache = ledger.cache()?;
    for name in ledger.names_in("cache")?.iter().filter(|name| *name != ".gitignore") {
        fs::remove_file(cache.join(name))
            .or_else(|error| if cache.join(name).exists() { Err(error) } else { Ok(()) })
            .doing("remove", &cache.join(name))?;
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
