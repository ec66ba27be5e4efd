//! The parser for OpenAI's Responses API, with the tools that the server runs. A stream is complete at its last event.

use serde_json::Value;

use super::{
    Call, Image, Unit,
    api::Api,
    errors::error_in,
    json::{JsonExt, plain},
    message::Message,
    openai::{self, CHAT, add_content, tool_call},
    paths::PathMatch,
    usage::number,
};
use crate::json::Budget;

pub(super) const RESPONSES: Api = Api {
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
        "incomplete_details",
        "reason",
        "usage",
        "service_tier",
        "output",
    ],
    history: Some("input"),
    read_request: request,
    read_answer: response_or_event,
    ..CHAT
};
pub(super) const POLL: Api = Api { path: "/responses", path_match: PathMatch::Stored, history: None, ..RESPONSES };

pub(super) const APIS: &[Api] =
    &[RESPONSES, Api { name: "openai.compact", path: "/v1/responses/compact", ..RESPONSES }];

/// Each of the server's tools has its own name for its arguments, and for its result.
const ARGUMENT_MEMBERS: &[&str] = &["action", "actions", "operation", "code", "queries", "arguments", "input"];
const RESULT_MEMBERS: &[&str] = &["error", "output", "outputs", "results", "result", "tools"];

fn first_of<'a>(item: &'a Value, members: &[&str]) -> Option<&'a Value> {
    members
        .iter()
        .map(|key| &item[key])
        .find(|member| !member.is_null() && member.as_object().is_none_or(|members| !members.is_empty()))
}

fn is_output(item: &Value) -> bool {
    item.str("type").ends_with("_output")
}

fn call_id(item: &Value) -> Option<String> {
    item.text("call_id").or_else(|| item.text("id"))
}

fn has_failed(item: &Value) -> bool {
    let is_bad_exit = |output: &Value| {
        let outcome = &output["outcome"];
        outcome["type"] == "timeout" || (outcome["exit_code"].is_number() && number(&outcome["exit_code"]) != Some(0))
    };
    item["status"] == "failed"
        || item["is_error"] == true
        || !item["error"].is_blank()
        || item.list("output").iter().any(is_bad_exit)
}

/// Returns whether a tool's result has a member that would show a failure. Clients call every result `completed`.
fn has_status(item: &Value) -> bool {
    item["is_error"].is_boolean()
        || item["type"] == "apply_patch_call_output"
        || item.list("output").iter().any(|output| output["outcome"].is_object())
}

/// Adds one item that the model or the server made.
fn add_item(message: &mut Message, item: &Value, budget: &mut Budget) {
    let result = first_of(item, RESULT_MEMBERS);
    match item.str("type") {
        "message" | "" => add_content(message, &item["content"]),
        "reasoning" => {
            let parts = item.list("summary").iter().chain(item.list("content"));
            message.reasoning.extend(parts.map(|part| part.str("text")));
        }
        "image_generation_call" => message.images.push(Image::inline(None, item.str("result"))),
        _ if is_output(item) => message.add_tool_result(call_id(item), has_failed(item), result.unwrap_or(item)),
        kind if kind.ends_with("_call") || kind == "program" => {
            let mut call = tool_call(call_id(item), item, budget);
            if call.name.is_empty() {
                call.name = kind.into();
            }
            if call.arguments.is_null() {
                call.arguments = first_of(item, ARGUMENT_MEMBERS).cloned().unwrap_or_default();
            }
            message.tool_calls.push(call);
            if result.is_some() || has_failed(item) {
                message.add_tool_result(call_id(item), has_failed(item), result.unwrap_or(&Value::Null));
            }
        }
        other => message.add_other(other, item),
    }
}

/// Parses the result of a tool that the client ran.
fn result(item: &Value) -> Message {
    let mut result =
        Message::result_of(call_id(item), (has_failed(item) || has_status(item)).then(|| has_failed(item)));
    result.tool_name = item.text("name");
    let output = first_of(item, RESULT_MEMBERS).unwrap_or(&Value::Null);
    for part in output.items() {
        if part["stdout"].is_string() {
            result.add_part(&[part.str("stdout"), part.str("stderr")].concat());
        } else if part.is_string() || part["type"].is_string() {
            add_content(&mut result, part);
        } else {
            result.add_part(&plain(part));
        }
    }
    result
}

fn sent_item(item: &Value, budget: &mut Budget) -> Message {
    if let Some(text) = item.as_str() {
        return Message::new("user", text);
    }
    if is_output(item) && item["execution"] != "server" {
        return result(item);
    }
    let is_the_clients = matches!(item.str("type"), "mcp_approval_response" | "compaction_trigger");
    let mut message =
        Message::new(item["role"].as_str().unwrap_or(if is_the_clients { "user" } else { "assistant" }), "");
    add_item(&mut message, item, budget);
    message
}

pub(super) fn request(call: &mut Call, path: &str, mut request: Value) {
    call.add_messages(request.take_member("instructions").as_str().map(|text| Message::new("system", text)));
    call.system_outside_history = call.messages.len();
    for item in request.take_member("input").items() {
        // A stored item comes back as its id alone, and so does a history that the server has summed up.
        if matches!(item.str("type"), "item_reference" | "compaction") {
            call.continues = item.text("id");
        } else if item["role"] == "assistant" || item.str("type").ends_with("_call") {
            call.continues = None;
        }
        let message = sent_item(item, &mut call.state.arguments);
        call.add_messages([message]);
    }
    call.continues = request.text("previous_response_id").or(call.continues.take());
    openai::take_rest(call, path, request);
}

fn response(call: &mut Call, response: &Value) {
    call.error = call.error.take().or_else(|| error_in(response));
    if response["status"] == "failed" {
        call.error.get_or_insert_with(|| "the response failed".into());
    }
    name(call, response);
    // `output` replaces what the earlier events gave piece by piece. Some servers leave `output` empty here.
    if !response.list("output").is_empty() {
        call.clear_answer();
        response.list("output").iter().for_each(|item| add_whole_item(call, item));
    }
    if let Some(mut items) = call.state.items.take() {
        if items.text.is_empty() {
            items.text = std::mem::take(&mut call.answer().text);
        }
        call.clear_answer();
        call.state.answer = Some(items);
    }
    openai::count(call, &response["usage"]);
    call.billing.set_tier([&response["service_tier"]]);
    for (unit, kind) in [(Unit::Search, "web_search_call"), (Unit::Picture, "image_generation_call")] {
        // Opening a page that a search has found costs nothing.
        let is_charged = |item: &&Value| item["type"] == kind && matches!(item["action"].str("type"), "" | "search");
        call.billing.set_part(unit, Some(response.list("output").iter().filter(is_charged).count() as u64));
    }
    call.set_finish_reason(&response["status"]);
    call.set_finish_reason(&response["incomplete_details"]["reason"]);
    call.finished = true;
}

fn name(call: &mut Call, response: &Value) {
    call.add_answer_id(&response["id"]);
    call.set_answered_model(&response["model"]);
    call.model = call.model.take().or_else(|| response.text("model"));
}

fn add_whole_item(call: &mut Call, item: &Value) {
    call.add_answer_id(&item["id"]);
    let items = call.state.items.get_or_insert_with(|| Message::new("assistant", ""));
    // A compaction hands back the user's own messages beside its summary.
    if item["role"].as_str().is_none_or(|role| role == "assistant") {
        add_item(items, item, &mut call.state.arguments);
    }
}

pub(super) fn response_or_event(call: &mut Call, event: &Value) -> bool {
    let index = event["output_index"].as_u64().unwrap_or(0);
    let item = &event["item"];
    let is_response =
        event.str("object").starts_with("response") || (event["status"].is_string() && call.model.is_some());
    match event.str("type") {
        "" if is_response => response(call, event),
        "response.completed" | "response.incomplete" | "response.failed" | "response.done" => {
            response(call, &event["response"]);
        }
        "response.created" => name(call, &event["response"]),
        "response.output_text.delta" | "response.refusal.delta" => call.answer().text += event.str("delta"),
        "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
            call.answer().reasoning += event.str("delta")
        }
        "response.output_item.added" if matches!(item.str("type"), "function_call" | "custom_tool_call") => {
            call.add_to_tool_call(index, item.text("call_id"), item.str("name"), "")
        }
        "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta" => {
            call.add_to_tool_call(index, None, "", event.str("delta"))
        }
        "response.output_item.done" => add_whole_item(call, item),
        "error" => {
            call.error = call.error.take().or_else(|| Some(event.text("message").unwrap_or_else(|| "error".into())))
        }
        other => return other.starts_with("response."),
    }
    true
}
