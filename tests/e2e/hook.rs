//! The Stop hook, as Claude Code's state moves under it.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::support::*;

fn project(ledger: &str, scope: &str) -> Home {
    let home = Home::new();
    fs::create_dir_all(home.path("sub/deeper")).unwrap();
    fs::write(home.path(".provtrail.json"), json!({"ledger": ledger, "mode": "strict", "scope": scope}).to_string())
        .unwrap();
    home
}

fn entry(year: u32, content: Value) -> Value {
    json!({"type": "user", "timestamp": format!("{year}-01-01T00:00:00Z"), "message": {"content": content}})
}

fn blocks(home: &Home, cwd: &str, transcript: &[Value], variables: &[(&str, &str)]) -> bool {
    fs::write(home.path("transcript"), String::from_iter(transcript.iter().map(|line| format!("{line}\n")))).unwrap();
    let payload = json!({"cwd": home.path(cwd), "session_id": "now", "transcript_path": home.path("transcript")});
    fs::write(home.path("payload"), payload.to_string()).unwrap();
    let mut hook = home.command("hook stop");
    hook.envs(variables.iter().copied()).stdin(fs::File::open(home.path("payload")).unwrap());
    text(&hook.output().unwrap().stdout).contains(r#""decision":"block""#)
}

#[test]
fn a_cd_neither_turns_it_off_nor_loses_the_ledger() {
    let home = project("sources.jsonl", "session");
    let prompt = [entry(2000, json!("hi"))];
    let top = home.path("");
    let named = [("CLAUDE_PROJECT_DIR", top.to_str().unwrap())];
    fs::write(home.path("sub/deeper/.provtrail.json"), "{}").unwrap();
    let everywhere =
        || [("sub", &[][..]), ("/", &named), ("sub/deeper", &named)].map(|(cwd, set)| blocks(&home, cwd, &prompt, set));
    assert_eq!(everywhere(), [true; 3]);
    home.text("add sources.jsonl --url u --session-id now");
    assert_eq!(everywhere(), [false; 3]);
}

#[test]
fn a_compaction_starts_no_turn() {
    let home = project("sources.jsonl", "turn");
    home.text("add sources.jsonl --url u --session-id now");
    let mut transcript = [entry(2000, json!("hi")), entry(2999, json!("So far"))];
    assert!(blocks(&home, "", &transcript, &[]));
    transcript[1]["isCompactSummary"] = true.into();
    assert!(!blocks(&home, "", &transcript, &[]));
}

/// The content of the tool's result, from a server that was started in `folder` in an earlier session.
fn add_over_mcp(home: &Home, folder: &str) -> Value {
    let mut command = home.command("mcp");
    command.current_dir(home.path(folder));
    let mut server =
        command.env("CLAUDE_CODE_SESSION_ID", "earlier").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let greeting =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let call = json!({"name": "provtrail_add", "arguments": {"source_url": "https://example.invalid"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ] {
        writeln!(server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    let answer = BufReader::new(server.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
    server.wait().unwrap();
    serde_json::from_str::<Value>(&answer).unwrap()["result"]["content"].take()
}

#[test]
fn after_clear_a_source_counts_only_if_this_session_added_it() {
    for ledger in ["sources.jsonl", "ledger"] {
        let home = project(ledger, "turn");
        if ledger == "ledger" {
            home.text("add --url u --session-id another");
        }
        let result = add_over_mcp(&home, "");
        let through = |tool: &str| {
            let mut call = entry(2000, json!([{"type": "tool_use", "id": "t", "name": tool}]));
            call["type"] = "assistant".into();
            let result = entry(2000, json!([{"type": "tool_result", "tool_use_id": "t", "content": result}]));
            vec![entry(2000, json!("hi")), call, result]
        };
        let mut added = through("mcp__tapstone__provtrail_add");
        assert!(!blocks(&home, "", &added, &[]), "{result}");
        assert!(blocks(&home, "", &through("Read"), &[]));
        added.push(entry(2001, json!("next turn")));
        assert!(blocks(&home, "", &added, &[]));
    }
}

#[test]
fn an_mcp_server_that_starts_in_a_subfolder_adds_to_the_projects_ledger() {
    let home = Home::new();
    fs::create_dir_all(home.path("project/sub")).unwrap();
    fs::write(home.path("project/.provtrail.json"), r#"{"ledger":"sources.jsonl"}"#).unwrap();
    let answer = add_over_mcp(&home, "project/sub").to_string();
    let sources = fs::read_to_string(home.path("project/sources.jsonl")).expect(&answer);
    assert!(sources.contains("https://example.invalid"));
}
