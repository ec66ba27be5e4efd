//! `tapstone compact`.

use bytesize::ByteSize;
use tapstone_config::Settings;
use tapstone_store::Ledger;

use crate::{
    exit::{self, Result},
    record::describe_recovery,
    text,
};

pub fn main(settings: &Settings) -> Result {
    Ledger::open(&settings.ledger)?;
    let (sealed, recovered) = tapstone_store::compact(&Ledger::create(&settings.ledger)?)?;
    recovered.iter().map(describe_recovery).for_each(text::note);
    let (before, after) = (ByteSize(sealed.plain_bytes), ByteSize(sealed.sealed_bytes));
    exit::verdict(true, |out| match sealed.files {
        0 => writeln!(out, "nothing to seal"),
        files => writeln!(out, "sealed {}: {before} is now {after}", text::count(files, "file")),
    })
}
