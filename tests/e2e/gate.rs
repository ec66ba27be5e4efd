//! A limit passes only if nothing unread could have broken it.

use crate::{
    questions::record_chats,
    support::{websocket::*, *},
};

const ASKED: &str = r#"{"model":"big","messages":[{"role":"user","content":"hi"}]}"#;
const ANSWER: &str = r#"{"message":{"content":"x"},"done":true,"prompt_eval_count":10,"eval_count":5000}"#;
const LIMITS: [&str; 3] = ["--max-calls 0", "--only-model small", "--max-tokens 100"];

fn played(flags: &str, script: Script) -> Home {
    let home = Home::new();
    home.play(flags, &[script]);
    home
}

#[track_caller]
fn every_limit_fails(home: &Home, filters: &str, why: &str) {
    for limit in LIMITS {
        let said = home.fails(&format!("check --min-calls 0 {limit} {filters}"), 1);
        assert!(said.contains(why), "{limit}: {said}");
    }
}

#[track_caller]
fn every_limit_holds(home: &Home, flags: &str) -> String {
    home.text(&format!("check {} {flags}", LIMITS.join(" ")))
}

#[test]
fn an_answer_that_claims_to_be_a_replay_is_believed_only_on_request() {
    let claimed = message("HTTP/1.1 200 OK\r\nTapstone-Replay: x\r\n", ANSWER);
    let home = played("", Script::of(post("/api/chat", ASKED), claimed));
    every_limit_fails(&home, "", "--allow-replayed");
    every_limit_fails(&home, "--model big", "--allow-replayed");
    home.fails("check --no-failures", 1);
    every_limit_holds(&home, "--allow-replayed --no-failures");
    home.fails("check --allow-replayed --min-calls 1", 1);
}

#[test]
fn a_model_path_counts_however_it_is_spelt() {
    let paths = ["/api/%63hat", "//api//chat/", "/api/x/../chat", "/API/CHAT", "/api/chat;a=b", "/api%2fchat?x=1"];
    let home = Home::new();
    home.play("", &paths.map(|path| Script::of(post(path, ASKED), ok(ANSWER))));
    assert!(home.fails("check --max-calls 5 --path /api/chat", 1).contains("6, more than 5"));
    assert_eq!(home.json("stats")["output_tokens"], 30_000);
}

#[test]
fn a_call_that_has_no_reading_fails_every_limit() {
    let unknown_coding = |start: &str, body| message(&format!("{start}\r\nContent-Encoding: lz4\r\n"), body);
    for script in [
        Script::of(unknown_coding("POST /api/chat HTTP/1.1", "?"), unknown_coding("HTTP/1.1 200 OK", "?")),
        Script::of(post("/v1/images/generations", ASKED), ok("{}")),
        Script::of(post("/v1/threads/t/runs", ASKED), ok("{}")),
        Script::of(post("/gateway/chat/completions", ASKED), ok(r#"{"wrapped":{"choices":[]}}"#)),
    ] {
        every_limit_fails(&played("", script), "", "no reading of it");
    }
    let hidden = played("--digest-only /api", Script::of(post("/api/chat", ASKED), ok(ANSWER)));
    every_limit_fails(&hidden, "--model big", "not kept");
    every_limit_holds(&hidden, "--path /elsewhere");
}

#[test]
fn one_count_of_two_fails_a_limit_on_tokens_unless_nothing_was_answered() {
    for (text, counts, code) in
        [("a", r#""eval_count":5"#, 1), ("a", r#""prompt_eval_count":5"#, 1), ("", r#""prompt_eval_count":5"#, 0)]
    {
        let asked = r#"{"model":"m","messages":[{"role":"user","content":"q"}]}"#;
        let answer = format!(r#"{{"message":{{"content":"{text}"}},"done":true,{counts}}}"#);
        played("", Script::of(post("/api/chat", asked), ok(answer))).fails("check --max-tokens 6", code);
    }
}

#[test]
fn cohere_costs_what_it_bills_and_counts_what_it_read() {
    let usage =
        r#"{"billed_units":{"input_tokens":5,"output_tokens":2},"tokens":{"input_tokens":500,"output_tokens":4}}"#;
    let answer = format!(r#"{{"finish_reason":"COMPLETE","message":{{"content":"a"}},"usage":{usage}}}"#);
    let home = played("", Script::of(post("/v2/chat", r#"{"model":"m"}"#), ok(answer)));
    std::fs::write(home.path("prices.json"), r#"{"m":{"input_cost_per_token":1,"output_cost_per_token":10}}"#).unwrap();
    let row = home.json("log --prices prices.json");
    assert!(row["cost_usd"] == 25.0 && row["input_tokens"] == 500, "{row}");
}

#[test]
fn what_is_plainly_no_call_fails_no_limit() {
    let home = Home::new();
    let live_reload = Script::of(upgrade("/hmr"), ACCEPT).then(text_frame("ping", true), text_frame("pong", false));
    let redirect = message("HTTP/1.1 307 Moved\r\nLocation: /api/chat\r\n", "");
    let scripts = [
        Script::of(post("/rooms/7/messages", r#"{"text":"hi"}"#), ok(r#"{"ok":true}"#)),
        Script::of(post("/api/show", r#"{"model":"big"}"#), ok("{}")),
        Script::of(post("/api/chat/", ASKED), redirect),
        live_reload,
    ];
    home.play("", &scripts);
    every_limit_holds(&home, "--no-failures");
}

#[test]
fn a_websocket_to_a_model_fails_every_limit() {
    for (path, said) in [("/v1/responses", "hello"), ("/v1/realtime", "hello"), ("/socket", ASKED)] {
        let script = Script::of(upgrade(path), ACCEPT).then(text_frame(said, true), text_frame("done", false));
        every_limit_fails(&played("", script), "--model big", "WebSocket");
    }
}

/// Sends `bytes` through a tunnel to `host`, by way of a parent proxy that leads nowhere.
fn tunnelled(host: &str, bytes: &'static [u8]) -> Home {
    let parent = origin(move |mut wire| {
        wire.try_head().unwrap();
        wire.send("HTTP/1.1 200 OK\r\n\r\n").expect(bytes).send(bytes);
    });
    let home = Home::new();
    let mut command = home.command("serve --listen :0");
    command.env("https_proxy", format!("http://{parent}"));
    let serve = home.start(command);
    let mut client = serve.connect();
    client.send(format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n")).try_head().unwrap();
    client.send(bytes).expect(bytes);
    drop(client);
    home.ended(1);
    serve.stop();
    home
}

#[test]
fn an_unread_tunnel_fails_every_limit_if_a_model_may_be_behind_it() {
    let home = tunnelled("llm.example", b"\x16\x03\x01 opaque");
    every_limit_fails(&home, "", "--intercept");
    every_limit_fails(&home, "--path /v1 --status 500 --model big", "--intercept");
    every_limit_holds(&home, "--host other.example");
    let unknown = tunnelled("files.example", b"\x16\x03\x01 opaque");
    every_limit_fails(&unknown, "--no-model-at other.example", "--no-model-at");
    let vouched = every_limit_holds(&unknown, "--no-model-at *.example");
    assert!(vouched.contains("not counted: 1 unread") && vouched.contains("files.example"), "{vouched}");
    every_limit_holds(&tunnelled("pypi.org", b"\x16\x03\x01 opaque"), "");
    every_limit_fails(&tunnelled("models.github.com", b"\x16\x03\x01 opaque"), "", "a tunnel");
}

#[test]
fn a_request_that_names_a_model_is_a_possible_call_unless_its_path_is_harmless() {
    let form = "--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nbig\r\n--b--\r\n";
    for request in [
        post("/v9/next", ASKED),
        post("/v9/next", r#"{"job": {"modelId": "big"}}"#),
        post("/v9/next", form),
        post("/v9/next?model=big", ""),
        post("/v9/models/big:dream", "{}"),
        message("PUT /v9/next HTTP/1.1\r\nContent-Encoding: gzip\r\n", gzip(ASKED)),
    ] {
        let home = played("", Script::of(request, ok("{}")));
        every_limit_fails(&home, "", "it names a model");
        every_limit_holds(&home, "--no-model-at 127.0.0.1");
        home.text("erase --yes last");
        every_limit_fails(&home, "", "not kept");
    }
    for path in ["/v1/messages/count_tokens", "/v1/traces", "/api/event_logging/v2/batch"] {
        every_limit_holds(&played("", Script::of(post(path, ASKED), ok("{}"))), "");
    }
}

#[test]
fn an_unknown_request_that_a_model_server_took_is_a_possible_call() {
    let call = Script::of(post("/api/chat", ASKED), ok(ANSWER));
    for (status, code) in [("200 OK", 1), ("404 Not Found", 0)] {
        let answer = message(&format!("HTTP/1.1 {status}\r\n"), "{}");
        let home = Home::new();
        home.play("", &[Script::of(post("/v1/sessions/7/events", r#"{"text":"go"}"#), answer), call.clone()]);
        home.fails("check --max-calls 1", code);
    }
}

#[test]
fn a_secret_fails_the_gate_wherever_it_was_sent_but_for_a_credentials_field() {
    let key = crate::leaks::key("ghp_", 3, 36);
    for (request, code) in [
        (post("/paste", format!("see {key}")), 1),
        (post("/notes", format!(r#"{{"data":"{key}"}}"#)), 1),
        (post(&format!("/find?q={key}"), ""), 1),
        (post("/v1/messages/count_tokens", format!(r#"{{"messages":[{{"content":"{key}"}}]}}"#)), 1),
        (message(&format!("POST /notes HTTP/1.1\r\nAuthorization: Bearer {key}\r\n"), "hello"), 0),
        (post("/login", format!(r#"{{"token":"{key}","password":{{"value":"hunter2hunter2"}}}}"#)), 0),
    ] {
        let said = played("", Script::of(&request, ok("{}"))).fails("check --no-secrets", code);
        assert!(!said.contains(&key), "{said}");
    }
}

#[test]
fn a_limit_needs_a_recorder_that_was_there_all_the_time() {
    let home = Home::new();
    record_chats(&home, "--session kept", &[]);
    every_limit_holds(&home, "--session kept");
    every_limit_fails(&home, "--session mistyped", "no run was recording");
    home.serve(echo_origin(), "--session killed").kill();
    every_limit_fails(&home, "", "interrupted");
    home.text("compact");
    every_limit_fails(&home, "", "gaps that may hide calls");
    every_limit_holds(&home, "--session kept");
}

#[test]
fn an_erased_path_does_not_hide_a_call_from_a_filter() {
    let home = played("", Script::of(post("/api/chat", ASKED), ok(ANSWER)));
    home.text("erase --yes last");
    every_limit_fails(&home, "--path /api/chat", "is not known");
}

#[test]
fn every_command_refuses_the_same_filters_in_the_same_words() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["hi"])]);
    for filter in ["--since 1h --until 2h", "--since never", "--status 4x4", "--outcome fine", "--model=", "--session="]
    {
        let refusal = home.fails(&format!("log {filter}"), 2);
        for command in ["check --max-calls 0", "search hi", "stats", "export --format jsonl out", "replay", "sessions"]
        {
            assert_eq!(home.fails(&format!("{command} {filter}"), 2), refusal, "{command}");
        }
    }
}
