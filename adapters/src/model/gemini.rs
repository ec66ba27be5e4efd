//! Gemini's `generateContent` and embeddings. The model is named in the path, and a stream is whole once a finish reason
//! arrives.

use serde_json::Value;

use super::{
    Call, Embeddings, Image, Kind,
    api::Api,
    json::{Json, plain},
    message::Draft,
    places::{Place, model_before_verb},
    usage::{Usage, number, sum},
};

pub(super) const GENERATE: Api = Api {
    name: "gemini.generate",
    reader: "tapstone:reader/gemini/v2",
    kind: Kind::Chat,
    path: ":generateContent",
    place: Place::Own,
    any_case: false,
    // Code Assist's wrapper adds the first two.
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

/// Google's own REST clients ask for enums as numbers. Only these mean the same on Vertex and on the Gemini API.
const FINISH_REASONS: &[&str] = &["", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION"];
const BLOCK_REASONS: &[&str] = &["", "SAFETY", "OTHER", "BLOCKLIST", "PROHIBITED_CONTENT"];

fn named(reason: &Value, names: &[&str]) -> Value {
    reason.as_u64().map_or_else(|| reason.clone(), |number| (*names.get(number as usize).unwrap_or(&"OTHER")).into())
}

/// A request may spell a member in either of two ways.
fn either<'a>(from: &'a Value, camel: &str, snake: &str) -> &'a Value {
    from.get(camel).filter(|member| !member.is_null()).unwrap_or(&from[snake])
}

fn function_response(part: &Value) -> &Value {
    either(part, "functionResponse", "function_response")
}

fn add_part(message: &mut Draft, part: &Value) {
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
        _ => message.add_other(part.first_key(), part),
    }
}

fn result(response: &Value) -> Draft {
    // Google's docs ask for a failure's details under this key.
    let has_failed = !matches!(response["response"]["error"], Value::Null | Value::Bool(false));
    let mut result = Draft::result_of(response.text("name"), has_failed);
    result.extras.tool_name = response.text("name");
    result.text = plain(&response["response"]);
    response.list("parts").iter().for_each(|part| add_part(&mut result, part));
    result
}

fn add_content(call: &mut Call, role: &str, content: &Value) {
    let (results, rest): (Vec<&Value>, Vec<&Value>) =
        content["parts"].items().iter().partition(|part| function_response(part).is_object());
    call.add_messages(results.iter().map(|part| result(function_response(part))));
    let mut message = Draft::new(role, "");
    rest.iter().for_each(|part| add_part(&mut message, part));
    call.add_messages((!rest.is_empty()).then_some(message));
}

pub(super) fn request(call: &mut Call, path: &str, mut request: Value) {
    for key in ["systemInstruction", "system_instruction"] {
        request.take_member(key).items().iter().for_each(|content| add_content(call, "system", content));
    }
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
    call.work.usage.update(counted);
    call.count(call.work.usage.with_reasoning_added());
}

pub(super) fn candidates(call: &mut Call, piece: &Value) -> bool {
    for candidate in piece.list("candidates") {
        let parts = candidate["content"].list("parts");
        if let Some(index @ 1..) = candidate["index"].as_u64() {
            call.alternatives.entry(index).or_default().extend(parts.iter().map(|part| part.str("text")));
            continue;
        }
        let answer = call.answer();
        parts.iter().for_each(|part| add_part(answer, part));
        answer.add_unknown_members(candidate, &["content", "safetyRatings", "logprobsResult"]);
        call.stop(&named(&candidate["finishReason"], FINISH_REASONS));
    }
    call.stop(&named(&piece["promptFeedback"]["blockReason"], BLOCK_REASONS));
    call.answered_by(&piece["modelVersion"]);
    count(call, &piece["usageMetadata"]);
    call.finished = call.finish_reason.is_some();
    ["candidates", "promptFeedback", "usageMetadata"].iter().any(|key| piece.get(key).is_some())
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = either(answer, "embeddings", "embedding").items();
    let of_all = |first: &Value| Embeddings { count: vectors.len(), dimensions: first.list("values").len() };
    call.embeddings = vectors.first().map(of_all);
    count(call, &answer["usageMetadata"]);
    call.finished = true;
    !vectors.is_empty()
}
