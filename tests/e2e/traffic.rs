//! Real exchanges with Ollama, sent again through the proxy.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use crate::support::*;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traffic")
}

pub fn expected() -> Map<String, Value> {
    serde_json::from_slice(&fs::read(folder().join("expected.json")).unwrap()).unwrap()
}

pub fn fixture(name: &str, side: &str) -> Vec<u8> {
    fs::read(folder().join(format!("{name}.{side}"))).unwrap()
}

/// Sends `bytes` in pieces of at most `largest`, each only once the one before has come out at the other end.
fn relay(from: &mut Wire, to: &mut Wire, bytes: &[u8], largest: usize, rng: &mut fastrand::Rng) {
    let mut rest = bytes;
    while !rest.is_empty() {
        // Heads and trailers are passed on whole.
        let head =
            || memchr::memmem::find(rest, b"\r\n\r\n").filter(|_| rest.starts_with(b"HTTP/1.1 ")).map(|at| at + 4);
        let count = head().unwrap_or_else(|| rng.usize(1..=largest));
        let piece = rest.split_off(..if count + 2 >= rest.len() { rest.len() } else { count }).unwrap();
        from.send(piece);
        to.expect(piece);
    }
}

/// Records the named fixtures in order.
pub fn record(home: &Home, names: &[&str], flags: &str, largest_piece: usize) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    let serve = home.serve(listener.local_addr().unwrap(), flags);
    for name in names {
        let mut client = serve.connect();
        let request = fixture(name, "request");
        client.send(&request);
        let mut server = Wire::new(listener.accept().unwrap().0);
        server.expect(&request);
        relay(&mut server, &mut client, &fixture(name, "response"), largest_piece, &mut rng);
    }
    serve.stop();
}

#[test]
fn every_fixture_comes_back_exactly_and_reads_as_expected_however_it_was_split() {
    let expected = expected();
    let names: Vec<&str> = expected.keys().map(String::as_str).collect();
    assert_eq!(names.len(), 37);
    for largest_piece in [1 << 16, 40] {
        let home = Home::new();
        record(&home, &names, "--headers exact", largest_piece);
        let log = home.log();
        assert_eq!(log.len(), names.len());
        for ((name, expected), listed) in expected.iter().zip(&log) {
            let id = listed["id"].as_str().unwrap();
            for side in ["request", "response"] {
                assert!(home.bytes(&format!("cat {id} {side} --wire")) == fixture(name, side), "{name} {side}");
            }
            let shown = home.json(&format!("show {id}"));
            for key in [
                "method",
                "status",
                "model",
                "text",
                "tool_calls",
                "input_tokens",
                "output_tokens",
                "finish_reason",
                "error",
            ] {
                assert_eq!(shown[key], expected[key], "{name}: {key}");
            }
            assert_eq!(shown["call"]["embeddings"], expected["embeddings"], "{name}");
            let body = format!("sha256:{}", expected["response_body_sha256"].as_str().unwrap());
            assert_eq!(
                (&listed["response_body"], hash(home.bytes(&format!("cat {id} response")))),
                (&body.clone().into(), body)
            );
            let failed = expected["status"].as_u64() >= Some(400) && expected["method"] == "POST"
                || expected["generation_complete"] == false;
            assert_eq!(listed["outcome"], if failed { "failed" } else { "complete" }, "{name}");
        }
        home.text("verify --complete");
    }
}

#[test]
fn a_conversation_is_shown_as_text() {
    let home = Home::new();
    record(&home, &["chat-tool-stream"], "", 1 << 16);
    let shown = home.text("show last");
    for part in [
        "model smol, 172 tokens in, 29 tokens out",
        "[user]\n  What is the weather in Paris?",
        "  get_weather {\"city\":\"Paris\"}",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    let classes: Vec<_> = home.json("show last")["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| event["evidence_class"].clone())
        .collect();
    assert_eq!(classes, ["OBSERVED", "OBSERVED", "DECLARED"]);
}
