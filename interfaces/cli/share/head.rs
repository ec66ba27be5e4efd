//! `tapstone head`.

use std::path::PathBuf;

use anyhow::Context;
use tapstone_adapters::terminal;
use tapstone_analysis::Reader;
use tapstone_config::Settings;
use tapstone_export::CheckpointSigner;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result},
    flags::KeyFlag,
    open,
    progress::Meter,
    verification,
};

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, or a plain provtrail file [default: as --ledger]
    path: Option<PathBuf>,
    /// Print {"seq", "record_hash"}
    #[arg(long)]
    json: bool,
    /// Print a signed checkpoint, to prove exchanges against. This checks the chain of new records only, and no content
    #[arg(long, conflicts_with = "json")]
    checkpoint: bool,
    #[command(flatten)]
    key: KeyFlag,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    if args.checkpoint {
        return checkpoint(settings, args);
    } else if args.key.is_given() {
        return exit::usage("an anchor is not signed; add --checkpoint, or leave --key out");
    }
    let head = match open::provtrail_file(args.path.as_deref()) {
        Some(file) => file.head()?,
        None => verification::require_intact(args.path.as_ref().unwrap_or(&settings.ledger))?.head,
    };
    let head = head.context("the ledger has no records yet")?;
    exit::print(|out| if args.json { terminal::json(out, &head) } else { writeln!(out, "{head}") })
}

fn checkpoint(settings: &Settings, args: &Args) -> Result {
    if open::provtrail_file(args.path.as_deref()).is_some() {
        return exit::usage("a checkpoint is of a tapstone ledger, which is a folder; name one");
    }
    let mut signer = CheckpointSigner::open(&args.key.read())?;
    let mut reader = Reader::open(args.path.as_ref().unwrap_or(&settings.ledger), Meter::for_index())?;
    if let Some(seq) = reader.first_damage() {
        anyhow::bail!("the ledger is damaged at record {seq}, so nothing was signed; run `tapstone verify`");
    }
    let head = reader.head().context("the ledger has no records yet")?;
    let checkpoint = signer.sign(&mut reader, head)?;
    console::note(format!("other programs for signed notes check it with the key {}", checkpoint.verifier_key()));
    exit::print(|out| out.write_all(checkpoint.note().as_bytes()))
}
