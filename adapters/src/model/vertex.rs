//! The parsers for what Vertex serves besides Gemini: other vendors' models in their own forms, and embeddings.

use serde_json::Value;

use super::{
    Call, Embeddings, Kind, anthropic,
    api::Api,
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::{PathMatch, model_before_verb},
    usage::{Usage, number, sum},
};

const RAW: Api = Api {
    name: "vertex.raw",
    parser: "tapstone:reader/vertex/v2",
    path: ":rawPredict",
    fact_keys: &[
        "model",
        "error",
        "type",
        "message",
        "delta",
        "stop_reason",
        "usage",
        "choices",
        "index",
        "finish_reason",
    ],
    read_request: request,
    read_answer: |call, piece| anthropic::message_or_event(call, piece) || openai::choices(call, piece),
    // The history cannot be parsed alone, because the rest of the request tells which form the messages have.
    history: None,
    ..anthropic::MESSAGES
};

pub(super) const APIS: &[Api] = &[
    RAW,
    Api { path: ":streamRawPredict", ..RAW },
    Api {
        name: "vertex.embed",
        kind: Kind::Embedding,
        path: ":predict",
        path_match: PathMatch::Shared,
        fact_keys: &["error", "message", "predictions", "embeddings", "statistics"],
        read_request: embed_request,
        read_answer: vectors,
        ..RAW
    },
];

fn request(call: &mut Call, path: &str, request: Value) {
    if request["anthropic_version"].is_string() || path.contains("/publishers/anthropic/") {
        anthropic::request(call, path, request);
    } else {
        openai::chat_request(call, path, request);
    }
    // Counting tokens runs no model.
    if path.contains("/count-tokens:") {
        call.kind = Kind::Management;
    } else {
        call.model = model_before_verb(path);
    }
}

fn embed_request(call: &mut Call, path: &str, mut request: Value) {
    let instances = request.take_member("instances");
    call.add_messages(
        instances.items().iter().map(|one| Message::new("input", plain(one.get("content").unwrap_or(one)))),
    );
    call.take_rest(request);
    call.model = model_before_verb(path);
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors: Vec<&Value> = answer.list("predictions").iter().filter_map(|one| one.get("embeddings")).collect();
    let of_all = |first: &&Value| Embeddings { count: vectors.len(), dimensions: first.list("values").len() };
    call.embeddings = vectors.first().map(of_all);
    let input = sum(vectors.iter().map(|vector| number(&vector["statistics"]["token_count"])));
    call.may_be_truncated |= vectors.iter().any(|vector| vector["statistics"]["truncated"] == true);
    call.count(Usage { input, ..Usage::default() });
    call.finished = true;
    !vectors.is_empty()
}
