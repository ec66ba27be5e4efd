//! What release 1 made public and the product no longer uses.

#![allow(deprecated)]

use std::collections::BTreeSet;

use tapstone_core::{Anchor, Draft, Observed, Tag};
use tapstone_verify::VerifiedLedger;

use crate::{
    Erasure, Error, Ledger, Listed, Listing, Losers, Position, StoredFile, Writer,
    locks::{CommitLock, CopyLock, NoRemovalLock, SealLock},
    marker::Marker,
    pack::MemberKind,
};

/// Holds off erasures and other copiers until dropped.
#[deprecated(note = "use `Listing`, which needs no write access")]
#[derive(Debug)]
pub struct Copyable {
    /// All sealed, oldest first.
    pub segments: Vec<StoredFile>,
    /// Packs and objects.
    pub artifacts: Vec<StoredFile>,
    /// Runs that the segments show no end of.
    pub running: BTreeSet<Tag>,
    _locks: (NoRemovalLock, CopyLock),
}

impl Copyable {
    /// Seals all that has been committed.
    pub fn take(ledger: &Ledger) -> Result<Self, Error> {
        // A run that ends after the sealing has no end in the sealed segments.
        let marked = CommitLock::take(ledger)
            .and_then(|_lock| crate::seal::finish_segment(ledger).and_then(|_| Marker::list(ledger)))?;
        crate::seal(ledger, &|| true)?;
        crate::seal::drop_empty_segment(ledger)?;
        let Listing { segments, packs, objects, mut running, locks } = Listing::take(ledger)?;
        running.extend(marked.into_iter().map(|(run, _)| run));
        let _no_sealer = SealLock::take(ledger)?;
        let as_file = |pack: Listed| pack.sealed.map_or_else(|| pack_as_it_is(ledger, &pack.stem), Ok);
        let artifacts = packs.into_iter().map(as_file).chain(objects.into_iter().map(Ok)).collect::<Result<_, _>>()?;
        let segments = segments.into_iter().map_while(|segment| segment.sealed).collect();
        Ok(Self { segments, artifacts, running, _locks: locks })
    }
}

fn pack_as_it_is(ledger: &Ledger, stem: &str) -> Result<StoredFile, Error> {
    let name = stem.trim_start_matches("packs/").parse().map_err(|()| Error::Busy)?;
    StoredFile::at(ledger, crate::file_reader::FileReader::open::<crate::PackName>(ledger, name)?.path)
}

/// Verifies the ledger, and then does as [`crate::delete_content`], unless a run is recording.
#[deprecated(note = "use `tapstone_query::Erasing`")]
pub fn erase(ledger: &Ledger, erasure: &Erasure) -> Result<Option<Anchor>, Error> {
    let verified = VerifiedLedger::check(ledger.root(), &mut |_, _| ());
    let verified = verified.map_err(|problem| Error::damaged(ledger.root(), problem))?;
    if Marker::list(ledger)?.iter().any(|(_, is_alive)| *is_alive) {
        return Err(Error::Busy);
    }
    let deleted = crate::delete_content(&verified, erasure, &Losers::default())?;
    if deleted.recorded_again.is_empty() { Ok(deleted.head) } else { Err(Error::Busy) }
}

impl Writer {
    /// Ends the run cleanly. Every exchange must have ended. `describe` may add facts to the last event.
    #[deprecated(note = "use `Writer::finish`")]
    pub fn stop(self, describe: impl FnOnce(Draft<Observed>) -> Draft<Observed>) -> Result<Option<Anchor>, Error> {
        self.finish_with(None, |stopped| describe(Draft::of(stopped)).finish())
    }
}

impl crate::Snapshot {
    /// The members of sealed packs that a plain one supersedes. An interrupted erasure can leave its bytes there.
    #[deprecated(note = "erasure finds these by itself")]
    pub fn superseded_members(&self) -> Result<Vec<crate::Member>, Error> {
        let mut all = Vec::new();
        for mut pack in self.superseded_packs()? {
            all.extend(crate::snapshot::members_from(&mut pack, 0, &[MemberKind::Artifact, MemberKind::Recipe])?.0);
        }
        Ok(all)
    }

    /// Calls `visit` with each whole line from `from` on, until it returns false. Lines are not checked here.
    #[deprecated(note = "use `Snapshot::lines_from`")]
    pub fn lines<E: From<Error>>(
        &mut self,
        from: Position,
        mut visit: impl FnMut(Position, &[u8]) -> Result<bool, E>,
    ) -> Result<(), E> {
        for found in self.lines_from(from) {
            let (position, line) = found?;
            if !visit(position, &line)? {
                break;
            }
        }
        Ok(())
    }
}
