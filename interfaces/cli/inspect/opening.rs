//! Opening a ledger, or exported evidence, for a command that prints from it.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

use tapstone_analysis::Reader;
use tapstone_config::Settings;
use tapstone_ingest::Imported;
use tapstone_supervisor::console;
use tapstone_verify::Kind;

use crate::{exit::Result, progress::Meter, verifying};

/// Runs `work` with the ledger open and stdout buffered.
pub fn with_reader(settings: &Settings, work: impl FnOnce(&mut Reader, &mut dyn Write) -> Result<()>) -> Result {
    with_reader_at(&settings.ledger, work)
}

/// Works as [`with_reader`], for a ledger or for exported evidence.
pub fn with_reader_at(path: &Path, work: impl FnOnce(&mut Reader, &mut dyn Write) -> Result<()>) -> Result {
    let imported = import(path)?;
    let mut reader = Reader::open(imported.as_ref().map_or(path, Imported::root), Meter::for_index())?;
    if let Some(seq) = reader.first_damage().filter(|_| imported.is_none()) {
        console::warn(format!(
            "the ledger is damaged at record {seq}, so this answer may be incomplete; run `tapstone verify`"
        ));
    }
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let worked = work(&mut reader, &mut out);
    out.flush()?;
    worked.map(|()| std::process::ExitCode::SUCCESS)
}

/// `None` for a ledger. Evidence that fails verification is not shown, lest a forgery be read as a record.
fn import(path: &Path) -> Result<Option<Imported>> {
    if Kind::of(path).is_none_or(|kind| kind == Kind::Ledger) {
        return Ok(None);
    }
    verifying::sound(path)?;
    Ok(Some(Imported::open(path)?))
}
