//! One row for each exchange or gap: the keys of `log --json`, and what leads back to its evidence.

use std::{io::Write, path::Path};

use serde::{Serialize, Serializer};
use tapstone_adapters::{model::Call, secrets::Redactor};
use tapstone_analysis::{Entry, Filter, Reader, VerifiedReader, unless_erased};
use tapstone_core::Id;

use crate::{Error, error::at, stage::publish_file};

#[derive(Serialize)]
pub(crate) struct Row<'a> {
    #[serde(flatten, serialize_with = "as_in_log")]
    entry: &'a Entry,
    ledger: &'a str,
    record_hash: Id,
    #[serde(flatten)]
    text: Option<Text>,
    #[serde(skip)]
    redactor: Redactor,
}

/// The columns that `--with-text` adds. All are null for what is no model call.
#[derive(Default, Serialize)]
struct Text {
    messages: Option<Vec<tapstone_adapters::model::Message>>,
    text: Option<String>,
    tool_calls: Option<Vec<tapstone_adapters::model::ToolCall>>,
}

pub(crate) type TakeRow<'a> = &'a mut dyn FnMut(Row<'_>) -> Result<(), Error>;
/// Hands each of its rows to the function that it is given.
pub(crate) type Rows<'a> = &'a mut dyn FnMut(TakeRow<'_>) -> Result<(), Error>;

fn as_in_log<S: Serializer>(entry: &&Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.json().serialize(serializer)
}

impl<'a> Row<'a> {
    pub fn of(reader: &mut Reader, ledger: &'a str, entry: &'a Entry, with_text: bool) -> Result<Self, Error> {
        let mut row = Self {
            entry,
            ledger,
            record_hash: reader.record_hash(entry)?,
            text: None,
            redactor: reader.redactor.clone(),
        };
        if with_text {
            let detail = reader.outline(entry)?;
            let call = unless_erased(reader.call(&detail))?.flatten();
            row.text = Some(call.map(Text::of).unwrap_or_default());
        }
        Ok(row)
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        Ok(self.redactor.text(&serde_json::to_string(self)?).into_owned())
    }
}

impl Text {
    fn of(call: Call) -> Self {
        let (text, tool_calls) = call.answer.map(|answer| (answer.text, answer.tool_calls)).unzip();
        Self { messages: Some(call.messages), text, tool_calls }
    }
}

pub(crate) fn write_rows(
    reader: &mut VerifiedReader,
    filter: &Filter,
    with_text: bool,
    file: &Path,
    encode: impl FnOnce(&mut (dyn Write + Send), Rows<'_>) -> Result<(), Error>,
) -> Result<u64, Error> {
    let ledger = reader.ledger_id()?;
    let mut count = 0;
    let mut rows = |take: TakeRow<'_>| {
        reader.each(filter, |reader, entry| {
            count += 1;
            take(Row::of(reader, &ledger, &entry, with_text)?)
        })
    };
    publish_file(file, |out| encode(out, &mut rows))?;
    Ok(count)
}

/// Returns the number of rows.
pub fn write_jsonl(reader: &mut VerifiedReader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    write_rows(reader, filter, with_text, file, |out, rows| {
        rows(&mut |row| {
            let json = row.to_json().map_err(|error| at(file)(error.into()))?;
            writeln!(out, "{json}").map_err(at(file))
        })
    })
}
