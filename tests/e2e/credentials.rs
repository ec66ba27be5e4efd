//! The bodies of token endpoints pass whole, and stay out of the ledger.

use std::fs;

use crate::support::*;

const ASKED: &str = "OLD-SECRET";
const GIVEN: &str = "NEW-SECRET";

fn assert_hidden(home: &Home, ids: &[String]) {
    for id in ids {
        assert_eq!(home.json(&format!("show {id}"))["omitted"], "credentials", "{}", home.text(&format!("show {id}")));
    }
    assert_eq!([ASKED, GIVEN].map(|secret| occurrences(&home.ledger(), secret)), [0, 0]);
    home.text("verify --complete");
}

#[test]
fn a_token_endpoint_is_known_by_its_path_whatever_the_bodies_hold() {
    let home = Home::new();
    let paths = [
        "/v1/oauth/token",
        "/tenant/oauth2/v2.0/token?x=1",
        "//oauth/%74oken/",
        "/login/oauth/access_token",
        "/v1/projects/-/serviceAccounts/a:generateAccessToken",
        "/v1/realtime/client_secrets",
        "/api/oauth/claude_cli/create_api_key",
        "/v1/vaults/a/credentials/b",
    ];
    let ids = home.play("", &paths.map(|path| Script::of(post(path, ASKED), ok(GIVEN))));
    assert_hidden(&home, &ids);
    let shown = home.text("show last");
    assert!(shown.contains(&hash(GIVEN)) && shown.contains("keep = \"content\""), "{shown}");
}

#[test]
fn under_any_other_path_it_is_known_by_its_bodies() {
    let home = Home::new();
    let answer = format!(r#"{{"scope": {{"a": [1]}}, "accessToken": "{GIVEN}"}}"#);
    let in_chunks = format!("{}{}0\r\n\r\n", chunk(&answer[..28]), chunk(&answer[28..]));
    let long = format!(r#"{{"scope": "{}", "id_token": "{GIVEN}"}}"#, "a".repeat(60_000));
    let scripts = [
        Script::of(post("/a", format!("code={ASKED}&grant_type=authorization_code")), ok(GIVEN)),
        Script::of(post("/b", format!(r#" {{"refresh\u005ftoken": "{ASKED}"}}"#)), ok(GIVEN)),
        Script::of(post("/c", ""), ok(format!("access_token={GIVEN}&scope=repo"))),
        Script::of(post("/d", ""), message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n", gzip(&answer))),
        Script::of(post("/e", ""), format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{in_chunks}")),
        Script::of(post("/f", ""), ok(&answer[..answer.len() - 2])),
        Script::of(post("/g", ""), ok(long)),
    ];
    let ids = home.play("", &scripts);
    assert_hidden(&home, &ids);
    assert_eq!(occurrences(&home.ledger(), gzip(&answer)), 0);
}

#[test]
fn talk_of_tokens_is_kept_and_no_model_call_can_hide_as_a_token_request() {
    let home = Home::new();
    let call = r#"{"model": "m", "grant_type": "x", "access_token": "x"}"#;
    let asked = [
        ("/api/chat", call),
        ("/oauth/token/../../api/chat", call),
        ("/vaults/a/credentials/v1/chat/completions", call),
        ("/model/m/converse", call),
        ("/v1/messages/count_tokens", r#"{"max_tokens": 1}"#),
        ("/tokenize", "send grant_type=refresh_token"),
        ("/docs", r#"{"example": {"access_token": "x"}, "refresh_token": null}"#),
    ];
    let ids = home.play("", &asked.map(|(path, body)| Script::of(post(path, body), ok(body))));
    for (id, (_, body)) in ids.iter().zip(asked) {
        assert_eq!(["request", "response"].map(|side| home.text(&format!("cat {id} {side}"))), [body; 2]);
    }
}

#[test]
fn a_rule_keeps_them_and_only_where_it_applies() {
    let home = Home::new();
    fs::write(home.path("tapstone.toml"), "[[retention]]\npath = '/mock'\nkeep = 'content'").unwrap();
    let refresh = |path, token: &str| {
        let body = format!("refresh_token={token}");
        Script::of(post(path, &body), ok(&body))
    };
    let ids = home.play("", &[refresh("/mock/token", "a"), refresh("/mock/other", "b"), refresh("/token", ASKED)]);
    assert_eq!(home.text(&format!("cat {} response", ids[0])), "refresh_token=a");
    assert_eq!(home.text(&format!("cat {} request", ids[1])), "refresh_token=b");
    assert_hidden(&home, &ids[2..]);
}
