//! `tapstone compact`.

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_core::NEWEST_FORMAT;
use tapstone_store::Ledger;
use tapstone_supervisor::{console, describe_recovery};

use crate::exit::{self, Result};

#[derive(clap::Args)]
pub struct Args {
    /// First raise the ledger to the newest format, as any recording does. An older tapstone cannot open it then
    #[arg(long)]
    upgrade: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let _room = Ledger::open(&settings.ledger)?.make_room();
    let mut ledger = Ledger::create(&settings.ledger)?;
    if ledger.format() < NEWEST_FORMAT && args.upgrade {
        ledger = tapstone_store::begin(&ledger)?;
        console::note(format!("the ledger now has format {NEWEST_FORMAT}"));
    }
    let (sealed, recovered) = tapstone_store::compact(&ledger)?;
    recovered.iter().map(describe_recovery).for_each(console::note);
    let before = ByteSize(sealed.plain_bytes);
    let after = ByteSize(sealed.sealed_bytes);
    exit::print(|out| match sealed.files {
        0 => writeln!(out, "nothing to seal"),
        files => writeln!(out, "sealed {}: {before} is now {after}", terminal::count(files, "file")),
    })
}
