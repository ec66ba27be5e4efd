//! Sealing a ledger: compressing its finished files, and gathering the small ones.

use std::io::ErrorKind;

use crate::{
    Clock, Ledger, Recovered, disk,
    error::Error,
    gather::{MIN_GATHERED_PACKS, gather},
    ledger::SegmentName,
    locks::{CommitLock, SealLock},
    recover::settle,
    sealer::{MIN_BYTES_TO_SEAL_ALONE, Sealed, Sealer, finished_packs},
    tail::{CATCH_UP_WINDOW, OPENING_WINDOW},
};

/// Seals every finished file, oldest first, unless `keep_going` says to stop. Safe beside writers and readers.
pub fn seal(ledger: &Ledger, keep_going: &dyn Fn() -> bool) -> Result<Sealed, Error> {
    let _one_sealer = SealLock::take(ledger)?;
    Sealer::new(ledger, keep_going).seal_all(&finished_packs(ledger)?)
}

/// Does a run's background upkeep: gathers small packs once there are enough, and seals the files that are worth it.
///
/// `file_limit` is the run's own limit. With 0, only each run's last pack is gathered. Returns false if another process
/// was in the way, so that work is left.
pub fn tidy(ledger: &Ledger, file_limit: u64, keep_going: &dyn Fn() -> bool) -> Result<bool, Error> {
    let Some(_one_sealer) = SealLock::take_if_free(ledger)? else { return Ok(false) };
    let gathered = gather(ledger, file_limit / 4, keep_going);
    let mut packs = finished_packs(ledger)?;
    packs.retain(|pack| pack.forms.plain);
    let is_large = |name| ledger.plain(name).metadata().is_ok_and(|file| file.len() >= MIN_BYTES_TO_SEAL_ALONE);
    if packs.len() < MIN_GATHERED_PACKS {
        packs.retain(|pack| !pack.is_last || is_large(pack.name));
    }
    Sealer::new(ledger, keep_going).seal_all(&packs).and(gathered).map(|gathered| !gathered.was_held_off)
}

/// Recovers dead runs, finishes the last segment, and seals all but the packs that live runs are filling.
pub fn compact(ledger: &Ledger) -> Result<(Sealed, Vec<Recovered>), Error> {
    let (_, recovered) = CommitLock::take(ledger).and_then(|_lock| finish_segment(ledger))?;
    let mut sealed = SealLock::take(ledger).and_then(|_one_sealer| gather(ledger, 0, &|| true))?.sealed;
    sealed.add(seal(ledger, &|| true)?);
    drop_empty_segment(ledger).map(|()| (sealed, recovered))
}

/// Works as [`compact`] for a caller that is about to make room, and so goes on if there is none to compress in.
pub fn compact_if_possible(ledger: &Ledger) -> Result<(), Error> {
    match compact(ledger) {
        Err(Error::Io { cause, .. }) if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Ok(())
        }
        Err(Error::Damaged { .. } | Error::Altered(_)) => Ok(()),
        compacted => compacted.map(drop),
    }
}

/// Recovers dead runs and starts a new segment. Returns the `seq` at which it starts. The ledger must be locked.
pub(crate) fn finish_segment(ledger: &Ledger) -> Result<(u64, Vec<Recovered>), Error> {
    let (mut tail, recovered) = settle(ledger, OPENING_WINDOW, Clock::start())?;
    if tail.head.is_some() && !tail.is_empty_segment() {
        tail.start_segment(ledger)?;
    }
    Ok((tail.next_seq(), recovered))
}

pub(crate) fn drop_empty_segment(ledger: &Ledger) -> Result<(), Error> {
    let _one_sealer = SealLock::take(ledger)?;
    let _lock = CommitLock::take(ledger)?;
    let (tail, _) = settle(ledger, CATCH_UP_WINDOW, Clock::start())?;
    if tail.is_empty_segment() { disk::remove(&ledger.plain(SegmentName(tail.next_seq()))) } else { Ok(()) }
}
