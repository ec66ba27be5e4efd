//! What release 1 made public and tapstone itself no longer uses. Each verifies the reader's ledger first.

use std::path::Path;

use tapstone_core::{
    Id,
    provenance::{Manifest, Scope},
};
use tapstone_query::{Filter, Reader, VerifiedReader};

use crate::{Error, Exported, Form, Selection};

fn verify(reader: &Reader) -> Result<VerifiedReader, Error> {
    Ok(VerifiedReader::open(reader.ledger().root(), drop)?)
}

#[deprecated(note = "use `write_evidence`, which takes a `VerifiedReader`")]
pub fn export(reader: &mut Reader, selection: &Selection, form: Form, destination: &Path) -> Result<Exported, Error> {
    crate::write_evidence(&mut verify(reader)?, selection, form, destination)
}

#[deprecated(note = "use `manifest_of`, which takes a `VerifiedReader`")]
pub fn manifest(reader: &mut Reader, from: u64, to: u64, wants_open: bool) -> Result<Manifest, Error> {
    crate::manifest_of(&mut verify(reader)?, from, to, wants_open)
}

#[deprecated(note = "use `append_manifest`, which takes a `VerifiedReader`")]
pub fn finalize(reader: &mut Reader, from: u64, to: u64, wants_open: bool) -> Result<(Id, Scope), Error> {
    crate::append_manifest(&mut verify(reader)?, from, to, wants_open)
}

#[deprecated(note = "use `write_har`, which takes a `VerifiedReader`")]
pub fn export_har(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    crate::write_har(&mut verify(reader)?, filter, file)
}

#[deprecated(note = "use `write_jsonl`, which takes a `VerifiedReader`")]
pub fn export_jsonl(reader: &mut Reader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    crate::write_jsonl(&mut verify(reader)?, filter, with_text, file)
}

#[deprecated(note = "use `write_parquet`, which takes a `VerifiedReader`")]
pub fn export_parquet(reader: &mut Reader, filter: &Filter, with_text: bool, file: &Path) -> Result<u64, Error> {
    crate::write_parquet(&mut verify(reader)?, filter, with_text, file)
}

#[deprecated(note = "use `write_provtrail`, which takes a `VerifiedReader`")]
pub fn export_provtrail(reader: &mut Reader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    crate::write_provtrail(&mut verify(reader)?, filter, file)
}
