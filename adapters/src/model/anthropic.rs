//! Anthropic's messages. A stream is whole only at `message_stop`.

use serde_json::Value;

use super::{Api, Call, Image, Kind, Message, ToolCall, json::Json};

pub(super) const APIS: &[Api] = &[Api {
    name: "anthropic.messages",
    reader: "tapstone:reader/anthropic/v1",
    kind: Kind::Chat,
    path: "/v1/messages",
    any_case: true,
    fact_keys: &["model", "error", "type", "message", "delta", "stop_reason", "usage", "input_tokens", "output_tokens"],
    history: Some("messages"),
    read_request: request,
    read_answer: message_or_event,
}];

fn is_tool_use(block: &Value) -> bool {
    block.str("type").ends_with("tool_use")
}

fn tool_call(block: &Value) -> ToolCall {
    ToolCall { id: block.text("id"), name: block.str("name").into(), arguments: block["input"].clone() }
}

fn add_block(message: &mut Message, block: &Value) {
    let source = &block["source"];
    match (block.str("type"), block.as_str().or(block["text"].as_str())) {
        (_, Some(text)) => message.add_part(text),
        ("thinking", _) => message.reasoning += block.str("thinking"),
        ("image", _) if source["url"].is_string() => message.images.push(Image::at(source.str("url"))),
        ("image", _) => message.images.push(Image::inline(source.text("media_type"), source.str("data"))),
        ("document", _) if source["type"] == "text" => message.add_part(source.str("data")),
        _ if is_tool_use(block) => message.tool_calls.push(tool_call(block)),
        (other, _) => message.add_other(other),
    }
}

fn from_blocks<'a>(role: &str, blocks: impl IntoIterator<Item = &'a Value>) -> Message {
    let mut message = Message::new(role, "");
    blocks.into_iter().for_each(|block| add_block(&mut message, block));
    message
}

fn request(call: &mut Call, _path: &str, mut request: Value) {
    let system = request.take_member("system");
    call.add_messages((!system.is_null()).then(|| from_blocks("system", system.items())));
    for sent in request.take_member("messages").items() {
        // Tool results travel inside the user's turn.
        let (results, rest): (Vec<&Value>, Vec<&Value>) =
            sent["content"].items().iter().partition(|block| block["type"] == "tool_result");
        let result = |block: &&Value| Message {
            answers: block.text("tool_use_id"),
            ..from_blocks("tool", block["content"].items())
        };
        call.add_messages(results.iter().map(result));
        call.add_messages((results.is_empty() || !rest.is_empty()).then(|| from_blocks(sent.str("role"), rest)));
    }
    call.take_rest(request);
}

fn message_or_event(call: &mut Call, event: &Value) -> bool {
    let (index, delta, block) = (event["index"].as_u64().unwrap_or(0), &event["delta"], &event["content_block"]);
    let usage = &event["usage"];
    match event.str("type") {
        "message" => {
            call.answer = Some(from_blocks("assistant", event.list("content")));
            call.count(&usage["input_tokens"], &usage["output_tokens"]);
            call.stop(&event["stop_reason"]);
            call.finished = true;
        }
        "message_start" => {
            call.answer();
            // Ollama only estimates here, and gives the count at the end. Anthropic may give it here alone.
            call.early_input_tokens = event["message"]["usage"]["input_tokens"].as_u64();
        }
        "content_block_start" if is_tool_use(block) => {
            drop(call.arriving.insert(index, (tool_call(block), String::new())))
        }
        "content_block_start" => add_block(call.answer(), block),
        "content_block_delta" if delta["partial_json"].is_string() => {
            call.add_to_tool_call(index, None, "", delta.str("partial_json"))
        }
        "content_block_delta" => {
            call.answer().text += delta.str("text");
            call.answer().reasoning += delta.str("thinking");
        }
        "message_delta" => {
            call.input_tokens = call.input_tokens.or(call.early_input_tokens);
            call.count(&usage["input_tokens"], &usage["output_tokens"]);
            call.stop(&delta["stop_reason"]);
        }
        "message_stop" => call.finished = true,
        other => return matches!(other, "content_block_stop" | "ping"),
    }
    true
}
