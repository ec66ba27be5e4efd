//! The parsers for OpenAI's chat completions, completions, embeddings and images, in the dialects of many servers.
//!
//! A completion stream is complete at `[DONE]`, or once its counts have followed its finish reason.

use serde_json::Value;

use super::{
    Call, Embeddings, Image, Kind, Timing, ToolCall, Unit,
    api::{Api, Bodies},
    errors::error_in,
    json::{JsonExt, parse_or_text, plain},
    message::Message,
    paths::PathMatch,
    timings,
    usage::{Usage, first, micros, number, sum},
};
use crate::json::Budget;

/// How many of the latest tool calls are searched for the one that a fragment with only an id belongs to.
const CALLS_SEARCHED: usize = 64;
/// The members of a message that are read, or that say nothing of the conversation.
const KNOWN_MEMBERS: &[&str] = &[
    "content",
    "tool_calls",
    "function_call",
    "images",
    "audio",
    "reasoning_details",
    "executed_tools",
    "cache_control",
];

pub(super) const CHAT: Api = Api {
    name: "openai.chat",
    parser: "tapstone:reader/openai/v3",
    kind: Kind::Chat,
    path: "/v1/chat/completions",
    path_match: PathMatch::Own,
    bodies: Bodies::Json,
    any_case: true,
    fact_keys: &[
        "model",
        "error",
        "message",
        "choices",
        "index",
        "delta",
        "finish_reason",
        "usage",
        "x_groq",
        "timings",
        "time_info",
        "stats",
        "service_tier",
        "base_resp",
    ],
    history: Some("messages"),
    read_request: chat_request,
    read_answer: choices,
};
const COMPLETIONS: Api = Api {
    name: "openai.completions",
    kind: Kind::Completion,
    path: "/v1/completions",
    history: None,
    read_request: prompt_request,
    ..CHAT
};
pub(super) const IMAGES: Api = Api {
    name: "openai.images",
    path: "/images/generations",
    path_match: PathMatch::Shared,
    fact_keys: &["model", "error", "message", "data", "type", "usage", "svg_usage"],
    read_answer: pictures,
    ..COMPLETIONS
};

pub(super) const APIS: &[Api] = &[
    CHAT,
    COMPLETIONS,
    Api {
        name: "openai.embeddings",
        kind: Kind::Embedding,
        path: "/v1/embeddings",
        fact_keys: &["model", "error", "message", "data", "usage"],
        read_answer: vectors,
        ..COMPLETIONS
    },
    IMAGES,
];

/// Adds `content`, which is either text or a list of typed parts.
pub(super) fn add_content(message: &mut Message, content: &Value) {
    for part in content.items() {
        let image = part["image_url"].as_str().or(part["image_url"]["url"].as_str());
        match (part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()), image) {
            (Some(text), _) => {
                message.add_part(text);
                message.add_member("annotations", &part["annotations"]);
            }
            (None, Some(url)) => message.images.push(Image::at(url)),
            // Mistral's `thinking` is a list of parts, and Cohere's is text.
            (None, None) if !part["thinking"].is_null() => {
                let thoughts = part["thinking"].items().iter();
                message.reasoning.extend(thoughts.map(|thought| thought.as_str().unwrap_or(thought.str("text"))));
            }
            (None, None) => message.add_other(part.str("type"), part),
        }
    }
}

pub(super) fn tool_call(id: Option<String>, function: &Value, budget: &mut Budget) -> ToolCall {
    let arguments = function["arguments"]
        .as_str()
        .map(|text| parse_or_text(text, budget))
        .or_else(|| function.get("arguments").or(function.get("input")).cloned());
    ToolCall { id, name: function.str("name").into(), arguments: arguments.unwrap_or_default() }
}

/// Adds a message, or a streamed piece of one, except for its tool calls.
fn add_words(message: &mut Message, from: &Value, budget: &mut Budget) {
    add_content(message, &from["content"]);
    add_content(message, &from["refusal"]);
    add_content(message, &from["images"]);
    message.text += from["audio"].str("transcript");
    match from["reasoning_content"].as_str().or(from["reasoning"].as_str()).filter(|text| !text.is_empty()) {
        Some(reasoning) => message.reasoning += reasoning,
        None => {
            let details = from.list("reasoning_details").iter();
            message.reasoning.extend(details.flat_map(|detail| [detail.str("text"), detail.str("summary")]));
        }
    }
    // A stream of Groq's names each tool that it runs twice, the second time with its output.
    for tool in from.list("executed_tools").iter().filter(|tool| !tool["output"].is_null()) {
        message.add_tool_call(None, tool.str("type"), parse_or_text(tool.str("arguments"), budget));
        message.add_tool_result(None, false, &tool["output"]);
    }
    message.add_unknown_members(from, KNOWN_MEMBERS);
}

pub(super) fn add_message(message: &mut Message, from: &Value, budget: &mut Budget) {
    add_words(message, from, budget);
    for call in from.list("tool_calls").iter().filter(|call| !call.is_blank()) {
        let function = call.get("custom").filter(|custom| !custom.is_blank()).unwrap_or(&call["function"]);
        message.tool_calls.push(tool_call(call.text("id"), function, budget));
    }
    for function in from["function_call"].items().iter().filter(|function| !function.is_blank()) {
        message.tool_calls.push(tool_call(None, function, budget));
    }
}

pub(super) fn chat_request(call: &mut Call, path: &str, mut request: Value) {
    for sent in request.take_member("messages").items() {
        let mut message = Message::new(sent.str("role"), "");
        message.answers = sent.text("tool_call_id");
        if message.is_tool_result() {
            message.tool_name = sent.text("name");
            message.is_error = sent["is_error"].as_bool().or(sent["status"].as_str().map(|status| status == "error"));
        }
        // Cohere's models say what they are about to do.
        message.reasoning += sent.str("tool_plan");
        add_message(&mut message, sent, &mut call.state.arguments);
        call.add_messages([message]);
    }
    take_rest(call, path, request);
}

pub(super) fn prompt_request(call: &mut Call, path: &str, mut request: Value) {
    for (key, role) in [("prompt", "user"), ("input", "input")] {
        let prompt = request.take_member(key);
        // A list of numbers is one prompt, given as tokens.
        let prompts = if prompt[0].is_number() { std::slice::from_ref(&prompt) } else { prompt.items() };
        call.add_messages(prompts.iter().map(|text| Message::new(role, plain(text))));
    }
    take_rest(call, path, request);
}

/// Works as [`Call::take_rest`]. If no model is named, the Azure deployment in `path` stands for the model.
pub(super) fn take_rest(call: &mut Call, path: &str, request: Value) {
    call.take_rest(request);
    let deployment = path.split_once("/openai/deployments/").and_then(|(_, rest)| rest.split('/').next());
    call.model = call.model.take().or(deployment.map(Into::into));
}

/// Reads the counts of a chat completion, or those of a response, which has other names for them.
pub(super) fn count(call: &mut Call, usage: &Value) {
    if !usage.is_object() {
        return;
    }
    let either = |chat: &str, response: &str| usage.get(chat).filter(|it| !it.is_null()).unwrap_or(&usage[response]);
    let details = |names: &[&str]| {
        names
            .iter()
            .map(|name| &usage[name])
            .find(|it| it.as_object().is_some_and(|members| !members.is_empty()))
            .unwrap_or(&Value::Null)
    };
    let of_input = details(&["prompt_tokens_details", "input_tokens_details", "input_token_details"]);
    let of_output = details(&["completion_tokens_details", "output_tokens_details"]);
    let mut counted = Usage {
        cached: first(&[
            &of_input["cached_tokens"],
            &usage["prompt_cache_hit_tokens"],
            &usage["cache_read_input_tokens"],
            &usage["cached_tokens"],
            &usage["num_cached_tokens"],
        ]),
        written: first(&[&of_input["cache_write_tokens"], &usage["cache_creation_input_tokens"]]),
        written_for_long: first(&[
            &usage["cache_creation"]["ephemeral_1h_input_tokens"],
            &of_input["cache_creation_token_details"]["ephemeral_1h_input_tokens"],
        ]),
        reasoning: first(&[&of_output["reasoning_tokens"], &usage["reasoning_tokens"]]),
        ..Usage::of(either("prompt_tokens", "input_tokens"), either("completion_tokens", "output_tokens"))
    };
    // xAI, Perplexity and Google count reasoning beside the output. Google shows it only in the total.
    let beyond = number(&usage["total_tokens"]).zip(sum([counted.input, counted.output]));
    let beyond = beyond.and_then(|(total, parts)| total.checked_sub(parts)).filter(|count| *count > 0);
    if call.model.as_deref().is_some_and(|model| model.contains("gemini")) && counted.output.is_some() {
        counted.reasoning = counted.reasoning.or(beyond);
    }
    let is_perplexity = !usage["citation_tokens"].is_null();
    if counted.reasoning == beyond || counted.reasoning > counted.output || is_perplexity {
        counted = counted.with_reasoning_added();
    }
    call.count(counted);
    let cached_audio = number(&of_input["cached_tokens_details"]["audio_tokens"]);
    let audio = number(&of_input["audio_tokens"]).map(|count| count.saturating_sub(cached_audio.unwrap_or(0)));
    // Perplexity searches in every call.
    let searches = number(&usage["num_search_queries"]).or(usage["search_context_size"].is_string().then_some(1));
    for (unit, count) in [
        (Unit::AudioInput, audio),
        (Unit::CachedAudioInput, cached_audio),
        (Unit::ImageInput, number(&of_input["image_tokens"])),
        (Unit::HalfDayCacheWrite, number(&of_input["cache_write_tokens_details"]["ttl_12h_tokens"])),
        (Unit::AudioOutput, number(&of_output["audio_tokens"])),
        (Unit::ImageOutput, number(&of_output["image_tokens"])),
        (Unit::Search, searches.or(number(&usage["server_tool_use"]["web_search_requests"]))),
    ] {
        call.billing.set_part(unit, count);
    }
}

/// Takes the server's times, which Groq gives beside its counts and Cerebras under `time_info`.
fn time(call: &mut Call, times: &Value) {
    let [waited_micros, prompt_micros, generation_micros] =
        ["queue_time", "prompt_time", "completion_time"].map(|key| micros(&times[key], 1e6));
    call.time(Timing { waited_micros, load_micros: None, prompt_micros, generation_micros });
}

fn add_stats(call: &mut Call, piece: &Value) {
    timings::add_llama_cpp_times(call, &piece["timings"]);
    call.billing.set_tier([&piece["service_tier"]]);
    // Moonshot puts the counts of a stream into its last choice.
    let places = [&piece["choices"][0]["usage"], &piece["x_groq"]["usage"], &piece["usage"]];
    for usage in places.into_iter().filter(|usage| usage.is_object()) {
        count(call, usage);
        time(call, usage);
    }
    time(call, &piece["time_info"]);
    timings::add_lm_studio_times(call, &piece["stats"]);
    call.error = call.error.take().or_else(|| error_in(&piece["x_groq"]));
}

fn add_tool_fragment(call: &mut Call, part: &Value) {
    let function = part.get("custom").filter(|custom| !custom.is_blank()).unwrap_or(&part["function"]);
    let id = part.text("id").filter(|id| !id.is_empty());
    let partial_tool_calls = &call.state.partial_tool_calls;
    // Some servers send whole calls with no index, or all with the same one.
    let stated = part["index"].as_u64().filter(|index| {
        id.is_none()
            || function.str("name").is_empty()
            || partial_tool_calls.get(index).is_none_or(|(call, _)| call.id.is_none())
    });
    let known =
        partial_tool_calls.iter().rev().take(CALLS_SEARCHED).find(|(_, (call, _))| id.is_some() && call.id == id);
    let next = partial_tool_calls.keys().next_back().map(|last| last.saturating_add(id.is_some().into()));
    let index = stated.or(known.map(|(index, _)| *index)).or(next).unwrap_or(0);
    let arguments = function.get("arguments").filter(|it| !it.is_null()).or(function.get("input"));
    let arguments = arguments.filter(|it| !it.is_null()).map(plain).unwrap_or_default();
    call.add_to_tool_call(index, id, function.str("name"), &arguments);
}

fn add_choice(call: &mut Call, choice: &Value, is_whole: bool) {
    let delta = &choice["delta"];
    let (answer, budget) = call.answer_and_budget();
    // Perplexity's pieces repeat the whole message so far beside the delta, and Together's repeat the delta as text.
    if is_whole || !delta.is_object() {
        add_message(answer, &choice["message"], budget);
        if !choice["message"]["content"].is_string() {
            answer.text += choice.str("text");
        }
        return;
    }
    add_words(answer, delta, budget);
    if delta["content"].as_str().is_none_or(str::is_empty) && delta.list("tool_calls").is_empty() {
        answer.text += choice.str("text");
    }
    if answer.text.is_empty() && choice["finish_reason"].is_string() {
        answer.text += choice["message"].str("content");
    }
    delta.list("tool_calls").iter().for_each(|part| add_tool_fragment(call, part));
    if let function @ Value::Object(_) = &delta["function_call"] {
        call.add_to_tool_call(0, None, function.str("name"), function.str("arguments"));
    }
}

pub(super) fn choices(call: &mut Call, piece: &Value) -> bool {
    add_stats(call, piece);
    // The counts come last, in an event of their own, and some servers send no `[DONE]` after them.
    call.finished |= call.finish_reason.is_some() && !piece["usage"].is_blank() && piece.list("choices").is_empty();
    let Some(choices) = piece["choices"].as_array() else { return false };
    call.state.ends_at_done = true;
    call.set_answered_model(&piece["model"]);
    call.is_from_ollama |= piece["system_fingerprint"] == "fp_ollama";
    let is_whole = !call.streamed && choices.iter().all(|it| it["delta"].is_null() || it["message"].is_object());
    for choice in choices {
        call.error = call.error.take().or_else(|| error_in(choice));
        if choice["finish_reason"] == "error" {
            call.error.get_or_insert_with(|| "the answer ended in an error".into());
        }
        if let Some(index @ 1..) = choice["index"].as_u64() {
            let texts = [choice["delta"].str("content"), choice["message"].str("content"), choice.str("text")];
            call.alternatives.entry(index).or_default().extend(texts.into_iter().find(|text| !text.is_empty()));
            continue;
        }
        add_choice(call, choice, is_whole);
        call.set_finish_reason(&choice["finish_reason"]);
        // Perplexity ends a stream with the whole message, and may send no `[DONE]`.
        call.finished |=
            choice["finish_reason"].is_string() && choice["message"].is_object() && choice["delta"].is_object();
    }
    for key in ["citations", "search_results", "images"].into_iter().filter(|key| piece.get(key).is_some()) {
        call.answer().add_member(key, &piece[key]);
    }
    call.finished |= is_whole;
    true
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = answer.list("data");
    let dimensions = |vector: &Value| match vector.as_str() {
        Some(floats) => floats.trim_end_matches('=').len() * 3 / 4 / size_of::<f32>(),
        None => vector.items().len(),
    };
    call.embeddings =
        vectors.first().map(|first| Embeddings { count: vectors.len(), dimensions: dimensions(&first["embedding"]) });
    call.set_answered_model(&answer["model"]);
    let usage = &answer["usage"];
    call.count(Usage { input: first(&[&usage["prompt_tokens"], &usage["total_tokens"]]), ..Usage::default() });
    call.finished = true;
    ["data", "usage"].iter().any(|key| answer.get(key).is_some()) && call.model.is_some()
}

fn pictures(call: &mut Call, answer: &Value) -> bool {
    let pictures = match answer.str("type") {
        "image_generation.partial_image" | "image_edit.partial_image" => return true,
        "image_generation.completed" | "image_edit.completed" => std::slice::from_ref(answer),
        _ => answer.list("data"),
    };
    for picture in pictures {
        let media_type = answer.text("output_format").map(|format| format!("image/{format}"));
        let inline = picture["b64_json"].as_str().map(|base64| Image::inline(media_type, base64));
        call.answer().images.push(inline.unwrap_or_else(|| Image::at(picture.str("url"))));
        call.answer().text += picture.str("revised_prompt");
    }
    count(call, &answer["usage"]);
    if answer["usage"]["output_tokens_details"].is_blank() {
        call.billing.set_part(Unit::ImageOutput, call.output_tokens);
    }
    if let Some(model) = answer["svg_usage"]["model"].as_str() {
        let drawing = Usage::of(&answer["svg_usage"]["input_tokens"], &answer["svg_usage"]["output_tokens"]);
        call.billing.add_model(model, drawing);
        call.count(call.usage().plus(drawing));
    }
    call.finished = true;
    !pictures.is_empty()
}
