//! Tests of the parsers on cases that the recorded fixtures lack. The samples are made up, in the documented shapes.

#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};

use serde_json::{Value, json};
use tapstone_adapters::{
    http::coding::Coding,
    model::{Api, Body, Bytes, Call, Depth, Fault, Kept},
};

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        Read::take(&mut self.0, 1).read(buffer)
    }
}

/// Reads in every way that tapstone does, which must all give the same facts.
fn read_coded(path: &str, request: &Value, answer: &[u8], codings: &[Coding]) -> Call {
    let request = request.to_string();
    let read = |bytes, depth| {
        let request = Some(Body { bytes: Bytes::Memory(request.as_bytes()), codings: &[] });
        let kept = Kept { path, status: Some(200), request, response: Some(Body { bytes, codings }) };
        Api::find("POST", path).unwrap().read(kept, depth).unwrap()
    };
    let facts = |call: &Call| {
        (
            call.model.clone(),
            call.input_tokens,
            call.output_tokens,
            call.finish_reason.clone(),
            call.fault.as_ref().map(Fault::word),
        )
    };
    let whole = read(Bytes::Memory(answer), Depth::Everything);
    assert_eq!(facts(&read(Bytes::Memory(answer), Depth::Facts)), facts(&whole));
    assert_eq!(facts(&read(Bytes::Stream(Box::new(Trickle(answer))), Depth::Facts)), facts(&whole));
    whole
}

fn read(path: &str, request: &Value, answer: &str) -> Call {
    read_coded(path, request, answer.as_bytes(), &[])
}

fn events(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("data: {document}\r\n\r\n")).collect()
}

/// Returns `role: text (reasoning) [tool calls] <images>` for each message, and then for the answer.
fn conversation(call: &Call) -> Vec<String> {
    let describe = |message: &tapstone_adapters::model::Message| {
        let calls: String =
            message.tool_calls.iter().map(|call| format!(" [{} {}]", call.name, call.arguments)).collect();
        let reasoning = if message.reasoning.is_empty() { String::new() } else { format!(" ({})", message.reasoning) };
        format!("{}: {}{reasoning}{calls}{}", message.role, message.text, " <image>".repeat(message.images.len()))
    };
    call.messages.iter().chain(&call.answer).map(describe).collect()
}

const CONVERSATION: [&str; 5] = [
    "system: Be brief",
    "user: What is this? <image>",
    "assistant:  [look {\"at\":1}]",
    "tool: \"a cat\"",
    "assistant: A 猫. (Hm) [pet {\"how\":\"gently\"}]",
];

/// Checks that the whole stream gives `CONVERSATION`, that any shorter one is unfinished, and that an error is found.
fn check(path: &str, request: Value, stream: &[Value], ending: &str, reason: &str) {
    let call = read(path, &request, &(events(stream) + ending));
    assert_eq!((conversation(&call), &call.fault), (CONVERSATION.map(String::from).into(), &None));
    assert_eq!((call.model.as_deref(), call.input_tokens, call.output_tokens), (Some("m"), Some(7), Some(3)));
    assert_eq!((call.finish_reason.as_deref(), call.streamed, call.tools.len()), (Some(reason), true, 1));
    for kept in 1..stream.len() {
        assert_eq!(read(path, &request, &events(&stream[..kept])).fault, Some(Fault::Unfinished), "{kept} events");
    }
    let error = json!({"type": "error", "error": {"message": "overloaded"}});
    let call = read(path, &request, &(events(&[stream[0].clone(), error]) + ending));
    assert_eq!((call.fault, call.error.as_deref()), (Some(Fault::Error), Some("overloaded")));
}

#[test]
fn openai_chat() {
    let request = json!({"model": "m", "tools": [{}], "messages": [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{\"at\": 1}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "\"a cat\""}]});
    let delta = |delta: Value| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null});
    let stream = [
        delta(json!({"reasoning_content": "Hm"})),
        delta(json!({"content": "A "})),
        json!({"choices": [{"index": 1, "delta": {"content": "Another choice"}, "finish_reason": "length"}]}),
        delta(
            json!({"content": "猫.", "tool_calls": [{"index": 0, "id": "2", "function": {"name": "pet", "arguments": "{\"how\":\"ge"}}]}),
        ),
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": "ntly\"}"}}]})),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}),
    ];
    check("/openai/deployments/d/chat/completions", request, &stream, ": keep-alive\n\ndata:[DONE]", "tool_calls");
}

#[test]
fn openai_responses() {
    let request = json!({"model": "m", "tools": [{}], "instructions": "Be brief", "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "What is this?"}, {"type": "input_image", "image_url": "https://h/i.png"}]},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{\"at\":1}"},
        {"type": "function_call_output", "call_id": "1", "output": "\"a cat\""}]});
    let output = json!([
        {"type": "reasoning", "summary": [{"text": "Hm"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "A 猫."}]},
        {"type": "function_call", "name": "pet", "arguments": "{\"how\":\"gently\"}"}]);
    for output in [output, json!([])] {
        let stream = [
            json!({"type": "response.created", "response": {"status": "in_progress", "error": null}}),
            json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm"}),
            json!({"type": "response.output_text.delta", "delta": "A 猫."}),
            json!({"type": "response.output_item.added", "output_index": 2, "item": {"type": "function_call", "name": "pet"}}),
            json!({"type": "response.function_call_arguments.delta", "output_index": 2, "delta": "{\"how\":\"gently\"}"}),
            json!({"type": "response.incomplete", "response": {"status": "incomplete", "output": output, "usage": {"input_tokens": 7, "output_tokens": 3}}}),
        ];
        check("/v1/responses", request.clone(), &stream, "", "incomplete");
    }
}

#[test]
fn anthropic_messages() {
    let request = json!({"model": "m", "tools": [{}], "system": [{"type": "text", "text": "Be brief"}], "messages": [
        {"role": "user", "content": [{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}, {"type": "text", "text": "What is this?"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {"at": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "\"a cat\""}]}]});
    let delta = |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stream = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}),
        delta(0, json!({"thinking": "Hm"})),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": "A"}}),
        delta(1, json!({"text": " 猫."})),
        json!({"type": "content_block_start", "index": 2, "content_block": {"type": "tool_use", "name": "pet", "input": {}}}),
        delta(2, json!({"partial_json": "{\"how\":"})),
        delta(2, json!({"partial_json": "\"gently\"}"})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}}),
        json!({"type": "message_stop"}),
    ];
    check("/v1/messages", request, &stream, "", "tool_use");
}

#[test]
fn gemini_as_events_or_as_one_array() {
    let request = json!({"tools": [{"functionDeclarations": [{}]}], "generationConfig": {"topK": 1}, "system_instruction": {"parts": {"text": "Be brief"}}, "contents": [
        {"parts": [{"text": "What is this?"}, {"inline_data": {"mime_type": "image/png", "data": "AAAA"}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"at": 1}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"is": "a cat"}}}]}]});
    let parts =
        |parts: Value| json!({"candidates": [{"content": {"parts": parts}}], "usageMetadata": {"promptTokenCount": 7}});
    let stream = [
        parts(json!([{"text": "Hm", "thought": true}, {"text": "A "}])),
        parts(json!([{"text": "猫."}, {"functionCall": {"name": "pet", "args": {"how": "gently"}}}])),
        json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}}),
    ];
    let path = "/v1beta/models/m:streamGenerateContent";
    let array = serde_json::to_string_pretty(&stream).unwrap();
    for answer in [events(&stream), array.clone()] {
        let call = read(path, &request, &answer);
        assert_eq!(conversation(&call), CONVERSATION.map(|line| line.replace("\"a cat\"", "{\"is\":\"a cat\"}")));
        assert_eq!(
            (call.model.as_deref(), call.input_tokens, call.output_tokens, &call.fault),
            (Some("m"), Some(7), Some(3), &None)
        );
        assert_eq!(call.settings["generationConfig"], json!({"topK": 1}));
    }
    assert_eq!(read(path, &request, &events(&stream[..2])).fault, Some(Fault::Unfinished));
    let cut = read(path, &request, &array[..array.len() - 30]);
    assert_eq!((cut.fault, &*cut.answer.unwrap().text), (Some(Fault::Unfinished), "A 猫."));
    let blocked = read("/v1/models/m:generateContent", &request, r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#);
    assert_eq!((blocked.finish_reason.as_deref(), blocked.fault), (Some("SAFETY"), None));
}

#[test]
fn code_assist_is_gemini_in_a_wrapper() {
    let request = json!({"model": "m", "project": "p", "request": {"contents": [{"parts": [{"text": "Hi"}]}]}});
    let stream = [
        json!({"response": {"candidates": [{"content": {"parts": [{"text": "Hello"}]}}]}}),
        json!({"response": {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}}}),
        json!({"traceId": "t"}),
    ];
    let call = read("/v1internal:streamGenerateContent", &request, &events(&stream));
    assert_eq!(conversation(&call), ["user: Hi", "assistant: Hello"]);
    assert_eq!((call.model.as_deref(), call.input_tokens, call.output_tokens), (Some("m"), Some(7), Some(3)));
    assert_eq!(call.fault, None);
    assert_eq!(read("/v1internal:generateContent", &request, &stream[0].to_string()).fault, Some(Fault::Unfinished));
    let plain = read("/v1/models/our-internal:generateContent", &json!({}), &stream[1]["response"].to_string());
    assert_eq!((plain.model.as_deref(), plain.fault), (Some("our-internal"), None));
}

#[test]
fn ollama_thinking_images_and_tools() {
    let request = json!({"Model": "m", "messages": [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "What is this?", "images": ["AAAA"]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {"at": 1}}}]},
        {"role": "tool", "tool_name": "look", "content": "\"a cat\""}]});
    let lines = [
        json!({"message": {"thinking": "Hm"}, "done": false}),
        json!({"message": {"content": "A 猫.", "tool_calls": [{"function": {"name": "pet", "arguments": {"how": "gently"}}}]}, "done": true}),
    ];
    let call = read("/api/chat", &request, &format!("{}\n{}\n", lines[0], lines[1]));
    assert_eq!(
        (conversation(&call), call.model.as_deref(), call.fault),
        (CONVERSATION.map(String::from).into(), Some("m"), None)
    );
}

#[test]
fn coded_bodies_are_read_from_the_kept_bytes() {
    let answer = br#"{"choices":[{"text":"plain","finish_reason":"stop"}],"usage":{"completion_tokens":3}}"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(answer).unwrap();
    let gzip = gzip.finish().unwrap();
    // One stored meta-block and an empty last one (RFC 7932, section 9.2).
    let brotli = [&((answer.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes()[..3], answer, &[3]].concat();
    for (codings, coded) in [
        (&[Coding::Gzip][..], gzip.clone()),
        (&[Coding::Brotli], brotli),
        (&[Coding::Gzip, Coding::Zstd], zstd::encode_all(&gzip[..], 1).unwrap()),
    ] {
        let call = read_coded("/v1/completions", &json!({"model": "m", "prompt": "Say"}), &coded, codings);
        assert_eq!(
            (conversation(&call), call.output_tokens, call.fault),
            (vec!["user: Say".into(), "assistant: plain".into()], Some(3), None)
        );
    }
}

#[test]
fn a_path_that_only_looks_like_a_model_api_is_not_a_call() {
    let body = |json: &'static str| Some(Body { bytes: Bytes::Memory(json.as_bytes()), codings: &[] });
    for path in ["/forum/messages", "/survey/responses", "/api/chat"] {
        let kept =
            Kept { path, status: Some(200), request: body(r#"{"text":"hi"}"#), response: body(r#"{"status":"ok"}"#) };
        assert_eq!(Api::find("POST", path).unwrap().read(kept, Depth::Facts), None);
    }
}

#[test]
fn done_ends_only_the_streams_that_it_belongs_to_and_hides_no_error() {
    let request = json!({"model": "m"});
    let token = json!({"choices": [{"delta": {"content": "a"}}]});
    for (path, start) in [
        ("/v1/responses", json!({"type": "response.output_text.delta", "delta": "a"})),
        ("/v1/messages", json!({"type": "message_start", "message": {}})),
        ("/v1/models/m:streamGenerateContent", json!({"candidates": [{"content": {"parts": [{"text": "a"}]}}]})),
    ] {
        assert_eq!(read(path, &request, &(events(&[start]) + "data: [DONE]\n\n")).fault, Some(Fault::Unfinished));
    }
    for (error, words) in [
        ("event: error\ndata: {\"object\":\"error\",\"message\":\"oom\"}", "oom"),
        ("event: error\ndata: oom", "oom"),
        ("error: {\"code\":500,\"message\":\"oom\"}", "oom"),
        (r#"data: {"choices":[{"delta":{},"finish_reason":"error"}]}"#, "the answer ended in an error"),
    ] {
        let call = read("/v1/chat/completions", &request, &format!("data: {token}\n\n{error}\n\ndata: [DONE]\n\n"));
        assert_eq!((call.fault, call.error.as_deref()), (Some(Fault::Error), Some(words)));
    }
}

#[test]
fn dialects_of_compatible_servers() {
    let request = json!({"model": "m"});
    let tool = |id, name| json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "id": id, "function": {"name": name, "arguments": "{}"}}]}}]});
    let parts = json!({"choices": [{"delta": {"content": [{"type": "text", "text": "hi"}]}}]});
    let call = read(
        "/v1/chat/completions",
        &request,
        &(events(&[parts, tool("a", "f"), tool("b", "g")]) + "data: [DONE]\n\n"),
    );
    assert_eq!(conversation(&call), ["assistant: hi [f {}] [g {}]"]);
    let call = read("/v1/models/m:generateContent", &json!({}), r#"{"candidates": [{"finishReason": 1}]}"#);
    assert_eq!((call.finish_reason.as_deref(), call.fault), (Some("STOP"), None));
    assert!(read("/v1/embeddings", &request, r#"{"detail": "quota exceeded"}"#).fault.is_some());
}

#[test]
fn another_programs_create_or_messages_is_no_call_even_if_it_has_a_name_or_a_model() {
    for (path, request) in
        [("/shop/api/create", r#"{"name": "someone"}"#), ("/cars/messages", r#"{"model": "estate"}"#)]
    {
        let body = |text: &'static str| Some(Body { bytes: Bytes::Memory(text.as_bytes()), codings: &[] });
        let kept = Kept { path, status: Some(200), request: body(request), response: body(r#"{"id": 7}"#) };
        assert_eq!(Api::find("POST", path).unwrap().read(kept, Depth::Facts), None);
    }
}
