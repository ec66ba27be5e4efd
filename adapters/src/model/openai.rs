//! OpenAI's chat completions, completions, responses and embeddings, which many other servers speak too.
//!
//! A completion stream is whole only at `[DONE]`, and a responses stream at its terminal event.

use serde_json::Value;

use super::{
    Api, Call, Embeddings, Image, Kind, Message, ToolCall, error_in,
    json::{Json, parse_or_text, plain},
};
use crate::json::Budget;

/// A fragment that has only an id is looked for among so many of the latest tool calls.
const CALLS_SEARCHED: usize = 64;

const CHAT: Api = Api {
    name: "openai.chat",
    reader: "tapstone:reader/openai/v1",
    kind: Kind::Chat,
    path: "/v1/chat/completions",
    any_case: true,
    fact_keys: &[
        "model",
        "error",
        "message",
        "choices",
        "index",
        "delta",
        "finish_reason",
        "usage",
        "prompt_tokens",
        "completion_tokens",
    ],
    history: Some("messages"),
    read_request: chat_request,
    read_answer: choices,
};

pub(super) const APIS: &[Api] = &[
    CHAT,
    Api {
        name: "openai.completions",
        kind: Kind::Completion,
        path: "/v1/completions",
        history: None,
        read_request: prompt_request,
        ..CHAT
    },
    Api {
        name: "openai.embeddings",
        kind: Kind::Embedding,
        path: "/v1/embeddings",
        fact_keys: &["model", "error", "message", "data", "usage", "prompt_tokens"],
        history: None,
        read_request: prompt_request,
        read_answer: vectors,
        ..CHAT
    },
    Api {
        name: "openai.responses",
        path: "/v1/responses",
        fact_keys: &[
            "model",
            "error",
            "message",
            "type",
            "object",
            "response",
            "status",
            "usage",
            "input_tokens",
            "output_tokens",
        ],
        history: Some("input"),
        read_request: responses_request,
        read_answer: response_or_event,
        ..CHAT
    },
];

/// Content is text, or a list of typed parts.
fn add_content(message: &mut Message, content: &Value) {
    for part in content.items() {
        let image = part["image_url"].as_str().or(part["image_url"]["url"].as_str());
        match (part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()), image) {
            (Some(text), _) => message.add_part(text),
            (None, Some(url)) => message.images.push(Image::at(url)),
            (None, None) => message.add_other(part.str("type")),
        }
    }
}

fn reasoning(from: &Value) -> &str {
    from["reasoning_content"].as_str().unwrap_or(from.str("reasoning"))
}

fn tool_call(id: Option<String>, function: &Value, budget: &mut Budget) -> ToolCall {
    let arguments = function["arguments"]
        .as_str()
        .map(|text| parse_or_text(text, budget))
        .or_else(|| function.get("arguments").or(function.get("input")).cloned());
    ToolCall { id, name: function.str("name").into(), arguments: arguments.unwrap_or_default() }
}

fn add_message(message: &mut Message, from: &Value, budget: &mut Budget) {
    add_content(message, &from["content"]);
    add_content(message, &from["refusal"]);
    message.reasoning += reasoning(from);
    for call in from.list("tool_calls") {
        let function = call.get("custom").unwrap_or(&call["function"]);
        message.tool_calls.push(tool_call(call.text("id"), function, budget));
    }
    for function in from["function_call"].items() {
        message.tool_calls.push(tool_call(None, function, budget));
    }
}

fn chat_request(call: &mut Call, _path: &str, mut request: Value) {
    for sent in request.take_member("messages").items() {
        let mut message = Message { answers: sent.text("tool_call_id"), ..Message::new(sent.str("role"), "") };
        add_message(&mut message, sent, &mut call.arguments);
        call.add_messages([message]);
    }
    call.take_rest(request);
}

fn prompt_request(call: &mut Call, _path: &str, mut request: Value) {
    for (key, role) in [("prompt", "user"), ("input", "input")] {
        let prompt = request.take_member(key);
        // A list of numbers is one prompt, given as tokens.
        let prompts = if prompt[0].is_number() { std::slice::from_ref(&prompt) } else { prompt.items() };
        call.add_messages(prompts.iter().map(|text| Message::new(role, plain(text))));
    }
    call.take_rest(request);
}

fn choices(call: &mut Call, piece: &Value) -> bool {
    call.count(&piece["usage"]["prompt_tokens"], &piece["usage"]["completion_tokens"]);
    let Some(choices) = piece["choices"].as_array() else { return false };
    call.ends_at_done = true;
    for choice in choices {
        let delta = &choice["delta"];
        call.error = call.error.take().or_else(|| error_in(choice));
        if choice["finish_reason"] == "error" {
            call.error.get_or_insert_with(|| "the answer ended in an error".into());
        }
        if let Some(index @ 1..) = choice["index"].as_u64() {
            let text = [choice.str("text"), delta.str("content"), choice["message"].str("content")];
            call.alternatives.entry(index).or_default().extend(text);
            continue;
        }
        let (answer, budget) = call.answer_and_budget();
        add_message(answer, &choice["message"], budget);
        add_content(answer, &delta["content"]);
        answer.text.extend([choice.str("text"), delta.str("refusal")]);
        answer.reasoning += reasoning(delta);
        for part in delta.list("tool_calls") {
            // Some servers send whole calls with no index, or all with the same one.
            let (function, id) = (&part["function"], part.text("id").filter(|id| !id.is_empty()));
            let (last, known) = (
                call.arriving.keys().next_back().copied(),
                call.arriving.iter().rev().take(CALLS_SEARCHED).find(|(_, (call, _))| id.is_some() && call.id == id),
            );
            let stated = part["index"].as_u64().filter(|index| {
                id.is_none()
                    || function.str("name").is_empty()
                    || call.arriving.get(index).is_none_or(|(call, _)| call.id.is_none())
            });
            let index =
                stated.or(known.map(|(index, _)| *index)).or(last.map(|last| last.saturating_add(id.is_some().into())));
            call.add_to_tool_call(index.unwrap_or(0), id, function.str("name"), function.str("arguments"));
        }
        if let function @ Value::Object(_) = &delta["function_call"] {
            call.add_to_tool_call(0, None, function.str("name"), function.str("arguments"));
        }
        call.stop(&choice["finish_reason"]);
    }
    call.finished |= !call.streamed && choices.iter().all(|choice| choice["delta"].is_null());
    true
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = answer.list("data");
    let dimensions = |vector: &Value| match vector.as_str() {
        Some(floats) => floats.trim_end_matches('=').len() * 3 / 4 / size_of::<f32>(),
        None => vector.items().len(),
    };
    call.embeddings =
        vectors.first().map(|first| Embeddings { count: vectors.len(), dimensions: dimensions(&first["embedding"]) });
    call.count(&answer["usage"]["prompt_tokens"], &Value::Null);
    call.finished = true;
    ["data", "usage"].iter().any(|key| answer.get(key).is_some()) && call.model.is_some()
}

/// Adds one item of a responses conversation.
fn add_item(message: &mut Message, item: &Value, budget: &mut Budget) {
    match item.str("type") {
        "function_call" | "custom_tool_call" => message.tool_calls.push(tool_call(item.text("call_id"), item, budget)),
        "function_call_output" | "custom_tool_call_output" => {
            (message.role, message.answers) = ("tool".into(), item.text("call_id"));
            add_content(message, &item["output"]);
        }
        "reasoning" => message
            .reasoning
            .extend(item.list("summary").iter().chain(item.list("content")).map(|part| part.str("text"))),
        "image_generation_call" => message.images.push(Image::inline(None, item.str("result"))),
        "message" | "" => add_content(message, &item["content"]),
        // A tool that the server runs itself, such as web search.
        other => message.tool_calls.push(ToolCall {
            id: item.text("id"),
            name: other.into(),
            arguments: item["action"].clone(),
        }),
    }
}

fn responses_request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("instructions").as_str().map(|text| Message::new("system", text)));
    for item in request.take_member("input").items() {
        let mut message = Message::new(item["role"].as_str().unwrap_or("assistant"), "");
        add_item(&mut message, item, &mut call.arguments);
        call.add_messages([item.as_str().map_or(message, |text| Message::new("user", text))]);
    }
    call.take_rest(request);
}

fn response(call: &mut Call, response: &Value) {
    call.error = call.error.take().or_else(|| error_in(response));
    if response["status"] == "failed" {
        call.error.get_or_insert_with(|| "the response failed".into());
    }
    // The events before repeat it piece by piece. Some servers leave it out here.
    if !response.list("output").is_empty() {
        call.forget_content();
    }
    for item in response.list("output") {
        let (answer, budget) = call.answer_and_budget();
        add_item(answer, item, budget);
    }
    call.count(&response["usage"]["input_tokens"], &response["usage"]["output_tokens"]);
    call.stop(&response["status"]);
    call.finished = true;
}

fn response_or_event(call: &mut Call, event: &Value) -> bool {
    let (index, item) = (event["output_index"].as_u64().unwrap_or(0), &event["item"]);
    match event.str("type") {
        "" if event["object"] == "response" || (event["status"].is_string() && call.model.is_some()) => {
            response(call, event)
        }
        "response.completed" | "response.incomplete" | "response.failed" => response(call, &event["response"]),
        "response.output_text.delta" | "response.refusal.delta" => call.answer().text += event.str("delta"),
        "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
            call.answer().reasoning += event.str("delta")
        }
        "response.output_item.added" if item["type"] == "function_call" => {
            call.add_to_tool_call(index, item.text("call_id"), item.str("name"), "")
        }
        "response.function_call_arguments.delta" => call.add_to_tool_call(index, None, "", event.str("delta")),
        "error" => {
            call.error = call.error.take().or_else(|| Some(event.text("message").unwrap_or_else(|| "error".into())))
        }
        other => return other.starts_with("response."),
    }
    true
}
