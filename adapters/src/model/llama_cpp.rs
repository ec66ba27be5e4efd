//! The endpoints of llama.cpp's own server, whose requests need not name a model.

use serde_json::Value;

use super::{
    Api, Call, Embeddings, Kind, Timing,
    json::{Json, plain},
    message::Draft,
    openai,
    places::Place,
    usage::{Usage, micros, number, sum},
};

const COMPLETION: Api = Api {
    name: "llamacpp.completion",
    reader: "tapstone:reader/llama-cpp/v1",
    kind: Kind::Completion,
    path: "/completion",
    place: Place::Shared,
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
        call.add_messages(request.take_member(key).items().iter().map(|text| Draft::new(role, plain(text))));
    }
    openai::prompt_request(call, path, request);
}

/// It adds these to the last piece of every answer, on OpenAI's endpoints too.
pub(super) fn add_timings(call: &mut Call, timings: &Value) {
    if !timings.is_object() {
        return;
    }
    let cached = number(&timings["cache_n"]);
    let input = sum([cached, number(&timings["prompt_n"])]);
    call.count(Usage { input, cached, output: number(&timings["predicted_n"]), ..Usage::default() });
    let [prompt_micros, generation_micros] = ["prompt_ms", "predicted_ms"].map(|key| micros(&timings[key], 1e3));
    call.time(Timing { prompt_micros, generation_micros, ..Timing::default() });
}

fn completion(call: &mut Call, piece: &Value) -> bool {
    let Some(is_last) = piece["stop"].as_bool() else { return false };
    if let Some(index @ 1..) = piece["index"].as_u64() {
        *call.alternatives.entry(index).or_default() += piece.str("content");
        return true;
    }
    call.answer().text += piece.str("content");
    add_timings(call, &piece["timings"]);
    call.count(Usage::of(&piece["tokens_evaluated"], &piece["tokens_predicted"]));
    call.answered_by(&piece["model"]);
    call.model = call.model.take().or_else(|| piece.text("model"));
    call.stop(&piece["stop_type"]);
    call.finished = is_last;
    true
}

/// The answer is a list with one of these for each input.
fn vector(call: &mut Call, item: &Value) -> bool {
    let numbers = item["embedding"][0].as_array().map_or(item.list("embedding"), Vec::as_slice);
    let count = call.embeddings.map_or(0, |so_far| so_far.count) + 1;
    call.embeddings = Some(Embeddings { count, dimensions: numbers.len() });
    call.streamed = false;
    call.finished = true;
    item["index"].is_number()
}
