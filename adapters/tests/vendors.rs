//! Each vendor's forms, whole and streamed. The samples are made up from the vendors' types, and are model-labelled.

#![allow(clippy::unwrap_used)]

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tapstone_adapters::model::{Api, Body, Bytes, Call, Depth, Fault, Kept};

/// Parses an exchange in full, and checks that parsing only for facts, as the recorder does, gives the same facts.
fn read_as(method: &str, path: &str, request: &Value, status: u16, answer: &[u8]) -> Option<Call> {
    let request = request.to_string();
    let [facts, whole] = [Depth::Facts, Depth::Everything].map(|depth| {
        let body = |bytes| Some(Body { bytes: Bytes::Memory(bytes), codings: &[] });
        let kept = Kept { path, status: Some(status), request: body(request.as_bytes()), response: body(answer) };
        Api::find(method, path)?.read(kept, depth)
    });
    let line = |call: &Call| (call.event(), call.fault.as_ref().map(Fault::word));
    assert_eq!(facts.as_ref().map(line), whole.as_ref().map(line), "{path}");
    whole
}

fn read(path: &str, request: Value, answer: impl AsRef<[u8]>) -> Call {
    let call = read_as("POST", path, &request, 200, answer.as_ref()).unwrap();
    assert_eq!(call.fault, None, "{path}");
    call
}

fn events(documents: Value) -> String {
    let data = |document: &Value| document.as_str().map_or(document.to_string(), Into::into);
    documents.as_array().unwrap().iter().map(|document| format!("data: {}\n\n", data(document))).collect()
}

/// Returns the counts of input, output, cached, written and reasoning tokens.
fn counts(call: &Call) -> Value {
    json!([
        call.input_tokens,
        call.output_tokens,
        call.cached_input_tokens,
        call.cache_write_tokens,
        call.reasoning_tokens
    ])
}

/// Returns the model, and the answer's text, reasoning and tool calls.
fn summary(call: &Call) -> Value {
    let answer = call.answer.as_ref().unwrap();
    let tools: Vec<_> = answer.tool_calls.iter().map(|tool| format!("{} {}", tool.name, tool.arguments)).collect();
    json!([call.model, answer.text, answer.reasoning, tools])
}

fn frame(header: &str, value: &str, payload: &Value) -> Vec<u8> {
    let header = [&[header.len() as u8], header.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat();
    let payload = payload.to_string();
    let mut frame = [header.len() + payload.len() + 16, header.len()].map(|len| (len as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([&header, payload.as_bytes()].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

#[test]
fn counts_in_openais_form_mean_the_same_in_every_dialect() {
    let usage = |more: Value| {
        let mut usage = json!({"prompt_tokens": 100, "completion_tokens": 20});
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        json!({"usage": usage})
    };
    let reasoning = json!({"reasoning_tokens": 15});
    for (model, last, expected) in [
        (
            "openai",
            usage(
                json!({"total_tokens": 120, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 5}, "completion_tokens_details": reasoning}),
            ),
            json!([100, 20, 60, 5, 15]),
        ),
        (
            "grok",
            usage(json!({"total_tokens": 135, "completion_tokens_details": reasoning})),
            json!([100, 35, null, null, 15]),
        ),
        ("gemini-x", usage(json!({"total_tokens": 150})), json!([100, 50, null, null, 30])),
        (
            "sonar",
            usage(json!({"total_tokens": 120, "citation_tokens": 9, "reasoning_tokens": 15})),
            json!([100, 35, null, null, 15]),
        ),
        ("deepseek", usage(json!({"prompt_cache_hit_tokens": 64})), json!([100, 20, 64, null, null])),
        ("groq", json!({"x_groq": usage(json!({"completion_time": 0.5}))}), json!([100, 20, null, null, null])),
        (
            "llama.cpp",
            json!({"timings": {"cache_n": 40, "prompt_n": 60, "predicted_n": 20}}),
            json!([100, 20, 40, null, null]),
        ),
    ] {
        let zeros = json!({"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}});
        let stream = events(json!([{"model": "m-1", "choices": [{"delta": {"content": "a"}}]}, last, zeros, "[DONE]"]));
        let call = read("/v1/chat/completions", json!({"model": model}), stream);
        assert_eq!((counts(&call), call.answered_model.as_deref()), (expected, Some("m-1")), "{model}");
    }
}

#[test]
fn each_word_of_a_dialect_is_read_once_and_nothing_is_dropped() {
    let stream = |choices: Value| {
        let pieces = choices
            .as_array()
            .unwrap()
            .iter()
            .map(|choice| json!({"choices": [choice], "citations": ["https://a.example"]}));
        read("/chat/completions", json!({"model": "m"}), events(pieces.chain(["[DONE]".into()]).collect()))
    };
    for choices in [
        json!([{"text": "a", "delta": {"content": "a", "reasoning": "r"}}, {"text": "b", "delta": {"content": "b"}}]),
        json!([{"delta": {"content": "a", "reasoning_details": [{"text": "r"}]}, "message": {"content": "a"}}, {"delta": {"content": "b"}, "message": {"content": "ab"}}]),
        json!([{"delta": {"content": [{"type": "thinking", "thinking": [{"text": "r"}]}]}}, {"delta": {"audio": {"transcript": "ab"}}}]),
    ] {
        let call = stream(choices);
        assert_eq!(summary(&call), json!(["m", "ab", "r", []]));
        assert_eq!(call.answer.as_ref().unwrap().other, [json!({"citations": ["https://a.example"]})]);
    }
    let unknown = json!({"type": "hologram", "shape": "cube", "data": "A".repeat(5000)});
    let request = json!({"messages": [{"role": "user", "content": [unknown]}]});
    let call = read(
        "/openai/deployments/d/chat/completions",
        request,
        r#"{"choices": [{"message": {"spell": {"word": "abra"}}}]}"#,
    );
    let shown = serde_json::to_string(&call).unwrap();
    assert!(shown.contains("cube") && shown.contains("abra") && shown.contains("(5000 characters)"), "{shown}");
    assert_eq!(call.model.as_deref(), Some("d"));
}

#[test]
fn anthropic_adds_its_cache_wherever_it_is_hosted() {
    let stream = json!([
        {"type": "message_start", "message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use", "id": "s", "name": "search", "input": {}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "{\"q\":1}"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"type": "web_search_tool_result_error"}}},
        {"type": "content_block_delta", "index": 2, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 3, "output_tokens": 5}},
        {"type": "message_stop"},
    ]);
    let wrapped =
        |event: &Value| frame(":event-type", "chunk", &json!({"bytes": BASE64_STANDARD.encode(event.to_string())}));
    let frames: Vec<u8> = stream.as_array().unwrap().iter().flat_map(wrapped).collect();
    let request = json!({"anthropic_version": "v", "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "run"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "is_error": true}]}]});
    for (path, answer) in [
        ("/v1/projects/p/publishers/anthropic/models/a%3Am:streamRawPredict", events(stream.clone()).into_bytes()),
        ("/model/a%3Am/invoke-with-response-stream", frames.clone()),
    ] {
        let call = read(path, request.clone(), answer);
        assert_eq!(
            (counts(&call), summary(&call)),
            (json!([100, 5, 90, 7, null]), json!(["a:m", "a", "", ["search {\"q\":1}"]]))
        );
        let sent = call.messages.iter().last().unwrap();
        let found = &call.answer.as_ref().unwrap().tool_results[0];
        assert_eq!(
            json!([sent.tool_name, sent.is_error, found.tool_name, found.is_error]),
            json!(["run", true, "search", true])
        );
    }
    let fault =
        |bytes: &[u8]| read_as("POST", "/model/m/invoke-with-response-stream", &request, 200, bytes).unwrap().fault;
    let started = read_as("POST", "/v1/messages", &json!({"model": "m"}), 200, events(json!([stream[0]])).as_bytes());
    assert_eq!(counts(&started.unwrap()), json!([100, null, 90, 7, null]));
    for cut in 1..frames.len() {
        assert_eq!(fault(&frames[..cut]), Some(Fault::Unfinished), "{cut}");
        let mut changed = frames.clone();
        changed[cut] ^= 1;
        assert!(matches!(fault(&changed), Some(Fault::Unreadable(_))), "{cut}");
    }
}

#[test]
fn bedrock_converses_and_carries_other_vendors_texts() {
    let stream: Vec<u8> = [
        ("messageStart", json!({"role": "assistant"})),
        ("contentBlockDelta", json!({"delta": {"reasoningContent": {"text": "r"}}})),
        ("contentBlockDelta", json!({"delta": {"text": "a"}})),
        ("contentBlockStart", json!({"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t", "name": "run"}}})),
        ("contentBlockDelta", json!({"contentBlockIndex": 2, "delta": {"toolUse": {"input": "{}"}}})),
        ("messageStop", json!({"stopReason": "tool_use"})),
        ("metadata", json!({"usage": {"inputTokens": 3, "outputTokens": 5, "cacheReadInputTokens": 90}})),
    ]
    .iter()
    .flat_map(|(name, payload)| frame(":event-type", name, payload))
    .collect();
    let path = "/model/arn%3Aaws%3Aprofile%2Fm/converse-stream";
    let request = json!({"messages": [{"role": "user", "content": [{"toolResult": {"content": [{"json": 1}], "status": "error"}}]}]});
    let call = read(path, request.clone(), &stream);
    assert_eq!(
        (counts(&call), summary(&call)),
        (json!([93, 5, 90, null, null]), json!(["arn:aws:profile/m", "a", "r", ["run {}"]]))
    );
    assert_eq!(call.messages.first().unwrap().is_error, Some(true));
    let throttled = frame(":exception-type", "throttlingException", &json!({"message": "Too many"}));
    assert_eq!(read_as("POST", path, &request, 200, &throttled).unwrap().error.as_deref(), Some("Too many"));

    for answer in [
        json!({"generation": "a", "prompt_token_count": 9, "generation_token_count": 2, "stop_reason": "stop"}),
        json!({"inputTextTokenCount": 9, "results": [{"outputText": "a", "tokenCount": 2, "completionReason": "FINISH"}]}),
        json!({"output": {"message": {"content": [{"text": "a"}]}}, "usage": {"inputTokens": 9, "outputTokens": 2}}),
    ] {
        let call = read("/model/m/invoke", json!({"prompt": "p"}), answer.to_string());
        assert_eq!((counts(&call), summary(&call)), (json!([9, 2, null, null, null]), json!(["m", "a", "", []])));
    }
    for (request, answer) in [
        (json!({"message": "p"}), json!({"text": "a", "finish_reason": "COMPLETE"})),
        (json!({"prompt": "p"}), json!({"generations": [{"text": "a", "finish_reason": "COMPLETE"}]})),
        (json!({"prompt": "p"}), json!({"completion": "a", "stop_reason": "stop_sequence"})),
    ] {
        let call = read("/model/m/invoke", request, answer.to_string());
        assert_eq!((&*call.messages[0].text, summary(&call)), ("p", json!(["m", "a", "", []])));
    }
}

#[test]
fn other_apis_read_the_same_whole_and_streamed() {
    let cohere_usage =
        json!({"tokens": {"input_tokens": 9.0, "output_tokens": 2}, "billed_units": {"input_tokens": 1}});
    let tool = json!({"id": "t", "function": {"name": "run", "arguments": "{}"}});
    let lm_studio = json!({"model_instance_id": "m", "stats": {"input_tokens": 9, "total_output_tokens": 2}, "output": [
        {"type": "reasoning", "content": "r"}, {"type": "tool_call", "tool": "run", "arguments": {}, "output": "x"}, {"type": "message", "content": "a"}]});
    let interaction = json!({"status": "completed", "usage": {"total_input_tokens": 9, "total_output_tokens": 2}});
    let steps = json!([{"type": "thought", "summary": [{"text": "r"}]}, {"type": "model_output", "content": [{"type": "text", "text": "a"}]},
        {"type": "function_call", "id": "t", "name": "run", "arguments": {}}]);
    let items = json!([{"type": "reasoning", "summary": [{"text": "r"}]}, {"type": "mcp_list_tools"}, {"type": "message", "content": [{"text": "a"}]},
        {"type": "mcp_call", "name": "run", "arguments": "{}", "output": "x"}]);
    let response =
        json!({"object": "response", "status": "completed", "usage": {"input_tokens": 9, "output_tokens": 2}});
    let with = |whole: &Value, key: &str, value: &Value| {
        let mut whole = whole.clone();
        whole[key] = value.clone();
        whole
    };
    let done = items.as_array().unwrap().iter().map(|item| json!({"type": "response.output_item.done", "item": item}));
    for (path, whole, stream) in [
        (
            "/v2/chat",
            json!({"finish_reason": "COMPLETE", "usage": cohere_usage, "message": {"tool_plan": "r", "content": [{"text": "a"}], "tool_calls": [tool]}}),
            json!([{"type": "message-start"}, {"type": "tool-plan-delta", "delta": {"message": {"tool_plan": "r"}}},
                {"type": "content-delta", "delta": {"message": {"content": {"text": "a"}}}}, {"type": "tool-call-start", "delta": {"message": {"tool_calls": tool}}},
                {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": cohere_usage}}]),
        ),
        (
            "/api/v1/chat",
            lm_studio.clone(),
            json!([{"type": "chat.start"}, {"type": "message.delta", "content": "a"}, {"type": "chat.end", "result": lm_studio}]),
        ),
        (
            "/v1beta/interactions",
            with(&interaction, "steps", &steps),
            json!([{"event_type": "step.delta", "delta": {"type": "thought_summary", "content": {"text": "r"}}},
                {"event_type": "step.delta", "index": 1, "delta": {"type": "text", "text": "a"}}, {"event_type": "step.start", "index": 2, "step": steps[2]},
                {"event_type": "interaction.completed", "interaction": interaction}]),
        ),
        (
            "/v1/responses",
            with(&response, "output", &items),
            done.chain([json!({"type": "response.completed", "response": response})]).collect(),
        ),
    ] {
        for answer in [whole.to_string(), events(stream.clone())] {
            let call = read(path, json!({"model": "m"}), answer);
            assert_eq!(
                (counts(&call), summary(&call)),
                (json!([9, 2, null, null, null]), json!(["m", "a", "r", ["run {}"]])),
                "{path}"
            );
        }
        let cut = events(stream.as_array().unwrap().split_last().unwrap().1.into());
        assert_eq!(
            read_as("POST", path, &json!({"model": "m"}), 200, cut.as_bytes()).unwrap().fault,
            Some(Fault::Unfinished)
        );
    }
    let stream = events(
        json!([{"content": "a", "stop": false}, {"stop": true, "model": "m", "tokens_evaluated": 9, "tokens_predicted": 2}]),
    );
    let call = read("/completion", json!({"prompt": "p"}), stream);
    assert_eq!((counts(&call), summary(&call)), (json!([9, 2, null, null, null]), json!(["m", "a", "", []])));
}

#[test]
fn gemini_adds_thoughts_and_keeps_the_words_of_a_late_error() {
    let usage = json!({"promptTokenCount": 90, "toolUsePromptTokenCount": 10, "cachedContentTokenCount": 40, "candidatesTokenCount": 2, "thoughtsTokenCount": 8});
    let piece = json!({"candidates": [{"content": {"parts": [{"executableCode": {"code": "1"}}, {"text": "a"}]}, "finishReason": 1}], "usageMetadata": usage});
    let call = read("/v1internal:generateContent", json!({"model": "m"}), json!({"response": piece}).to_string());
    assert_eq!(
        (counts(&call), summary(&call)),
        (json!([100, 10, 40, null, 8]), json!(["m", "a", "", ["code_execution {\"code\":\"1\"}"]]))
    );
    let broken = events(json!([{"candidates": []}])) + "{\n  \"error\": {\n    \"message\": \"Busy\"\n  }\n}\n";
    let call = read_as("POST", "/v1/models/m:streamGenerateContent", &json!({}), 200, broken.as_bytes()).unwrap();
    assert_eq!(call.error.as_deref(), Some("Busy"));
}

#[test]
fn embeddings_of_each_vendor_are_calls() {
    for (path, answer) in [
        ("/v1beta/models/m:embedContent", json!({"embedding": {"values": [1, 2]}})),
        ("/v1/publishers/google/models/m:predict", json!({"predictions": [{"embeddings": {"values": [1, 2]}}]})),
        ("/v2/embed", json!({"embeddings": {"float": [[1, 2]]}, "meta": {}})),
        ("/embedding", json!([{"index": 0, "embedding": [[1, 2]]}])),
        ("/model/m-embed/invoke", json!({"embedding": [1, 2]})),
    ] {
        let call = read(path, json!({"model": "m"}), answer.to_string());
        assert_eq!(json!([call.kind, call.embeddings]), json!(["embedding", {"count": 1, "dimensions": 2}]), "{path}");
    }
}

#[test]
fn an_applications_own_endpoint_is_no_call_and_ollamas_failures_still_are() {
    let page = json!({"id": "1", "model": "m", "messages": []});
    let plain = json!({"model": "m", "messages": []});
    for (method, path, request, status, answer, is_call) in [
        ("POST", "/api/chat", &page, 200, "Hello there", false),
        ("POST", "/api/chat", &page, 401, "Log in", false),
        ("POST", "/api/chat", &plain, 200, "data: {\"type\": \"start\"}\n\n", false),
        ("POST", "/api/chat", &plain, 200, "{\"reply\": \"Hello\"}", false),
        ("POST", "/v1/chat", &plain, 200, "{\"reply\": \"Hello\"}", false),
        ("GET", "/surveys/responses/7", &Value::Null, 200, "{\"status\": \"open\"}", false),
        ("POST", "/api/chat", &page, 200, "{\"done\": true}", true),
        ("POST", "/api/chat", &plain, 404, "{\"error\": \"no such model\"}", true),
        ("POST", "/api/chat", &plain, 200, "<html>Log in</html>", true),
    ] {
        assert_eq!(read_as(method, path, request, status, answer.as_bytes()).is_some(), is_call, "{path} {answer}");
    }
}

#[test]
fn an_empty_optional_object_is_no_error_and_no_tool_call() {
    let message =
        json!({"content": "Hi", "function_call": {"name": "", "arguments": ""}, "tool_calls": [{}], "audio": {}});
    let answer = json!({"choices": [{"message": message, "error": {}}], "error": {"code": 0, "message": ""}, "base_resp": {"status_code": 0, "status_msg": "ok"}});
    let call = read("/v1/chat/completions", json!({"model": "m"}), answer.to_string());
    assert!(call.answer.is_some_and(|answer| answer.tool_calls.is_empty() && answer.other_parts.is_empty()));
    let refusal = json!({"choices": null, "base_resp": {"status_code": 1008, "status_msg": "no balance"}}).to_string();
    let call = read_as("POST", "/v1/chat/completions", &json!({"model": "m"}), 200, refusal.as_bytes()).unwrap();
    assert_eq!(call.error.as_deref(), Some("no balance"));
}

#[test]
fn counts_are_found_wherever_a_server_puts_them() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2});
    let stop = json!({"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}]});
    let so_far = |text, reason| json!({"text": text, "meta_info": {"prompt_tokens": 9, "completion_tokens": 2, "finish_reason": reason}});
    let whole = json!({"content": [{"type": "text", "text": "a"}], "stop_reason": "tool_use", "usage": usage});
    for (path, stream) in [
        ("/v1/chat/completions", json!([{"choices": [{"delta": {"content": "a"}, "usage": usage}]}, "[DONE]"])),
        ("/v1/chat/completions", json!([stop, {"choices": [], "usage": usage}])),
        ("/v1/messages", json!([{"type": "message_start", "message": whole}, {"type": "message_stop"}])),
        ("/generate", json!([so_far("a", Value::Null), so_far("a", json!({"type": "stop"}))])),
        ("/v1/audio/transcriptions", json!([{"type": "transcript.text.done", "text": "a", "usage": usage}])),
    ] {
        let call = read(path, json!({"model": "m"}), events(stream));
        assert_eq!(
            (call.input_tokens, call.output_tokens, &*call.answer.unwrap().text),
            (Some(9), Some(2), "a"),
            "{path}"
        );
    }
    let decided = json!({"answers": {"spam": 0.5}, "usage": {"input_tokens": 9, "output_tokens": 1}}).to_string();
    assert_eq!(read("/v1/systemone", json!({"model": "m", "state": "s"}), decided).input_tokens, Some(9));
    let cached = r#"{"done":true,"prompt_eval_count":30,"prompt_eval_cached_count":21}"#;
    assert_eq!(read("/api/chat", json!({"model": "m"}), cached).cached_input_tokens, Some(21));
}

#[test]
fn the_pieces_of_a_streamed_function_call_are_one_call() {
    let piece = |call: Value| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}}]});
    let argument = |argument: Value| piece(json!({"partialArgs": [argument], "willContinue": true}));
    let stream = json!([
        piece(json!({"name": "paint", "willContinue": true})),
        argument(json!({"jsonPath": "$.walls[0].colour", "stringValue": "dark ", "willContinue": true})),
        argument(json!({"jsonPath": "$.walls[0].colour", "stringValue": "teal"})),
        argument(json!({"jsonPath": "$.coats", "numberValue": 2})),
        piece(json!({})),
        {"candidates": [{"finishReason": "STOP"}]},
    ]);
    let answer = read("/v1/models/m:streamGenerateContent", json!({}), events(stream)).answer.unwrap();
    let calls: Vec<_> = answer.tool_calls.iter().map(|call| (&*call.name, &call.arguments)).collect();
    assert_eq!(calls, [("paint", &json!({"walls": [{"colour": "dark teal"}], "coats": 2}))]);
}

#[test]
fn a_model_behind_an_arn_is_told_by_its_answer() {
    let path = "/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fx7/invoke";
    let call = read(path, json!({"inputText": "a"}), r#"{"embedding":[1,2],"inputTextTokenCount":3}"#);
    assert_eq!((call.kind.word(), call.input_tokens), ("embedding", Some(3)));
}

#[test]
fn a_progress_stream_is_whole_only_if_it_ends_in_success() {
    let stream = b"{\"status\":\"success\"}\n{\"status\":\"writing manifest\"}\n";
    let call = read_as("POST", "/api/create", &json!({"model": "m"}), 200, stream).unwrap();
    assert_eq!(call.fault, Some(Fault::Unfinished));
}

#[test]
fn a_transcription_names_its_model_in_a_form_and_may_answer_in_plain_text() {
    let field = |name, value| format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n");
    let form = [field("model", "m"), field("response_format", "text"), field("file; filename=a.wav", "RIFF")].concat()
        + "--b--";
    let body = |bytes| Some(Body { bytes: Bytes::Memory(bytes), codings: &[] });
    let path = "/v1/audio/transcriptions";
    let kept = Kept { path, status: Some(200), request: body(form.as_bytes()), response: body(b"Teal.") };
    let call = Api::find("POST", path).unwrap().read(kept, Depth::Everything).unwrap();
    assert_eq!((call.model.as_deref(), call.fault, &*call.answer.unwrap().text), (Some("m"), None, "Teal."));
}
