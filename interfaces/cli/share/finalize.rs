//! `tapstone finalize`.

use std::ops::RangeInclusive;

use tapstone_config::Settings;
use tapstone_supervisor::console;

use crate::{
    exit::{self, Result, usage},
    flags::records,
    open,
};

#[derive(clap::Args)]
pub struct Args {
    /// The range [default: the whole ledger]
    #[arg(long, value_name = "FIRST..LAST", value_parser = records::parse)]
    records: Option<RangeInclusive<u64>>,
    /// Only a whole ledger with no run under way can be closed [default: closed, if it can be]
    #[arg(long, value_parser = ["open", "closed"])]
    scope: Option<String>,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let mut reader = open::verified_reader(&settings.ledger)?;
    let head = reader.head().map_or(0, |head| head.seq);
    let range = args.records.clone().unwrap_or(1..=u64::MAX);
    if *range.end() > head && *range.end() != u64::MAX {
        return usage(format!("the ledger ends at record {head}"));
    }
    let first = *range.start();
    let last = head.min(*range.end());
    let wanted = args.scope.as_deref();
    let (identity, scope) = tapstone_export::append_manifest(&mut reader, first, last, wanted == Some("open"))?;
    if wanted.is_some_and(|wanted| wanted != scope.word()) {
        console::warn("this is only a part of the record, so its scope is open");
    }
    console::note(format!("finalized records {first}..{last}, with scope {}", scope.word()));
    exit::print(|out| writeln!(out, "{identity}"))
}
