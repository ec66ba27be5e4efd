//! A row for each exchange or gap: the keys of `log --json`, plus the ledger id and record hash that lead to its
//! evidence.

use std::{io::Write, path::Path};

use serde::{Serialize, Serializer};
use tapstone_adapters::{
    model::{Call, Message, ToolCall},
    secrets::Redactor,
};
use tapstone_analysis::{Entry, EntryCursor, Filter, Reader, VerifiedReader, unless_erased};
use tapstone_core::Id;

use crate::{Error, error::at, stage::publish_file};

#[derive(Serialize)]
pub(crate) struct Row {
    #[serde(flatten, serialize_with = "as_in_log")]
    entry: Entry,
    ledger: String,
    record_hash: Id,
    #[serde(flatten)]
    text: Option<TextColumns>,
    #[serde(skip)]
    redactor: Redactor,
}

/// The columns that `--with-text` adds. All are null for an entry that is not a model call.
#[derive(Default, Serialize)]
struct TextColumns {
    messages: Option<Vec<Message>>,
    text: Option<String>,
    tool_calls: Option<Vec<ToolCall>>,
}

pub(crate) type Rows<'a> = &'a mut dyn Iterator<Item = Result<Row, Error>>;

fn as_in_log<S: Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.json().serialize(serializer)
}

impl Row {
    pub fn of(reader: &mut Reader, ledger: &str, entry: Entry, with_text: bool) -> Result<Self, Error> {
        let record_hash = reader.record_hash(&entry)?;
        let mut text = None;
        if with_text {
            let detail = reader.outline(&entry)?;
            let call = unless_erased(reader.call(&detail))?.flatten();
            text = Some(call.map(TextColumns::of).unwrap_or_default());
        }
        Ok(Self { entry, ledger: ledger.into(), record_hash, text, redactor: reader.redactor.clone() })
    }

    /// Returns the row as JSON, with secrets masked.
    pub fn to_json(&self) -> serde_json::Result<String> {
        Ok(self.redactor.text(&serde_json::to_string(self)?).into_owned())
    }
}

impl TextColumns {
    fn of(call: Call) -> Self {
        let (text, tool_calls) = call.answer.map(|answer| (answer.text, answer.tool_calls)).unzip();
        Self { messages: Some(call.messages), text, tool_calls }
    }
}

/// Writes the rows that `filter` admits to `file` through `encode`, and returns the number of rows.
pub(crate) fn write_rows(
    reader: &mut VerifiedReader,
    filter: &Filter,
    with_text: bool,
    file: &Path,
    encode: impl FnOnce(&mut (dyn Write + Send), Rows<'_>) -> Result<(), Error>,
) -> Result<u64, Error> {
    let ledger = reader.ledger_id()?;
    let mut count = 0;
    let mut entries = EntryCursor::new(filter);
    let mut next_row = || {
        let Some(entry) = entries.next(reader)? else { return Ok(None) };
        count += 1;
        Row::of(reader, &ledger, entry, with_text).map(Some)
    };
    let mut rows = std::iter::from_fn(|| next_row().transpose());
    publish_file(file, |out| encode(out, &mut rows))?;
    Ok(count)
}

/// Writes a line of JSON for each exchange or gap that `filter` admits, and returns the number of rows.
pub fn write_jsonl(reader: &mut VerifiedReader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    write_rows(reader, filter, with_text, file, |out, rows| {
        for row in rows {
            let json = row?.to_json().map_err(|error| at(file)(error.into()))?;
            writeln!(out, "{json}").map_err(at(file))?;
        }
        Ok(())
    })
}
