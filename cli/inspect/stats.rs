//! `tapstone stats`.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use tapstone_config::Settings;
use tapstone_query::{Group, GroupBy, Spread, Stats};

use super::Filters;
use crate::{exit::Result, text};

#[derive(clap::Args)]
pub struct Args {
    /// What the rows are
    #[arg(long, value_enum, default_value_t = By::Model)]
    by: By,
    /// One JSON object: the totals, and the rows as "groups"
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    Model,
    Day,
    Session,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let (by, heading) = match args.by {
        By::Model => (GroupBy::Model, "model"),
        By::Day => (GroupBy::Day(TimeZone::system()), "day"),
        By::Session => (GroupBy::Session, "session"),
    };
    let filter = args.filters.read()?;
    super::with_reader(settings, |reader, out| {
        let stats = reader.stats(&filter, &by)?;
        Ok(if args.json { text::json(out, &stats) } else { print(out, heading, &stats) }?)
    })
}

fn row(name: &str, group: &Group) -> [String; 9] {
    let both = |spread: Option<Spread>, show: fn(f64) -> String| {
        spread.map_or(["-".into(), "-".into()], |it| [it.median, it.p95].map(show))
    };
    let [calls, failures, input, output] =
        [group.calls, group.failures, group.input_tokens, group.output_tokens].map(|n| n.to_string());
    let [first, slow_first] = both(group.first_token_micros, |micros| text::duration(micros as u64));
    let [rate, fast_rate] = both(group.tokens_per_second, |rate| format!("{rate:.1}"));
    [text::inline(&text::shortened(name, 50)), calls, failures, input, output, first, slow_first, rate, fast_rate]
}

pub fn print(out: &mut dyn Write, heading: &str, stats: &Stats) -> io::Result<()> {
    let mut rows = vec![
        [heading, "calls", "failed", "tokens in", "tokens out", "first token", "p95", "tokens/s", "p95"]
            .map(String::from),
    ];
    rows.extend(stats.groups.iter().map(|group| row(group.name.as_deref().unwrap_or("(none)"), group)));
    rows.extend((stats.groups.len() != 1).then(|| row("total", &stats.total)));
    let widths: [usize; 9] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in &rows {
        let numbers: String = row.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        writeln!(out, "{:<1$}{numbers}", row[0], widths[0])?;
    }
    let notes = [
        (stats.total.calls_without_counts, "call", "with no token count"),
        (stats.other_exchanges, "other exchange", "with no model"),
        (stats.gaps, "gap", "in the record"),
    ];
    let notes = notes
        .iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, thing, rest)| format!("{} {rest}", text::count(*count, thing)));
    notes.reduce(|all, note| format!("{all}, {note}")).map_or(Ok(()), |notes| writeln!(out, "\nNot counted: {notes}."))
}
