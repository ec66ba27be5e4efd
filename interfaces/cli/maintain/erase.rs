//! `tapstone erase`.

use anyhow::ensure;
use tapstone_adapters::terminal;
use tapstone_analysis::ErasureRequest;
use tapstone_config::Settings;
use tapstone_supervisor::console;

use super::erasure::{self, Confirmation};
use crate::{
    exit::{Result, usage},
    flags::{Filters, SecretFlags},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["conversation", "user", "app", "client"]))]
pub struct Args {
    /// Exchanges, or runs for their command line and standard streams. record-N is the content of record N
    #[arg(value_name = "ID", group = "what")]
    ids: Vec<String>,
    /// Everything that holds this text, in any case
    #[arg(long, value_name = "TEXT", group = "what", allow_hyphen_values = true)]
    containing: Vec<String>,
    /// Everything that holds a secret which `search --secrets` lists. Filters narrow this
    #[arg(long, group = "what")]
    secrets: bool,
    #[command(flatten)]
    secret_flags: SecretFlags,
    /// Spare other exchanges that have the same bytes, unless these hold the text [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    keep_shared: Option<bool>,
    /// Only complete an erasure that was interrupted
    #[arg(long, group = "what")]
    finish: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    if args.containing.iter().any(|text| text.trim().is_empty()) {
        return usage("--containing needs some text; an empty one would erase everything");
    }
    if args.secret_flags.names_a_file() && !args.secrets {
        return usage("--secrets-from needs --secrets, which also erases keys of a known shape");
    }
    let scanner = args.secret_flags.scanner("--secrets", args.secrets)?;
    if !args.secrets && !args.filters.names_only_callers() {
        return usage("without --secrets, the only filters are --conversation, --user, --app and --client");
    }
    let filter = args.filters.read()?;
    let (mut reader, _room) = erasure::open_ledger(settings, &args.confirmation)?;
    let is_search = args.secrets || !args.containing.is_empty() || !filter.is_empty();
    let unsearched = if is_search { reader.count_in_store()? } else { 0 };
    if unsearched > 0 {
        console::warn(format!(
            "the content of {} is only in the store, and was not searched. Pull a copy, search that, and erase here by id",
            terminal::count(unsearched, "exchange")
        ));
    }
    let mut request = ErasureRequest { finishes: args.finish, ..ErasureRequest::default() };
    if args.secrets {
        request.within = Some(filter.clone()).filter(|filter| !filter.is_empty());
    } else if !filter.is_empty() {
        for entry in reader.entries(&filter) {
            if let Some(exchange) = entry?.as_exchange() {
                request.ids.push(exchange.id);
            }
        }
        ensure!(
            !request.ids.is_empty(),
            "no exchange matches, so nothing was erased; `tapstone stats --by user` lists the users"
        );
    }
    for typed in &args.ids {
        let entry = match typed.strip_prefix(erasure::RECORD_PREFIX).and_then(|seq| seq.parse().ok()) {
            Some(seq) => reader.entry_at(seq)?,
            None => reader.find(typed)?,
        };
        match entry.id() {
            Some(id) => request.ids.push(id),
            None => request.events.push(entry.seq()),
        }
    }
    request.containing = args.containing.clone();
    if let Some(scanner) = &scanner {
        let leaks = tapstone_analysis::leaks(&mut reader, scanner, &filter)?;
        for leak in &leaks.found {
            console::note(format!("found {}", leak.heading()));
        }
        request.secrets.extend(leaks.found.iter().map(|leak| leak.secret.value().into()).chain(scanner.values()));
        request.unsearched = leaks.unreadable;
    }
    request.keep_shared = args.keep_shared.unwrap_or(true);
    let status = erasure::carry_out(&mut reader, &request, &args.confirmation, !args.confirmation.yes)?;
    Ok(if unsearched > 0 { crate::exit::passed(false) } else { status })
}
