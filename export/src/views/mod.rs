//! Views: a ledger's exchanges in formats that people and other programs read. A view has its secrets masked, and is
//! not evidence. The HTML view is in the viewer crate.
//!
//! To add a format to `tapstone export`:
//!
//! 1. In a new `export/src/views/NAME.rs`, write
//!    `pub fn write_NAME(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error>`, which
//!    returns the number of items written. Create the file with [`crate::publish_file`], and pass all recorded text
//!    through `reader.redactor`. `har.rs` is an example. For a row per exchange, copy `write_jsonl` in `rows.rs`.
//! 2. Declare the module in this file, and re-export the function in `export/src/lib.rs`.
//! 3. In `interfaces/cli/share/export.rs`, add a variant to `Format`, whose doc comment is its help text, and an arm to
//!    the `match` in `export_view`. If the format has messages only with
//!    `--with-text`, add it to `has_text` in that function too.
//! 4. Add the name to the lists of formats in `tests/e2e/planted.rs`, which checks that no secret is exported, and
//!    test the output in `tests/e2e/exports.rs`.
//! 5. Describe the format in `docs/fleet.md` and `CHANGELOG.md`.

pub(crate) mod har;
pub(crate) mod markdown;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod rows;

use std::path::Path;

use tapstone_analysis::{Filter, VerifiedReader};

#[cfg(feature = "parquet")]
pub(crate) use self::parquet::write as encode_parquet;
use self::rows::write_rows;
use crate::Error;

#[cfg(not(feature = "parquet"))]
pub(crate) fn encode_parquet(_: &mut (dyn std::io::Write + Send), _: bool, _: rows::Rows<'_>) -> Result<(), Error> {
    Err(Error::NotBuilt("parquet"))
}

/// Writes a Parquet row for each exchange or gap that `filter` admits, and returns the number of rows.
pub fn write_parquet(reader: &mut VerifiedReader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    write_rows(reader, filter, with_text, file, |out, rows| encode_parquet(out, with_text, rows))
}
