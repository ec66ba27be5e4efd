//! `tapstone export --format proof` and `--format consistency`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use tapstone_adapters::{secrets::Scanner, terminal};
use tapstone_analysis::Reader;
use tapstone_config::Settings;
use tapstone_supervisor::console;

use super::export_note::{mention_instructions, note_in_ledger};
use crate::{
    exit::{Result, usage},
    flags::checkpoints,
    progress::Meter,
};

pub fn inclusion(
    settings: &Settings,
    ids: &[String],
    files: &[PathBuf],
    secrets: Option<&Scanner>,
    out: &Path,
) -> Result {
    let [id] = ids else { return usage("a proof is of one exchange; name it with --id") };
    let published = checkpoints::read(files)?;
    let mut reader = Reader::open(&settings.ledger, Meter::for_index())?;
    let entry = reader.find(id)?;
    let Some(exchange) = entry.as_exchange() else {
        return usage(format!("{id} is a run, and a proof is of one exchange"));
    };
    let proved = tapstone_export::write_proof(&mut reader, &entry, &published, secrets, out)?;
    if proved.withheld > 0 {
        console::warn(format!(
            "{} had been erased, and only the hash is proved",
            terminal::count(proved.withheld as u64, "artifact")
        ));
    }
    note_in_ledger(&settings.ledger, "proof", out);
    let id = terminal::short_id(exchange.id);
    let size = proved.checkpoint.size();
    console::note(format!("exported to {} a proof that {id} is in the checkpoint of {size} records", out.display()));
    mention_instructions(out);
    Ok(ExitCode::SUCCESS)
}

pub fn consistency(settings: &Settings, ids: &[String], files: &[PathBuf], out: &Path) -> Result {
    if !ids.is_empty() {
        return usage("a consistency proof is of the whole ledger; leave --id out");
    }
    let published = checkpoints::read(files)?;
    let mut reader = Reader::open(&settings.ledger, Meter::for_index())?;
    let (older, newer) = tapstone_export::write_consistency(&mut reader, &published, out)?;
    note_in_ledger(&settings.ledger, "consistency", out);
    console::note(format!(
        "exported to {} a proof that the checkpoint of {newer} records extends that of {older}",
        out.display()
    ));
    mention_instructions(out);
    Ok(ExitCode::SUCCESS)
}
