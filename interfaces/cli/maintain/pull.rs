//! `tapstone pull`.

use std::path::{Path, PathBuf};

use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote::{self, Store, Wanted};
use tapstone_store::Ledger;
use tapstone_supervisor::console;
use tapstone_verify::Options;

use crate::{
    exit::{self, Result},
    open, setting_flags, verification,
};

#[derive(clap::Args)]
#[command(arg = setting_flags::identity())]
pub struct Args {
    /// As `push` printed it, or a prefix with several ledgers under it
    url: String,
    /// Where to write: an empty folder, an earlier copy to update, or a ledger to repair [default: as --ledger]
    folder: Option<PathBuf>,
    /// Make a ledger to record to and push from, in place of one that is lost
    #[arg(long)]
    restore: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let store = open::store(&args.url, settings)?;
    let root = args.folder.as_ref().unwrap_or(&settings.ledger);
    let folders = remote::ledgers_at(&store)?;
    if args.restore {
        return restore(&store, only_one(&store, &folders)?, root);
    }
    if let Some(own) = Ledger::open(root).ok().filter(|ledger| !ledger.is_pulled()) {
        let named = folders.iter().find(|folder| own.id().is_some_and(|id| folder.ends_with(&id)));
        return mend(&store, named.map_or_else(|| only_one(&store, &folders), |it| Ok(it))?, root);
    }
    if args.folder.is_none() && Ledger::open(root).is_err() {
        return exit::usage(format!(
            "there is no ledger at {} to repair. Add --restore to bring it back, or name a folder for a read-only copy",
            root.display()
        ));
    }
    let mut all_ok = true;
    for folder in folders {
        let copy = root.join(&folder).components().collect::<PathBuf>();
        let pulled = remote::pull(&store, &folder, &copy, Wanted::Everything, &Options::default());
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

fn only_one<'a>(store: &Store, folders: &'a [String]) -> Result<&'a str> {
    match folders {
        [only] => Ok(only),
        _ => {
            let urls = Vec::from_iter(folders.iter().take(5).map(|folder| store.url_of(folder))).join(", ");
            exit::usage(format!("there are {} ledgers there; give the URL of one, such as {urls}", folders.len()))
        }
    }
}

fn restore(store: &Store, folder: &str, root: &Path) -> Result {
    let pulled = remote::restore(store, folder, root)?;
    console::note(format!(
        "restored {} and verified them. Keep pushing to the same URL, and never push from the old ledger again",
        terminal::count(pulled.report.exchange_count, "exchange")
    ));
    exit::print(|out| writeln!(out, "{}", root.display()))
}

fn mend(store: &Store, folder: &str, root: &Path) -> Result {
    let remote::Mended { files, report } = remote::mend(store, folder, root)?;
    files.iter().for_each(|file| console::note(format!("mended {}", terminal::inline(file))));
    if files.is_empty() {
        console::note(format!("the store has nothing that {} lacks. For a copy, name another folder", root.display()));
    }
    exit::verdict(report.ok, |out| verification::print(out, &report))
}
