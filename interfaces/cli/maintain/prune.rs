//! `tapstone prune`.

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_analysis::{ErasureRequest, Period};
use tapstone_config::{Settings, refuse_ambiguous_age};
use tapstone_supervisor::console;

use super::erasure::{self, Confirmation};
use crate::exit::{Result, Usage, usage};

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
    let request = ErasureRequest {
        unused_since: period.since,
        keep_bytes: args.max_content_size.map(|size| size.0),
        keep_on_disk: args.max_ledger_size.map(|size| size.0),
        ..Default::default()
    };
    if tapstone_analysis::has_nothing_to_prune(&settings.ledger, &request) {
        return erasure::report_nothing();
    }
    let reader = erasure::open_ledger(settings, &args.confirmation)?;
    if let Some(limit) = request.keep_on_disk
        && let (records, _) = reader.ledger().bytes_on_disk()?
        && records > limit
    {
        let records = ByteSize(records);
        console::warn(format!(
            "the records alone take {records}, and are never erased; `tapstone compact` compresses them"
        ));
    }
    erasure::carry_out(reader, &request, &args.confirmation, false)
}
