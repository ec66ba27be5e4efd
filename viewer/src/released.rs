//! What release 1 made public and the product no longer uses.

use std::path::Path;

use tapstone_query::{Filter, Reader, VerifiedReader};

use crate::Error;

/// Verifies the ledger, and then does as [`crate::write_html`].
#[deprecated(note = "use `write_html`")]
pub fn export_html(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    crate::write_html(&mut VerifiedReader::open(reader.ledger().root(), drop)?, filter, file)
}
