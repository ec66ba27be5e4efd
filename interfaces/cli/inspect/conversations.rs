//! `tapstone conversations`.

use std::io::Write;

use tapstone_adapters::terminal;
use tapstone_analysis::{CacheTotals, Conversation, Usd};
use tapstone_config::Settings;
use tapstone_supervisor::console;

use super::log::DEFAULT_LIMIT;
use crate::{exit::Result, flags::Filters, open::with_reader};

const MAX_TOOLS_NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Only the N that were active last [default: 50; with --json, all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// All of them
    #[arg(long, short, conflicts_with = "limit")]
    all: bool,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub fn main(settings: &Settings, args: &Args) -> Result {
    let filter = args.filters.read()?;
    let limit = args.limit.unwrap_or(if args.all || args.json { usize::MAX } else { DEFAULT_LIMIT });
    with_reader(settings, |reader, out| {
        let mut found = Vec::new();
        let mut has_more = false;
        tapstone_analysis::conversations(reader, &filter, |conversation| {
            has_more = found.len() == limit;
            if !has_more {
                found.push(conversation);
            }
            Ok::<_, anyhow::Error>(!has_more)
        })?;
        found.sort_by_key(|conversation| conversation.time);
        if has_more && args.limit.is_none() {
            console::note(format!("these are the {DEFAULT_LIMIT} that were active last; --all lists the others too"));
        }
        if args.json {
            return Ok(found.iter().try_for_each(|conversation| terminal::json(out, conversation))?);
        }
        if found.is_empty() {
            console::note(if filter.is_empty() {
                "no conversation has been recorded yet"
            } else {
                "no conversation matches"
            });
        }
        found.iter().try_for_each(|conversation| print(out, conversation))
    })
}

fn print(out: &mut dyn Write, conversation: &Conversation) -> Result<()> {
    let Conversation { id, time, question, .. } = conversation;
    let question = terminal::shortened(question.as_deref().unwrap_or("(no question)"), 100);
    writeln!(out, "{}  {}  {}", terminal::short_id(*id), terminal::local_time(*time), terminal::inline(&question))?;
    let caller = conversation.user.as_deref().map(|user| format!("user {}", terminal::shortened(user, 40)));
    let parts = totals(conversation)
        .into_iter()
        .chain([
            Some(cache_notes(&conversation.cache).join(", ")).filter(|notes| !notes.is_empty()),
            tools(conversation, MAX_TOOLS_NAMED),
            caller,
        ])
        .chain(status_notes(conversation));
    Ok(writeln!(out, "          {}", terminal::inline(&parts.flatten().collect::<Vec<_>>().join("; ")))?)
}

pub fn totals(conversation: &Conversation) -> [Option<String>; 3] {
    let Conversation { input_tokens, output_tokens, calls_without_counts, .. } = conversation;
    let models = terminal::shortened(&conversation.models.join(", "), 60);
    let with = if models.is_empty() { "" } else { " with " };
    let tokens = match calls_without_counts {
        0 => format!("{input_tokens} tokens in, {output_tokens} out"),
        all if *all == conversation.turns => "no token counts".into(),
        some => {
            format!(
                "{input_tokens} tokens in, {output_tokens} out, and {} with no count",
                terminal::count(*some, "call")
            )
        }
    };
    [
        Some(format!("{}{with}{models}", terminal::count(conversation.turns, "turn"))),
        Some(tokens),
        Some(cost(conversation.cost_usd, conversation.unpriced_calls, conversation.local_calls)),
    ]
}

pub fn cost(priced: Option<Usd>, unpriced_calls: u64, local_calls: u64) -> String {
    match (priced, unpriced_calls) {
        (None, 0) if local_calls > 0 => "local".into(),
        (None, 0) => "-".into(),
        (None, _) => "unpriced".into(),
        (Some(cost), 0) => cost.to_string(),
        (Some(cost), count) => format!("{cost} + {count} unpriced"),
    }
}

/// Returns the cache's hit rate, and what its misses wasted by their cause.
pub fn cache_notes(cache: &CacheTotals) -> Vec<String> {
    let rate = cache.hit_rate().map(|rate| format!("{:.0}% of the input cached", 100.0 * rate));
    let misses = cache.misses.iter().map(|(cause, waste)| {
        let lost = [
            Some(terminal::count(waste.lost_tokens, "token")),
            waste.lost_usd.map(|it| it.to_string()),
            waste.lost_micros.map(terminal::duration),
        ];
        format!(
            "{} ({}) cost {}",
            if waste.calls == 1 { "1 miss".into() } else { format!("{} misses", waste.calls) },
            cause.word(),
            Vec::from_iter(lost.into_iter().flatten()).join(" and ")
        )
    });
    rate.into_iter().chain(misses).collect()
}

/// Lists up to `limit` of the tools that were called, the most used first.
pub fn tools(conversation: &Conversation, limit: usize) -> Option<String> {
    let mut tools = Vec::from_iter(&conversation.tools);
    tools.sort_by_key(|(_, count)| u64::MAX - **count);
    let mut named: Vec<String> =
        tools.iter().take(limit).map(|(name, count)| format!("{} ×{count}", terminal::shortened(name, 40))).collect();
    if tools.len() > limit {
        named.push(format!("{} more", tools.len() - limit));
    }
    (!named.is_empty()).then(|| named.join(", "))
}

pub fn status_notes(conversation: &Conversation) -> [Option<String>; 6] {
    let failed = |count: u64, thing: &str| (count > 0).then(|| format!("{} FAILED", terminal::count(count, thing)));
    let warnings: Vec<&str> = conversation.warnings.keys().map(|kind| kind.word()).collect();
    [
        failed(conversation.failures - conversation.stopped, "call"),
        (conversation.stopped > 0)
            .then(|| format!("{} stopped by the client", terminal::count(conversation.stopped, "call"))),
        failed(conversation.failed_tools, "tool"),
        (!warnings.is_empty()).then(|| format!("WARNING: {}", warnings.join(", "))),
        (conversation.erased_turns > 0)
            .then(|| format!("{} erased", terminal::count(conversation.erased_turns, "turn"))),
        conversation.is_running.then(|| "running".into()),
    ]
}
