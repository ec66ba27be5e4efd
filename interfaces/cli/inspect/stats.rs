//! `tapstone stats`.

use std::io::{self, Write};

use jiff::tz::TimeZone;
use tapstone_adapters::terminal;
use tapstone_analysis::{Group, Grouping, LIST_PRICES_DATE, Percentiles, Stats};
use tapstone_config::Settings;

use super::conversations;
use crate::{exit::Result, flags::Filters, open::with_reader};

const DIGEST_CHARS: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// What the rows are. Give several as in user,model
    #[arg(long, value_enum, value_delimiter = ',', default_value = "model")]
    by: Vec<By>,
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
    Hour,
    Host,
    Session,
    User,
    App,
    Client,
    Conversation,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let grouping = |by: &By| match by {
        By::Model => (Grouping::Model, "model"),
        By::Day => (Grouping::Day(TimeZone::system()), "day"),
        By::Hour => (Grouping::Hour(TimeZone::system()), "hour"),
        By::Host => (Grouping::Host, "host"),
        By::Session => (Grouping::Session, "session"),
        By::User => (Grouping::User, "user"),
        By::App => (Grouping::App, "app"),
        By::Client => (Grouping::Client, "client"),
        By::Conversation => (Grouping::Conversation, "conversation"),
    };
    let (by, headings): (Vec<_>, Vec<_>) = args.by.iter().map(grouping).unzip();
    let filter = args.filters.read()?;
    with_reader(settings, |reader, out| {
        let stats = tapstone_analysis::stats(reader, &filter, &by)?;
        Ok(if args.json { terminal::json(out, &stats) } else { print(out, &headings.join(" / "), &stats) }?)
    })
}

/// Shortens a digest as `ollama list` shows it.
pub fn short_digest(digest: &str) -> String {
    digest.trim_start_matches("sha256:").chars().take(DIGEST_CHARS).collect()
}

fn name(group: &Group) -> String {
    let name = terminal::shortened(group.name.as_deref().unwrap_or("(none)"), 50 * group.keys.len().max(1));
    let digest = group.model_digest.as_deref().map(|digest| format!(" ({})", short_digest(digest)));
    terminal::inline(&(name + &digest.unwrap_or_default()))
}

fn counts(name: String, group: &Group) -> Vec<String> {
    let both = |spread: Option<Percentiles>, show: fn(f64) -> String| {
        spread.map_or(["-".into(), "-".into()], |spread| [spread.median, spread.p95].map(show))
    };
    let mut row = vec![name];
    row.extend([group.calls, group.failures, group.input_tokens, group.output_tokens].map(|n| n.to_string()));
    row.extend(both(group.first_token_micros, |micros| terminal::duration(micros as u64)));
    row.extend(both(group.tokens_per_second, |rate| format!("{rate:.1}")));
    row.push(group.cache.hit_rate().map_or("-".into(), |rate| format!("{:.0}%", 100.0 * rate)));
    row.push(conversations::cost(group.cost_usd, group.unpriced_calls, group.local_calls));
    row
}

fn times(group: &Group) -> [Option<u64>; 4] {
    [group.waited_micros, group.load_micros, group.prompt_micros, group.generation_micros]
}

pub fn print(out: &mut dyn Write, heading: &str, stats: &Stats) -> io::Result<()> {
    let total = &stats.total;
    let mut named: Vec<(String, &Group)> = stats.groups.iter().map(|group| (name(group), group)).collect();
    if stats.groups.len() != 1 {
        named.push(("total".into(), total));
    }
    let headings = [
        heading,
        "calls",
        "failed",
        "tokens in",
        "tokens out",
        "first token",
        "p95 first token",
        "tokens/s",
        "p95 tokens/s",
        "cached",
        "cost",
    ];
    let mut rows = vec![headings.map(String::from).into()];
    rows.extend(named.iter().map(|(name, group)| counts(name.clone(), group)));
    terminal::table(out, &rows, &[])?;

    named.retain(|(_, group)| times(group).iter().any(Option::is_some));
    if !named.is_empty() {
        let mut rows =
            vec![[heading, "time waiting", "loading", "reading prompts", "generating"].map(String::from).into()];
        for (name, group) in named {
            let cells = times(group).map(|micros| micros.map_or("-".into(), terminal::duration));
            rows.push(std::iter::once(name).chain(cells).collect());
        }
        writeln!(out)?;
        terminal::table(out, &rows, &[])?;
    }
    let warnings = total.warnings.iter().map(|(kind, count)| (*count, "call", format!("with {kind}")));
    let parts = [
        (total.cached_input_tokens, "input token", "read from a cache".into()),
        (total.cache_write_tokens, "input token", "written to a cache".into()),
        (total.reasoning_tokens, "output token", "of reasoning".into()),
        (total.stopped, "failed call", "stopped by the client".into()),
    ];
    let left_out = [
        (total.calls_without_counts, "call", "with no token count".into()),
        (total.unpriced_calls, "call", "with no price".into()),
        (stats.other_exchanges, "other exchange", "with no model".into()),
        (stats.gaps, "gap", "in the record".into()),
    ];
    note(out, "Among them", parts)?;
    note(out, "Warnings", warnings)?;
    if !total.cache.misses.is_empty() {
        writeln!(out, "\nCache: {}.", conversations::cache_notes(&total.cache).join("; "))?;
    }
    note(out, "Not counted", left_out)?;
    if total.cost_usd.is_some() {
        let days = (jiff::ZonedDateTime::now().date() - LIST_PRICES_DATE).get_days();
        writeln!(
            out,
            "\nUnless you gave your own, prices are the vendors' list prices of {LIST_PRICES_DATE}, {days} days ago."
        )?;
    }
    Ok(())
}

/// Prints one line with the items whose count is not zero, or nothing if there are none.
fn note(
    out: &mut dyn Write,
    title: &str,
    items: impl IntoIterator<Item = (u64, &'static str, String)>,
) -> io::Result<()> {
    let counted = items.into_iter().filter(|(count, ..)| *count > 0);
    let phrases: Vec<String> =
        counted.map(|(count, thing, rest)| format!("{} {rest}", terminal::count(count, thing))).collect();
    if phrases.is_empty() { Ok(()) } else { writeln!(out, "\n{title}: {}.", phrases.join(", ")) }
}
