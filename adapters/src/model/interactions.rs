//! The parser for Gemini's Interactions API, whose input and answer are lists of steps.

use serde_json::Value;

use super::{
    Call, Image,
    api::Api,
    gemini::{self, GENERATE},
    json::{JsonExt, plain},
    message::Message,
    paths::PathMatch,
    usage::{Usage, number, sum},
};

const CREATE: Api = Api {
    name: "gemini.interactions",
    path: "/interactions",
    path_match: PathMatch::Shared,
    fact_keys: &[
        "model",
        "agent",
        "error",
        "message",
        "event_type",
        "interaction",
        "status",
        "steps",
        "outputs",
        "usage",
        "service_tier",
    ],
    history: None,
    read_request: request,
    read_answer: interaction_or_event,
    ..GENERATE
};
pub(super) const POLL: Api = Api { path_match: PathMatch::Stored, ..CREATE };

pub(super) const APIS: &[Api] =
    &[Api { path: "/v1beta/interactions", ..CREATE }, Api { path: "/v1/interactions", ..CREATE }];

/// Adds a step, a part of one, or a streamed piece of either.
fn add_step(message: &mut Message, step: &Value) {
    match step.str("type") {
        _ if step.is_string() => message.add_part(step.as_str().unwrap_or_default()),
        "text" => {
            message.add_part(step.str("text"));
            message.add_member("annotations", &step["annotations"]);
        }
        "" | "model_output" | "user_input" | "system_input" => {
            step["content"].items().iter().for_each(|part| add_step(message, part));
        }
        "thought" | "thought_summary" => {
            let parts = step.list("summary").iter().chain(step["content"].items());
            message.reasoning.extend(parts.map(|part| part.str("text")));
        }
        "thought_signature" => {}
        "image" if step["uri"].is_string() => message.images.push(Image::at(step.str("uri"))),
        "image" => message.images.push(Image::inline(step.text("mime_type"), step.str("data"))),
        kind if kind.ends_with("_call") => {
            message.add_tool_call(step.text("id"), step["name"].as_str().unwrap_or(kind), step["arguments"].clone());
        }
        kind if kind.ends_with("_result") => {
            message.add_tool_result(step.text("call_id"), step["is_error"] == true, &step["result"]);
        }
        other => message.add_other(other, step),
    }
}

fn sent_step(step: &Value) -> Message {
    let kind = step.str("type");
    if kind == "function_result" {
        let mut result = Message::result_of(step.text("call_id"), Some(step["is_error"] == true));
        result.tool_name = step.text("name");
        match &step["result"] {
            Value::Array(parts) => parts.iter().for_each(|part| add_step(&mut result, part)),
            other => result.text = plain(other),
        }
        return result;
    }
    let is_the_models = step["role"] == "model"
        || matches!(kind, "model_output" | "thought")
        || kind.ends_with("_call")
        || kind.ends_with("_result");
    let role = match kind {
        "system_input" => "system",
        _ if is_the_models => "assistant",
        _ => "user",
    };
    let mut message = Message::new(role, "");
    add_step(&mut message, step);
    message
}

fn request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("system_instruction").as_str().map(|text| Message::new("system", text)));
    call.add_messages(request.take_member("input").items().iter().map(sent_step));
    call.continues = request.text("previous_interaction_id");
    let agent = request.text("agent");
    call.take_rest(request);
    call.model = call.model.take().or(agent);
}

fn conclude(call: &mut Call, interaction: &Value) {
    let steps = [interaction.list("steps"), interaction.list("outputs")];
    if steps.iter().any(|steps| !steps.is_empty()) {
        call.clear_answer();
    }
    // A fetched interaction lists its input too.
    let is_input = |step: &&Value| matches!(step.str("type"), "user_input" | "system_input" | "function_result");
    steps.into_iter().flatten().filter(|step| !is_input(step)).for_each(|step| add_step(call.answer(), step));
    if interaction["status"] == "failed" {
        let words = interaction["errors"][0].text("message");
        call.error.get_or_insert(words.unwrap_or_else(|| "the interaction failed".into()));
    }
    let usage = &interaction["usage"];
    let counted = Usage {
        input: sum([number(&usage["total_input_tokens"]), number(&usage["total_tool_use_tokens"])]),
        output: number(&usage["total_output_tokens"]),
        cached: number(&usage["total_cached_tokens"]),
        reasoning: number(&usage["total_thought_tokens"]),
        ..Usage::default()
    };
    call.count(counted.with_reasoning_added());
    let tokens = ["input", "cached", "output"].map(|side| usage.list(&format!("{side}_tokens_by_modality")));
    gemini::count_modalities(call, tokens, "tokens");
    call.billing.set_tier([&interaction["service_tier"]]);
    call.add_answer_id(&interaction["id"]);
    call.set_answered_model(&interaction["model"]);
    call.model = call.model.take().or_else(|| interaction.text("model"));
    call.set_finish_reason(&interaction["status"]);
    call.finished = true;
}

fn interaction_or_event(call: &mut Call, event: &Value) -> bool {
    let index = event["index"].as_u64().unwrap_or(0);
    let step = &event["step"];
    let delta = &event["delta"];
    let names_a_model = call.model.is_some() || event["model"].is_string() || event["agent"].is_string();
    match event.str("event_type") {
        "" if event["status"].is_string() && names_a_model => conclude(call, event),
        "interaction.completed" | "interaction.complete" => conclude(call, &event["interaction"]),
        "interaction.created" | "interaction.start" => call.add_answer_id(&event["interaction"]["id"]),
        "step.start" if step.str("type").ends_with("_call") => {
            let name = step["name"].as_str().unwrap_or(step.str("type"));
            call.add_to_tool_call(index, step.text("id"), name, "");
            call.state
                .partial_tool_calls
                .entry(index)
                .and_modify(|(tool, _)| tool.arguments = step["arguments"].clone());
        }
        "step.start" if step.str("type").ends_with("_result") && step["result"].is_null() => call.end_tool_calls(),
        "step.start" => add_step(call.answer(), step),
        "step.delta" if !delta["arguments"].is_null() => {
            call.add_to_tool_call(index, None, delta.str("type"), &plain(&delta["arguments"]));
        }
        "step.delta" | "content.delta" => add_step(call.answer(), delta),
        other => return ["interaction.", "step.", "content."].iter().any(|start| other.starts_with(start)),
    }
    true
}
