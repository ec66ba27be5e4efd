//! The parsers for llama.cpp's own server, whose requests need not name a model.

use serde_json::Value;

use super::{
    Call, Embeddings, Kind,
    api::{Api, Bodies},
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::PathMatch,
    timings::add_llama_cpp_times,
    usage::Usage,
};

const COMPLETION: Api = Api {
    name: "llamacpp.completion",
    parser: "tapstone:reader/llama-cpp/v1",
    kind: Kind::Completion,
    path: "/completion",
    path_match: PathMatch::Shared,
    bodies: Bodies::Json,
    any_case: false,
    fact_keys: &[
        "model",
        "error",
        "message",
        "index",
        "stop",
        "stop_type",
        "tokens_predicted",
        "tokens_evaluated",
        "timings",
    ],
    history: None,
    read_request: request,
    read_answer: completion,
};

pub(super) const APIS: &[Api] = &[
    COMPLETION,
    Api { name: "llamacpp.infill", path: "/infill", ..COMPLETION },
    Api { name: "llamacpp.embedding", kind: Kind::Embedding, path: "/embedding", read_answer: vector, ..COMPLETION },
];

fn request(call: &mut Call, path: &str, mut request: Value) {
    for (key, role) in [("content", "input"), ("input_prefix", "prefix"), ("input_suffix", "suffix")] {
        call.add_messages(request.take_member(key).items().iter().map(|text| Message::new(role, plain(text))));
    }
    openai::prompt_request(call, path, request);
}

fn completion(call: &mut Call, piece: &Value) -> bool {
    let Some(is_last) = piece["stop"].as_bool() else { return false };
    if let Some(index @ 1..) = piece["index"].as_u64() {
        *call.alternatives.entry(index).or_default() += piece.str("content");
        return true;
    }
    call.answer().text += piece.str("content");
    add_llama_cpp_times(call, &piece["timings"]);
    call.count(Usage::of(&piece["tokens_evaluated"], &piece["tokens_predicted"]));
    call.set_answered_model(&piece["model"]);
    call.model = call.model.take().or_else(|| piece.text("model"));
    call.set_finish_reason(&piece["stop_type"]);
    call.may_be_truncated |= piece["truncated"] == true;
    call.finished = is_last;
    true
}

/// Reads one item of the answer, which is a list with an item for each input.
fn vector(call: &mut Call, item: &Value) -> bool {
    let numbers = item["embedding"][0].as_array().map_or(item.list("embedding"), Vec::as_slice);
    let count = call.embeddings.map_or(0, |so_far| so_far.count) + 1;
    call.embeddings = Some(Embeddings { count, dimensions: numbers.len() });
    call.streamed = false;
    call.finished = true;
    item["index"].is_number()
}
