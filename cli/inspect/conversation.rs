//! A model call as text to read. It is written as it goes, since escaping can make a text six times as long.

use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::Value;
use tapstone_adapters::model::{Call, Image, Message};

use crate::text;

const LONGEST_HEADING: usize = 120;

/// All that the client sent.
pub fn request(out: &mut dyn Write, call: &Call) -> io::Result<()> {
    if let Some(problem) = &call.request_problem {
        section(out, "the request cannot be read as JSON", problem)?;
    }
    let setting = |(key, value): (&String, &Value)| format!("{key}: {}", text::shortened(&value.to_string(), 2000));
    section(out, "settings", &call.settings.iter().map(setting).collect::<Vec<_>>().join("\n"))?;
    section(out, "tools", &call.tools.iter().map(tool).collect::<Vec<_>>().join("\n"))?;
    call.messages.iter().try_for_each(|sent| message(out, &sent.role, sent))
}

fn tool(tool: &Value) -> String {
    let tool = tool.get("function").unwrap_or(tool);
    match (tool["name"].as_str(), tool["description"].as_str()) {
        (Some(name), Some(description)) => {
            format!("{name}: {}", text::shortened(description.lines().next().unwrap_or_default(), 100))
        }
        (name, _) => name.map_or_else(|| text::shortened(&tool.to_string(), 200), Into::into),
    }
}

/// All that came back.
pub fn answer(out: &mut dyn Write, call: &Call) -> io::Result<()> {
    if let Some(answer) = &call.answer {
        message(out, "answer", answer)?;
    }
    for (index, text) in &call.alternatives {
        section(out, &format!("answer, choice {index}"), text)?;
    }
    if let Some(embeddings) = call.embeddings {
        let vectors = text::count(embeddings.count as u64, "vector");
        section(out, "answer", &format!("{vectors} of {} dimensions", embeddings.dimensions))?;
    }
    match &call.fault {
        Some(fault) if call.is_over_limit => section(out, "not all of the call is shown", &fault.to_string()),
        _ => Ok(()),
    }
}

fn message(out: &mut dyn Write, role: &str, message: &Message) -> io::Result<()> {
    let role = text::shortened(role, LONGEST_HEADING);
    let role = match &message.answers {
        Some(call) => format!("{role}, result of {}", text::shortened(call, LONGEST_HEADING)),
        None => role,
    };
    let other_parts = message.other_parts.join(", ");
    let has_no_text = [&message.reasoning, &message.text, &other_parts].iter().all(|text| text.is_empty());
    if has_no_text && message.images.is_empty() && message.tool_calls.is_empty() {
        return section(out, &role, "(empty)");
    }
    section(out, &format!("{role}, reasoning"), &message.reasoning)?;
    section(out, &role, &message.text)?;
    for image in &message.images {
        section(out, &format!("{role}, image"), &describe(image))?;
    }
    section(out, &format!("{role}, other parts"), &other_parts)?;
    for call in &message.tool_calls {
        let id = call.id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
        section(out, &format!("{role}, tool call{id}"), &format!("{} {}", call.name, call.arguments))?;
    }
    Ok(())
}

fn describe(image: &Image) -> String {
    let url = image.url.as_ref().map(|url| text::shortened(url, 200));
    let parts = [image.media_type.clone(), image.bytes.map(|bytes| ByteSize(bytes).to_string()), url];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}")).unwrap_or_else(|| "(no detail)".into())
}

/// Writes nothing if `body` is empty.
pub fn section(out: &mut dyn Write, name: &str, body: &str) -> io::Result<()> {
    if body.is_empty() {
        return Ok(());
    }
    heading(out, name)?;
    text::block(out, body)
}

pub fn heading(out: &mut dyn Write, name: &str) -> io::Result<()> {
    writeln!(out, "\n[{}]", text::inline(&text::shortened(name, LONGEST_HEADING)))
}
