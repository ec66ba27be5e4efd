//! The parser for Anthropic's Messages API. A stream is complete only at `message_stop`.

use serde_json::Value;

use super::{
    Call, Image, Kind, Unit,
    api::{Api, Bodies},
    json::JsonExt,
    message::Message,
    paths::PathMatch,
    usage::{Usage, first, number},
};

pub(super) const MESSAGES: Api = Api {
    name: "anthropic.messages",
    parser: "tapstone:reader/anthropic/v3",
    kind: Kind::Chat,
    path: "/v1/messages",
    path_match: PathMatch::Own,
    bodies: Bodies::Json,
    any_case: true,
    fact_keys: &["model", "error", "type", "message", "delta", "stop_reason", "usage", "speed"],
    history: Some("messages"),
    read_request: request,
    read_answer: message_or_event,
};

pub(super) const APIS: &[Api] = &[MESSAGES];

fn is_tool_use(block: &Value) -> bool {
    block.str("type").ends_with("tool_use")
}

fn add_block(message: &mut Message, block: &Value) {
    let source = &block["source"];
    match (block.str("type"), block.as_str().or(block["text"].as_str())) {
        (_, Some(text)) => {
            message.add_part(text);
            message.add_member("citations", &block["citations"]);
        }
        ("thinking", _) => message.reasoning += block.str("thinking"),
        ("image", _) if source["url"].is_string() => message.images.push(Image::at(source.str("url"))),
        ("image", _) => message.images.push(Image::inline(source.text("media_type"), source.str("data"))),
        ("document", _) if source["type"] == "text" => message.add_part(source.str("data")),
        _ if is_tool_use(block) => message.add_tool_call(block.text("id"), block.str("name"), block["input"].clone()),
        (kind, _) if kind.ends_with("_tool_result") => {
            let content = &block["content"];
            let has_failed = content.str("type").ends_with("_error") || number(&content["return_code"]) > Some(0);
            message.add_tool_result(block.text("tool_use_id"), has_failed || block["is_error"] == true, content);
        }
        (other, _) => message.add_other(other, block),
    }
}

fn with_blocks<'a>(mut message: Message, blocks: impl IntoIterator<Item = &'a Value>) -> Message {
    blocks.into_iter().for_each(|block| add_block(&mut message, block));
    message
}

pub(super) fn request(call: &mut Call, _path: &str, mut request: Value) {
    let system = request.take_member("system");
    if !system.is_null() {
        call.add_messages([with_blocks(Message::new("system", ""), system.items())]);
    }
    call.system_outside_history = call.messages.len();
    for sent in request.take_member("messages").items() {
        // Tool results travel inside the user's turn.
        let (results, rest): (Vec<&Value>, Vec<&Value>) =
            sent["content"].items().iter().partition(|block| block["type"] == "tool_result");
        call.add_messages(results.iter().map(|block| {
            let result = Message::result_of(block.text("tool_use_id"), Some(block["is_error"] == true));
            with_blocks(result, block["content"].items())
        }));
        if results.is_empty() || !rest.is_empty() {
            call.add_messages([with_blocks(Message::new(sent.str("role"), ""), rest)]);
        }
    }
    call.take_rest(request);
}

/// Reads the counts as Anthropic gives them, so `input` does not yet include the cached tokens.
fn usage_of(usage: &Value) -> Usage {
    let details = &usage["output_tokens_details"];
    Usage {
        cached: number(&usage["cache_read_input_tokens"]),
        written: number(&usage["cache_creation_input_tokens"]),
        written_for_long: number(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
        reasoning: first(&[&details["thinking_tokens"], &details["reasoning_tokens"]]),
        // Some gateways leave the counts under OpenAI's names.
        input: first(&[&usage["input_tokens"], &usage["prompt_tokens"]]),
        output: first(&[&usage["output_tokens"], &usage["completion_tokens"]]),
    }
}

fn note_rates(call: &mut Call, usage: &Value) {
    // A speed that was asked for holds until the answer names one.
    let asked_speed = call.settings.get("speed").filter(|_| usage["service_tier"].is_string());
    let speed = usage.get("speed").filter(|speed| speed.is_string()).or(asked_speed);
    call.billing.set_tier(speed.into_iter().chain([&usage["service_tier"]]));
    if usage["inference_geo"] == "us" {
        call.billing.region = Some("us".into());
    }
    call.billing.set_part(Unit::Search, number(&usage["server_tool_use"]["web_search_requests"]));
}

fn count(call: &mut Call, usage: &Value) {
    note_rates(call, usage);
    call.state.usage.update(usage_of(usage));
    let iterations = usage.list("iterations");
    if !iterations.is_empty() {
        call.billing.other_models.clear();
    }
    for iteration in iterations {
        let own = call.answered_model.as_deref().or(call.model.as_deref());
        if let Some(model) = iteration["model"].as_str().filter(|model| Some(*model) != own) {
            call.billing.add_model(model, usage_of(iteration).with_cache_added());
        }
    }
    // The counts at the top leave out summaries of the history, advisors, and models that declined.
    let is_apart = |iteration: &&Value| matches!(iteration.str("type"), "compaction" | "advisor_message");
    let total = match iterations.iter().any(|iteration| iteration["type"] == "fallback_message") {
        true => iterations.iter().map(usage_of).fold(Usage::default(), Usage::plus),
        false => iterations.iter().filter(is_apart).map(usage_of).fold(call.state.usage, Usage::plus),
    };
    call.count(total.with_cache_added());
}

fn add_delta(call: &mut Call, index: u64, delta: &Value) {
    if let Some(arguments) = delta["partial_json"].as_str() {
        return call.add_to_tool_call(index, None, "", arguments);
    }
    let answer = call.answer();
    answer.text += delta.str("text");
    answer.reasoning += delta.str("thinking");
    match delta.str("type") {
        "" | "text_delta" | "thinking_delta" | "signature_delta" => {}
        other => answer.add_other(other, delta),
    }
}

pub(super) fn message_or_event(call: &mut Call, event: &Value) -> bool {
    let index = event["index"].as_u64().unwrap_or(0);
    let block = &event["content_block"];
    match event.str("type") {
        "message" => {
            call.state.answer = Some(with_blocks(Message::new("assistant", ""), event.list("content")));
            call.set_answered_model(&event["model"]);
            count(call, &event["usage"]);
            call.set_finish_reason(&event["stop_reason"]);
            call.finished = true;
        }
        "message_start" => {
            // A tool call that the model's own code makes arrives whole in this event.
            event["message"].list("content").iter().for_each(|block| add_block(call.answer(), block));
            call.answer();
            call.set_finish_reason(&event["message"]["stop_reason"]);
            call.set_answered_model(&event["message"]["model"]);
            note_rates(call, &event["message"]["usage"]);
            call.state.usage = Usage { output: None, ..usage_of(&event["message"]["usage"]) };
            if event["message"]["stop_reason"].is_string() {
                count(call, &event["message"]["usage"]);
            }
            // Ollama only estimates here and says nothing of a cache, so its count waits to be corrected.
            if call.state.usage.cached.is_some() || event["message"].str("model").contains("claude") {
                call.count(call.state.usage.with_cache_added());
            }
        }
        "content_block_start" if is_tool_use(block) => {
            call.add_to_tool_call(index, block.text("id"), block.str("name"), "");
            call.state.partial_tool_calls.entry(index).and_modify(|(tool, _)| tool.arguments = block["input"].clone());
        }
        "content_block_start" => {
            if block["tool_use_id"].is_string() {
                call.end_tool_calls();
            }
            add_block(call.answer(), block);
        }
        "content_block_delta" => add_delta(call, index, &event["delta"]),
        "message_delta" => {
            count(call, &event["usage"]);
            call.set_finish_reason(&event["delta"]["stop_reason"]);
        }
        "message_stop" => call.finished = true,
        other => return matches!(other, "content_block_stop" | "ping"),
    }
    true
}
