//! Spans, against a collector that the test scripts.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use opentelemetry_proto::tonic::collector::trace::v1::*;
use prost::Message;
use serde_json::json;

use crate::support::*;

type Posts = Arc<Mutex<Vec<(Instant, String, ExportTraceServiceRequest)>>>;

/// It gives these answers in turn, and then takes everything.
fn collector(answers: Vec<Vec<u8>>) -> (String, Posts) {
    let posts = Posts::default();
    let seen = posts.clone();
    let address = origin(move |mut wire| {
        let (head, body) = wire.message();
        let mut seen = seen.lock().unwrap();
        seen.push((Instant::now(), head, Message::decode(&body[..]).unwrap()));
        wire.send(answers.get(seen.len() - 1).cloned().unwrap_or(ok("")));
    });
    (format!("http://{address}"), posts)
}

fn serve_with(home: &Home, stand_in: &StandIn, flags: &str, variables: &[(&str, &str)]) -> Running {
    let mut command = home.command(&format!("serve --listen :0 --upstream {} {flags}", stand_in.address));
    command.envs(variables.iter().copied());
    home.start(command)
}

fn call(stand_in: &StandIn, serve: &Running, header: &str) {
    let result = json!({"type": "tool_result", "tool_use_id": "t", "content": "sunny"});
    let request = json!({"model": "m", "top_k": 5, "max_tokens": -1, "stop_sequences": ["END"], "messages": [{"role": "user", "content": [result]}]});
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 4});
    let answer = json!({"type": "message", "id": "msg_1", "model": "m-0601", "content": [], "usage": usage});
    stand_in.call(&mut serve.connect(), &format!("POST /v1/messages\n{header}"), &request, 200, &answer);
}

#[test]
fn the_standard_variables_and_the_conventions_are_followed() {
    let (home, stand_in, (url, posts)) = (Home::new(), StandIn::new(), collector(Vec::new()));
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{url}/v2/trace/otlp")),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=all"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-team=traces"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=shop, region=a%20b"),
    ];
    let serve = serve_with(&home, &stand_in, "--otlp-content", &variables);
    call(&stand_in, &serve, &format!("traceparent: 00-{}-{}-00", "a".repeat(32), "b".repeat(16)));
    call(&stand_in, &serve, "Accept: */*");
    serve.stop();
    let disabled = serve_with(&home, &stand_in, &format!("--otlp {url}"), &[("OTEL_SDK_DISABLED", "TRUE")]);
    call(&stand_in, &disabled, "Accept: */*");
    disabled.stop();

    let [(_, head, request)] = &posts.lock().unwrap()[..] else { panic!() };
    assert!(head.starts_with("POST /v2/trace/otlp ") && head.contains("x-team: traces"), "{head}");
    let resource = format!("{:?}", request.resource_spans[0].resource);
    assert!(resource.contains(r#"StringValue("shop")"#) && resource.contains(r#"StringValue("a b")"#), "{resource}");
    let [span] = &request.resource_spans[0].scope_spans[0].spans[..] else { panic!() };
    let value = |key: &str| {
        let found = span.attributes.iter().find(|pair| pair.key == format!("gen_ai.{key}"));
        found.map_or("absent".into(), |pair| format!("{:?}", pair.value.as_ref().unwrap().value.as_ref().unwrap()))
    };
    for (key, expected) in [
        ("conversation.id", home.log()[1]["conversation"].as_str().unwrap()),
        ("usage.input_tokens", "IntValue(321)"),
        ("usage.cache_read.input_tokens", "IntValue(20)"),
        ("usage.cache_write.input_tokens", "IntValue(300)"),
        ("request.top_k", "IntValue(5)"),
        ("request.max_tokens", "absent"),
        ("request.stop_sequences", "END"),
        ("response.model", "m-0601"),
        ("response.id", "msg_1"),
        ("input.messages", "tool_call_response"),
    ] {
        assert!(value(key).contains(expected), "{key} is {}", value(key));
    }
}

#[test]
fn it_waits_as_long_as_it_is_told_and_no_rejected_span_goes_unmentioned() {
    let partial = ExportTracePartialSuccess { rejected_spans: 1, error_message: "too old".into() };
    let rejection = ok(ExportTraceServiceResponse { partial_success: Some(partial) }.encode_to_vec());
    let busy = |more: &str| message(&format!("HTTP/1.1 503 X\r\n{more}"), "");
    let (url, posts) = collector(vec![busy("Retry-After: 3\r\n"), busy(""), ok(""), rejection]);
    let home = Home::new();
    let stand_in = StandIn::new();
    let mut serve = serve_with(&home, &stand_in, &format!("--otlp {url}"), &[]);
    call(&stand_in, &serve, "Accept: */*");
    eventually("it is taken", || (posts.lock().unwrap().len() == 3).then_some(()));
    call(&stand_in, &serve, "Accept: */*");
    serve.wait_for("\"too old\", and refused 1 of 1 spans");
    assert!(serve.stop().contains("did not reach the collector"));
    let posts = posts.lock().unwrap();
    let pauses = [1, 2].map(|n| (posts[n].0 - posts[n - 1].0).as_secs_f64());
    assert!(posts.len() == 4 && pauses[0] >= 3.0 && pauses[1] >= 1.6, "{pauses:?}");
}
