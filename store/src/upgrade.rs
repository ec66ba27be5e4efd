//! Raising a ledger to the newest format, which the first write to an older one does. Nothing that it holds is changed.

use tapstone_core::{
    Context, NEWEST_FORMAT, UnlinkedLine,
    event::{Gap, GapReason, LedgerCreated, LedgerUpgraded, Typed},
};

use crate::{Clock, Error, Ledger, disk::DiskFile, marker::Marker, random_tag, tail::Tail};

/// Fails if an older tapstone is recording, since it could not read what this one writes.
pub(crate) fn require_no_older_writer(ledger: &Ledger) -> Result<(), Error> {
    let is_older = (1..NEWEST_FORMAT).contains(&ledger.current_format()?);
    if is_older && Marker::list(ledger)?.iter().any(|(_, is_alive)| *is_alive) {
        return Err(Error::OlderWriter(ledger.root().into()));
    }
    Ok(())
}

/// Appends the record that creates or upgrades the ledger, if one is needed. The ledger must be locked.
pub(crate) fn begin_writing(ledger: &Ledger, tail: &mut Tail, clock: Clock) -> Result<(), Error> {
    let is_older = ledger.current_format()? < NEWEST_FORMAT;
    let now = clock.now();
    let format = Some(NEWEST_FORMAT);
    let event = match tail.head {
        None => LedgerCreated { format, ledger: Some(format!("{}{}", random_tag(), random_tag())) }.entry(now),
        // A ledger that was created in the newest format needs no upgrade, so its `FORMAT` is damaged.
        Some(_) if is_older && ledger.created().is_some_and(|created| created.format == format) => {
            let time = Some(now.wall);
            Gap {
                reason: Some(GapReason::Damaged),
                from: time,
                until: time,
                file: Some("FORMAT".into()),
                ..Gap::default()
            }
            .entry(now)
        }
        Some(_) if is_older => LedgerUpgraded { format }.entry(now),
        Some(_) => return Ok(()),
    };
    // `FORMAT` must lie between the formats of the first record and of the last upgrade, whenever the power is cut.
    let is_empty = tail.head.is_none();
    if is_older && is_empty {
        raise_format(ledger)?;
    }
    let context = Context { watermark: Some(now.wall), ..Context::default() };
    tail.append(ledger, &[UnlinkedLine::new(vec![event], context)], u64::MAX)?;
    if is_older && !is_empty { raise_format(ledger) } else { Ok(()) }
}

/// Changes `FORMAT` in place, since it is also the commit lock.
fn raise_format(ledger: &Ledger) -> Result<(), Error> {
    let file = DiskFile::open(ledger.root().join("FORMAT"))?;
    let text = format!("{NEWEST_FORMAT}\n");
    if file.size()? > text.len() as u64 {
        file.cut(text.len() as u64)?;
    }
    file.write_at(text.as_bytes(), 0)?;
    file.sync()
}
