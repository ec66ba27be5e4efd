//! `tapstone show --context`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use tapstone_adapters::terminal::{self, field};
use tapstone_analysis::{Context, ContextItem, ContextTurn, Part};

const MAX_LARGEST: usize = 8;
const MAX_TURNS: usize = 20;
const MAX_NAME_CHARS: usize = 50;

fn label(part: Part) -> &'static str {
    match part {
        Part::System => "system prompt",
        Part::Tool => "tool definitions",
        Part::ToolResult => "tool results",
        Part::User => "user's text",
        Part::Assistant => "answers",
        Part::Reasoning => "reasoning",
        Part::Image => "images",
        Part::Other => "other",
    }
}

fn tokens_of(items: &[&ContextItem]) -> u64 {
    items.iter().map(|item| item.tokens).sum()
}

fn row(name: &str, items: &[&ContextItem], all: u64) -> Vec<String> {
    let tokens = tokens_of(items);
    let mark = if items.iter().any(|item| item.estimated) { "~" } else { "" };
    vec![name.into(), format!("{mark}{tokens}"), format!("{:.0}%", 100.0 * tokens as f64 / all.max(1) as f64)]
}

fn short(name: &str) -> String {
    terminal::inline(&terminal::shortened(name, MAX_NAME_CHARS))
}

/// Returns the groups of `items` that have the same key, the largest first.
fn grouped<'a, K: Ord>(
    items: &[&'a ContextItem],
    key: impl Fn(&'a ContextItem) -> K,
) -> Vec<(K, Vec<&'a ContextItem>)> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    items.iter().for_each(|item| groups.entry(key(item)).or_default().push(*item));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, items)| u64::MAX - tokens_of(items));
    groups
}

fn table(out: &mut dyn Write, headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let rows = Vec::from_iter([Vec::from_iter(headings.iter().map(ToString::to_string))].into_iter().chain(rows));
    writeln!(out)?;
    terminal::table(out, &rows, &[])
}

/// With `is_whole`, no list is shortened.
pub fn print(out: &mut dyn Write, context: &Context, is_whole: bool) -> io::Result<()> {
    let mut items = Vec::from_iter(&context.context);
    let all = tokens_of(&items);
    let turn =
        context.turns.iter().find(|turn| turn.id == context.exchange).map(|turn| format!("turn {}", turn.number));
    field(out, "call", [Some(terminal::short_id(context.exchange)), turn])?;
    let source = if context.input_tokens.is_some() {
        "as the server counted them"
    } else {
        "estimated, since the server gave no count"
    };
    let window = context.context_window.map(|window| format!("in a window of {window}"));
    field(out, "input", [Some(format!("{all} tokens")), Some(source.into()), window])?;

    let mut rows = Vec::new();
    for (part, of_part) in grouped(&items, |item| item.part) {
        rows.push(row(label(part), &of_part, all));
        let groups = match part {
            Part::Tool => grouped(&of_part, |item| {
                item.server.as_ref().map_or("built in".into(), |name| format!("MCP server {name}"))
            }),
            Part::ToolResult => grouped(&of_part, |item| item.name.clone()),
            _ => Vec::new(),
        };
        let shown = groups.iter().take(if is_whole { usize::MAX } else { MAX_LARGEST });
        rows.extend(shown.map(|(name, group)| row(&format!("  {} ({})", short(name), group.len()), group, all)));
    }
    table(out, &["part", "tokens", "share"], rows)?;
    items.sort_by_key(|item| u64::MAX - item.tokens);
    let largest = items.iter().take(if is_whole { usize::MAX } else { MAX_LARGEST });
    table(
        out,
        &["largest items", "tokens", "share"],
        largest.map(|it| row(&format!("{}: {}", it.part.word(), short(&it.name)), &[it], all)),
    )?;

    if context.turns.len() > 1 {
        print_turns(out, context, if is_whole { usize::MAX } else { MAX_TURNS })?;
        let cell = |cost: Option<_>| cost.as_ref().map_or("-".into(), ToString::to_string);
        let totals =
            context.totals.iter().map(|it| vec![label(it.part).into(), it.tokens.to_string(), cell(it.cost_usd)]);
        table(out, &[&format!("over {} turns", context.turns.len()), "tokens in", "cost"], totals)?;
    }
    items.retain(|item| item.part == Part::Tool && context.unused_tools.contains(&item.name));
    if !items.is_empty() {
        let mut names = Vec::from_iter(
            items.iter().take(if is_whole { usize::MAX } else { MAX_TURNS }).map(|item| short(&item.name)),
        );
        names.extend((names.len() < items.len()).then(|| "…".into()));
        let tools = terminal::count(items.len() as u64, "tool");
        writeln!(
            out,
            "\nNever called: {tools}, with about {} tokens in each call: {}",
            tokens_of(&items),
            names.join(", ")
        )?;
    }
    writeln!(out, "\n~ marks an estimate.")
}

/// Prints the turns. If there are too many, these are the ones that missed the cache or grew most.
fn print_turns(out: &mut dyn Write, context: &Context, limit: usize) -> io::Result<()> {
    let turns = &context.turns;
    let shown = context.telling_turns(limit);
    let cell = |text: Option<String>| text.unwrap_or("-".into());
    let time = |micros: u64| cell((micros > 0).then(|| terminal::duration(micros)));
    let row = |turn: &&ContextTurn| {
        vec![
            format!("{} {}", turn.number, terminal::short_id(turn.id)),
            cell(turn.input_tokens.map(|count| count.to_string())),
            cell(turn.growth.map(|growth| format!("{growth:+}"))),
            cell(turn.cached_input_tokens.map(|count| count.to_string())),
            cell(turn.cost_usd.map(|cost| cost.to_string())),
            time(turn.timeline.tool_micros + turn.timeline.user_micros),
            time(turn.timeline.waiting_micros),
            time(turn.timeline.model_micros),
            turn.cache_miss.map_or("", |cause| cause.word()).into(),
        ]
    };
    table(
        out,
        &["turn", "tokens in", "growth", "cached", "cost", "pause before", "waiting", "model", "cache miss"],
        shown.iter().map(row),
    )?;
    if shown.len() < turns.len() {
        writeln!(
            out,
            "These are the {limit} of {} turns that missed the cache or grew most; --verbose lists all.",
            turns.len()
        )?;
    }
    Ok(())
}
