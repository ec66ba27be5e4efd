//! The commands that answer questions from the ledger.

pub mod cat;
mod conversation;
mod curl;
pub mod diff;
mod filters;
pub mod history;
pub mod log;
pub mod search;
pub mod secrets;
pub mod sessions;
pub mod show;
pub mod stats;
mod stream;

use std::io::{self, BufWriter, Write};

pub use filters::{Filters, Listing};
use tapstone_config::Settings;
use tapstone_query::Reader;

use crate::{exit::Result, progress::Meter, text};

/// Runs `work` with the ledger open and stdout buffered.
pub fn with_reader(settings: &Settings, work: impl FnOnce(&mut Reader, &mut dyn Write) -> Result<()>) -> Result {
    let mut reader = Reader::open(&settings.ledger, Meter::for_index())?;
    if let Some(seq) = reader.first_damage() {
        text::warn(format!(
            "the ledger is damaged at record {seq}, so this answer may be incomplete; run `tapstone verify`"
        ));
    }
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let worked = work(&mut reader, &mut out);
    out.flush()?;
    worked.map(|()| std::process::ExitCode::SUCCESS)
}
