//! One exchange as a span under the GenAI conventions. The numbers are fields of opentelemetry-proto's trace.proto.

use prost::encoding::{WireType, bool as flag, double, encode_key, encode_varint, fixed64, int64};
use serde_json::{Value, json};
use tapstone_adapters::{
    http::Head,
    model::{Call, Message},
};
use tapstone_core::Id;
use tapstone_query::{Detail, Exchange, Reader, Side};

use crate::Error;

const CLIENT: i64 = 3;
const STATUS_ERROR: i64 = 2;
/// The conventions' name, and what the vendors call it.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("temperature", &["temperature"]),
    ("top_p", &["top_p", "topP"]),
    ("top_k", &["top_k", "topK"]),
    ("seed", &["seed"]),
    ("max_tokens", &["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"]),
];

fn bytes(field: u32, value: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(value.as_ref().len() as u64, out);
    out.extend_from_slice(value.as_ref());
}

fn nested(field: u32, out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let mut inner = Vec::new();
    fill(&mut inner);
    bytes(field, inner, out);
}

fn any_value(value: &Value, out: &mut Vec<u8>) {
    match (value, value.as_i64()) {
        (_, Some(whole)) => int64::encode(3, &whole, out),
        (Value::Number(number), _) => double::encode(4, &number.as_f64().unwrap_or_default(), out),
        (Value::Bool(value), _) => flag::encode(2, value, out),
        (Value::Array(items), _) => {
            nested(5, out, |out| items.iter().for_each(|item| nested(1, out, |out| any_value(item, out))))
        }
        _ => bytes(1, value.as_str().unwrap_or_default(), out),
    }
}

fn attributes(field: u32, all: &Value, out: &mut Vec<u8>) {
    for (key, value) in all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        nested(field, out, |out| {
            bytes(1, key, out);
            nested(2, out, |out| any_value(value, out));
        });
    }
}

/// An ExportTraceServiceRequest around what [`encode`] wrote.
pub(super) fn request(service: &str, spans: &[u8]) -> Vec<u8> {
    let mut request = Vec::new();
    nested(1, &mut request, |out| {
        nested(1, out, |out| attributes(1, &json!({"service.name": service}), out));
        nested(2, out, |out| {
            nested(1, out, |out| {
                [(1, "tapstone"), (2, env!("CARGO_PKG_VERSION"))]
                    .into_iter()
                    .for_each(|(field, text)| bytes(field, text, out))
            });
            out.extend_from_slice(spans);
        });
    });
    request
}

/// The trace and the parent span in a W3C `traceparent`.
fn parent(head: &[u8]) -> Option<([u8; 16], [u8; 8])> {
    let parts: Vec<&str> = str::from_utf8(Head(head).values("traceparent").next()?).ok()?.split('-').collect();
    let [version, trace, span, _, ..] = parts[..] else { return None };
    let number = |digits: &str, length| {
        u128::from_str_radix(digits, 16).ok().filter(|number| digits.len() == length && *number > 0 && version != "ff")
    };
    Some((number(trace, 32)?.to_be_bytes(), (number(span, 16)? as u64).to_be_bytes()))
}

pub(super) fn encode(
    reader: &mut Reader,
    ledger: &str,
    exchange: &Exchange,
    detail: &Detail,
    with_content: bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let parent = detail.message(Side::Request).and_then(|request| parent(&reader.content(request.head).ok()?));
    let origin = exchange.origin.as_deref().and_then(|origin| origin.parse::<hyper::Uri>().ok()).unwrap_or_default();
    let error = exchange
        .failure
        .clone()
        .filter(|failure| failure != "error-status")
        .or(exchange.status.filter(|status| *status >= 400).map(|status| status.to_string()));
    let mut all = json!({
        "http.request.method": exchange.method, "http.response.status_code": exchange.status, "error.type": error,
        "server.address": origin.host(), "server.port": origin.port_u16().or(origin.scheme_str().map(|scheme| if scheme == "https" { 443 } else { 80 })),
        "url.full": exchange.url.as_ref().filter(|_| with_content),
        "tapstone.ledger": ledger, "tapstone.exchange": exchange.id, "tapstone.session": exchange.session,
        "tapstone.seq": exchange.seq, "tapstone.record_hash": reader.record_hash(&detail.entry)?,
    });
    let name = match exchange.is_model_call() {
        true => describe_call(exchange, reader.call(detail).ok().flatten().as_ref(), with_content, &mut all),
        false => exchange.method.clone().unwrap_or("HTTP".into()),
    };
    let (start, own_trace) = (exchange.time.0 as u64 * 1000, Id::of(format!("{ledger}{}", exchange.id).as_bytes()).0);
    nested(2, out, |out| {
        bytes(1, parent.as_ref().map_or(&own_trace[..16], |(trace, _)| trace), out);
        bytes(2, exchange.id.0.to_be_bytes(), out);
        parent.iter().for_each(|(_, span)| bytes(4, span, out));
        bytes(5, name, out);
        int64::encode(6, &CLIENT, out);
        fixed64::encode(7, &start, out);
        fixed64::encode(8, &(start + exchange.duration_micros.unwrap_or(0) * 1000), out);
        attributes(9, &all, out);
        error.iter().for_each(|_| nested(15, out, |out| int64::encode(3, &STATUS_ERROR, out)));
    });
    Ok(())
}

/// Returns the span's name.
fn describe_call(exchange: &Exchange, call: Option<&Call>, with_content: bool, all: &mut Value) -> String {
    let operation = match exchange.kind.as_deref() {
        Some("completion") => "text_completion",
        Some("embedding") => "embeddings",
        _ => "chat",
    };
    let vendor = exchange
        .api
        .as_deref()
        .and_then(|api| api.split('.').next())
        .map(|vendor| if vendor == "gemini" { "gcp.gemini" } else { vendor });
    let mut set = |name: &str, value: Value| all[format!("gen_ai.{name}")] = value;
    set("operation.name", operation.into());
    set("provider.name", vendor.into());
    set("request.model", json!(exchange.model));
    set("request.stream", exchange.streamed.into());
    set("usage.input_tokens", exchange.input_tokens.into());
    set("usage.output_tokens", exchange.output_tokens.into());
    set("response.finish_reasons", json!(exchange.finish_reason.as_ref().map(|reason| [reason])));
    set(
        "response.time_to_first_chunk",
        exchange.first_token_micros.filter(|_| exchange.streamed).map(|micros| micros as f64 / 1e6).into(),
    );
    if let Some(call) = call {
        let inner =
            |key: &str| ["options", "generationConfig"].iter().find_map(|group| call.settings.get(*group)?.get(key));
        for (name, keys) in SETTINGS {
            let value = keys.iter().find_map(|key| call.settings.get(*key).or_else(|| inner(key)));
            set(
                &format!("request.{name}"),
                if ["seed", "max_tokens"].contains(&name) {
                    json!(value.and_then(Value::as_i64))
                } else {
                    json!(value.and_then(Value::as_f64))
                },
            );
        }
        if with_content {
            set("input.messages", Value::from_iter(call.messages.iter().map(parts)).to_string().into());
            let answers = call.answer.iter().map(|answer| {
                let mut answer = parts(answer);
                answer["finish_reason"] = exchange.finish_reason.as_deref().unwrap_or("error").into();
                answer
            });
            set("output.messages", Value::from_iter(answers).to_string().into());
        }
    }
    format!("{operation} {}", exchange.model.as_deref().unwrap_or_default()).trim_end().into()
}

fn parts(message: &Message) -> Value {
    let texts =
        [("reasoning", &message.reasoning), ("text", &message.text)].into_iter().filter(|(_, text)| !text.is_empty());
    let calls = message
        .tool_calls
        .iter()
        .map(|call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}));
    json!({"role": message.role, "parts": Value::from_iter(texts.map(|(kind, text)| json!({"type": kind, "content": text})).chain(calls))})
}
