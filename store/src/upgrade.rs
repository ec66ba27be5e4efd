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
    error::{Error, IoContext},
    locks::RemovalLock,
};

/// Upgrades the ledger and returns it reopened. Version 0.1.0 cannot open an upgraded ledger.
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
    // Write the record first: it is harmless in format 1, whereas a new `FORMAT` without it fails verification.
    let upgraded = LedgerUpgraded { format: Some(NEWEST_FORMAT) };
    appender.commit(upgraded.entry(Clock::start().now()), None)?;
    // `FORMAT` is also the commit lock, so it is changed in place.
    let format = DiskFile::open(ledger.root().join("FORMAT"))?;
    format.write_at(format!("{NEWEST_FORMAT}\n").as_bytes(), 0)?;
    format.sync()?;
    appender.close()?;
    Ledger::open(ledger.root())
}
