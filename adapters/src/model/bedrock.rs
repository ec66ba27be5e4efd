//! The parsers for Amazon Bedrock. `converse` has one form for all models, and `invoke` carries each vendor's own.

use serde_json::Value;

use super::{
    Call, Embeddings, Image, Kind, anthropic,
    api::{Api, Bodies},
    cohere,
    json::{JsonExt, plain},
    message::Message,
    openai,
    paths::PathMatch,
    usage::{Usage, first, number, sum},
};
use crate::http::Head;

const CONVERSE: Api = Api {
    name: "bedrock.converse",
    parser: "tapstone:reader/bedrock/v2",
    kind: Kind::Chat,
    path: "/converse",
    path_match: PathMatch::Bedrock,
    bodies: Bodies::Json,
    any_case: false,
    // `INVOKE` shares this list, so the list has the keys of every form that `invoke` can carry.
    fact_keys: &[
        "model",
        "error",
        "message",
        "usage",
        "output",
        "stopReason",
        "messageStart",
        "messageStop",
        "metadata",
        "type",
        "delta",
        "stop_reason",
        "choices",
        "index",
        "finish_reason",
        "generation",
        "generations",
        "completion",
        "event_type",
        "response",
        "meta",
        "prompt_token_count",
        "generation_token_count",
        "results",
        "outputs",
        "outputText",
        "completionReason",
        "inputTextTokenCount",
        "tokenCount",
        "embeddings",
        "serviceTier",
        "service_tier",
        "performanceConfig",
        "latency",
        "trace",
        "promptRouter",
        "invokedModelId",
        "amazon-bedrock-invocationMetrics",
    ],
    history: Some("messages"),
    read_request: converse_request,
    read_answer: converse_answer,
};
const INVOKE: Api = Api {
    name: "bedrock.invoke",
    path: "/invoke",
    // The history cannot be parsed alone, because the rest of the request tells which form the messages have.
    history: None,
    read_request: invoke_request,
    read_answer: invoke_answer,
    ..CONVERSE
};

pub(super) const APIS: &[Api] = &[
    CONVERSE,
    Api { path: "/converse-stream", ..CONVERSE },
    INVOKE,
    Api { path: "/invoke-with-response-stream", ..INVOKE },
];

/// Returns the model that `path` names. The name may be an ARN, with slashes of its own.
fn model_in(path: &str) -> Option<String> {
    Some(path.split_once("/model/")?.1.rsplit_once('/')?.0.into())
}

fn add_block(message: &mut Message, block: &Value) {
    let tool = &block["toolUse"];
    let image = &block["image"];
    let result = &block["toolResult"];
    if let Some(text) = block["text"].as_str() {
        message.add_part(text);
    } else if let Some(json) = block.get("json") {
        message.add_part(&plain(json));
    } else if tool.is_object() {
        message.add_tool_call(tool.text("toolUseId"), tool.str("name"), tool["input"].clone());
    } else if !result.is_null() {
        message.add_tool_result(
            result.text("toolUseId"),
            result["status"] == "error",
            result.get("content").unwrap_or(result),
        );
    } else if let Some(reasoning) = block.get("reasoningContent") {
        message.reasoning.extend([reasoning["reasoningText"].str("text"), reasoning.str("text")]);
    } else if let Some(base64) = image["source"]["bytes"].as_str() {
        message.images.push(Image::inline(image.text("format").map(|format| format!("image/{format}")), base64));
    } else if let Some(cited) = block.get("citationsContent") {
        cited.list("content").iter().for_each(|part| message.add_part(part.str("text")));
        message.add_member("citations", &cited["citations"]);
    } else if block.get("cachePoint").is_none() {
        message.add_other(block.first_key(), block);
    }
}

fn with_blocks<'a>(mut message: Message, blocks: impl IntoIterator<Item = &'a Value>) -> Message {
    blocks.into_iter().for_each(|block| add_block(&mut message, block));
    message
}

fn converse_request(call: &mut Call, path: &str, mut request: Value) {
    let system = request.take_member("system");
    if !system.items().is_empty() {
        call.add_messages([with_blocks(Message::new("system", ""), system.items())]);
    }
    call.system_outside_history = call.messages.len();
    for sent in request.take_member("messages").items() {
        let (results, rest): (Vec<&Value>, Vec<&Value>) =
            sent.list("content").iter().partition(|block| sent["role"] == "user" && block["toolResult"].is_object());
        call.add_messages(results.iter().map(|block| &block["toolResult"]).map(|result| {
            with_blocks(
                Message::result_of(result.text("toolUseId"), result["status"].as_str().map(|status| status == "error")),
                result.list("content"),
            )
        }));
        if rest.iter().any(|block| block.get("cachePoint").is_none()) {
            call.add_messages([with_blocks(Message::new(sent.str("role"), ""), rest)]);
        }
    }
    let tools = request.get_mut("toolConfig").map(|config| config.take_member("tools")).unwrap_or_default();
    call.take_rest(request);
    call.tools = tools.items().iter().map(|tool| tool.get("toolSpec").unwrap_or(tool).clone()).collect();
    call.model = model_in(path);
}

/// Takes the token counts and adds the cache, which Bedrock's input count leaves out. The last event of `invoke` has
/// the same counts under longer names.
fn count(call: &mut Call, usage: &Value) {
    let either = |short: &str, long: &str| first(&[&usage[short], &usage[long]]);
    let for_an_hour = usage.list("cacheDetails").iter().filter(|detail| detail["ttl"] == "1h");
    let counted = Usage {
        input: either("inputTokens", "inputTokenCount"),
        output: either("outputTokens", "outputTokenCount"),
        cached: either("cacheReadInputTokens", "cacheReadInputTokenCount"),
        written: either("cacheWriteInputTokens", "cacheWriteInputTokenCount"),
        written_for_long: sum(for_an_hour.map(|detail| number(&detail["inputTokens"]))),
        reasoning: None,
    };
    call.count(counted.with_cache_added());
}

fn add_stats(call: &mut Call, ending: &Value) {
    count(call, &ending["usage"]);
    call.billing.set_tier([&ending["serviceTier"]["type"], &ending["performanceConfig"]["latency"]]);
    call.set_answered_model(&ending["trace"]["promptRouter"]["invokedModelId"]);
}

fn converse_answer(call: &mut Call, event: &Value) -> bool {
    if event["output"]["message"].is_object() {
        call.state.answer =
            Some(with_blocks(Message::new("assistant", ""), event["output"]["message"].list("content")));
        add_stats(call, event);
        call.set_finish_reason(&event["stopReason"]);
        call.finished = true;
    } else if let Some(piece) = event.get("contentBlockStart").or(event.get("contentBlockDelta")) {
        let part = piece.get("start").unwrap_or(&piece["delta"]);
        let index = piece["contentBlockIndex"].as_u64().unwrap_or(0);
        match part.get("toolUse") {
            Some(tool) => call.add_to_tool_call(index, tool.text("toolUseId"), tool.str("name"), tool.str("input")),
            None if part.first_key().is_empty() => {}
            None => add_block(call.answer(), part),
        }
    } else if let Some(stop) = event.get("messageStop") {
        call.set_finish_reason(&stop["stopReason"]);
        call.finished = true;
    } else if let Some(metadata) = event.get("metadata") {
        add_stats(call, metadata);
    } else {
        return event.get("messageStart").is_some() || event.get("contentBlockStop").is_some();
    }
    true
}

fn invoke_request(call: &mut Call, path: &str, mut request: Value) {
    let model = model_in(path);
    let first_block = &request["messages"][0]["content"][0];
    if request["anthropic_version"].is_string() {
        anthropic::request(call, path, request);
    } else if first_block.is_object() && first_block["type"].is_null() {
        converse_request(call, path, request);
    } else if request["message"].is_string() {
        cohere::v1_request(call, path, request);
    } else {
        for key in ["prompt", "inputText", "texts"] {
            call.add_messages(request.take_member(key).items().iter().map(|text| Message::new("user", plain(text))));
        }
        openai::chat_request(call, path, request);
    }
    if model.as_deref().is_some_and(|model| model.contains("embed")) {
        call.kind = Kind::Embedding;
    }
    call.model = model;
}

/// Reads the plain-text answers of Llama, Titan, Mistral, and the older models of Cohere and Anthropic.
fn text_answer(call: &mut Call, piece: &Value) -> bool {
    let listed = ["results", "outputs", "generations"].iter().find_map(|key| piece.list(key).first());
    let is_itself_one = ["generation", "outputText", "completion"].iter().any(|key| piece.get(key).is_some());
    let Some(output) = listed.or(is_itself_one.then_some(piece)) else { return false };
    call.answer().text.extend(["generation", "outputText", "completion", "text"].map(|key| output.str(key)));
    let input = first(&[&piece["prompt_token_count"], &piece["inputTextTokenCount"]]);
    let generated = first(&[&piece["generation_token_count"], &output["tokenCount"]]);
    call.count(Usage { input, output: generated, ..Usage::default() });
    for key in ["stop_reason", "finish_reason", "completionReason"] {
        call.set_finish_reason(&output[key]);
    }
    call.finished = call.finish_reason.is_some();
    true
}

fn vectors(call: &mut Call, answer: &Value) -> bool {
    let vectors = answer.get("embedding").map_or(cohere::vectors_in(&answer["embeddings"]), std::slice::from_ref);
    let dimensions = |vector: &Value| vector.get("embedding").unwrap_or(vector).items().len();
    call.embeddings = vectors.first().map(|first| Embeddings { count: vectors.len(), dimensions: dimensions(first) });
    call.count(Usage::of(&answer["inputTextTokenCount"], &Value::Null));
    call.finished = true;
    answer.is_object()
}

fn invoke_answer(call: &mut Call, piece: &Value) -> bool {
    let forms = [anthropic::message_or_event, converse_answer, openai::choices, text_answer, cohere::v1_answer];
    // The ARN of a profile says nothing of the model behind it, so an embedding is also told by its answer.
    let only_counts_input =
        piece["inputTextTokenCount"].is_number() && piece.get("results").or(piece.get("outputText")).is_none();
    if only_counts_input || piece.get("embeddings").is_some() {
        call.kind = Kind::Embedding;
    }
    let is_recognised = match call.kind {
        Kind::Embedding => vectors(call, piece),
        _ => forms.iter().any(|read| read(call, piece)),
    };
    let Some(metrics) = piece.get("amazon-bedrock-invocationMetrics") else { return is_recognised };
    // Counts in Anthropic's own form are more detailed, so they win if the stream had any.
    if call.state.usage.input.is_none() {
        count(call, metrics);
    }
    call.finished = true;
    true
}

impl Call {
    /// Returns whether the response's head may have facts that the body lacks, as Bedrock's does for some models.
    pub fn may_have_facts_in_head(&self) -> bool {
        self.api == INVOKE.name
    }

    pub fn read_head(&mut self, response: Head<'_>) {
        let tiers = ["x-amzn-bedrock-service-tier", "x-amzn-bedrock-performanceconfig-latency"];
        let tiers = tiers.map(|name| Value::from(response.value(name)));
        if self.billing.tier.is_none() {
            self.billing.set_tier(&tiers);
        }
        if self.input_tokens.is_some() {
            return;
        }
        let count = |name| str::from_utf8(response.values(name).next()?).ok()?.parse().ok();
        let input = count("x-amzn-bedrock-input-token-count");
        let output = count("x-amzn-bedrock-output-token-count");
        self.count(Usage { input, output, ..Usage::default() });
    }
}
