//! Secrets that went to a model.

use std::{fs, net::SocketAddr, path::Path};

use serde_json::{Value, json};

use crate::{questions::chat, support::*};

/// Made here, so that the source holds no key.
pub fn key(start: &str, seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    format!("{start}{}", String::from_iter((0..length).map(|_| random.alphanumeric())))
}

fn model() -> SocketAddr {
    let answer = json!({"model": "m", "message": {"role": "assistant", "content": "ok"}, "done": true}).to_string();
    origin(move |mut wire| while wire.try_message().and_then(|_| wire.try_send(ok(&answer))).is_ok() {})
}

fn send(home: &Home, flags: &str, requests: impl IntoIterator<Item = Vec<u8>>) {
    let serve = home.serve(model(), &format!("--policy fail-closed {flags}"));
    let mut client = serve.connect();
    for request in requests {
        assert_eq!(client.ask(request).0, 200);
    }
    serve.stop();
}

fn prompt(text: impl Into<String>) -> Vec<u8> {
    chat("m", &[text.into()])
}

/// Each turn reads two files, and the history outgrows what is stored in one piece.
fn agent(turns: u64, content: impl Fn(&str) -> String) -> Vec<Vec<u8>> {
    let mut messages = vec![json!({"role": "user", "content": "Fix the build."})];
    let turn = |turn: u64| {
        let paths = [format!("src/{turn}.rs"), if turn == 3 { ".env".into() } else { format!("docs/{turn}.md") }];
        let call = |path| json!({"function": {"name": "read_file", "arguments": {"path": path}}});
        messages.push(json!({"role": "assistant", "content": "", "tool_calls": paths.each_ref().map(call)}));
        messages.extend(paths.iter().map(|path| json!({"role": "tool", "content": content(path)})));
        post("/api/chat", json!({"model": "m", "messages": messages}).to_string())
    };
    (1..=turns).map(turn).collect()
}

#[test]
fn a_key_read_in_turn_3_of_40_is_one_finding_that_names_the_tool_call_and_can_be_erased() {
    let home = Home::new();
    let key = key("ghp_", 1, 36);
    let content = |path: &str| match path {
        ".env" => format!("DEBUG=1\nGITHUB_TOKEN={key}\n"),
        _ => (0..100).map(|line| format!("line {line} of {path}\n")).collect(),
    };
    send(&home, "", agent(40, content));
    let [found] = &home.objects("search --secrets")[..] else { panic!("{}", home.text("search --secrets")) };
    assert_eq!(found["id"], home.log()[2]["id"]);
    assert_eq!(found["tool_call"], json!({"name": "read_file", "arguments": r#"{"path":".env"}"#}));
    assert_eq!((&found["name"], &found["went_to"][0]["calls"]), (&json!("github-pat"), &json!(38)));

    let said = [
        home.fails("search --secrets", 0),
        home.fails("check --no-secrets", 1),
        home.fails("erase --secrets --dry-run", 0),
        found.to_string(),
    ];
    assert!(said.iter().all(|said| said.contains("github-pat") && !said.contains(&key[8..16])), "{said:?}");
    home.text(&format!("check --no-secrets --not-secret {}", found["fingerprint"].as_str().unwrap()));

    assert!(occurrences(&home.ledger(), &key) > 0);
    home.text("erase --secrets --yes");
    assert_eq!(occurrences(&home.ledger(), &key), 0);
    home.text("verify");
    assert!(home.fails("search --secrets", 0).contains("38 requests could not be searched"));
    assert!(home.fails("check --no-secrets", 1).contains("it was erased"));
}

#[test]
fn the_tool_call_is_named_for_each_vendor_and_its_own_arguments_are_masked() {
    let home = Home::new();
    let keys = [2, 3, 4, 5].map(|seed| key("gsk_", seed, 52));
    let arguments = json!({"command": format!("login {}", keys[3])});
    let function = |id, name| json!({"id": id, "function": {"name": name, "arguments": arguments.to_string()}});
    let openai = json!([
        {"role": "assistant", "tool_calls": [function("a", "first"), function("b", "second")]},
        {"role": "tool", "tool_call_id": "b", "content": json!({"stdout": format!("key:\n{}", keys[0])}).to_string()},
    ]);
    let anthropic = json!([
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "Bash", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": keys[1]}]},
        {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": keys[2]}}]},
    ]);
    let body = |messages: Value| json!({"model": "m", "messages": messages}).to_string();
    let zipped = "POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: gzip\r\n";
    send(&home, "", [post("/v1/chat/completions", body(openai)), message(zipped, gzip(body(anthropic)))]);

    let found = home.objects("search --secrets");
    let tool_of = |key: &str| {
        let leak = found.iter().find(|leak| leak["masked"] == format!("{}***", &key[..8])).unwrap();
        leak["tool_call"]["name"].as_str()
    };
    assert_eq!(keys.each_ref().map(|key| tool_of(key)), [Some("second"), Some("Bash"), None, None]);
    assert!(found.len() == 4 && !home.text("search --secrets").contains(&keys[3][8..]));
}

#[test]
fn a_key_is_found_whole_wherever_a_large_body_is_cut() {
    let home = Home::new();
    let keys: Vec<String> = (0..3000).map(|seed| key("sk-proj-", 100 + seed, 400)).collect();
    let body = json!({"model": "m", "prompt": keys.join("\n")}).to_string();
    let zipped = "POST /api/generate HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: gzip\r\n";
    send(&home, "", [post("/api/generate", &body), message(zipped, gzip(&body))]);
    let found = home.objects("search --secrets");
    assert_eq!(found.len(), keys.len());
    assert!(found.iter().all(|leak| leak["went_to"][0]["calls"] == 2));
}

#[test]
fn the_values_of_a_dotenv_file_are_found_however_it_was_saved_and_its_settings_are_not() {
    let home = Home::new();
    send(&home, "", [chat("llama3.2:latest", &["Log in with tr0ub4dor\"&3".into()]), prompt("harmless")]);
    home.text("check --no-secrets");
    let file = "MODEL=llama3.2:latest\r\nexport DB_PASSWORD='tr0ub4dor\"&3'\r\n";
    let utf16 = [0xff, 0xfe].into_iter().chain(file.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    for bytes in [file.into(), format!("\u{feff}{file}").into_bytes(), utf16] {
        fs::write(home.path(".env"), bytes).unwrap();
        let [found] = &home.objects("search --secrets --secrets-from .env")[..] else { panic!() };
        assert!(found["name"] == "DB_PASSWORD" && found["masked"] == "***" && found["fingerprint"].is_null());
    }
    assert!(home.fails("check --no-secrets --secrets-from .env", 1).contains("DB_PASSWORD"));
    home.text("erase --secrets --secrets-from .env --yes");
    assert!(occurrences(&home.ledger(), "tr0ub4dor") == 0 && home.text("show last").contains("harmless"));

    fs::write(home.path(".env"), "A_KEY=never-sent-1\npasted-alone-2").unwrap();
    assert!(home.fails("search --secrets --secrets-from .env", 0).contains("1 line not looked for, first line 2"));
    fs::write(home.path(".env"), "DEBUG=true").unwrap();
    assert!(home.fails("check --no-secrets --secrets-from .env", 2).contains("has no secret to look for"));
    home.fails("check --no-secrets --secrets-from absent", 2);
}

#[test]
fn the_gate_does_not_pass_what_it_could_not_search() {
    let home = Home::new();
    send(&home, "--session kept", [prompt("hello")]);
    send(&home, "--session large --max-body 200", [prompt(format!("{} {}", "a ".repeat(100), key("ghp_", 6, 36)))]);
    home.text("check --no-secrets --session kept");
    home.fails("check --no-secrets --session large", 1);
    home.fails("check --no-secrets --session none", 1);
}

#[test]
fn run_mentions_a_find_of_its_own_session_only() {
    let home = Home::new();
    let upstream = model();
    let run = |text: &str| {
        fs::write(home.path("body"), json!({"model": "m", "prompt": text}).to_string()).unwrap();
        let mut command = home.command(&format!("run --upstream {upstream} -- sh -c"));
        crate::support::text(&command.arg("curl -s $OLLAMA_HOST/api/generate -d @body").output().unwrap().stderr)
    };
    let key = key("ghp_", 7, 36);
    let said = run(&key);
    assert!(said.contains("1 secret went to a model: github-pat") && !said.contains(&key), "{said}");
    assert!(!run("hello").contains("secret"));
}

#[test]
fn our_own_source_sent_as_prompts_gives_at_most_a_handful_of_findings() {
    let home = Home::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let is_source =
        |path: &Path| !path.ends_with("target") && !path.file_name().unwrap().as_encoded_bytes().starts_with(b".");
    let tops = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| is_source(path));
    let files = tops.flat_map(|top| if top.is_dir() { files_under(&top) } else { vec![top] });
    let texts: Vec<String> = files.filter_map(|file| fs::read_to_string(file).ok()).collect();
    assert!(texts.len() > 400);
    send(&home, "", texts.chunks(10).map(|some| prompt(some.join("\n"))));
    let found = home.objects("search --secrets");
    assert!(found.len() <= 5, "{}", home.text("search --secrets"));
}
