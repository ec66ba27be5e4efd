//! `tapstone import`, with cassettes and HAR files as their tools write them and as people save them.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{leaks::key, support::*};

fn cassette(prompt: &str) -> String {
    let zipped = BASE64_STANDARD.encode(gzip(r#"{"response":"café","done":true}"#));
    format!(
        r#"interactions:
- request:
    body: '{{"model": "m", "prompt": "{prompt}"}}'
    headers:
      Authorization:
      - Bearer planted-header-0123456789
    method: POST
    uri: http://localhost:11434/api/generate?api_key=planted-query-0123456789
  response:
    body:
      string: !!binary |
        {}
        {}
    headers:
      Content-Encoding:
      - gzip
      Set-Cookie:
      - session=planted-cookie-0123456789; Path=/
    status:
      code: 200
      message: OK
version: 1
"#,
        &zipped[..20],
        &zipped[20..]
    )
}

fn replayed(home: &Home, script: &str) -> String {
    let output = home.command("run --replay rec -- sh -ec").arg(script).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn a_cassette_replays_without_its_credentials_however_it_was_saved() {
    let clean = cassette("hi");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut results = Vec::new();
    for saved in [clean.clone().into_bytes(), format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(), utf16] {
        let home = Home::new();
        fs::create_dir_all(home.path("tests/cassettes/test_app")).unwrap();
        fs::write(home.path("tests/cassettes/test_app/test_hi.yaml"), saved).unwrap();
        assert!(home.fails("import tests/cassettes --to rec", 0).contains("wrote 1 recording"));
        let by_whole_path = format!("import {} --to rec", home.path("tests/cassettes").display());
        assert!(home.fails(&by_whole_path, 0).contains("1 there already"));
        let answer =
            replayed(&home, r#"curl -s "$OLLAMA_HOST/api/generate?api_key=x" -d '{"prompt":"hi","model":"m"}'"#);
        assert!(answer.contains("café") && occurrences(&home.path("rec"), "planted") == 0);
        results.push(fs::read(&files_under(&home.path("rec/tests/test_app/test_hi"))[0]).unwrap());
    }
    assert!(results.iter().all(|file| *file == results[0]));
}

#[test]
fn what_cannot_be_replayed_is_named_with_its_reason_and_the_rest_is_imported() {
    let home = Home::new();
    let entry = |url: &str, status: u16, content| json!({"request": {"method": "GET", "url": url}, "response": {"status": status, "content": content}});
    let entries = [
        entry("http://localhost:8099/logo", 200, json!({"text": "/wA=", "encoding": "base64"})),
        entry("https://example.com/large?token=planted-0123456789", 200, json!({"size": 9})),
        entry("https://example.com/blocked", 0, json!({})),
        entry("wss://example.com/socket", 101, json!({})),
    ];
    fs::write(home.path("page.har"), format!("\u{feff}{:#}", json!({"log": {"entries": entries}}))).unwrap();
    fs::write(home.path("leak.yaml"), cassette(&key("ghp_", 1, 36))).unwrap();
    let answer =
        json!({"status": {"code": 200}, "body": {"string": "plain"}, "headers": {"Content-Encoding": ["gzip"]}});
    let request = json!({"method": "GET", "uri": "http://example.com/a", "body": null});
    fs::write(home.path("a.json"), json!({"interactions": [{"request": request, "response": answer}]}).to_string())
        .unwrap();
    let said = home.fails("import page.har leak.yaml a.json --to rec", 0);
    for reason in
        ["lacks the body of its answer", "got no answer", "only HTTP", "holds a secret", "wrote 2", "4 left out"]
    {
        assert!(said.contains(reason) && !said.contains("planted") && !said.contains(&key("ghp_", 1, 36)), "{said}");
    }
    let script = "curl -s --compressed http://example.com/a; curl -s http://localhost:8099/logo | od -An -tx1";
    assert_eq!(replayed(&home, script), "plain ff 00\n");
}

#[test]
fn a_file_that_is_no_cassette_or_is_past_a_limit_fails_with_its_name() {
    let home = Home::new();
    let aliases = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = format!("a0: &a0 [x]\n{}interactions: *a39\n", String::from_iter(aliases));
    let cases =
        [format!("interactions: {}", "[".repeat(100_000)), bomb, "name: x".into(), "{\"log\": ".into(), String::new()];
    for content in cases {
        fs::write(home.path("bad.yaml"), content).unwrap();
        assert!(home.fails("import bad.yaml --to rec", 1).contains("bad.yaml: ") && !home.path("rec").exists());
    }
}
