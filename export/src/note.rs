//! Recording in the ledger that something was exported from it.

use std::path::Path;

use tapstone_core::{
    Artifact, Id, NEWEST_FORMAT,
    event::{Export, Typed},
};
use tapstone_store::{Clock, Ledger};

use crate::{
    Error,
    error::{at, refuse},
};

/// Appends the event that `describe` makes from the artifact that holds the path of `destination`.
pub(crate) fn append<T: Typed>(
    root: &Path,
    destination: &Path,
    describe: impl FnOnce(Artifact) -> T,
) -> Result<(), Error> {
    let path = std::path::absolute(destination).map_err(at(destination))?.into_os_string().into_encoded_bytes();
    let artifact = Artifact::of(&path);
    let entry = describe(artifact).entry(Clock::start().now());
    tapstone_store::append(&Ledger::create(root)?, entry, vec![(artifact.id, path.into())], None)?;
    Ok(())
}

pub(crate) fn note_export(root: &Path, format: &str, identity: Option<Id>, destination: &Path) -> Result<(), Error> {
    if Ledger::open(root)?.format() < NEWEST_FORMAT {
        return refuse("that would upgrade it, and lock out an older tapstone; `tapstone compact --upgrade` does so");
    }
    append(root, destination, |destination| Export {
        format: Some(format.into()),
        identity,
        destination: Some(destination),
    })
}

/// Records in the ledger that a view in `format` was written to `destination`. A view is not evidence, so the event has
/// no identity.
pub fn note(root: &Path, format: &'static str, destination: &Path) -> Result<(), Error> {
    note_export(root, format, None, destination)
}
