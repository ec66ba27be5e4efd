//! Raising a ledger to the newest format. Nothing that it holds is changed.

use std::io;

use tapstone_core::{
    NEWEST_FORMAT,
    event::{LedgerUpgraded, Typed},
};

use crate::{
    Clock, Ledger,
    append::Appender,
    disk::DiskFile,
    error::{Doing, Error},
    locks::RemovalLock,
};

/// Returns the ledger in its new format. Release 1 can no longer open it.
pub fn upgrade(ledger: &Ledger) -> Result<Ledger, Error> {
    if ledger.format() == NEWEST_FORMAT {
        return Ok(ledger.clone());
    }
    let _no_verifier = RemovalLock::take(ledger)?;
    let mut appender = Appender::open(ledger)?;
    if !appender.other_writers()?.is_empty() {
        appender.close()?;
        return Err(io::Error::other("a tapstone is recording to it; stop that first")).doing("upgrade", ledger.root());
    }
    // The record comes first, since it is harmless in format 1, and a new number without it is a violation.
    let upgraded = LedgerUpgraded { format: Some(NEWEST_FORMAT) };
    appender.commit(upgraded.entry(Clock::start().now()), None)?;
    // The file is also the lock, so it is changed in place.
    let format = DiskFile::open(ledger.root().join("FORMAT"))?;
    format.write_at(format!("{NEWEST_FORMAT}\n").as_bytes(), 0)?;
    format.sync()?;
    appender.close()?;
    Ledger::open(ledger.root())
}
