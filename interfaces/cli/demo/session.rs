//! What the demo's clients ask and what its model answers: an agent that fixes a test, and then a prompt that is too long.

use std::time::Duration;

use serde_json::{Value, json};
use tapstone_core::Id;

pub(super) struct Call {
    pub path: &'static str,
    pub app: &'static str,
    pub request: String,
    pub answer: String,
    pub duration: Duration,
}

pub(super) fn calls() -> Vec<Call> {
    let mut calls = agent();
    calls.push(summary());
    calls
}

/// The agent has a clock in its system prompt, which misses the cache when it moves on. It also reads a key.
fn agent() -> Vec<Call> {
    let tool = |name: &str, description: &str, fields: &[&str]| {
        let properties: serde_json::Map<_, _> =
            fields.iter().map(|field| (field.to_string(), json!({"type": "string"}))).collect();
        json!({"name": name, "description": description, "input_schema": {"type": "object", "properties": properties}})
    };
    let tools = [
        tool("Bash", "Runs a shell command, and returns its output.", &["command"]),
        tool("Read", "Returns the text of a file.", &["file_path"]),
        tool("Edit", "Replaces one passage of a file.", &["file_path", "old_string", "new_string"]),
        tool("WebSearch", "Searches the web, and returns the ten best pages.", &["query"]),
    ];
    let files: String = (1..=400).map(|n| format!("shop/migrations/{n:04}.sql\n")).collect();
    let environment = format!("SHOP_CURRENCY=EUR\nGITHUB_TOKEN=ghp_{}", &Id::of(b"demo").hex().to_string()[..36]);
    let edit =
        json!({"file_path": "shop/cart.py", "old_string": "return int(total)", "new_string": "return round(total, 2)"});
    let steps = [
        (
            "I will run the tests first.",
            "Bash",
            json!({"command": "pytest"}),
            "Error: test_checkout expected 19.99, got 19",
        ),
        ("The currency may be set wrongly.", "Read", json!({"file_path": ".env"}), &environment),
        ("The settings are fine. The total drops its cents.", "Edit", edit, "Edited shop/cart.py"),
        ("Now the tests again.", "Bash", json!({"command": "pytest"}), "12 passed"),
        ("Fixed: the total was cut to a whole number, and is now rounded to cents.", "", Value::Null, ""),
    ];
    let mut messages = vec![json!({"role": "user", "content": "Why does the checkout test fail?"})];
    let mut calls = Vec::new();
    let mut cached = 0;
    for (turn, (text, name, input, result)) in steps.into_iter().enumerate() {
        let minute = if turn < 2 { 41 } else { 42 };
        let system = format!("You are a coding agent. The time is 10:{minute}. The project has these files:\n{files}");
        let request = json!({"model": "scripted-agent", "max_tokens": 1024, "system": system, "tools": tools, "messages": messages}).to_string();
        let id = format!("toolu_demo_{turn}");
        let mut content = vec![json!({"type": "text", "text": text})];
        if !name.is_empty() {
            content.push(json!({"type": "tool_use", "id": id, "name": name, "input": input}));
        }
        let tokens = request.len() * 2 / 5;
        let read = if turn == 2 { 0 } else { cached };
        let usage = json!({"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read,
            "output_tokens": json!(content).to_string().len() / 5});
        let answer = json!({"type": "message", "role": "assistant", "content": content, "usage": usage,
            "stop_reason": if name.is_empty() { "end_turn" } else { "tool_use" }});
        let duration = Duration::from_millis(if read == 0 { 300 } else { 100 });
        calls.push(Call { path: "/v1/messages", app: "demo-agent", request, answer: answer.to_string(), duration });
        cached = tokens;
        messages.push(json!({"role": "assistant", "content": content}));
        messages
            .push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}));
    }
    calls
}

/// The model counts only as many tokens as its window holds, as Ollama does when it cuts a prompt.
fn summary() -> Call {
    const WINDOW: usize = 256;
    let orders = Vec::from_iter(
        (1..=24).map(|n| format!("Order {n} was packed in the morning and left the warehouse on time.")),
    );
    let prompt = format!("Which order was lost? The van with order 0 never arrived. {}", orders.join(" "));
    let request = json!({"model": "scripted-chat", "stream": false, "options": {"num_ctx": WINDOW},
        "messages": [{"role": "user", "content": prompt}]});
    let answer = json!({"model": "scripted-chat", "message": {"role": "assistant", "content": "All of these orders left on time."},
        "done": true, "done_reason": "stop", "prompt_eval_count": WINDOW, "eval_count": 8});
    Call {
        path: "/api/chat",
        app: "demo-app",
        request: request.to_string(),
        answer: answer.to_string(),
        duration: Duration::from_millis(200),
    }
}
