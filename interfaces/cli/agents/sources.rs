//! `tapstone sources`.

use tapstone_adapters::terminal;
use tapstone_analysis::Fetch;
use tapstone_config::Settings;

use crate::{exit::Result, flags::Listing, open::with_reader};

pub fn main(settings: &Settings, args: &Listing) -> Result {
    let filter = args.filters.read()?;
    with_reader(settings, |reader, out| {
        for source in tapstone_analysis::sources(reader, &filter)? {
            if args.json {
                terminal::json(out, &source)?;
                continue;
            }
            let class = if source.observed { "OBSERVED" } else { "DECLARED" };
            let exchange = source.exchange.map(terminal::short_id).unwrap_or_default();
            let fetch = match source.fetch {
                Fetch::Observed => format!("fetched in {exchange}"),
                Fetch::OtherContent => format!("{exchange} fetched other content"),
                Fetch::Failed => format!("{exchange} did not get it"),
                Fetch::NotSeen => "no fetch was seen".into(),
            };
            let name =
                source.text("source_url").or(source.text("path")).or(source.text("content_hash")).unwrap_or("(erased)");
            writeln!(
                out,
                "{:>6}  {}  {class}  {}  ({fetch})",
                source.seq,
                terminal::local_time(source.time),
                terminal::inline(&terminal::shortened(name, 160))
            )?;
        }
        Ok(())
    })
}
