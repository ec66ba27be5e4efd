//! The parsers for Ollama's native API. A stream has one JSON object a line, and may end in an error under status 200.

use serde_json::Value;
use tapstone_core::Id;

use super::{
    Call, Embeddings, Image, Kind, Timing,
    api::{Api, Bodies},
    json::{JsonExt, plain},
    message::Message,
    paths::PathMatch,
    usage::{Usage, micros, number, sum},
};

/// The members that chat pages send to their own server's `/api/chat`, and that Ollama's clients do not.
const PAGE_MEMBERS: &[&str] = &["id", "trigger", "chatid", "chat_id", "conversationid", "conversation_id"];

const GENERATE: Api = Api {
    name: "ollama.generate",
    parser: "tapstone:reader/ollama/v2",
    kind: Kind::Completion,
    path: "/api/generate",
    path_match: PathMatch::Own,
    bodies: Bodies::Json,
    any_case: true,
    fact_keys: &[
        "model",
        "error",
        "done",
        "done_reason",
        "prompt_eval_count",
        "prompt_eval_cached_count",
        "eval_count",
        "total_duration",
        "load_duration",
        "prompt_eval_duration",
        "eval_duration",
        "options",
        "num_ctx",
        "id",
        "trigger",
        "chatid",
        "chat_id",
        "conversationid",
        "conversation_id",
    ],
    history: None,
    read_request: generate_request,
    read_answer: generation,
};
const EMBED: Api = Api {
    name: "ollama.embed",
    kind: Kind::Embedding,
    path: "/api/embed",
    read_request: embed_request,
    read_answer: vectors,
    ..GENERATE
};
const PULL: Api = Api {
    name: "ollama.pull",
    kind: Kind::Management,
    path: "/api/pull",
    fact_keys: &["model", "name", "destination", "error", "status"],
    read_request: management_request,
    read_answer: progress,
    ..GENERATE
};

pub(super) const DELETE: Api = Api { name: "ollama.delete", path: "/api/delete", bodies: Bodies::NoAnswer, ..PULL };

pub(super) const APIS: &[Api] = &[
    GENERATE,
    Api {
        name: "ollama.chat",
        kind: Kind::Chat,
        path: "/api/chat",
        history: Some("messages"),
        read_request: chat_request,
        ..GENERATE
    },
    EMBED,
    Api { name: "ollama.embeddings", path: "/api/embeddings", ..EMBED },
    PULL,
    Api { name: "ollama.push", path: "/api/push", ..PULL },
    Api { name: "ollama.create", path: "/api/create", ..PULL },
    Api { name: "ollama.copy", path: "/api/copy", ..DELETE },
    Api { name: "ollama.show", path: "/api/show", read_answer: description, ..PULL },
];

/// Returns whether `name` is one of Ollama's own APIs, and not another vendor's that Ollama also serves.
pub fn is_ollama_api(name: &str) -> bool {
    name.starts_with("ollama.")
}

fn images(list: &[Value]) -> impl Iterator<Item = Image> {
    list.iter().filter_map(Value::as_str).map(|base64| Image::inline(None, base64))
}

/// Adds a whole message, or one piece of a streamed one.
fn extend(message: &mut Message, from: &Value) {
    message.text += from.str("content");
    message.reasoning += from.str("thinking");
    message.images.extend(images(from.list("images")));
    add_tool_calls(message, from);
    message.add_unknown_members(from, &["images", "tool_calls"]);
}

fn add_tool_calls(message: &mut Message, from: &Value) {
    for call in from.list("tool_calls") {
        let function = &call["function"];
        message.add_tool_call(call.text("id"), function.str("name"), function["arguments"].clone());
    }
}

/// Returns an id for a `context`, the list of tokens in which `/api/generate` hands out and takes back a conversation.
fn context_id(context: &Value) -> Option<String> {
    context.as_array().filter(|tokens| !tokens.is_empty()).map(|_| Id::of(context.to_string().as_bytes()).to_string())
}

fn chat_request(call: &mut Call, _path: &str, mut request: Value) {
    call.state.is_from_web_page = PAGE_MEMBERS.iter().any(|key| request.get(key).is_some());
    for sent in request.take_member("messages").items() {
        // Ollama matches these members in any case.
        let sent = sent
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.to_lowercase(), value.clone()))
            .collect::<Value>();
        let mut message = Message::new(sent.str("role"), "");
        message.answers = sent.text("tool_name").or_else(|| sent.text("tool_call_id"));
        message.tool_name = sent.text("tool_name");
        message.is_error = sent["is_error"].as_bool();
        extend(&mut message, &sent);
        call.add_messages([message]);
    }
    call.take_rest(request);
}

fn generate_request(call: &mut Call, _path: &str, mut request: Value) {
    let system = request.take_member("system");
    let prompt = request.take_member("prompt");
    let attached = request.take_member("images");
    call.add_messages(system.as_str().filter(|text| !text.is_empty()).map(|text| Message::new("system", text)));
    let mut user = Message::new("user", prompt.as_str().unwrap_or_default());
    user.images.extend(images(attached.items()));
    call.continues = context_id(&request["context"]);
    if !user.text.is_empty() || !user.images.is_empty() {
        call.add_messages([user]);
    }
    call.take_rest(request);
}

fn embed_request(call: &mut Call, _path: &str, mut request: Value) {
    for key in ["input", "prompt"] {
        call.add_messages(request.take_member(key).items().iter().map(|text| Message::new("input", plain(text))));
    }
    call.take_rest(request);
}

fn management_request(call: &mut Call, _path: &str, request: Value) {
    let older_name = request.text("name").filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
    let destination = request.text("destination");
    call.source_model = request.text("source").or_else(|| request.text("from"));
    call.take_rest(request);
    call.model = call.model.take().or(older_name).or(destination);
}

fn generation(call: &mut Call, piece: &Value) -> bool {
    let Some(done) = piece["done"].as_bool() else { return false };
    let answer = call.answer();
    extend(answer, &piece["message"]);
    answer.text += piece.str("response");
    answer.reasoning += piece.str("thinking");
    answer.images.extend(images(piece["image"].items()));
    add_tool_calls(answer, piece);
    if call.answer_ids.is_empty() {
        call.answer_ids.extend(context_id(&piece["context"]));
    }
    add_stats(call, piece);
    call.set_finish_reason(&piece["done_reason"]);
    if piece["done_reason"] == "unload" && call.output_tokens.is_none() {
        call.kind = Kind::Management;
    }
    call.finished = done;
    true
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = answer.get("embedding").map_or(answer.list("embeddings"), std::slice::from_ref);
    call.embeddings = vectors.first().map(|first| Embeddings { count: vectors.len(), dimensions: first.items().len() });
    add_stats(call, answer);
    description(call, answer)
}

fn add_stats(call: &mut Call, piece: &Value) {
    call.set_answered_model(&piece["model"]);
    call.remote_host = call.remote_host.take().or_else(|| piece.text("remote_host").filter(|host| !host.is_empty()));
    let cached = number(&piece["prompt_eval_cached_count"]);
    call.count(Usage { cached, ..Usage::of(&piece["prompt_eval_count"], &piece["eval_count"]) });
    let [total, load_micros, prompt_micros, generation_micros] =
        ["total_duration", "load_duration", "prompt_eval_duration", "eval_duration"]
            .map(|key| micros(&piece[key], 1e-3));
    // Time outside the three parts was spent in the queue. An embedding lacks those parts, so its wait is unknown.
    let worked = generation_micros.and(sum([load_micros, prompt_micros, generation_micros]));
    let waited_micros = total.zip(worked).map(|(total, worked)| total.saturating_sub(worked));
    call.time(Timing { waited_micros, load_micros, prompt_micros, generation_micros });
}

/// Accepts an answer that is one object, whose members are too bulky to search for facts.
fn description(call: &mut Call, answer: &Value) -> bool {
    call.finished = true;
    answer.is_object() && call.model.is_some()
}

fn progress(call: &mut Call, line: &Value) -> bool {
    // Creating a model can report the success of a download on the way.
    call.finished = line["status"] == "success";
    line["status"].is_string() && call.model.is_some()
}
