//! One exchange as a span.

use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span::SpanKind, status::StatusCode},
};
use serde_json::{Value, json};
use tapstone_adapters::{http::Head, secrets};
use tapstone_analysis::{Detail, Direction, Exchange, Reader};
use tapstone_core::{Id, event::Category};

use super::gen_ai;
use crate::Error;

/// What a W3C `traceparent` says.
struct TraceParent {
    trace: [u8; 16],
    span: [u8; 8],
    is_sampled: bool,
}

fn any_value(value: &Value) -> AnyValue {
    let value = match (value, value.as_i64()) {
        (_, Some(whole)) => any_value::Value::IntValue(whole),
        (Value::Number(number), _) => any_value::Value::DoubleValue(number.as_f64().unwrap_or_default()),
        (Value::Bool(flag), _) => any_value::Value::BoolValue(*flag),
        (Value::Array(items), _) => {
            any_value::Value::ArrayValue(ArrayValue { values: items.iter().map(any_value).collect() })
        }
        _ => any_value::Value::StringValue(secrets::redactor().text(value.as_str().unwrap_or_default()).into()),
    };
    AnyValue { value: Some(value) }
}

/// Returns an attribute for each member of the JSON object `all` that is not null.
fn attributes(all: &Value) -> Vec<KeyValue> {
    let members = all.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let attribute = |(key, value): (&String, _)| {
        let mut attribute = KeyValue::default();
        (attribute.key, attribute.value) = (key.clone(), Some(any_value(value)));
        attribute
    };
    members.map(attribute).collect()
}

pub(super) fn request(service: &str, resource: &[(String, String)], spans: Vec<Span>) -> ExportTraceServiceRequest {
    let described: Value = resource.iter().cloned().chain([("service.name".into(), service.into())]).collect();
    let resource = Resource { attributes: attributes(&described), ..Resource::default() };
    let version = env!("CARGO_PKG_VERSION").into();
    let scope = InstrumentationScope { name: "tapstone".into(), version, ..InstrumentationScope::default() };
    let scope_spans = vec![ScopeSpans { scope: Some(scope), spans, ..ScopeSpans::default() }];
    let of_resource = ResourceSpans { resource: Some(resource), scope_spans, ..ResourceSpans::default() };
    ExportTraceServiceRequest { resource_spans: vec![of_resource] }
}

fn parent(head: &[u8]) -> Option<TraceParent> {
    let parts: Vec<&str> = str::from_utf8(Head(head).values("traceparent").next()?).ok()?.split('-').collect();
    let [version, trace, span, flags, ..] = parts[..] else { return None };
    let number = |digits: &str, length| u128::from_str_radix(digits, 16).ok().filter(|_| digits.len() == length);
    let trace = number(trace, 32)?;
    let span = number(span, 16)? as u64;
    let parent =
        TraceParent { trace: trace.to_be_bytes(), span: span.to_be_bytes(), is_sampled: number(flags, 2)? & 1 == 1 };
    (version != "ff" && trace > 0 && span > 0).then_some(parent)
}

/// Builds the span of an exchange. Returns `None` if the client's trace is not sampled, since the span would then have
/// no parent in the collector.
pub(super) fn of(
    reader: &mut Reader,
    ledger: &str,
    exchange: &Exchange,
    detail: &Detail,
    with_content: bool,
) -> Result<Option<Span>, Error> {
    let parent = detail.message(Direction::Request).and_then(|request| parent(&reader.content(request.head).ok()?));
    if parent.as_ref().is_some_and(|parent| !parent.is_sampled) {
        return Ok(None);
    }
    let origin = exchange.origin.as_deref().and_then(|origin| origin.parse::<hyper::Uri>().ok()).unwrap_or_default();
    let default_port = origin.scheme_str().map(|scheme| if scheme == "https" { 443 } else { 80 });
    let bad_status = exchange.status.filter(|status| *status >= 400).map(|status| status.to_string());
    let error = exchange.failure.as_ref().filter(|failure| **failure != Category::ErrorStatus);
    let error = error.map(Category::to_string).or(bad_status);
    let mut all = json!({
        "http.request.method": exchange.method,
        "http.response.status_code": exchange.status,
        "error.type": error,
        "server.address": origin.host(),
        "server.port": origin.port_u16().or(default_port),
        "url.full": exchange.url.as_ref().filter(|_| with_content),
        "user.id": exchange.user.as_ref().filter(|_| with_content),
        "tapstone.ledger": ledger,
        "tapstone.exchange": exchange.id,
        "tapstone.session": exchange.session,
        "tapstone.seq": exchange.seq,
        "tapstone.record_hash": reader.record_hash(&detail.entry)?,
        "tapstone.warnings": Some(&exchange.warnings).filter(|warnings| !warnings.is_empty()),
    });
    let mut name = exchange.method.clone().unwrap_or("HTTP".into());
    if exchange.is_model_call() {
        let call = reader.call(detail).ok().flatten();
        for (key, value) in gen_ai::attributes(exchange, call.as_ref(), with_content) {
            all[format!("gen_ai.{key}")] = value;
        }
        name = gen_ai::span_name(exchange);
    }
    let own_trace = Id::of(format!("{ledger}{}", exchange.id).as_bytes()).0;
    let nanos = |micros: i64| (micros as u64).saturating_mul(1000);
    Ok(Some(Span {
        trace_id: parent.as_ref().map_or(&own_trace[..16], |parent| &parent.trace).into(),
        span_id: exchange.id.0.to_be_bytes().into(),
        parent_span_id: parent.map(|parent| parent.span.into()).unwrap_or_default(),
        name,
        kind: SpanKind::Client.into(),
        start_time_unix_nano: nanos(exchange.time.0),
        end_time_unix_nano: nanos(exchange.ended().0),
        attributes: attributes(&all),
        status: error.map(|_| Status { code: StatusCode::Error.into(), ..Status::default() }),
        ..Span::default()
    }))
}
