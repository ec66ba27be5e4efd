//! `tapstone push`.

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result},
    open, verification,
};

#[derive(clap::Args)]
pub struct Args {
    /// s3://BUCKET/PREFIX or file:///PATH
    url: String,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let store = open::store(&args.url, settings)?;
    // Damage explains a failure here better than the plan does, and the push itself reports any other cause.
    if !remote::is_up_to_date(&settings.ledger, &store).unwrap_or(false) {
        verification::require_intact(&settings.ledger)?;
    }
    let pushed = remote::push(&settings.ledger, &store)?;
    console::note(format!("pushed {} ({})", terminal::count(pushed.files, "file"), ByteSize(pushed.bytes)));
    if !cfg!(feature = "parquet") {
        console::note(format!("no Parquet went with them: {}", tapstone_export::Error::NotBuilt("parquet")));
    }
    exit::print(|out| writeln!(out, "{}", pushed.url))
}
