//! Prints a model call as readable text. Nothing is buffered, since escaping can make a text six times as long.

use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::Value;
use tapstone_adapters::{
    model::{Call, Image, Message},
    terminal,
};

const MAX_HEADING_CHARS: usize = 120;

/// Prints the settings, tools and messages that the client sent.
pub fn request(out: &mut dyn Write, call: &Call) -> io::Result<()> {
    if let Some(problem) = &call.request_problem {
        section(out, "the request cannot be read as JSON", problem)?;
    }
    let setting = |(key, value): (&String, &Value)| format!("{key}: {}", terminal::shortened(&value.to_string(), 2000));
    section(out, "settings", &call.settings.iter().map(setting).collect::<Vec<_>>().join("\n"))?;
    section(out, "tools", &call.tools.iter().map(tool).collect::<Vec<_>>().join("\n"))?;
    call.messages.iter().try_for_each(|sent| message(out, &sent.role, sent, sent.is_error == Some(true), &[]))
}

fn tool(tool: &Value) -> String {
    let tool = tool.get("function").unwrap_or(tool);
    match (tool["name"].as_str(), tool["description"].as_str()) {
        (Some(name), Some(description)) => {
            format!("{name}: {}", terminal::shortened(description.lines().next().unwrap_or_default(), 100))
        }
        (name, _) => name.map_or_else(|| terminal::shortened(&tool.to_string(), 200), Into::into),
    }
}

/// Prints the answer, with any alternatives or embeddings.
pub fn answer(out: &mut dyn Write, call: &Call) -> io::Result<()> {
    if let Some(answer) = call.answer.as_ref() {
        message(out, "answer", answer, false, &[])?;
    }
    for (index, text) in &call.alternatives {
        section(out, &format!("answer, choice {index}"), text)?;
    }
    if let Some(embeddings) = call.embeddings {
        let vectors = terminal::count(embeddings.count as u64, "vector");
        section(out, "answer", &format!("{vectors} of {} dimensions", embeddings.dimensions))?;
    }
    match &call.fault {
        Some(fault) if call.is_over_limit => section(out, "not all of the call is shown", &fault.to_string()),
        _ => Ok(()),
    }
}

/// Prints a message. A tool call that has one of the `edits` is printed as that diff.
pub fn message(
    out: &mut dyn Write,
    role: &str,
    message: &Message,
    has_failed: bool,
    edits: &[Option<String>],
) -> io::Result<()> {
    let role = terminal::shortened(role, MAX_HEADING_CHARS);
    let role = result_heading(role, message.tool_name.as_deref(), message.answers.as_deref(), has_failed);
    let part_count = message.images.len() + message.tool_calls.len() + message.other.len() + message.tool_results.len();
    if message.reasoning.is_empty() && message.text.is_empty() && part_count == 0 {
        return section(out, &role, "(empty)");
    }
    section(out, &format!("{role}, reasoning"), &message.reasoning)?;
    section(out, &role, &message.text)?;
    for image in &message.images {
        section(out, &format!("{role}, image"), &describe(image))?;
    }
    for (kind, part) in message.other_parts.iter().zip(&message.other) {
        section(out, &format!("{role}, {kind}"), &part.to_string())?;
    }
    for (place, call) in message.tool_calls.iter().enumerate() {
        let arguments = edits.get(place).cloned().flatten().unwrap_or_else(|| call.arguments.to_string());
        let id = call.id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
        section(out, &format!("{role}, tool call{id}"), &format!("{} {arguments}", call.name))?;
    }
    for result in &message.tool_results {
        let heading =
            result_heading(role.clone(), result.tool_name.as_deref(), result.answers.as_deref(), result.is_error);
        section(out, &heading, &result.content.as_str().map_or_else(|| result.content.to_string(), Into::into))?;
    }
    Ok(())
}

/// Returns the heading for a message. For a tool's result, the heading also names the call that it answers.
fn result_heading(role: String, tool: Option<&str>, id: Option<&str>, has_failed: bool) -> String {
    const MAX_NAME_CHARS: usize = 48;
    let names = tool.into_iter().chain(id.filter(|id| Some(*id) != tool));
    let call: Vec<String> = names.map(|name| terminal::shortened(name, MAX_NAME_CHARS)).collect();
    match (call.is_empty(), has_failed) {
        (true, false) => role,
        (true, true) => format!("{role}, FAILED"),
        (false, false) => format!("{role}, result of {}", call.join(" ")),
        (false, true) => format!("{role}, FAILED result of {}", call.join(" ")),
    }
}

fn describe(image: &Image) -> String {
    let url = image.url.as_ref().map(|url| terminal::shortened(url, 200));
    let parts = [image.media_type.clone(), image.bytes.map(|bytes| ByteSize(bytes).to_string()), url];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}")).unwrap_or_else(|| "(no detail)".into())
}

/// Prints `body` under a heading, or nothing if `body` is empty.
pub fn section(out: &mut dyn Write, name: &str, body: &str) -> io::Result<()> {
    if body.is_empty() {
        return Ok(());
    }
    heading(out, name)?;
    terminal::block(out, body)
}

pub fn heading(out: &mut dyn Write, name: &str) -> io::Result<()> {
    writeln!(out, "\n[{}]", terminal::inline(&terminal::shortened(name, MAX_HEADING_CHARS)))
}
