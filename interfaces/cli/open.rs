//! Opens what a command works on: a ledger, exported evidence, a provtrail file or a remote store.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
    process::ExitCode,
};

use tapstone_analysis::{Reader, VerifiedReader};
use tapstone_config::Settings;
use tapstone_export::remote::Store;
use tapstone_ingest::EvidenceView;
use tapstone_supervisor::console;
use tapstone_verify::Kind;

use crate::{exit::Result, progress::Meter, verification};

/// Runs `work` with the ledger open and stdout buffered.
pub fn with_reader(settings: &Settings, work: impl FnOnce(&mut Reader, &mut dyn Write) -> Result<()>) -> Result {
    with_reader_at(&settings.ledger, work)
}

/// Works as [`with_reader`], for a ledger or for exported evidence.
pub fn with_reader_at(path: &Path, work: impl FnOnce(&mut Reader, &mut dyn Write) -> Result<()>) -> Result {
    let imported = import(path)?;
    let mut reader = Reader::open(imported.as_ref().map_or(path, EvidenceView::root), Meter::for_index())?;
    if let Some(seq) = reader.first_damage().filter(|_| imported.is_none()) {
        console::warn(format!(
            "the ledger is damaged at record {seq}, so this answer may be incomplete; run `tapstone verify`"
        ));
    }
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let worked = work(&mut reader, &mut out);
    out.flush()?;
    worked.map(|()| ExitCode::SUCCESS)
}

/// Imports exported evidence, or returns `None` for a ledger. Evidence that fails verification is refused, so that a
/// forgery is never shown as a record.
fn import(path: &Path) -> Result<Option<EvidenceView>> {
    if Kind::of(path).is_none_or(|kind| kind == Kind::Ledger) {
        return Ok(None);
    }
    verification::require_intact(path)?;
    Ok(Some(EvidenceView::open(path)?))
}

/// Verifies the ledger, showing progress, and returns a reader of only what was verified.
pub fn verified_reader(path: &Path) -> Result<VerifiedReader> {
    Ok(VerifiedReader::open(path, Meter::for_index())?)
}

/// Returns the plain provtrail file that `path` names, or `None` if `path` is a folder or looks like a folder's name.
pub fn provtrail_file(path: Option<&Path>) -> Option<tapstone_provtrail::Ledger> {
    path.filter(|path| !path.is_dir() && (path.exists() || path.extension().is_some()))
        .map(tapstone_provtrail::Ledger::new)
}

/// Opens the remote store at `url`.
pub fn store(url: &str, settings: &Settings) -> Result<Store> {
    Ok(tapstone_supervisor::open_store(url, settings, None)?)
}
