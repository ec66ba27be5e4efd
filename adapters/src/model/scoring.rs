//! The parsers for calls that score their input and write no text: decisions, moderation and reranking.

use serde_json::Value;

use super::{
    Call, Kind,
    api::Api,
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::PathMatch,
    responses,
    usage::{Usage, first},
};

const DECISIONS: Api = Api {
    name: "openai.decisions",
    kind: Kind::Completion,
    path: "/v1/decisions",
    path_match: PathMatch::Shared,
    fact_keys: &["model", "error", "message", "answers", "results", "data", "usage", "meta", "service_tier"],
    history: None,
    read_request: request,
    read_answer: verdicts,
    ..openai::CHAT
};

pub(super) const APIS: &[Api] = &[
    DECISIONS,
    Api { name: "gemini.decisions", path: "/v1beta/decisions", ..DECISIONS },
    Api { name: "ollama.systemone", path: "/v1/systemone", ..DECISIONS },
    Api { name: "openai.moderations", path: "/v1/moderations", ..DECISIONS },
    Api { name: "rerank", path: "/rerank", ..DECISIONS },
];

fn request(call: &mut Call, path: &str, mut request: Value) {
    let mut texts = Vec::new();
    for (key, role) in [("state", "user"), ("query", "user"), ("documents", "input"), ("questions", "input")] {
        texts.extend(request.take_member(key).items().iter().map(|text| Message::new(role, plain(text))));
    }
    responses::request(call, path, request);
    call.add_messages(texts);
}

fn verdicts(call: &mut Call, answer: &Value) -> bool {
    let verdicts = ["answers", "results", "data"].iter().find_map(|key| answer.get(key));
    let Some(verdicts) = verdicts.filter(|_| call.model.is_some() || answer["model"].is_string()) else { return false };
    call.answer().text = verdicts.to_string();
    call.set_answered_model(&answer["model"]);
    call.model = call.model.take().or_else(|| answer.text("model"));
    openai::count(call, &answer["usage"]);
    let input =
        call.input_tokens.or(first(&[&answer["usage"]["total_tokens"], &answer["meta"]["tokens"]["input_tokens"]]));
    // A server that counts only the input has generated nothing.
    call.count(Usage { input, output: input.and(Some(0)), ..Usage::default() });
    call.finished = true;
    true
}
