//! A model call in the terms of OpenTelemetry's GenAI conventions.

use serde_json::{Value, json};
use tapstone_adapters::model::{Call, Message};
use tapstone_analysis::Exchange;
use tapstone_core::event::CallKind;

/// The members of a request in which some vendors gather their settings.
const SETTING_GROUPS: [&str; 4] = ["options", "generationConfig", "generation_config", "inferenceConfig"];
const MAX_TOKENS: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
    "num_predict",
    "n_predict",
];
/// The conventions' name for a provider, by a word in the host or else by the start of the API's name.
const PROVIDERS: &[(&str, &str)] = &[
    (".azure.com", "azure.ai.openai"),
    ("aiplatform.", "gcp.vertex_ai"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral_ai"),
    ("api.deepseek.com", "deepseek"),
    ("api.perplexity.ai", "perplexity"),
    ("api.x.ai", "x_ai"),
    ("gemini", "gcp.gemini"),
    ("vertex", "gcp.vertex_ai"),
    ("bedrock", "aws.bedrock"),
];

fn operation(exchange: &Exchange) -> &'static str {
    match exchange.kind {
        Some(CallKind::Completion) => "text_completion",
        Some(CallKind::Embedding) => "embeddings",
        _ => "chat",
    }
}

pub(super) fn span_name(exchange: &Exchange) -> String {
    format!("{} {}", operation(exchange), exchange.model.as_deref().unwrap_or_default()).trim_end().into()
}

fn provider(exchange: &Exchange) -> Option<&str> {
    let vendor = exchange.api.as_deref()?.split('.').next()?;
    let is_provider = |word: &str| {
        word == vendor || (word.contains('.') && exchange.origin.as_deref().is_some_and(|it| it.contains(word)))
    };
    Some(PROVIDERS.iter().find(|(word, _)| is_provider(word)).map_or(vendor, |(_, name)| name))
}

/// Returns the call's attributes, named without the `gen_ai.` prefix. An attribute whose value is null is not sent.
pub(super) fn attributes(exchange: &Exchange, call: Option<&Call>, with_content: bool) -> Vec<(&'static str, Value)> {
    let first_chunk = exchange.first_token_micros.filter(|_| exchange.streamed).map(|micros| micros as f64 / 1e6);
    let mut all = vec![
        ("operation.name", json!(operation(exchange))),
        ("provider.name", json!(provider(exchange))),
        ("conversation.id", json!(exchange.conversation)),
        ("request.model", json!(exchange.model)),
        ("request.stream", json!(exchange.streamed)),
        ("response.model", json!(exchange.answered_model)),
        ("response.finish_reasons", json!(exchange.finish_reason.as_ref().map(|reason| [reason]))),
        ("response.time_to_first_chunk", json!(first_chunk)),
        ("usage.input_tokens", json!(exchange.input_tokens)),
        ("usage.output_tokens", json!(exchange.output_tokens)),
        ("usage.cache_read.input_tokens", json!(exchange.cached_input_tokens)),
        ("usage.cache_write.input_tokens", json!(exchange.cache_write_tokens)),
        // Backends that follow version 1.41 of the conventions, or an earlier one, expect this name for cache writes.
        ("usage.cache_creation.input_tokens", json!(exchange.cache_write_tokens)),
        ("usage.reasoning.output_tokens", json!(exchange.reasoning_tokens)),
    ];
    let Some(call) = call else { return all };
    all.push(("response.id", json!(call.response_id)));
    all.push(("embeddings.dimension.count", json!(call.embeddings.map(|vectors| vectors.dimensions))));
    all.extend(settings(call));
    if with_content {
        let answer = call.answer.as_ref().map(|answer| {
            let mut answer = message_json(answer);
            answer["finish_reason"] = exchange.finish_reason.as_deref().unwrap_or("error").into();
            answer
        });
        all.push(("input.messages", Value::from_iter(call.messages.iter().map(message_json)).to_string().into()));
        all.push(("output.messages", Value::from_iter(answer).to_string().into()));
    }
    all
}

fn settings(call: &Call) -> [(&'static str, Value); 8] {
    let in_group = |key: &str| SETTING_GROUPS.iter().find_map(|group| call.settings.get(*group)?.get(key));
    let setting = |keys: &[&str]| keys.iter().find_map(|key| call.settings.get(*key).or_else(|| in_group(key)));
    let fraction = |keys: &[&str]| setting(keys).and_then(Value::as_f64);
    let stop_words = setting(&["stop", "stop_sequences", "stopSequences"]).map(|stop| match stop {
        Value::Array(words) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>(),
        one => one.as_str().into_iter().collect(),
    });
    [
        ("request.temperature", json!(fraction(&["temperature"]))),
        ("request.top_p", json!(fraction(&["top_p", "topP"]))),
        ("request.top_k", json!(fraction(&["top_k", "topK"]).map(|count| count as i64))),
        ("request.frequency_penalty", json!(fraction(&["frequency_penalty", "frequencyPenalty"]))),
        ("request.presence_penalty", json!(fraction(&["presence_penalty", "presencePenalty"]))),
        ("request.seed", json!(setting(&["seed"]).and_then(Value::as_i64))),
        // To Ollama, -1 and -2 mean that there is no limit.
        ("request.max_tokens", json!(setting(MAX_TOKENS).and_then(Value::as_u64))),
        ("request.stop_sequences", json!(stop_words.filter(|words| !words.is_empty()))),
    ]
}

fn message_json(message: &Message) -> Value {
    if message.is_tool_result() {
        let result = json!({"type": "tool_call_response", "id": message.answers, "response": message.text});
        return json!({"role": "tool", "parts": [result]});
    }
    let texts =
        [("reasoning", &message.reasoning), ("text", &message.text)].into_iter().filter(|(_, text)| !text.is_empty());
    let mut parts: Vec<Value> = texts.map(|(kind, text)| json!({"type": kind, "content": text})).collect();
    for call in &message.tool_calls {
        parts.push(json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}));
    }
    for result in &message.tool_results {
        parts.push(json!({"type": "tool_call_response", "id": result.answers, "response": result.content}));
    }
    json!({"role": message.role, "parts": parts})
}
