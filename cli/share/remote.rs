//! `tapstone push`, `tapstone pull`, and `verify` on a URL.

use std::{path::PathBuf, process::ExitCode};

use bytesize::ByteSize;
use tapstone_config::Settings;
use tapstone_export::remote::{self, Store};
use tapstone_verify::Options;

use crate::{
    evidence::verify,
    exit::{self, Result},
    text,
};

#[derive(clap::Args)]
pub struct PushArgs {
    /// s3://BUCKET/PREFIX or file:///PATH
    url: String,
}

#[derive(clap::Args)]
pub struct PullArgs {
    /// As `push` printed it, or a prefix with several ledgers under it
    url: String,
    /// An empty folder, or an earlier pull [default: as --ledger]
    folder: Option<PathBuf>,
}

pub fn push(settings: &Settings, args: &PushArgs) -> Result {
    let store = Store::open(&args.url)?;
    verify::sound(&settings.ledger)?;
    let pushed = remote::push(&settings.ledger, &store)?;
    text::note(format!("pushed {} ({})", text::count(pushed.files, "file"), ByteSize(pushed.bytes)));
    if !cfg!(feature = "parquet") {
        text::note(format!("no Parquet went with them: {}", tapstone_export::Error::NotBuilt("parquet")));
    }
    exit::verdict(true, |out| writeln!(out, "{}", pushed.url))
}

pub fn pull(settings: &Settings, args: &PullArgs) -> Result {
    let (store, root) = (Store::open(&args.url)?, args.folder.as_ref().unwrap_or(&settings.ledger));
    for folder in remote::ledgers_at(&store)? {
        let copy = root.join(&folder).components().collect::<PathBuf>();
        let files = remote::pull(&store, &folder, &copy)?;
        let head = verify::sound(&copy)?.head.map_or("none".into(), |head| head.to_string());
        text::note(format!("pulled {} and verified the copy. Anchor: {head}", text::count(files, "file")));
        exit::verdict(true, |out| writeln!(out, "{}", copy.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Each ledger is copied to a temporary folder in turn, so that nothing is taken on the store's word.
pub fn verify(url: &str, options: &Options, as_json: bool) -> Result {
    let (store, mut all_ok) = (Store::open(url)?, true);
    let folders = remote::ledgers_at(&store)?;
    if folders.len() > 1 && !options.expect.is_empty() {
        return exit::usage("an anchor is of one ledger; give that ledger's URL, as `push` printed it");
    }
    for folder in folders {
        let (copy, url) = (tempfile::tempdir()?, store.url_of(&folder));
        remote::pull(&store, &folder, copy.path())?;
        let report = verify::verify(copy.path(), options)?;
        let mut object = serde_json::json!(report);
        (all_ok, object["url"]) = (all_ok && report.ok, url.as_str().into());
        exit::verdict(true, |out| {
            if as_json {
                text::json(out, &object)
            } else {
                writeln!(out, "{}", text::inline(&url)).and_then(|()| verify::print(out, &report))
            }
        })?;
    }
    Ok(exit::passed(all_ok))
}
