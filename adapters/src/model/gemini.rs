//! Gemini's `generateContent`. The model is named in the path, and a stream is whole once a finish reason arrives.

use serde_json::Value;

use super::{
    Api, Call, Image, Kind, Message, ToolCall,
    json::{Json, plain},
};

pub(super) const GENERATE: Api = Api {
    name: "gemini.generate",
    reader: "tapstone:reader/gemini/v1",
    kind: Kind::Chat,
    path: ":generateContent",
    any_case: false,
    fact_keys: &[
        "error",
        "message",
        "candidates",
        "index",
        "finishReason",
        "promptFeedback",
        "blockReason",
        "usageMetadata",
        "promptTokenCount",
        "candidatesTokenCount",
    ],
    history: Some("contents"),
    read_request: request,
    read_answer: candidates,
};

pub(super) const APIS: &[Api] = &[GENERATE, Api { path: ":streamGenerateContent", ..GENERATE }];

/// A request may spell a member in either of two ways.
fn either<'a>(from: &'a Value, camel: &str, snake: &str) -> &'a Value {
    from.get(camel).unwrap_or(&from[snake])
}

fn function_response(part: &Value) -> &Value {
    either(part, "functionResponse", "function_response")
}

fn add_part(message: &mut Message, part: &Value) {
    let function = either(part, "functionCall", "function_call");
    let (inline, file) = (either(part, "inlineData", "inline_data"), either(part, "fileData", "file_data"));
    let media_type = either(if inline.is_null() { file } else { inline }, "mimeType", "mime_type").as_str();
    match (part["text"].as_str(), media_type) {
        (Some(text), _) if part["thought"] == true => message.reasoning += text,
        (Some(text), _) => message.add_part(text),
        _ if function.is_object() => {
            message.tool_calls.push(ToolCall {
                id: function.text("id"),
                name: function.str("name").into(),
                arguments: function["args"].clone(),
            });
        }
        (None, Some(other)) if !other.starts_with("image/") => message.add_other(other),
        _ if inline.is_object() => message.images.push(Image::inline(media_type.map(Into::into), inline.str("data"))),
        _ if file.is_object() => {
            message.images.push(Image::at(either(file, "fileUri", "file_uri").as_str().unwrap_or_default()))
        }
        _ => message.add_other(part.as_object().and_then(|members| members.keys().next()).map_or("", String::as_str)),
    }
}

pub(super) fn request(call: &mut Call, path: &str, mut request: Value) {
    let system = ["systemInstruction", "system_instruction"].map(|key| request.take_member(key));
    let contents = request.take_member("contents");
    let role = |content: &Value| if content["role"] == "model" { "assistant" } else { "user" };
    let system = system.iter().flat_map(Value::items).map(|content| ("system", content));
    for (role, content) in system.chain(contents.items().iter().map(|content| (role(content), content))) {
        let (results, rest): (Vec<&Value>, Vec<&Value>) =
            content["parts"].items().iter().partition(|part| function_response(part).is_object());
        let result = |result: &Value| Message {
            answers: result.text("name"),
            ..Message::new("tool", plain(&result["response"]))
        };
        call.add_messages(results.iter().map(|part| result(function_response(part))));
        let mut message = Message::new(role, "");
        rest.iter().for_each(|part| add_part(&mut message, part));
        call.add_messages((!rest.is_empty()).then_some(message));
    }
    call.take_rest(request);
    let declared = |tool: &Value| either(tool, "functionDeclarations", "function_declarations").as_array().cloned();
    call.tools = call.tools.iter().flat_map(|tool| declared(tool).unwrap_or_else(|| vec![tool.clone()])).collect();
    call.model = path.rsplit('/').next().and_then(|last| last.rsplit_once(':')).map(|(model, _)| model.into());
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
        // Google's own REST clients ask for enums as numbers.
        let named = |number| {
            ["", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION"].get(number as usize).copied().unwrap_or("OTHER").into()
        };
        call.stop(&candidate["finishReason"].as_u64().map_or_else(|| candidate["finishReason"].clone(), named));
    }
    call.stop(&piece["promptFeedback"]["blockReason"]);
    call.count(&piece["usageMetadata"]["promptTokenCount"], &piece["usageMetadata"]["candidatesTokenCount"]);
    call.finished = call.finish_reason.is_some();
    ["candidates", "promptFeedback", "usageMetadata"].iter().any(|key| piece.get(key).is_some())
}
