//! Compares the answers of two exchanges.

use std::{
    io::{self, Write},
    time::Duration,
};

use serde_json::{Value, json};
use similar::TextDiff;
use tapstone_adapters::{
    http::Head,
    terminal,
    text::{Unread, in_charset},
};
use tapstone_analysis::{Change, Detail, Direction, Error, HttpMessage, MessageParts, Reader, changes, unless_erased};

use crate::exit::Result;

/// Maximum size of a body that is not a model's answer. A larger body is compared by its hash.
const MAX_BODY_BYTES: u64 = 1 << 20;
const MAX_LINES: usize = 200;
const MAX_LINE_CHARS: usize = 2000;

/// Returns a whole body as text with its secrets masked, or the reason why it cannot be read as text.
pub fn body_text(
    reader: &mut Reader,
    message: &HttpMessage,
    limit: u64,
) -> std::result::Result<std::result::Result<String, Unread>, Error> {
    let body = reader.shown_body(&MessageParts::of(message.clone(), false), limit)?.whole();
    let head = unless_erased(reader.content(message.head))?.unwrap_or_default();
    Ok(body.and_then(|body| in_charset(&body, &Head(&head).content_type())).map(|(text, _)| text))
}

/// Returns an answer without its ids and times, which always differ, or `None` if it was erased or not kept.
fn read(reader: &mut Reader, detail: &Detail) -> Result<Option<Value>> {
    let status = detail.entry.as_exchange().and_then(|exchange| exchange.status);
    let Some(message) = detail.message(Direction::Response) else { return Ok(Some(json!({ "status": status }))) };
    let Some(body) = unless_erased(body_text(reader, &message, MAX_BODY_BYTES))? else { return Ok(None) };
    let call = reader.call(detail)?.filter(|call| call.is_model_call());
    if let Some(call) = call.filter(|call| call.answer.is_some() || call.error.is_some()) {
        let answer = call.answer.unwrap_or_default();
        let mut read = json!({
            "status": status,
            "text": answer.text,
            "reasoning": answer.reasoning,
            "tool_calls": answer.tool_calls,
            "alternatives": call.alternatives,
            "finish_reason": call.finish_reason,
            "error": call.error,
        });
        // Drop empty members, so that "no tool calls" does not count as a change from a call that got no answer.
        let nothing = [json!(null), json!(""), json!([]), json!({})];
        if let Some(members) = read.as_object_mut() {
            members.retain(|key, value| key == "text" || !nothing.contains(value));
        }
        return Ok(Some(read));
    }
    let plain = body.as_deref().ok();
    Ok(Some(match plain.map(|plain| (plain, tapstone_adapters::json::parse(plain.as_bytes()))) {
        Some((_, Ok(mut value))) => {
            // Ollama puts its timings beside an embedding.
            if let Some(members) = value.as_object_mut() {
                members.retain(|key, _| !key.ends_with("_duration"));
            }
            json!({"status": status, "body": value})
        }
        Some((plain, Err(_))) => json!({"status": status, "text": plain}),
        None => json!({"status": status, "body": format!("{} bytes, {}", message.body.len, message.body.id)}),
    }))
}

/// Returns the changes between two answers, or `None` if either cannot be read.
pub fn compare(reader: &mut Reader, before: &Detail, after: &Detail) -> Result<Option<Vec<Change>>> {
    Ok(read(reader, before)?.zip(read(reader, after)?).map(|(before, after)| changes(&before, &after)))
}

/// Prints changes to the text and reasoning line by line, and any other change by its path.
pub fn print(out: &mut dyn Write, indent: &str, changes: &[Change]) -> io::Result<()> {
    const MAX_CHANGES: usize = 10;
    for change in changes.iter().take(MAX_CHANGES) {
        let texts = [&change.before, &change.after].map(|value| value.as_ref().and_then(Value::as_str));
        let ([Some(before), Some(after)], "text" | "reasoning") = (texts, &*change.path) else {
            writeln!(out, "{indent}answer {}", terminal::inline(&change.to_string()))?;
            continue;
        };
        writeln!(out, "{indent}answer {}:", change.path)?;
        let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after);
        let groups = diff.grouped_ops(1);
        let mut lines = groups.iter().flatten().flat_map(|operation| diff.iter_changes(operation));
        for line in lines.by_ref().take(MAX_LINES) {
            let shown = terminal::shortened(line.value().trim_end_matches(['\r', '\n']), MAX_LINE_CHARS);
            writeln!(out, "{indent}  {} {}", line.tag(), terminal::inline(&shown))?;
        }
        if lines.next().is_some() {
            writeln!(out, "{indent}  and more; `tapstone show ID` prints all of an answer")?;
        }
    }
    if changes.len() > MAX_CHANGES {
        writeln!(out, "{indent}answer: {} more changes", changes.len() - MAX_CHANGES)?;
    }
    Ok(())
}
