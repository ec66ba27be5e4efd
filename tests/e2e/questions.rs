//! search, stats, diff and check.

use std::fs;

use serde_json::{Value, json};

use crate::{support::*, traffic};

pub fn chat(model: &str, turns: &[String]) -> Vec<u8> {
    let role = |n: usize| if n.is_multiple_of(2) { "user" } else { "assistant" };
    let messages: Vec<Value> =
        turns.iter().enumerate().map(|(n, text)| json!({"role": role(n), "content": text})).collect();
    post("/api/chat", json!({"model": model, "messages": messages}).to_string())
}

/// Streams the last message back reversed, two letters to a token.
pub fn model() -> std::net::SocketAddr {
    origin(|mut wire| {
        while let Ok((_, body)) = wire.try_message() {
            let request: Value = serde_json::from_slice(&body).unwrap();
            let messages = request["messages"].as_array().unwrap();
            let letters: Vec<char> = messages.last().unwrap()["content"].as_str().unwrap().chars().rev().collect();
            let token = |two: &[char]| json!({"message": {"content": String::from_iter(two)}, "done": false});
            let last =
                json!({"done": true, "prompt_eval_count": messages.len(), "eval_count": letters.len().div_ceil(2)});
            let lines: String = letters.chunks(2).map(token).chain([last]).map(|line| format!("{line}\n")).collect();
            wire.send(ok(lines));
        }
    })
}

pub fn record_chats(home: &Home, flags: &str, chats: &[(&str, &[&str])]) {
    let serve = home.serve(model(), flags);
    for (name, turns) in chats {
        assert_eq!(
            serve.connect().ask(chat(name, &turns.iter().map(|turn| turn.to_string()).collect::<Vec<_>>())).0,
            200
        );
    }
    serve.stop();
}

fn found(home: &Home, phrases: &[&str]) -> Vec<usize> {
    let log = home.log();
    let output = home.command("search --json --").args(phrases).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    let position =
        |line: &str| log.iter().position(|entry| *entry == serde_json::from_str::<Value>(line).unwrap()).unwrap();
    text(&output.stdout).lines().map(position).collect()
}

#[test]
fn search_finds_assembled_text_in_any_script_and_takes_no_syntax() {
    let home = Home::new();
    let odd = r#"a "quoted" NEAR(x) AND y* -z 100% _ '; DROP TABLE entry; -- \"#;
    record_chats(
        &home,
        "",
        &[
            ("m", &["Größe\nof the  ΟΔΟΣ"]),
            ("m", &["東京は晴れです"]),
            ("m", &[odd]),
            ("m", &["東京は晴れです", "b", "desserts"]),
        ],
    );
    for (phrases, expected) in [
        (&["STRESSED"][..], &[3][..]),
        (&["größe of the οδοσ"], &[0]),
        (&["晴れ"], &[1, 3]),
        (&["す"], &[1, 3]),
        (&["れ晴は京"], &[1]),
        (&["東京", "dessert"], &[3]),
        (&[odd], &[2]),
        (&["%"], &[2]),
        (&["y*"], &[2]),
        (&["desserts OR größe"], &[]),
        (&["the of"], &[]),
    ] {
        assert_eq!(found(&home, phrases), expected, "{phrases:?}");
    }
    assert!(home.text("search stressed").ends_with("\n    stressed\n"));
    assert!(home.objects("search stressed --model other").is_empty());
}

#[test]
fn search_agrees_with_a_plain_scan_as_the_ledger_grows() {
    let home = Home::new();
    let mut rng = fastrand::Rng::with_seed(5);
    let serve = home.serve(model(), "--policy fail-closed");
    let mut chats = vec![Vec::<String>::new(); 3];
    let mut sent = Vec::new();
    for round in 0..rounds(45, 200) {
        let turns = &mut chats[rng.usize(..3)];
        let length = if round % 9 == 0 { 5000 } else { 30 };
        turns.push((0..length).map(|_| ['q', 'w', 'x', 'é', '語'][rng.usize(..5)]).collect());
        serve.connect().ask(chat("m", turns));
        // A large call is read on another thread, and its row changes when that is done.
        eventually("the call is read", || home.log().iter().all(|row| row["outcome"] != "open").then_some(()));
        sent.push([&turns[..], &[turns.last().unwrap().chars().rev().collect()]].concat());
        let letters: Vec<char> = rng.choice(rng.clone().choice(&sent).unwrap()).unwrap().chars().collect();
        let start = if letters.len() > 2000 { rng.usize(1200..1330) } else { rng.usize(..letters.len()) };
        let phrase: String = letters[start..].iter().take(rng.usize(2..70)).collect();
        let expected = (0..sent.len()).filter(|&n| sent[n].iter().any(|text| text.contains(&phrase)));
        assert_eq!(found(&home, &[&phrase]), expected.collect::<Vec<_>>(), "{phrase}");
    }
}

#[test]
fn losing_or_damaging_the_cache_changes_no_answer() {
    let home = Home::new();
    let expected = traffic::expected();
    traffic::record(&home, &expected.keys().map(String::as_str).collect::<Vec<_>>(), "--seal-at 16KiB", 1 << 16);
    let commands =
        ["log --json", "search paris", "stats --json", "show last~3 --json", "diff last~9 last", "sessions", "check"];
    let answers = || commands.map(|words| home.text(words));
    let before = answers();
    assert!(before.iter().all(|answer| !answer.is_empty()));
    fs::remove_dir_all(home.path("ledger/cache")).unwrap();
    assert_eq!(answers(), before);
    for seed in 0..rounds(6, 200) {
        let index = crate::index::file(&home);
        let mut bytes = fs::read(&index).unwrap();
        let page = fastrand::Rng::with_seed(seed).usize(..bytes.len() / 4096) * usize::from(seed > 0);
        bytes[page * 4096..][..4096].copy_from_slice(&noise(seed, 4096));
        fs::write(&index, bytes).unwrap();
        assert_eq!(answers(), before, "page {page}");
    }
}

#[test]
fn stats_total_by_model_and_session() {
    let home = Home::new();
    record_chats(&home, "--session one", &[("a", &["123456"]), ("a:latest", &["x", "y", "12"]), ("b", &["1234"])]);
    traffic::record(&home, &["anthropic-model-not-found"], "--session two", 1 << 16);
    let rows = |words| {
        let row =
            |row: &Value| json!(["name", "calls", "failures", "input_tokens", "output_tokens"].map(|key| &row[key]));
        json!(home.json(words)["groups"].as_array().unwrap().iter().map(row).collect::<Vec<_>>())
    };
    assert_eq!(rows("stats --session one"), json!([["a", 2, 0, 4, 4], ["b", 1, 0, 1, 2]]));
    assert_eq!(rows("stats --by session"), json!([["one", 3, 0, 5, 6], ["two", 1, 1, 0, 0]]));
    let mut waits: Vec<f64> =
        home.log()[..3].iter().map(|entry| entry["first_token_micros"].as_f64().unwrap()).collect();
    waits.sort_by(f64::total_cmp);
    assert_eq!(home.json("stats --by day")["first_token_micros"], json!({"median": waits[1], "p95": waits[2]}));
}

#[test]
fn diff_shows_the_new_turn_and_not_the_history() {
    let home = Home::new();
    record_chats(
        &home,
        "",
        &[("m", &["old 1", "old 2", "old 3"]), ("m", &["old 1", "old 2", "old 3", "reply", "new \x1b[2J"])],
    );
    let shown = home.text("diff last~1 last");
    assert!(
        shown.contains("+[assistant]\n+  reply\n+\n+[user]\n+  new \\u{1b}[2J\nanswer text:")
            && !shown.contains("old 1"),
        "{shown}"
    );
    assert_eq!(
        home.json("diff last~1 last")["changes"][0],
        json!({"path": "body.messages[3]", "after": {"role": "assistant", "content": "reply"}})
    );
    assert!(home.text("diff last last").ends_with("the requests are the same\nthe answers are the same\n"));
}

#[test]
fn no_failures_fails_on_a_models_error_and_on_each_crash_stream() {
    let failing: Vec<String> = traffic::expected().keys().filter(|name| name.contains("crash")).cloned().collect();
    assert!(failing.len() >= 3);
    for name in failing {
        let home = Home::new();
        traffic::record(&home, &["chat-tool-stream", &name], "", 1 << 16);
        assert!(home.fails("check --no-failures", 1).contains("FAIL  no-failures"), "{name}");
    }
    let home = Home::new();
    let serve = home.serve(
        origin(|mut wire| {
            wire.message();
            wire.send("HTTP/1.1 500 X\r\nContent-Length: 0\r\n\r\n");
        }),
        "",
    );
    serve.connect().ask(chat("m", &["hi".into()]));
    serve.stop();
    assert!(home.fails("check --no-failures", 1).contains("error-status"));
}

#[test]
fn a_gate_passes_only_on_what_it_could_establish() {
    let home = Home::new();
    let expect = |cases: &[(&str, i32, &str)]| {
        for (flags, code, words) in cases {
            let said = home.fails(&format!("check {flags}"), *code);
            assert!(said.contains(words), "{flags}: {said}");
        }
    };
    expect(&[("--enforce", 0, "UNKNOWN"), ("--no-gaps", 1, "UNKNOWN")]);
    record_chats(&home, "", &[]);
    expect(&[
        ("", 0, "Nothing matches"),
        ("--enforce", 2, "Nothing matches"),
        ("--no-failures", 1, "Nothing matches"),
        ("--max-calls 0", 0, "pass"),
    ]);
    record_chats(&home, "--session s", &[("a:latest", &["1234"]), ("b", &["12"])]);
    expect(&[
        (
            "--min-calls 2 --max-calls 2 --only-model a,b --no-failures --no-gaps --max-tokens 5 --session-id s",
            0,
            "Found 2 exchanges",
        ),
        ("--min-calls 3", 1, "fewer than 3"),
        ("--min-calls 2 --model a", 1, "fewer than 2"),
        ("--only-model a", 1, "(b)"),
        ("--max-tokens 4", 1, "5, more than 4"),
        ("--since never", 0, "UNKNOWN"),
    ]);
    record_chats(&home, "--session hidden --digest-only /api", &[("secret", &["12"])]);
    expect(&[("--only-model a,b", 1, "could not be read"), ("--max-tokens 99", 1, "could not be read")]);
    assert!(home.text("check --session s --min-calls 2 --no-gaps").starts_with("PASS: 2 assertions\n"));
    assert!(home.fails("check --session s --min-calls 3 --no-gaps", 1).starts_with("FAIL: 1 of 2 assertions\n"));
    assert!(home.fails("check --session absent --no-gaps", 1).starts_with("FAIL: nothing matches\n"));
    home.serve(model(), "").kill();
    expect(&[("--no-gaps", 1, "interrupted"), ("--no-gaps --session s", 0, "pass")]);
    home.text("compact");
    expect(&[("--no-gaps", 1, "recorder-died")]);
    fs::remove_file(&files_under(&home.path("ledger/packs"))[0]).unwrap();
    expect(&[("--min-calls 0", 1, "Cannot tell"), ("--enforce", 1, "fails verification"), ("", 1, "Cannot tell")]);
}
