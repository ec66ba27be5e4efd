//! One row for each exchange or gap: the keys of `log --json`, and what leads back to its evidence.

#[cfg(feature = "parquet")]
mod parquet;

use std::{io::Write, path::Path};

use serde_json::{Value, json};
use tapstone_query::{Entry, Filter, Reader, unless_erased};

#[cfg(feature = "parquet")]
pub(crate) use self::parquet::write as write_parquet;
use crate::{Error, at, stage::publish_file};

/// Hands each of its rows to the function that it is given.
pub(crate) type Rows<'a> = &'a mut dyn FnMut(&mut dyn FnMut(Value) -> Result<(), Error>) -> Result<(), Error>;

#[cfg(not(feature = "parquet"))]
pub(crate) fn write_parquet(_: &mut (dyn Write + Send), _: bool, _: Rows<'_>) -> Result<(), Error> {
    Err(Error::NotBuilt("parquet"))
}

pub(crate) fn row(reader: &mut Reader, ledger: &str, entry: &Entry, with_text: bool) -> Result<Value, Error> {
    let mut row = json!(entry.json());
    (row["ledger"], row["record_hash"]) = (ledger.into(), json!(reader.record_hash(entry)?));
    if with_text {
        let call = reader.detail(entry).and_then(|detail| unless_erased(reader.call(&detail)))?.flatten();
        let answer = call.as_ref().and_then(|call| call.answer.as_ref());
        (row["text"], row["tool_calls"]) =
            (json!(answer.map(|answer| &answer.text)), json!(answer.map(|answer| &answer.tool_calls)));
        row["messages"] = json!(call.map(|call| call.messages));
    }
    Ok(row)
}

fn export(
    reader: &mut Reader,
    filter: &Filter,
    with_text: bool,
    file: &Path,
    write: impl FnOnce(&mut (dyn Write + Send), Rows<'_>) -> Result<(), Error>,
) -> Result<u64, Error> {
    let (ledger, mut count) = (reader.ledger_id()?, 0);
    let mut rows = |take: &mut dyn FnMut(Value) -> Result<(), Error>| {
        reader.each(filter, |reader, entry| {
            count += 1;
            take(row(reader, &ledger, &entry, with_text)?)
        })
    };
    publish_file(file, |out| write(out, &mut rows))?;
    Ok(count)
}

/// Returns the number of rows.
pub fn export_jsonl(reader: &mut Reader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    export(reader, filter, with_text, file, |out, rows| rows(&mut |row| writeln!(out, "{row}").map_err(at(file))))
}

pub fn export_parquet(reader: &mut Reader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    export(reader, filter, with_text, file, |out, rows| write_parquet(out, with_text, rows))
}
