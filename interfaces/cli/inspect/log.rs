//! `tapstone log`.

use std::{
    io::{self, Write},
    time::Duration,
};

use tapstone_adapters::terminal;
use tapstone_analysis::{Entry, Exchange, Filter, Follower, Outcome, Reader};
use tapstone_config::Settings;
use tapstone_supervisor::{console, platform};

use crate::{
    exit::{self, Result},
    flags::Filters,
    open::with_reader,
};

pub const DEFAULT_LIMIT: usize = 50;
/// How many records are read when there is no index to rely on.
const RECENT_RECORDS: u64 = 2000;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Only the newest N [default: 50; with --json, all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// All of them
    #[arg(long, short, conflicts_with = "limit")]
    all: bool,
    /// Go on printing each exchange as it ends
    #[arg(long, short)]
    follow: bool,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let filter = args.filters.read()?;
    let limit = args.limit.or((!args.all && !args.json).then_some(DEFAULT_LIMIT));
    if let Some(limit) = limit.filter(|_| filter.is_empty() && !args.json && !args.follow)
        && let Some(page) = newest_without_index(settings, limit)
    {
        console::note(format!(
            "these are the newest {limit}. The index is not built yet, so warnings that rest on much earlier calls are missing"
        ));
        return exit::print(|out| page.iter().try_for_each(|entry| print(out, entry, false)));
    }
    with_reader(settings, |reader, out| {
        warn_of_interrupted_runs(reader);
        let mut page = limit.map(|limit| reader.newest(&filter, limit.saturating_add(1))).transpose()?;
        let left_out = match &mut page {
            Some(page) if Some(page.len()) > limit => Some(page.remove(0)),
            _ => None,
        };
        if left_out.is_some() && args.limit.is_none() {
            console::note(format!("these are the newest {DEFAULT_LIMIT}; --all lists the earlier ones too"));
        }
        match page {
            _ if args.follow => follow(reader, out, left_out.map_or(0, |entry| entry.seq() + 1), &filter, args.json),
            Some(page) if page.is_empty() && left_out.is_none() && !args.json => {
                console::note(if filter.is_empty() {
                    "no exchange has been recorded yet"
                } else {
                    "no exchange matches"
                });
                Ok(())
            }
            Some(page) => Ok(page.iter().try_for_each(|entry| print(out, entry, args.json))?),
            None => {
                for entry in reader.entries(&filter) {
                    print(out, &entry?, args.json)?;
                }
                Ok(())
            }
        }
    })
}

/// Returns the newest entries of a large ledger whose index is far behind, unless only the index can give them.
fn newest_without_index(settings: &Settings, limit: usize) -> Option<Vec<Entry>> {
    let mut reader = Reader::open_recent(&settings.ledger, RECENT_RECORDS).filter(|it| it.first_damage().is_none())?;
    let page = reader.newest(&Filter::default(), limit).ok().filter(|page| page.len() == limit)?;
    warn_of_interrupted_runs(&reader);
    Some(page)
}

fn warn_of_interrupted_runs(reader: &Reader) {
    for (run, _) in reader.unsettled_runs().iter().filter(|(_, alive)| !alive) {
        let run = terminal::short_id(*run);
        console::warn(format!(
            "run {run} was interrupted and may have missed exchanges; `tapstone compact` or the next run declares the gap"
        ));
    }
}

fn follow(reader: &mut Reader, out: &mut dyn Write, from_seq: u64, filter: &Filter, json: bool) -> Result<()> {
    let mut follower = Follower::from_seq(from_seq);
    loop {
        reader.follow(&mut follower, filter, |entry| Ok::<_, anyhow::Error>(print(out, &entry, json)?))?;
        out.flush()?;
        if platform::sleep_unless_stdout_closed(POLL_INTERVAL) {
            return Ok(());
        }
    }
}

pub fn print(out: &mut dyn Write, entry: &Entry, json: bool) -> io::Result<()> {
    match entry {
        _ if json => terminal::json(out, &entry.json()),
        Entry::Exchange(exchange) => {
            writeln!(out, "{}", console::ExchangeLine { gist: gist(exchange), ..line(exchange) })
        }
        Entry::Gap(gap) => {
            let missed = gap
                .exchanges
                .map_or("an unknown number of exchanges".into(), |count| terminal::count(count, "exchange"));
            let from = terminal::local_time(gap.time);
            let until = terminal::local_time(gap.until);
            writeln!(
                out,
                "GAP       {from}  until {until}: {missed} not recorded ({})",
                terminal::inline(gap.reason.word())
            )
        }
        Entry::Run(_) | Entry::Event(_) => Ok(()),
    }
}

pub fn line(exchange: &Exchange) -> console::ExchangeLine<'_> {
    console::ExchangeLine {
        id: exchange.id,
        time: exchange.time,
        status: exchange.status,
        duration_micros: exchange.duration_micros,
        method: exchange.method.as_deref(),
        url: exchange.url.as_deref().unwrap_or_default(),
        model: exchange.model.as_deref(),
        tokens: (exchange.input_tokens, exchange.output_tokens),
        failure: exchange.failure.as_ref().map(|failure| failure.word()),
        is_open: exchange.outcome == Outcome::Open,
        absence: exchange.absence(),
        was_stopped: exchange.was_stopped(),
        warnings: &exchange.warnings,
        gist: None,
    }
}

/// Returns the question in quotes, an arrow and the tool that is called, or both.
fn gist(exchange: &Exchange) -> Option<String> {
    const MAX_CHARS: usize = 60;
    let question = exchange.question().map(|question| format!("\"{}\"", terminal::shortened(question, MAX_CHARS)));
    let tool = exchange.tool_call().map(|call| format!("→ {}", terminal::shortened(call, MAX_CHARS)));
    match (question, tool) {
        (Some(question), Some(tool)) if exchange.asks() => Some(format!("{question} {tool}")),
        (question, tool) => tool.or(question),
    }
}
