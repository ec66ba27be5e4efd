//! `tapstone push`, `tapstone pull`, and `verify` on a URL.

use std::path::PathBuf;

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote::{self, Store};
use tapstone_supervisor::console;
use tapstone_verify::{Options, Report, tlog::Published};

use crate::{
    exit::{self, Result},
    verifying,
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

/// What `verify URL --json` prints for each ledger.
#[derive(serde::Serialize)]
struct StoredReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    url: &'a str,
}

fn open(url: &str, settings: &Settings) -> Result<Store> {
    Store::open(url, &tapstone_supervisor::store_access(url, settings, None)?).or_else(|error| {
        if matches!(error, tapstone_export::Error::Refused(_)) { exit::usage(error) } else { Err(error.into()) }
    })
}

pub fn push(settings: &Settings, args: &PushArgs) -> Result {
    let store = open(&args.url, settings)?;
    verifying::sound(&settings.ledger)?;
    let pushed = remote::push(&settings.ledger, &store)?;
    console::note(format!("pushed {} ({})", terminal::count(pushed.files, "file"), ByteSize(pushed.bytes)));
    if !cfg!(feature = "parquet") {
        console::note(format!("no Parquet went with them: {}", tapstone_export::Error::NotBuilt("parquet")));
    }
    exit::verdict(true, |out| writeln!(out, "{}", pushed.url))
}

pub fn pull(settings: &Settings, args: &PullArgs) -> Result {
    let store = open(&args.url, settings)?;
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
                exit::verdict(true, |out| writeln!(out, "{}", copy.display()))?;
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

/// Each ledger is copied to a temporary folder in turn, so that nothing is taken on the store's word.
pub fn verify(settings: &Settings, url: &str, options: &Options, published: &[Published], as_json: bool) -> Result {
    let store = open(url, settings)?;
    let of_exports = [&options.signature, &options.git_anchor, &options.git_repo, &options.package, &options.transfer];
    if (!options.signers.is_empty() && published.is_empty()) || of_exports.iter().any(|given| given.is_some()) {
        return exit::usage("a store holds ledgers, which have no signature or package to check; use --expect");
    }
    let folders = remote::ledgers_at(&store)?;
    if folders.len() > 1 && !(options.expect.is_empty() && published.is_empty()) {
        return exit::usage("an anchor or a checkpoint is of one ledger; give that ledger's URL, as `push` printed it");
    }
    let mut all_ok = !folders.is_empty();
    for folder in folders {
        let copy = tapstone_store::Scratch::new()?;
        let url = store.url_of(&folder);
        let unsigned = Options { signers: Vec::new(), ..options.clone() };
        let mut report = remote::pull(&store, &folder, copy.path(), &unsigned)?.report;
        if report.ok && !published.is_empty() {
            report = verifying::verify_against(copy.path(), options, published)?;
        }
        all_ok &= report.ok;
        exit::verdict(true, |out| {
            if as_json {
                terminal::json(out, &StoredReport { report: &report, url: &url })
            } else {
                writeln!(out, "{}", terminal::inline(&url)).and_then(|()| verifying::print(out, &report))
            }
        })?;
    }
    Ok(exit::passed(all_ok))
}
