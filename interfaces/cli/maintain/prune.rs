//! `tapstone prune`.

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_analysis::{ErasureRequest, Period};
use tapstone_config::{Settings, refuse_ambiguous_age};
use tapstone_store::Ledger;
use tapstone_supervisor::console;

use super::erasure::{self, Confirmation};
use crate::exit::{self, Result, Usage, usage};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Content last used before this: 30d, or a date
    #[arg(long, value_name = "TIME", group = "what")]
    older_than: Option<String>,
    /// The oldest content, until at most this much is left, counted uncompressed
    #[arg(long, value_name = "SIZE", group = "what")]
    max_content_size: Option<ByteSize>,
    /// The oldest content, until the ledger takes about this much on the disk
    #[arg(long, value_name = "SIZE", group = "what")]
    max_ledger_size: Option<ByteSize>,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    args.older_than.as_deref().map_or(Ok(()), refuse_ambiguous_age).map_err(Usage)?;
    let now = jiff::ZonedDateTime::now();
    let period = Period::parse(args.older_than.as_deref(), None, &now).map_err(Usage)?;
    if let Some(time) = period.since.filter(|time| *time > now.timestamp().into()) {
        return usage(format!(
            "{} has not come yet, so everything is older; check the date",
            terminal::local_time(time)
        ));
    }
    let mut request = ErasureRequest {
        unused_since: period.since,
        keep_bytes: args.max_content_size.map(|size| size.0),
        ..Default::default()
    };
    let (mut reader, _room) = erasure::open_ledger(settings, &args.confirmation)?;
    let Some(ByteSize(limit)) = args.max_ledger_size else {
        return erasure::carry_out(&mut reader, &request, &args.confirmation, false);
    };
    let (records, content) = reader.ledger().bytes_on_disk()?;
    if args.confirmation.dry_run {
        request.free_bytes = (records + content).checked_sub(limit).filter(|excess| *excess > 0);
        console::note("this is an estimate. A real run compresses the ledger first, and stops as soon as it fits");
    }
    if args.confirmation.dry_run || request.unused_since.is_some() || request.keep_bytes.is_some() {
        let status = erasure::carry_out(&mut reader, &request, &args.confirmation, false)?;
        if args.confirmation.dry_run {
            return Ok(status);
        }
    }
    if records + content > limit {
        tapstone_store::compact_if_possible(&Ledger::create(&settings.ledger)?)?;
    }
    let shrunk = reader.shrink_to(limit, None)?;
    let outcome = if shrunk.plan.is_empty() { "Nothing was erased." } else { "Erased." };
    exit::print(|out| {
        writeln!(out, "{}\n{outcome} The ledger takes {}.", shrunk.plan.extent(), ByteSize(shrunk.size))
    })?;
    erasure::warn_of_what_is_left(&shrunk.plan);
    if shrunk.size > limit {
        let records = ByteSize(reader.ledger().bytes_on_disk()?.0);
        console::warn(format!(
            "it cannot fit into {}: the records alone take {records}, and are never erased. Raise the limit, or start a new ledger",
            ByteSize(limit)
        ));
    }
    Ok(exit::passed(true))
}
