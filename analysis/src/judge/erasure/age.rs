//! Finds the age at which a pruning stops, and the entries that are older.

use std::collections::{BTreeSet, HashSet};

use tapstone_core::{Micros, Place, Record};
use tapstone_store::Clock;

use crate::{
    Error,
    read::Reader,
    rows::{Entry, unless_damaged, unless_erased},
};

/// When an exchange or event began, and the `seq` of its first record.
pub(super) type Age = (Micros, u64);

/// Returns the entries that began before `time` and still have content. A gap may have torn bytes.
pub(super) fn entries_before(reader: &mut Reader, time: Micros) -> Result<BTreeSet<u64>, Error> {
    let sql = "SELECT seq FROM entry INDEXED BY entry_latest WHERE is_exchange AND latest <= ? AND content_bytes > 0";
    let exchanges = reader.index.numbers(sql, [time.0])?.into_iter().map(|seq| seq as u64);
    let others = reader.other_rows()?.into_iter().filter(|row| row.entry.span().0 <= time);
    let others = others.filter(|row| row.content_bytes > 0 || matches!(row.entry, Entry::Gap(_)));
    Ok(exchanges.chain(others.map(|row| row.entry.seq())).collect())
}

/// Returns the age before which the content takes at most about `bytes` on the disk, but is not none.
///
/// Each piece is compressed alone for this, and shared pieces count in full. So the estimate errs towards erasing less.
pub(super) fn age_that_frees(reader: &mut Reader, bytes: u64) -> Result<Age, Error> {
    let mut counted = HashSet::new();
    let mut total = 0;
    let mut after = 0;
    loop {
        let sql = "SELECT seq FROM entry WHERE seq > ? AND content_bytes > 0 AND ended AND (is_exchange OR id IS NULL)
            ORDER BY seq LIMIT 256";
        let rows = reader.index.rows(sql, [after as i64])?;
        if rows.is_empty() {
            return Ok((Micros(i64::MAX), 0));
        }
        for row in rows {
            after = row.entry.seq();
            let mut began = None;
            reader.each_record_of(&row, |reader, record| {
                began.get_or_insert(record.time);
                total += compressed_size(reader, record, &mut counted)?;
                Ok(())
            })?;
            if let Some(began) = began.filter(|_| total >= bytes) {
                return Ok((began, after + 1));
            }
        }
    }
}

fn compressed_size(
    reader: &mut Reader,
    record: &Record,
    counted: &mut HashSet<tapstone_core::Id>,
) -> Result<u64, Error> {
    let mut size = 0;
    for (_, artifact) in record.members().filter(|(_, it)| it.place == Place::Own && !record.declares_only_a_hash()) {
        if let Some(chunks) = reader.chunks_of(artifact)? {
            for id in chunks.into_iter().filter(|id| counted.insert(*id)) {
                size += reader.chunk(id)?.map_or(Ok(0), |chunk| size_of_compressed(&chunk[..]))?;
            }
        } else if counted.insert(artifact.id) {
            let content = unless_damaged(unless_erased(reader.open_content(artifact)))?.flatten();
            size += content.map_or(Ok(0), size_of_compressed)?;
        }
    }
    Ok(size)
}

fn size_of_compressed(bytes: impl std::io::Read) -> std::io::Result<u64> {
    std::io::copy(&mut zstd::stream::read::Encoder::new(bytes, 1)?, &mut std::io::sink())
}

/// Returns the microseconds since the last entry that is at least a day old, if a wrong clock could explain so long a
/// silence. Younger entries do not count, since a wrong clock would have dated them too.
pub(super) fn clock_jump(reader: &mut Reader) -> Result<Option<i64>, Error> {
    const DAY: i64 = 86_400_000_000;
    let now = Clock::start().now().wall.0;
    let sql = "SELECT max(latest) FROM entry INDEXED BY entry_latest WHERE is_exchange AND latest <= ?";
    let of_exchanges = reader.index.number(sql, [now - DAY])?;
    let spans = reader.other_rows()?.into_iter().map(|row| row.entry.span());
    let of_others = spans.flat_map(|(from, until)| [from.0, until.0]).filter(|time| *time <= now - DAY).max();
    Ok(of_exchanges.max(of_others).map(|last| now - last).filter(|silence| *silence > 8 * DAY))
}
