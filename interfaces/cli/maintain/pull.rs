//! `tapstone pull`.

use std::path::PathBuf;

use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote;
use tapstone_supervisor::console;
use tapstone_verify::Options;

use crate::{
    exit::{self, Result},
    open,
};

#[derive(clap::Args)]
pub struct Args {
    /// As `push` printed it, or a prefix with several ledgers under it
    url: String,
    /// An empty folder, or an earlier pull [default: as --ledger]
    folder: Option<PathBuf>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let store = open::store(&args.url, settings)?;
    let root = args.folder.as_ref().unwrap_or(&settings.ledger);
    if root.join("FORMAT").exists() && !root.join(tapstone_store::PULLED).exists() {
        anyhow::bail!("{} is neither empty nor an earlier pull; name another folder", root.display());
    }
    let mut all_ok = true;
    for folder in remote::ledgers_at(&store)? {
        let copy = root.join(&folder).components().collect::<PathBuf>();
        let pulled = remote::pull(&store, &folder, &copy, &Options::default());
        match pulled.as_ref().map(|pulled| (pulled, pulled.report.violations.first())) {
            Ok((pulled, None)) => {
                let head = pulled.report.head.map_or("none".into(), |head| head.to_string());
                console::note(format!(
                    "pulled {} and verified the copy. Anchor: {head}",
                    terminal::count(pulled.files, "file")
                ));
                exit::print(|out| writeln!(out, "{}", copy.display()))?;
                continue;
            }
            Ok((_, Some(first))) => console::note(format!(
                "{} fails verification, and replaced no earlier copy: {first}",
                store.url_of(&folder)
            )),
            Err(error) => console::note(error),
        }
        all_ok = false;
    }
    Ok(exit::passed(all_ok))
}
