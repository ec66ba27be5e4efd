//! A model call as text to read.

use bytesize::ByteSize;
use tapstone_adapters::model::{Call, Image, Message};

use crate::text;

/// All that the client sent.
pub fn request(call: &Call) -> String {
    let mut out = String::new();
    if let Some(problem) = &call.request_problem {
        out += &section("the request cannot be read as JSON", problem);
    }
    let settings: Vec<String> = call
        .settings
        .iter()
        .map(|(key, value)| format!("{key}: {}", text::shortened(&value.to_string(), 2000)))
        .collect();
    out += &section("settings", &settings.join("\n"));
    let tool = |tool: &serde_json::Value| {
        let tool = tool.get("function").unwrap_or(tool);
        match (tool["name"].as_str(), tool["description"].as_str()) {
            (Some(name), Some(description)) => {
                format!("{name}: {}", text::shortened(description.lines().next().unwrap_or_default(), 100))
            }
            (name, _) => name.map_or_else(|| text::shortened(&tool.to_string(), 200), Into::into),
        }
    };
    out += &section("tools", &call.tools.iter().map(tool).collect::<Vec<_>>().join("\n"));
    out.extend(call.messages.iter().map(|sent| message(&sent.role, sent)));
    out
}

/// All that came back.
pub fn answer(call: &Call) -> String {
    let mut out = call.answer.as_ref().map(|answer| message("answer", answer)).unwrap_or_default();
    out.extend(call.alternatives.iter().map(|(index, text)| section(&format!("answer, choice {index}"), text)));
    if let Some(embeddings) = call.embeddings {
        out += &section(
            "answer",
            &format!("{} of {} dimensions", text::count(embeddings.count as u64, "vector"), embeddings.dimensions),
        );
    }
    out
}

pub fn message(role: &str, message: &Message) -> String {
    let role = match &message.answers {
        Some(call) => format!("{role}, result of {call}"),
        None => role.into(),
    };
    let mut out = section(&format!("{role}, reasoning"), &message.reasoning) + &section(&role, &message.text);
    out.extend(message.images.iter().map(|image| section(&format!("{role}, image"), &describe(image))));
    out += &section(&format!("{role}, other parts"), &message.other_parts.join(", "));
    for call in &message.tool_calls {
        let id = call.id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
        out += &section(&format!("{role}, tool call{id}"), &format!("{} {}", call.name, call.arguments));
    }
    if out.is_empty() { section(&role, "(empty)") } else { out }
}

fn describe(image: &Image) -> String {
    let url = image.url.as_ref().map(|url| text::shortened(url, 200));
    let parts = [image.media_type.clone(), image.bytes.map(|bytes| ByteSize(bytes).to_string()), url];
    parts.into_iter().flatten().reduce(|all, part| format!("{all}, {part}")).unwrap_or_else(|| "(no detail)".into())
}

/// Nothing, if `body` is empty.
pub fn section(heading: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("\n[{}]\n{}", text::inline(&text::shortened(heading, 120)), text::block(body))
    }
}
