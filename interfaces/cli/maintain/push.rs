//! `tapstone push`.

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_export::remote;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result},
    open, setting_flags,
};

#[derive(clap::Args)]
#[command(args = [setting_flags::encrypt_to(), setting_flags::identity()])]
pub struct Args {
    /// s3://BUCKET/PREFIX or file:///PATH
    url: String,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let store = open::store(&args.url, settings)?;
    let pushed = remote::push(&settings.ledger, &store)?;
    console::note(format!("pushed {} ({})", terminal::count(pushed.files, "file"), ByteSize(pushed.bytes)));
    if !cfg!(feature = "parquet") {
        console::note(format!("no Parquet went with them: {}", tapstone_export::Error::NotBuilt("parquet")));
    }
    pushed.unfinished().into_iter().for_each(console::warn);
    exit::verdict(!pushed.keeps_erased, |out| writeln!(out, "{}", pushed.url))
}
