//! `tapstone head`.

use std::path::PathBuf;

use anyhow::Context;
use tapstone_config::Settings;

use crate::{
    exit::{self, Result},
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// A ledger, or a plain provtrail file [default: as --ledger]
    path: Option<PathBuf>,
    /// Print {"seq", "record_hash"}
    #[arg(long)]
    json: bool,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let head = match crate::agents::plain::at(args.path.as_deref()) {
        Some(file) => file.head()?,
        None => super::verify::sound(args.path.as_ref().unwrap_or(&settings.ledger))?.head,
    };
    let head = head.context("the ledger has no records yet")?;
    exit::verdict(true, |out| if args.json { text::json(out, &head) } else { writeln!(out, "{head}") })
}
