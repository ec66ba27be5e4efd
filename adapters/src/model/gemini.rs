//! The parsers for Gemini's `generateContent` and embeddings. The path names the model, and a stream is complete once a
//! finish reason arrives.

use serde_json::Value;

use super::{
    Call, Embeddings, Image, Kind, Unit,
    api::{Api, Bodies},
    json::{JsonExt, plain},
    message::Message,
    paths::{PathMatch, model_before_verb},
    usage::{Usage, number, sum},
};

pub(super) const GENERATE: Api = Api {
    name: "gemini.generate",
    parser: "tapstone:reader/gemini/v3",
    kind: Kind::Chat,
    path: ":generateContent",
    path_match: PathMatch::Own,
    bodies: Bodies::Json,
    any_case: false,
    // The first two keys are for Code Assist's wrapper.
    fact_keys: &[
        "model",
        "response",
        "error",
        "message",
        "candidates",
        "index",
        "finishReason",
        "promptFeedback",
        "blockReason",
        "usageMetadata",
        "modelVersion",
        "serviceTier",
        "groundingMetadata",
        "webSearchQueries",
    ],
    history: Some("contents"),
    read_request: request,
    read_answer: candidates,
};
const EMBED: Api = Api {
    name: "gemini.embed",
    kind: Kind::Embedding,
    path: ":embedContent",
    fact_keys: &["error", "message", "embedding", "embeddings", "usageMetadata"],
    history: None,
    read_request: embed_request,
    read_answer: vectors,
    ..GENERATE
};

pub(super) const APIS: &[Api] = &[
    GENERATE,
    Api { path: ":streamGenerateContent", ..GENERATE },
    EMBED,
    Api { path: ":batchEmbedContents", ..EMBED },
];

/// The names of the reasons by number, since Google's own REST clients ask for enums as numbers. Only the numbers
/// listed mean the same on Vertex and on the Gemini API.
const FINISH_REASONS: &[&str] = &["", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION"];
const BLOCK_REASONS: &[&str] = &["", "SAFETY", "OTHER", "BLOCKLIST", "PROHIBITED_CONTENT"];

fn named(reason: &Value, names: &[&str]) -> Value {
    reason.as_u64().map_or_else(|| reason.clone(), |number| (*names.get(number as usize).unwrap_or(&"OTHER")).into())
}

/// Returns a member that a request may spell in camel case or in snake case.
fn either<'a>(from: &'a Value, camel: &str, snake: &str) -> &'a Value {
    from.get(camel)
        .filter(|member| !member.is_blank())
        .or(from.get(snake).filter(|member| !member.is_blank()))
        .unwrap_or(&Value::Null)
}

fn function_response(part: &Value) -> &Value {
    either(part, "functionResponse", "function_response")
}

fn add_part(message: &mut Message, part: &Value) {
    let function = either(part, "functionCall", "function_call");
    let inline = either(part, "inlineData", "inline_data");
    let file = either(part, "fileData", "file_data");
    let code = either(part, "executableCode", "executable_code");
    let code_result = either(part, "codeExecutionResult", "code_execution_result");
    let server_call = either(part, "toolCall", "tool_call");
    let server_result = either(part, "toolResponse", "tool_response");
    let media_type = either(if inline.is_null() { file } else { inline }, "mimeType", "mime_type").as_str();
    match (part["text"].as_str(), media_type) {
        (Some(text), _) if part["thought"] == true => message.reasoning += text,
        (Some(text), _) => message.add_part(text),
        _ if function.is_object() => {
            message.add_tool_call(function.text("id"), function.str("name"), function["args"].clone());
        }
        _ if code.is_object() => message.add_tool_call(code.text("id"), "code_execution", code.clone()),
        _ if code_result.is_object() => {
            let is_good = matches!(code_result.str("outcome"), "OUTCOME_OK") || code_result["outcome"] == 1;
            message.add_tool_result(code_result.text("id"), !is_good, &code_result["output"]);
        }
        _ if server_call.is_object() => {
            let name = either(server_call, "toolType", "tool_type").as_str().unwrap_or("tool");
            message.add_tool_call(server_call.text("id"), name, server_call["args"].clone());
        }
        _ if server_result.is_object() => {
            message.add_tool_result(server_result.text("id"), false, &server_result["response"]);
        }
        (None, Some(other)) if !other.starts_with("image/") => message.add_other(other, part),
        _ if inline.is_object() => message.images.push(Image::inline(media_type.map(Into::into), inline.str("data"))),
        _ if file.is_object() => {
            message.images.push(Image::at(either(file, "fileUri", "file_uri").as_str().unwrap_or_default()))
        }
        _ if part.is_blank() => {}
        _ => message.add_other(part.first_key(), part),
    }
}

fn result(response: &Value) -> Message {
    // Google's docs ask for a failure's details under this key.
    let has_failed = !response["response"]["error"].is_blank();
    let mut result = Message::result_of(response.text("name"), Some(has_failed));
    result.tool_name = response.text("name");
    result.text = plain(&response["response"]);
    response.list("parts").iter().for_each(|part| add_part(&mut result, part));
    result
}

fn add_content(call: &mut Call, role: &str, content: &Value) {
    let (results, rest): (Vec<&Value>, Vec<&Value>) =
        content["parts"].items().iter().partition(|part| function_response(part).is_object());
    call.add_messages(results.iter().map(|part| result(function_response(part))));
    if !rest.is_empty() {
        let mut message = Message::new(role, "");
        rest.iter().for_each(|part| add_part(&mut message, part));
        call.add_messages([message]);
    }
}

pub(super) fn request(call: &mut Call, path: &str, mut request: Value) {
    for key in ["systemInstruction", "system_instruction"] {
        request.take_member(key).items().iter().for_each(|content| add_content(call, "system", content));
    }
    call.system_outside_history = call.messages.len();
    for content in request.take_member("contents").items() {
        add_content(call, if content["role"] == "model" { "assistant" } else { "user" }, content);
    }
    call.take_rest(request);
    let declared = |tool: &Value| either(tool, "functionDeclarations", "function_declarations").as_array().cloned();
    call.tools = call.tools.iter().flat_map(|tool| declared(tool).unwrap_or_else(|| vec![tool.clone()])).collect();
    call.model = model_before_verb(path);
}

fn embed_request(call: &mut Call, path: &str, mut request: Value) {
    add_content(call, "input", &request.take_member("content"));
    request.take_member("requests").items().iter().for_each(|one| add_content(call, "input", &one["content"]));
    call.take_rest(request);
    call.model = model_before_verb(path);
}

fn count(call: &mut Call, usage: &Value) {
    let counted = Usage {
        input: sum([number(&usage["promptTokenCount"]), number(&usage["toolUsePromptTokenCount"])]),
        output: number(&usage["candidatesTokenCount"]),
        cached: number(&usage["cachedContentTokenCount"]),
        reasoning: number(&usage["thoughtsTokenCount"]),
        ..Usage::default()
    };
    call.state.usage.update(counted);
    call.count(call.state.usage.with_reasoning_added());
    let tokens = ["promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails"].map(|key| usage.list(key));
    count_modalities(call, tokens, "tokenCount");
    call.billing.set_tier(
        usage
            .get("serviceTier")
            .filter(|tier| *tier != "standard")
            .or(usage.get("trafficType"))
            .or(usage.get("serviceTier")),
    );
}

/// Takes the lists that split the input, the cached input and the output by modality. `key` names the count in an item.
pub(super) fn count_modalities(call: &mut Call, [input, cached, output]: [&[Value]; 3], key: &str) {
    let of = |list: &[Value], modality: &str| {
        let items = list.iter().filter(|item| item.str("modality").eq_ignore_ascii_case(modality));
        sum(items.map(|item| number(&item[key])))
    };
    for (modality, as_input, as_output) in [
        ("audio", Unit::AudioInput, Unit::AudioOutput),
        ("image", Unit::ImageInput, Unit::ImageOutput),
        ("video", Unit::VideoInput, Unit::VideoOutput),
    ] {
        let from_cache = of(cached, modality).unwrap_or(0);
        call.billing.set_part(as_input, of(input, modality).map(|count| count.saturating_sub(from_cache)));
        call.billing.set_part(as_output, of(output, modality));
    }
    call.billing.set_part(Unit::CachedAudioInput, of(cached, "audio"));
}

/// Adds a part of an answer. Vertex can stream a function call as its name, and then as pieces of its arguments.
fn add_answer_part(call: &mut Call, part: &Value) {
    let function = &part["functionCall"];
    let is_piece = call.state.awaits_arguments && function.is_object() && function.str("name").is_empty();
    if !is_piece {
        add_part(call.answer(), part);
    }
    if !function.is_object() {
        return;
    }
    call.state.awaits_arguments = function["willContinue"] == true;
    for piece in function.list("partialArgs") {
        let path = piece.str("jsonPath");
        let continues = call.state.open_argument.as_deref() == Some(path);
        call.state.open_argument = (piece["willContinue"] == true).then(|| path.into());
        let arguments = call.answer().tool_calls.last_mut().map(|tool| &mut tool.arguments);
        let Some(slot) = arguments.and_then(|arguments| slot_at(arguments, path)) else { continue };
        match (slot, piece["stringValue"].as_str()) {
            (Value::String(text), Some(more)) if continues => *text += more,
            (slot, _) => {
                let value = ["stringValue", "numberValue", "boolValue"].iter().find_map(|key| piece.get(key));
                *slot = value.cloned().unwrap_or_default();
            }
        }
    }
}

/// Returns the value at a path such as `$.stops[0].name`, and creates the value if it is missing.
fn slot_at<'a>(mut value: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    const MAX_DEPTH: usize = 32;
    for step in path.strip_prefix('$')?.split(['.', '[']).filter(|step| !step.is_empty()).take(MAX_DEPTH) {
        let index = step.strip_suffix(']').and_then(|index| index.parse::<usize>().ok());
        if value.is_null() {
            *value = if index.is_some() { Value::Array(Vec::new()) } else { Value::Object(Default::default()) };
        }
        value = match (value, index) {
            (Value::Array(items), Some(index)) => {
                if index == items.len() {
                    items.push(Value::Null);
                }
                items.get_mut(index)?
            }
            (Value::Object(members), None) => members.entry(step.trim_matches([']', '\'', '"'])).or_insert(Value::Null),
            _ => return None,
        };
    }
    Some(value)
}

pub(super) fn candidates(call: &mut Call, piece: &Value) -> bool {
    for candidate in piece.list("candidates") {
        let parts = candidate["content"].list("parts");
        if let Some(index @ 1..) = candidate["index"].as_u64() {
            call.alternatives.entry(index).or_default().extend(parts.iter().map(|part| part.str("text")));
            continue;
        }
        parts.iter().for_each(|part| add_answer_part(call, part));
        call.answer().add_unknown_members(candidate, &["content", "safetyRatings", "logprobsResult"]);
        let queries = candidate["groundingMetadata"].list("webSearchQueries");
        call.billing.set_part(Unit::GroundingQuery, Some(queries.len() as u64));
        call.set_finish_reason(&named(&candidate["finishReason"], FINISH_REASONS));
    }
    call.set_finish_reason(&named(&piece["promptFeedback"]["blockReason"], BLOCK_REASONS));
    call.set_answered_model(&piece["modelVersion"]);
    count(call, &piece["usageMetadata"]);
    call.finished = call.finish_reason.is_some();
    ["candidates", "promptFeedback", "usageMetadata"].iter().any(|key| piece.get(key).is_some())
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = answer.get("embeddings").unwrap_or(&answer["embedding"]).items();
    let of_all = |first: &Value| Embeddings { count: vectors.len(), dimensions: first.list("values").len() };
    call.embeddings = vectors.first().map(of_all);
    count(call, &answer["usageMetadata"]);
    call.finished = true;
    !vectors.is_empty()
}
