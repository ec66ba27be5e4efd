//! `tapstone show --conversation`.

use std::{collections::BTreeSet, io::Write};

use tapstone_adapters::terminal::{self, field};
use tapstone_analysis::{Activity, Conversation, Reader, Relation, Shown, Timeline, Turn};

use crate::{
    exit::Result,
    inspect::{
        call_text::{self, section},
        conversations,
    },
};

/// A system prompt or a tool's result of more than twice this many characters is folded to this many.
const FOLDED_CHARS: usize = 400;
const MIN_PAUSE_MICROS: u64 = 500_000;
const MAX_ITEMS: usize = 30;

/// Prints the totals and every turn. With `is_whole`, nothing is folded.
pub fn print(reader: &mut Reader, out: &mut dyn Write, conversation: &Conversation, is_whole: bool) -> Result<()> {
    field(out, "asked", [conversation.question.clone()])?;
    field(out, "conversation", [Some(conversation.id.to_string())])?;
    let until = format!("until {}", terminal::local_time(conversation.until));
    field(out, "time", [Some(terminal::local_time(conversation.time)), Some(until)])?;
    let caller = [("user ", &conversation.user), ("app ", &conversation.app), ("from ", &conversation.client)];
    field(out, "caller", caller.map(|(word, name)| name.as_ref().map(|name| format!("{word}{name}"))))?;
    field(out, "totals", conversations::totals(conversation))?;
    let Timeline { model_micros, waiting_micros, tool_micros, user_micros } = conversation.timeline;
    let spent = [
        (model_micros, "in the model"),
        (waiting_micros, "in the server's queue"),
        (tool_micros, "in tools and the application"),
        (user_micros, "before the user's turns"),
    ];
    field(
        out,
        "timeline",
        spent.map(|(micros, place)| (micros > 0).then(|| format!("{} {place}", terminal::duration(micros)))),
    )?;
    field(out, "cache", conversations::cache_notes(&conversation.cache).into_iter().map(Some))?;
    if let Some(most) = conversation.costliest.filter(|_| conversation.turns > 1) {
        let parts = [
            Some(format!("turn {}", most.turn)),
            Some(terminal::short_id(most.id)),
            most.cost_usd.map(|cost| cost.to_string()),
            most.duration_micros.map(terminal::duration),
            most.cache_miss.map(|cause| format!("missed the cache ({})", cause.word())),
        ];
        field(out, if most.cost_usd.is_some() { "costliest" } else { "slowest" }, parts)?;
    }
    field(out, "tools", [conversations::tools(conversation, usize::MAX)])?;
    field(out, "note", conversations::status_notes(conversation))?;
    let activity =
        tapstone_analysis::each_turn(reader, conversation.id, |turn| print_turn(out, turn, is_whole).map(|()| true))?;
    print_activity(out, &activity, if is_whole { usize::MAX } else { MAX_ITEMS })
}

/// Prints one JSON object with the totals, the turns and the activity. Each turn is written as soon as it is read.
pub fn print_json(reader: &mut Reader, out: &mut dyn Write, conversation: &Conversation) -> Result<()> {
    let mut totals = Vec::new();
    terminal::json(&mut totals, conversation)?;
    out.write_all(totals.trim_ascii_end().strip_suffix(b"}").unwrap_or_default())?;
    out.write_all(b",\"transcript\":[")?;
    let activity = tapstone_analysis::each_turn(reader, conversation.id, |turn| -> Result<bool> {
        out.write_all(if turn.number > 1 { b"," } else { b"" })?;
        Ok(terminal::json_within_line(out, &turn).map(|()| true)?)
    })?;
    out.write_all(b"],\"activity\":")?;
    terminal::json_within_line(out, &activity)?;
    Ok(out.write_all(b"}\n")?)
}

fn print_activity(out: &mut dyn Write, activity: &Activity, limit: usize) -> Result<()> {
    let failures = activity.failed_tools.iter().map(|failed| format!("{}: {}", failed.call, failed.result));
    for (heading, mut items) in [
        ("commands run", activity.commands.clone()),
        ("files changed", Vec::from_iter(activity.files_changed.iter().cloned())),
        ("files read", Vec::from_iter(activity.files_read.iter().cloned())),
        ("failed tools", failures.collect()),
    ] {
        let left_out = items.len().saturating_sub(limit);
        items.truncate(limit);
        if left_out > 0 {
            items.push(format!("… and {left_out} more, which --verbose lists"));
        }
        section(out, heading, &items.join("\n"))?;
    }
    if activity.unknown_outcomes > 0 {
        let results = terminal::count(activity.unknown_outcomes, "tool result");
        section(
            out,
            "note",
            &format!("tapstone cannot tell whether {results} failed, since the client gave no sign."),
        )?;
    }
    let cut = if activity.is_cut { "These lists have only their first 1,000 items." } else { "" };
    Ok(section(out, "note", cut)?)
}

fn heading(turn: &Turn) -> String {
    let exchange = &turn.exchange;
    let relation = match turn.relation {
        Relation::Starts if turn.number > 1 => Some("a new thread"),
        Relation::Repeats => Some("sent again"),
        Relation::Varies => Some("sent again with changes"),
        Relation::Branches => Some("goes back to an earlier turn"),
        Relation::Restarts => Some("with a new history"),
        _ => None,
    };
    let parts = [
        Some(format!("turn {}", turn.number)),
        Some(terminal::short_id(exchange.id)),
        (turn.thread > 0).then(|| format!("thread {}", turn.thread + 1)),
        relation.map(Into::into),
        exchange.model.as_deref().map(|model| terminal::shortened(model, 60)),
        turn.input_tokens.map(|count| format!("{count} in")),
        turn.output_tokens.map(|count| format!("{count} out")),
        exchange.cost_usd.filter(|_| exchange.socket_calls.is_none()).map(|cost| cost.to_string()),
        turn.duration_micros.map(terminal::duration),
        Some(turn.timeline.tool_micros)
            .filter(|pause| *pause >= MIN_PAUSE_MICROS)
            .map(|pause| format!("after {} in tools", terminal::duration(pause))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn print_turn(out: &mut dyn Write, mut turn: Turn, is_whole: bool) -> Result<()> {
    writeln!(out, "\n== {} ==", terminal::inline(&heading(&turn)))?;
    for change in &turn.changes {
        section(out, &format!("{}: {}", change.kind, change.part), &change.text())?;
    }
    turn.messages.retain(|shown| !shown.is_change);
    if !is_whole {
        // The person's words come first, and the instructions around them after.
        turn.messages.sort_by_key(|shown| shown.message.is_system());
        turn.messages.iter_mut().for_each(fold);
    }
    turn.messages.iter().try_for_each(|shown| print_message(out, &shown.message.role, shown))?;
    for warning in &turn.warnings {
        section(out, &format!("warning, {}", warning.warning), &warning.message)?;
    }
    if let Some(answer) = &turn.answer {
        print_message(out, "assistant", answer)?;
    }
    let erased = match turn.exchange.erased {
        Some(_) if turn.exchange.in_store => "Content of this call is in the store.",
        Some(_) => "Content of this call was erased.",
        None => "",
    };
    section(out, "erased", erased)?;
    Ok(section(out, if turn.exchange.was_stopped() { "stopped" } else { "failed" }, &turn.problem.unwrap_or_default())?)
}

/// Shortens a system prompt or a tool's result, and leaves a user's turn with only what the person typed.
fn fold(shown: &mut Shown) {
    let message = &mut shown.message;
    let length = message.text.chars().count();
    if let Some(typed) = &shown.typed {
        let tags = BTreeSet::from_iter(tapstone_analysis::split_notes(&message.text).1.into_iter().map(|(tag, _)| tag));
        let folded = length.saturating_sub(typed.chars().count());
        let tags = Vec::from_iter(tags).join(", ");
        message.text = format!("{typed}\n({folded} characters that the client added as {tags}; --verbose prints them)")
            .trim_start()
            .into();
    } else if (message.is_system() || message.is_tool_result()) && length > 2 * FOLDED_CHARS {
        // A command's outcome is at the end of its output.
        let end_chars = if message.is_system() { 0 } else { FOLDED_CHARS / 2 };
        let end = String::from_iter(message.text.chars().skip(length - end_chars));
        let start = terminal::shortened(&message.text, FOLDED_CHARS);
        message.text = format!("{start}\n({length} characters; --verbose prints them all)\n{end}").trim_end().into();
    }
}

fn print_message(out: &mut dyn Write, role: &str, shown: &Shown) -> Result<()> {
    Ok(call_text::message(out, role, &shown.message, shown.has_failed, &shown.edits)?)
}
