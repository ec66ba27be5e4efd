//! The parser for LM Studio's own chat API. A stream ends with the whole answer.

use serde_json::Value;

use super::{
    Call, Image, Kind,
    api::{Api, Bodies},
    json::JsonExt,
    message::Message,
    paths::PathMatch,
    timings::add_lm_studio_times,
    usage::{Usage, number},
};

pub(super) const APIS: &[Api] = &[Api {
    name: "lmstudio.chat",
    parser: "tapstone:reader/lm-studio/v1",
    kind: Kind::Chat,
    path: "/api/v1/chat",
    path_match: PathMatch::Shared,
    bodies: Bodies::Json,
    any_case: false,
    fact_keys: &["model", "error", "message", "type", "result", "model_instance_id", "stats"],
    history: None,
    read_request: request,
    read_answer: answer_or_event,
}];

fn request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("system_prompt").as_str().map(|text| Message::new("system", text)));
    let mut user = Message::new("user", "");
    for part in request.take_member("input").items() {
        match (part.as_str().or(part["content"].as_str()), part["data_url"].as_str()) {
            (Some(text), _) => user.add_part(text),
            (None, Some(url)) => user.images.push(Image::at(url)),
            (None, None) => user.add_other(part.str("type"), part),
        }
    }
    call.add_messages([user]);
    call.continues = request.text("previous_response_id");
    call.take_rest(request);
}

fn conclude(call: &mut Call, whole: &Value) {
    call.clear_answer();
    let answer = call.answer();
    for item in whole.list("output") {
        match item.str("type") {
            "message" => answer.text += item.str("content"),
            "reasoning" => answer.reasoning += item.str("content"),
            "tool_call" => {
                answer.add_tool_call(None, item.str("tool"), item["arguments"].clone());
                answer.add_tool_result(None, false, &item["output"]);
            }
            other => answer.add_other(other, item),
        }
    }
    let stats = &whole["stats"];
    let reasoning = number(&stats["reasoning_output_tokens"]);
    call.count(Usage { reasoning, ..Usage::of(&stats["input_tokens"], &stats["total_output_tokens"]) });
    add_lm_studio_times(call, stats);
    call.set_answered_model(&whole["model_instance_id"]);
    call.add_answer_id(&whole["response_id"]);
    call.finished = true;
}

fn answer_or_event(call: &mut Call, event: &Value) -> bool {
    match event.str("type") {
        "" if event["model_instance_id"].is_string() => conclude(call, event),
        "chat.end" => conclude(call, &event["result"]),
        "message.delta" => call.answer().text += event.str("content"),
        "reasoning.delta" => call.answer().reasoning += event.str("content"),
        other => return other == "chat.start",
    }
    true
}
