//! The record in forms that other programs read. They are no evidence.

pub(crate) mod har;
pub(crate) mod markdown;
#[cfg(feature = "parquet")]
mod parquet;
pub(crate) mod rows;

use std::path::Path;

use tapstone_analysis::{Filter, VerifiedReader};

use self::rows::write_rows;
use crate::Error;

#[cfg(feature = "parquet")]
pub(crate) use self::parquet::write as encode_parquet;

#[cfg(not(feature = "parquet"))]
pub(crate) fn encode_parquet(_: &mut (dyn std::io::Write + Send), _: bool, _: rows::Rows<'_>) -> Result<(), Error> {
    Err(Error::NotBuilt("parquet"))
}

/// Returns the number of rows.
pub fn write_parquet(reader: &mut VerifiedReader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    write_rows(reader, filter, with_text, file, |out, rows| encode_parquet(out, with_text, rows))
}
