//! A scripted answer in the wire format of each API, whole or as a stream with one word in each chunk.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::matching::ParsedRequest;

#[derive(Debug, Deserialize)]
pub(super) struct ToolCall {
    pub name: String,
    pub arguments: Value,
}

/// What the model is to say, and to whom.
pub(super) struct Turn<'a> {
    pub request: &'a ParsedRequest,
    pub model: &'a str,
    /// The answer's place in its test, from which its ids are made.
    pub number: u64,
    pub text: &'a str,
    pub tool_calls: &'a [ToolCall],
}

pub(super) struct Wire {
    pub media: &'static str,
    pub chunks: Vec<Vec<u8>>,
    /// The chunks that have the words, or `None` if the answer is no stream.
    pub words: Option<Range<usize>>,
}

/// The events of a stream: those before its words, one for each word, and the rest.
type Events = [Vec<Value>; 3];

pub(super) fn write(api: &str, turn: &Turn<'_>) -> Result<Wire, String> {
    match api {
        "openai.chat" => Ok(openai_chat(turn)),
        "openai.responses" => Ok(responses(turn)),
        "anthropic.messages" => Ok(anthropic(turn)),
        "ollama.chat" => Ok(ollama(turn, |text| ("message", json!({"role": "assistant", "content": text})))),
        "gemini.generate" => Ok(gemini(turn)),
        "bedrock.converse" => Ok(converse(turn)),
        "openai.completions" | "ollama.generate" if !turn.tool_calls.is_empty() => {
            Err("the script has a tool call next, and this API has no tools".into())
        }
        "openai.completions" => Ok(completions(turn)),
        "ollama.generate" => Ok(ollama(turn, |text| ("response", text.into()))),
        _ => Err("the script has an answer next, and only a failure can be scripted for this API".into()),
    }
}

impl Turn<'_> {
    fn streams(&self, by_default: bool) -> bool {
        self.request.body.value["stream"].as_bool().unwrap_or(by_default)
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.text.split_inclusive(' ')
    }

    /// Returns made-up counts of tokens in and out, of a likely size.
    fn tokens(&self) -> (usize, usize) {
        (self.request.body.len.div_ceil(4), self.words().count() + self.tool_calls.len())
    }

    /// Returns each tool call with its place and its id.
    fn calls(&self) -> impl Iterator<Item = (usize, String, &ToolCall)> {
        self.tool_calls.iter().enumerate().map(|(n, call)| (n, format!("call_{}_{n}", self.number), call))
    }

    /// Returns `calling` if the model calls a tool, and otherwise `done`.
    fn reason(&self, done: &'static str, calling: &'static str) -> &'static str {
        if self.tool_calls.is_empty() { done } else { calling }
    }
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

fn whole(body: &Value) -> Wire {
    Wire { media: "application/json", chunks: vec![body.to_string().into()], words: None }
}

fn stream(media: &'static str, events: &Events, frame: impl FnMut(&Value) -> Vec<u8>) -> Wire {
    let words = events[0].len()..events[0].len() + events[1].len();
    Wire { media, chunks: events.iter().flatten().map(frame).collect(), words: Some(words) }
}

/// Writes server-sent events, each named after its `type` if it has one.
fn server_sent(events: &Events) -> Wire {
    stream("text/event-stream", events, |event| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n").into(),
        (_, Some(text)) => format!("data: {text}\n\n").into(),
        _ => format!("data: {event}\n\n").into(),
    })
}

fn openai_document(turn: &Turn<'_>, object: &str, choice: Value) -> Value {
    let choice = merged(json!({"index": 0, "finish_reason": null}), choice);
    json!({"id": format!("chatcmpl-{}", turn.number), "object": object, "created": 0, "model": turn.model, "choices": [choice]})
}

fn openai_usage(turn: &Turn<'_>) -> Value {
    let (input, output) = turn.tokens();
    json!({"usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output}})
}

/// Returns the events that end one of OpenAI's streams, from `last` on.
fn openai_ending(turn: &Turn<'_>, last: Value) -> Vec<Value> {
    let counts = merged(merged(last.clone(), json!({"choices": []})), openai_usage(turn));
    match turn.request.body.value["stream_options"]["include_usage"].as_bool() {
        Some(true) => vec![last, counts, "[DONE]".into()],
        _ => vec![last, "[DONE]".into()],
    }
}

fn openai_chat(turn: &Turn<'_>) -> Wire {
    let reason = turn.reason("stop", "tool_calls");
    let call = |id: String, call: &ToolCall| json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": call.arguments.to_string()}});
    if !turn.streams(false) {
        let mut message = json!({"role": "assistant", "content": turn.text});
        if !turn.tool_calls.is_empty() {
            message["tool_calls"] = turn.calls().map(|(_, id, it)| call(id, it)).collect();
            message["content"] = Some(turn.text).filter(|text| !text.is_empty()).into();
        }
        let document = openai_document(turn, "chat.completion", json!({"message": message, "finish_reason": reason}));
        return whole(&merged(document, openai_usage(turn)));
    }
    let chunk = |choice| openai_document(turn, "chat.completion.chunk", choice);
    let delta = |delta: Value| chunk(json!({ "delta": delta }));
    let calls =
        turn.calls().map(|(n, id, it)| delta(json!({"tool_calls": [merged(call(id, it), json!({"index": n}))]})));
    server_sent(&[
        vec![delta(json!({"role": "assistant", "content": ""}))],
        turn.words().map(|word| delta(json!({ "content": word }))).collect(),
        calls.chain(openai_ending(turn, chunk(json!({"delta": {}, "finish_reason": reason})))).collect(),
    ])
}

fn completions(turn: &Turn<'_>) -> Wire {
    let document = |text: &str, reason: Option<&str>| {
        openai_document(turn, "text_completion", json!({"text": text, "finish_reason": reason}))
    };
    if !turn.streams(false) {
        return whole(&merged(document(turn.text, Some("stop")), openai_usage(turn)));
    }
    server_sent(&[
        vec![],
        turn.words().map(|word| document(word, None)).collect(),
        openai_ending(turn, document("", Some("stop"))),
    ])
}

fn responses(turn: &Turn<'_>) -> Wire {
    let (input, output) = turn.tokens();
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
    let message = json!({"id": format!("msg_{}", turn.number), "type": "message", "role": "assistant", "status": "completed", "content": [part(turn.text)]});
    let has_text = !turn.text.is_empty() || turn.tool_calls.is_empty();
    let calls = turn.calls().map(|(_, id, call)| {
        json!({"id": format!("fc_{id}"), "type": "function_call", "call_id": id, "status": "completed",
            "name": call.name, "arguments": call.arguments.to_string()})
    });
    let items: Vec<Value> = has_text.then(|| message.clone()).into_iter().chain(calls).collect();
    let opening = json!({"id": format!("resp_{}", turn.number), "object": "response", "created_at": 0, "model": turn.model,
        "status": "in_progress", "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": []});
    let usage = json!({"input_tokens": input, "output_tokens": output, "total_tokens": input + output,
        "input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}});
    let response = merged(opening.clone(), json!({"status": "completed", "output": items, "usage": usage}));
    if !turn.streams(false) {
        return whole(&response);
    }
    let event = |name: &str, n: usize, more: Value| {
        merged(json!({"type": format!("response.{name}"), "output_index": n}), more)
    };
    let within = |name: &str, n: usize, more: Value| {
        merged(event(name, n, more), json!({"item_id": items[n]["id"], "content_index": 0}))
    };
    let added =
        |n: usize, emptied: Value| event("output_item.added", n, json!({"item": merged(items[n].clone(), emptied)}));
    let [mut before, mut words, mut after] =
        [vec![json!({"type": "response.created", "response": opening})], vec![], vec![]];
    for (n, item) in items.iter().enumerate() {
        if *item == message {
            before.push(added(n, json!({"status": "in_progress", "content": []})));
            before.push(within("content_part.added", n, json!({"part": part("")})));
            words.extend(
                turn.words().map(|word| within("output_text.delta", n, json!({"delta": word, "logprobs": []}))),
            );
            after.push(within("output_text.done", n, json!({"text": turn.text, "logprobs": []})));
            after.push(within("content_part.done", n, json!({"part": part(turn.text)})));
        } else {
            after.push(added(n, json!({"status": "in_progress", "arguments": ""})));
            after.push(within("function_call_arguments.delta", n, json!({"delta": item["arguments"]})));
            after.push(within(
                "function_call_arguments.done",
                n,
                json!({"name": item["name"], "arguments": item["arguments"]}),
            ));
        }
        after.push(event("output_item.done", n, json!({ "item": item })));
    }
    after.push(json!({"type": "response.completed", "response": response}));
    let mut events = [before, words, after];
    for (n, event) in events.iter_mut().flatten().enumerate() {
        event["sequence_number"] = n.into();
    }
    server_sent(&events)
}

fn anthropic(turn: &Turn<'_>) -> Wire {
    let (input, output) = turn.tokens();
    let has_text = !turn.text.is_empty() || turn.tool_calls.is_empty();
    let text = |text: &str| json!({"type": "text", "text": text});
    let tool =
        |id: &str, name: &str, input: &Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
    let stop = json!({"stop_reason": turn.reason("end_turn", "tool_use"), "stop_sequence": null});
    let message = |content: Vec<Value>, output: usize| {
        json!({"id": format!("msg_{}", turn.number), "type": "message", "role": "assistant", "model": turn.model,
            "content": content, "stop_reason": null, "stop_sequence": null, "usage": {"input_tokens": input, "output_tokens": output}})
    };
    if !turn.streams(false) {
        let calls = turn.calls().map(|(_, id, call)| tool(&id, &call.name, &call.arguments));
        return whole(&merged(
            message(has_text.then(|| text(turn.text)).into_iter().chain(calls).collect(), output),
            stop,
        ));
    }
    let start = |n: usize, block: Value| json!({"type": "content_block_start", "index": n, "content_block": block});
    let delta = |n: usize, delta: Value| json!({"type": "content_block_delta", "index": n, "delta": delta});
    let end = |n: usize| json!({"type": "content_block_stop", "index": n});
    let mut before = vec![json!({"type": "message_start", "message": message(vec![], 0)})];
    let mut after = Vec::new();
    if has_text {
        before.push(start(0, text("")));
        after.push(end(0));
    }
    for (n, id, call) in turn.calls() {
        let n = n + usize::from(has_text);
        let arguments = json!({"type": "input_json_delta", "partial_json": call.arguments.to_string()});
        after.extend([start(n, tool(&id, &call.name, &json!({}))), delta(n, arguments), end(n)]);
    }
    after.extend([
        json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": output}}),
        json!({"type": "message_stop"}),
    ]);
    server_sent(&[
        before,
        turn.words().map(|word| delta(0, json!({"type": "text_delta", "text": word}))).collect(),
        after,
    ])
}

/// `member` gives the name and value of the member that holds a text.
fn ollama(turn: &Turn<'_>, member: fn(&str) -> (&'static str, Value)) -> Wire {
    let (input, output) = turn.tokens();
    let document = |text: &str| {
        let (name, value) = member(text);
        json!({"model": turn.model, "created_at": "1970-01-01T00:00:00Z", name: value, "done": false})
    };
    let with_calls = |mut document: Value| {
        let calls = turn
            .calls()
            .map(|(_, id, call)| json!({"id": id, "function": {"name": call.name, "arguments": call.arguments}}));
        if !turn.tool_calls.is_empty() {
            document["message"]["tool_calls"] = calls.collect();
        }
        document
    };
    let done = json!({"done": true, "done_reason": "stop", "prompt_eval_count": input, "eval_count": output});
    if !turn.streams(true) {
        return whole(&merged(with_calls(document(turn.text)), done));
    }
    let calls = (!turn.tool_calls.is_empty()).then(|| with_calls(document("")));
    let events =
        [vec![], turn.words().map(document).collect(), calls.into_iter().chain([merged(document(""), done)]).collect()];
    stream("application/x-ndjson", &events, |event| format!("{event}\n").into())
}

fn gemini(turn: &Turn<'_>) -> Wire {
    let (input, output) = turn.tokens();
    let document = |parts: Vec<Value>| json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}], "modelVersion": turn.model});
    let last = |text: &str| {
        let text = (!text.is_empty() || turn.tool_calls.is_empty()).then(|| json!({ "text": text }));
        let calls =
            turn.tool_calls.iter().map(|call| json!({"functionCall": {"name": call.name, "args": call.arguments}}));
        let mut last = document(text.into_iter().chain(calls).collect());
        last["candidates"][0]["finishReason"] = "STOP".into();
        last["usageMetadata"] =
            json!({"promptTokenCount": input, "candidatesTokenCount": output, "totalTokenCount": input + output});
        last
    };
    if !turn.request.path.ends_with(":streamGenerateContent") {
        return whole(&last(turn.text));
    }
    let events = [vec![], turn.words().map(|word| document(vec![json!({ "text": word })])).collect(), vec![last("")]];
    if turn.request.query["alt"] == "sse" { server_sent(&events) } else { whole(&events.concat().into()) }
}

fn converse(turn: &Turn<'_>) -> Wire {
    let (input, output) = turn.tokens();
    let reason = turn.reason("end_turn", "tool_use");
    let counts = json!({"usage": {"inputTokens": input, "outputTokens": output, "totalTokens": input + output}, "metrics": {"latencyMs": 0}});
    let has_text = !turn.text.is_empty() || turn.tool_calls.is_empty();
    if !turn.request.path.ends_with("-stream") {
        let calls = turn
            .calls()
            .map(|(_, id, call)| json!({"toolUse": {"toolUseId": id, "name": call.name, "input": call.arguments}}));
        let content: Value = has_text.then(|| json!({"text": turn.text})).into_iter().chain(calls).collect();
        return whole(&merged(
            json!({"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason}),
            counts,
        ));
    }
    let delta = |n: usize, delta: Value| json!(["contentBlockDelta", {"contentBlockIndex": n, "delta": delta}]);
    let end = |n: usize| json!(["contentBlockStop", {"contentBlockIndex": n}]);
    let mut after = Vec::from_iter(has_text.then(|| end(0)));
    for (n, id, call) in turn.calls() {
        let n = n + usize::from(has_text);
        let start = json!(["contentBlockStart", {"contentBlockIndex": n, "start": {"toolUse": {"toolUseId": id, "name": call.name}}}]);
        after.extend([start, delta(n, json!({"toolUse": {"input": call.arguments.to_string()}})), end(n)]);
    }
    after.extend([json!(["messageStop", {"stopReason": reason}]), json!(["metadata", counts])]);
    let events = [
        vec![json!(["messageStart", {"role": "assistant"}])],
        turn.words().map(|word| delta(0, json!({ "text": word }))).collect(),
        after,
    ];
    stream("application/vnd.amazon.eventstream", &events, |event| {
        aws_frame(event[0].as_str().unwrap_or_default(), &event[1])
    })
}

/// Returns one frame of AWS's binary event stream.
fn aws_frame(name: &str, payload: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    const PRELUDE_AND_CHECKSUM: usize = 16;
    let mut headers = Vec::new();
    for (key, value) in [(":event-type", name), (":content-type", "application/json"), (":message-type", "event")] {
        headers
            .extend([&[key.len() as u8], key.as_bytes(), &[STRING, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = payload.to_string();
    let mut frame = [PRELUDE_AND_CHECKSUM + headers.len() + payload.len(), headers.len()]
        .map(|len| (len as u32).to_be_bytes())
        .concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([&headers, payload.as_bytes()].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
