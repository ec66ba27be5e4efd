//! The parsers for Cohere's chat and embeddings, in both versions of the API.

use serde_json::Value;

use super::{
    Call, Embeddings, Kind,
    api::{Api, Bodies},
    errors::error_in,
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::PathMatch,
    usage::{Usage, first, number},
};

const CHAT: Api = Api {
    name: "cohere.chat",
    parser: "tapstone:reader/cohere/v1",
    kind: Kind::Chat,
    path: "/v2/chat",
    path_match: PathMatch::Shared,
    bodies: Bodies::Json,
    any_case: false,
    fact_keys: &[
        "model",
        "error",
        "message",
        "type",
        "event_type",
        "delta",
        "response",
        "finish_reason",
        "usage",
        "meta",
    ],
    history: Some("messages"),
    read_request: openai::chat_request,
    read_answer: message_or_event,
};
const EMBED: Api = Api {
    name: "cohere.embed",
    kind: Kind::Embedding,
    path: "/v2/embed",
    fact_keys: &["model", "error", "message", "meta"],
    history: None,
    read_request: embed_request,
    read_answer: vectors,
    ..CHAT
};

pub(super) const APIS: &[Api] = &[
    CHAT,
    Api { path: "/v1/chat", history: None, read_request: v1_request, read_answer: v1_answer, ..CHAT },
    EMBED,
    Api { path: "/v1/embed", ..EMBED },
];

/// Takes the counts from `tokens`, which the model read and wrote. `billed_units` leaves out Cohere's own preamble.
fn count(call: &mut Call, usage: &Value) {
    let of = |key: &str| first(&[&usage["tokens"][key], &usage["billed_units"][key]]);
    let cached = number(&usage["cached_tokens"]);
    call.count(Usage { input: of("input_tokens"), output: of("output_tokens"), cached, ..Usage::default() });
    let [input, output] = ["input_tokens", "output_tokens"].map(|key| number(&usage["billed_units"][key]));
    call.billing.billed_tokens = input.map(|input| [input, output.unwrap_or(0)]);
}

fn end(call: &mut Call, reason: &Value, usage: &Value) {
    if reason == "ERROR" || reason == "TIMEOUT" {
        call.error.get_or_insert_with(|| "the answer ended in an error".into());
    }
    count(call, usage);
    call.set_finish_reason(reason);
    call.finished = true;
}

fn message_or_event(call: &mut Call, event: &Value) -> bool {
    let delta = &event["delta"];
    let piece = &delta["message"];
    match event.str("type") {
        "" if event["finish_reason"].is_string() => {
            let (answer, budget) = call.answer_and_budget();
            answer.reasoning += event["message"].str("tool_plan");
            openai::add_message(answer, &event["message"], budget);
            end(call, &event["finish_reason"], &event["usage"]);
        }
        "content-start" | "content-delta" | "tool-plan-delta" | "citation-start" => {
            let answer = call.answer();
            answer.text += piece["content"].str("text");
            answer.reasoning.extend([piece["content"].str("thinking"), piece.str("tool_plan")]);
            answer.add_member("citations", &piece["citations"]);
        }
        "tool-call-start" | "tool-call-delta" => {
            let tool = &piece["tool_calls"];
            let function = &tool["function"];
            let index = event["index"].as_u64().unwrap_or(0);
            call.add_to_tool_call(index, tool.text("id"), function.str("name"), function.str("arguments"));
        }
        "message-end" => {
            call.error = call.error.take().or_else(|| error_in(delta));
            end(call, &delta["finish_reason"], &delta["usage"]);
        }
        other => return matches!(other, "message-start" | "content-end" | "tool-call-end" | "citation-end"),
    }
    true
}

fn add_v1_parts(message: &mut Message, from: &Value) {
    for tool in from.list("tool_calls") {
        message.add_tool_call(None, tool.str("name"), tool["parameters"].clone());
    }
    message.add_member("citations", &from["citations"]);
}

fn v1_results(from: &Value) -> impl Iterator<Item = Message> {
    from.items().iter().map(|sent| {
        let mut result = Message::result_of(sent["call"].text("name"), None);
        result.tool_name = result.answers.clone();
        result.text = plain(&sent["outputs"]);
        result
    })
}

pub(super) fn v1_request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("preamble").as_str().map(|text| Message::new("system", text)));
    for sent in request.take_member("chat_history").items() {
        let role = sent.str("role").to_lowercase().replace("chatbot", "assistant");
        let mut message = Message::new(&role, sent.str("message"));
        add_v1_parts(&mut message, sent);
        if role != "tool" {
            call.add_messages([message]);
        }
        call.add_messages(v1_results(&sent["tool_results"]));
    }
    let text = request.take_member("message");
    call.add_messages(text.as_str().filter(|text| !text.is_empty()).map(|text| Message::new("user", text)));
    call.add_messages(v1_results(&request.take_member("tool_results")));
    call.take_rest(request);
}

pub(super) fn v1_answer(call: &mut Call, event: &Value) -> bool {
    let whole = event.get("response").unwrap_or(event);
    match event.str("event_type") {
        "text-generation" => call.answer().text += event.str("text"),
        "" | "stream-end" if event["finish_reason"].is_string() => {
            if let Some(text) = whole.text("text") {
                call.answer().text = text;
            }
            add_v1_parts(call.answer(), whole);
            end(call, &event["finish_reason"], &whole["meta"]);
        }
        other => return other == "stream-start",
    }
    true
}

fn embed_request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("texts").items().iter().map(|text| Message::new("input", plain(text))));
    call.take_rest(request);
}

/// Returns the vectors. Cohere gives either one list of vectors, or one list for each type of number.
pub(super) fn vectors_in(embeddings: &Value) -> &[Value] {
    let of_a_type = embeddings.as_object().and_then(|types| types.values().find(|list| list.is_array()));
    of_a_type.unwrap_or(embeddings).items()
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = vectors_in(&answer["embeddings"]);
    call.embeddings = vectors.first().map(|first| Embeddings { count: vectors.len(), dimensions: first.items().len() });
    count(call, &answer["meta"]);
    call.finished = true;
    answer["meta"].is_object() && call.model.is_some()
}
