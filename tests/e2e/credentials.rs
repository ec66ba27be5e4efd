//! Credentials in bodies pass whole, and stay out of the ledger. `planted.rs` tries every place and encoding.

use std::fs;

use serde_json::{Value, json};

use crate::{leaks::key, support::*};

const JSON: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n";

fn bodies(home: &Home, id: &str) -> [String; 2] {
    ["request", "response"].map(|side| home.text(&format!("cat {id} {side}")))
}

#[test]
fn a_failed_login_can_be_debugged_and_leaves_no_hash_of_its_password() {
    let home = Home::new();
    let asked = "grant_type=password&username=ann&password=hunter2";
    let refusal = r#"{"error":"invalid_grant","error_description":"wrong password"}"#;
    let id = home.play("", &[Script::of(post("/oauth/token", asked), ok(refusal))]).remove(0);
    assert_eq!(bodies(&home, &id), [&asked.replace("hunter2", "***"), refusal]);
    assert!(
        home.text("show last").contains("request head, masked")
            && !home.text("show last").contains("response head, masked")
    );
    assert_eq!(["hunter2", &hash(asked)[7..]].map(|trace| occurrences(&home.ledger(), trace)), [0, 0]);
    home.text("verify --complete");
}

#[test]
fn nothing_that_is_stored_tells_the_length_or_a_hash_of_a_masked_value() {
    let stored = |password: &str| {
        let body = json!({"password": password, "user": "ann"}).to_string();
        let described = format!("{JSON}ETag: W/\"{}\"\r\nX-Amz-Content-Sha256: {}\r\n", body.len(), &hash(&body)[7..]);
        let chunks = [&body[..12], &body[12..14 + password.len()], &body[14 + password.len()..]].map(chunk).concat();
        let answers = [
            message(&described, &body),
            message(&format!("{JSON}Content-Encoding: gzip\r\n"), gzip(&body)),
            format!("{JSON}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\nDigest: {}\r\n\r\n", hash(&body)).into(),
        ];
        let home = Home::new();
        let ids = home.play("", &answers.map(|answer| Script::of(post("/login", &body), answer)));
        let wire = |id| ["request", "response"].map(|side| home.text(&format!("cat {id} {side} --wire")));
        Vec::from_iter(ids.iter().map(wire))
    };
    let short = stored("hunter2");
    assert_eq!(short, stored("a much longer one than the other"));
    let body = r#"{"password":"***","user":"ann"}"#;
    assert!(short[1][1].ends_with(&format!("identity\r\nContent-Length: {}\r\n\r\n{body}", body.len())), "{short:?}");
    assert!(short[2][1].ends_with(&format!("\r\n\r\n{}0\r\nDigest: ***\r\n\r\n", chunk(body))), "{short:?}");
}

#[test]
fn a_masked_answer_is_whole_however_it_was_framed_and_replays() {
    let token = key("", 1, 40);
    let jwt = format!("eyJhbGciOiJIUzI1NiJ9.eyJ{}.{}", key("", 2, 30), key("", 3, 43));
    let answer = json!({"access": jwt, "filler": "a ".repeat(40), "pwd": "x", "token": token}).to_string();
    let large = json!({"filler": "a ".repeat(3 << 20), "token": token}).to_string();
    let chunks =
        format!("{JSON}Transfer-Encoding: chunked\r\n\r\n{}{}0\r\n\r\n", chunk(&answer[..28]), chunk(&answer[28..]));
    let zipped = |body: &str| message(&format!("{JSON}Content-Encoding: gzip\r\n"), gzip(body));
    let answers = [message(JSON, &answer), chunks.into(), zipped(&answer), message(JSON, &large), zipped(&large)];
    let login = |n: usize, password: &str| {
        post(&format!("/login/{n}"), json!({"user": "ann", "password": password}).to_string())
    };
    let home = Home::new();
    let ids =
        home.play("", &Vec::from_iter(answers.iter().enumerate().map(|(n, it)| Script::of(login(n, "hunter2"), it))));
    assert_eq!([&token, &jwt, "hunter2"].map(|secret| occurrences(&home.ledger(), secret)), [0; 3]);
    let replay = home.start(home.command("replay --listen :0"));
    for (n, id) in ids.iter().enumerate() {
        let stored: Value = serde_json::from_str(&bodies(&home, id)[1]).unwrap();
        assert!(stored["token"] == "***" && home.text(&format!("cat {id} response --wire")).contains("***"), "{n}");
        let ask = if n == 1 { Wire::ask_in_chunks } else { Wire::ask };
        let (status, replayed) = ask(&mut replay.connect(), login(n, "another"));
        let replayed: Value = serde_json::from_str(&replayed).unwrap();
        assert_eq!((status, &replayed["filler"]), (200, &stored["filler"]));
        assert!(n > 2 || replayed["access"].as_str().unwrap().starts_with("eyJ"), "{replayed}");
    }
}

#[test]
fn ordinary_bodies_and_prompts_are_stored_byte_for_byte() {
    let home = Home::new();
    let random = key("", 4, 32);
    let call = json!({"model": "m", "prompt_cache_key": random, "max_tokens": 9, "messages": [
        {"role": "user", "content": format!("password={random} https://ann:{random}@host/?sig={random}")},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "login", "input": {"password": random}}]},
    ], "tools": [{"name": "login", "input_schema": {"properties": {"password": {"type": "string"}}}}]});
    let listing = json!({"nextPageToken": random, "items": [{"id": random, "key": "PROJ-1", "author": "ann", "public_key": random,
        "token_count": 3, "has_password": true, "url": format!("https://host/items/{random}?page=2&sort_key=name")}]});
    let asked = [
        ("/v1/messages", format!("{call:#}")),
        ("/oauth/token/../../api/chat", call.to_string()),
        ("/items", listing.to_string()),
        ("/items", "q=how+to+reset+a+password&page=2".into()),
        ("/items", "<item><key>PROJ-1</key><note>Reset your password</note></item>".into()),
        ("/notes", format!("My password is {random}.")),
    ];
    let ids = home.play("", &asked.each_ref().map(|(path, body)| Script::of(post(path, body), ok(body))));
    for (id, (_, body)) in ids.iter().zip(&asked) {
        assert_eq!(bodies(&home, id), [&**body; 2]);
    }
}

#[test]
fn a_bare_password_at_a_login_is_masked_and_a_bare_status_is_not() {
    let home = Home::new();
    let ids = home.play("", &[Script::of(post("/login", "hunter2"), ok("invalid_grant"))]);
    assert_eq!(bodies(&home, &ids[0]), ["***", "invalid_grant"]);
}

#[test]
fn a_rule_for_a_host_applies_when_its_name_ends_in_a_dot() {
    let home = Home::new();
    let upstream = echo_origin();
    let serve = home.serve(upstream, "--digest-only localhost");
    let mut wire = serve.connect();
    wire.send(post(&format!("http://localhost.:{}/", upstream.port()), "kestrel"));
    home.ended(1);
    serve.stop();
    assert_eq!(home.log()[0]["omitted"], "retention-rule");
}

#[test]
fn a_rule_keeps_them_and_only_where_it_applies() {
    let home = Home::new();
    fs::write(home.path("tapstone.toml"), "[[retention]]\npath = '/mock'\nkeep = 'content'").unwrap();
    home.text("trust");
    let refresh = |path| Script::of(post(path, "refresh_token=a"), ok("refresh_token=b"));
    let ids = home.play("", &[refresh("/mock/token"), refresh("/token")]);
    assert_eq!(bodies(&home, &ids[0]), ["refresh_token=a", "refresh_token=b"]);
    assert_eq!(bodies(&home, &ids[1]), ["refresh_token=***"; 2]);
}

#[test]
fn a_call_is_not_sent_again_with_a_mask_for_its_credential() {
    let home = Home::new();
    let asked = json!({"model": "m", "messages": [], "mcp_servers": [{"authorization_token": key("", 5, 40)}]});
    home.play("", &[Script::of(post("/v1/messages", asked.to_string()), ok(r#"{"type":"message","content":[]}"#))]);
    let said = home.fails(&format!("resend --calls --upstream {}", echo_origin()), 1);
    assert!(said.contains("authorization_token") && said.contains("--set"), "{said}");
}
