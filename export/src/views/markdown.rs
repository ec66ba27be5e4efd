//! Conversations as Markdown, to paste into an issue or a review.
//!
//! All that was recorded goes into code blocks, so that no prompt can load a picture or pass for a heading.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::Path,
};

use tapstone_adapters::secrets::Redactor;
use tapstone_analysis::{Conversation, Entry, Filter, Shown, Turn, VerifiedReader};
use tapstone_core::Tag;

use crate::{
    Error,
    error::{at, refuse},
    stage::publish_file,
};

struct MarkdownWriter<'a> {
    out: &'a mut (dyn Write + Send),
    redactor: Redactor,
}

/// Writes each conversation with a call that `filter` admits, oldest first. Returns how many there are.
///
/// A thread is written up to its last such call, whose request repeats the turns before it. Later turns are not shared.
pub fn write_markdown(reader: &mut VerifiedReader, filter: &Filter, file: &Path) -> Result<u64, Error> {
    let mut ids: Vec<Tag> = Vec::new();
    tapstone_analysis::conversations(reader, filter, |conversation| {
        ids.push(conversation.id);
        Ok::<_, Error>(true)
    })?;
    if ids.is_empty() {
        return refuse("no conversation matches; `tapstone conversations` takes the same filters");
    }
    publish_file(file, |out| {
        let mut writer = MarkdownWriter { out, redactor: reader.redactor.clone() };
        for &id in ids.iter().rev() {
            writer.opening(&tapstone_analysis::conversation(reader, id)?).map_err(at(file))?;
            let mut last_chosen = HashMap::new();
            tapstone_analysis::each_turn(reader, id, |turn| {
                if filter.admits(&Entry::Exchange(turn.exchange.into())) {
                    last_chosen.insert(turn.thread, turn.number);
                }
                Ok::<_, Error>(true)
            })?;
            tapstone_analysis::each_turn(reader, id, |turn| {
                if last_chosen.get(&turn.thread).is_some_and(|last| turn.number <= *last) {
                    writer.turn(&turn).map_err(at(file))?;
                }
                Ok::<_, Error>(true)
            })?;
        }
        Ok(ids.len() as u64)
    })
}

/// Returns a run of backticks that is longer than any in `text`, and at least `min_len` long.
fn fence_for(text: &str, min_len: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_len.max(longest + 1))
}

/// Escapes control characters, since the file may be printed on a terminal.
fn escape_controls(text: &str) -> String {
    let escaped = |c: char| match c {
        '\n' | '\t' => c.into(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => String::from(c),
    };
    text.replace("\r\n", "\n").chars().map(escaped).collect()
}

impl MarkdownWriter<'_> {
    fn code(&self, text: &str) -> String {
        let text = escape_controls(&self.redactor.text(text)).replace('\n', " ");
        let fence = fence_for(&text, 1);
        let space = if fence.len() > 1 { " " } else { "" };
        format!("{fence}{space}{text}{space}{fence}")
    }

    /// Writes `text` as a labelled code block, unless it is empty.
    fn block(&mut self, label: &str, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let text = escape_controls(&self.redactor.text(text));
        let fence = fence_for(&text, 3);
        writeln!(self.out, "**{label}**\n\n{fence}text\n{}\n{fence}\n", text.trim_end_matches('\n'))
    }

    fn opening(&mut self, conversation: &Conversation) -> io::Result<()> {
        let Conversation { id, time, turns, input_tokens, output_tokens, .. } = conversation;
        let models: Vec<String> = conversation.models.iter().map(|model| self.code(model)).collect();
        writeln!(
            self.out,
            "# Conversation {id}\n\n- Began: {time}\n- Models: {}\n- Turns: {turns}",
            models.join(", ")
        )?;
        writeln!(self.out, "- Tokens: {input_tokens} in, {output_tokens} out\n")?;
        let masking = if self.redactor.is_revealing() { "" } else { " Secrets that were found are masked as `***`." };
        writeln!(self.out, "This is a view of a tapstone ledger, not evidence.{masking}\n")
    }

    fn turn(&mut self, turn: &Turn) -> io::Result<()> {
        let thread = if turn.thread > 0 { format!(", thread {}", turn.thread + 1) } else { String::new() };
        writeln!(self.out, "## Turn {}{thread}\n", turn.number)?;
        for change in &turn.changes {
            self.block(&format!("Input {}: {}", change.kind, self.code(&change.part)), &change.text())?;
        }
        turn.messages
            .iter()
            .filter(|shown| !shown.is_change)
            .chain(&turn.answer)
            .try_for_each(|shown| self.message(shown))?;
        turn.warnings.iter().try_for_each(|warning| self.block("Warning", &warning.message))?;
        if turn.exchange.erased.is_some() {
            let fate = if turn.exchange.in_store { "is in the store" } else { "was erased" };
            writeln!(self.out, "The content of this call {fate}.\n")?;
        }
        self.block("Failed", turn.problem.as_deref().unwrap_or_default())
    }

    fn message(&mut self, Shown { message, has_failed, .. }: &Shown) -> io::Result<()> {
        let failed = if *has_failed { ", which failed" } else { "" };
        let label = match (&*message.role, &message.tool_name) {
            (_, Some(tool)) if message.is_tool_result() => format!("Result of {}{failed}", self.code(tool)),
            ("user", _) => "User".into(),
            ("assistant", _) => "Assistant".into(),
            ("system", _) => "System".into(),
            (other, _) => format!("Role {}{failed}", self.code(other)),
        };
        self.block("Reasoning", &message.reasoning)?;
        self.block(&label, &message.text)?;
        if !message.images.is_empty() {
            writeln!(self.out, "**{label}** (pictures left out: {})\n", message.images.len())?;
        }
        for call in &message.tool_calls {
            let arguments = call.arguments.as_str().map_or_else(|| format!("{:#}", call.arguments), Into::into);
            self.block(&format!("Call of {}", self.code(&call.name)), &arguments)?;
        }
        message.tool_results.iter().try_for_each(|result| self.block("Result", &format!("{:#}", result.content)))?;
        message.other.iter().try_for_each(|part| self.block("Other part", &format!("{part:#}")))
    }
}
