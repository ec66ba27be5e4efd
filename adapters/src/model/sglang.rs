//! The parser for SGLang's own `/generate`. By default, each event of a stream has the whole text so far.

use serde_json::Value;

use super::{
    Call, Kind,
    api::Api,
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::PathMatch,
    usage::{Usage, number},
};

pub(super) const APIS: &[Api] = &[Api {
    name: "sglang.generate",
    parser: "tapstone:reader/sglang/v1",
    kind: Kind::Completion,
    path: "/generate",
    path_match: PathMatch::Root,
    any_case: false,
    fact_keys: &["model", "error", "message", "index", "meta_info"],
    history: None,
    read_request: request,
    read_answer: generation,
    ..openai::CHAT
}];

fn request(call: &mut Call, _path: &str, mut request: Value) {
    call.add_messages(request.take_member("text").items().iter().map(|text| Message::new("user", plain(text))));
    call.take_rest(request);
}

fn generation(call: &mut Call, piece: &Value) -> bool {
    let facts = &piece["meta_info"];
    if !facts.is_object() {
        return false;
    }
    // The answers to a batch are told apart by their index in a stream, and else follow each other.
    let earlier = &mut call.state.counts_by_answer;
    let index = piece["index"].as_u64().unwrap_or(if call.finished { earlier.len() as u64 } else { 0 });
    let counts = Usage::of(&facts["prompt_tokens"], &facts["completion_tokens"]);
    call.count_answer(index, Usage { cached: number(&facts["cached_tokens"]), ..counts });

    let text = if index == 0 { &mut call.answer().text } else { call.alternatives.entry(index).or_default() };
    let so_far = piece.str("text");
    text.push_str(so_far.strip_prefix(text.as_str()).unwrap_or(so_far));
    let reason = &facts["finish_reason"];
    if reason["type"] == "abort" {
        call.error.get_or_insert(reason.text("message").unwrap_or_else(|| "the server aborted it".into()));
    }
    call.set_finish_reason(reason.get("type").unwrap_or(reason));
    call.finished = !reason.is_null();
    true
}
