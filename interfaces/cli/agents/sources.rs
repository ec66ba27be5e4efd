//! `tapstone sources`.

use tapstone_analysis::Fetch;
use tapstone_config::Settings;

use crate::{
    exit::Result,
    inspect::{Listing, with_reader},
    text,
};

pub fn main(settings: &Settings, args: &Listing) -> Result {
    let filter = args.filters.read()?;
    with_reader(settings, |reader, out| {
        for source in tapstone_analysis::sources(reader, &filter)? {
            if args.json {
                text::json(out, &source)?;
                continue;
            }
            let class = if source.observed { "OBSERVED" } else { "DECLARED" };
            let exchange = source.exchange.map(text::short_id).unwrap_or_default();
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
                text::local_time(source.time),
                text::inline(&text::shortened(name, 160))
            )?;
        }
        Ok(())
    })
}
