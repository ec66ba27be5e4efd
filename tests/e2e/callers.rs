//! Who sent a request: filtering, totalling, exporting and erasing by that.

use serde_json::{Value, json};

use crate::support::*;

fn recorded(flags: &str) -> Home {
    let home = Home::new();
    let stand_in = StandIn::new();
    let serve = home.serve(stand_in.address, flags);
    let packed = json!({"device_id": "device-4", "account_uuid": "", "session_id": "s"}).to_string();
    for (n, (headers, more)) in [
        ("User-Agent: OpenAI/Python 1.9", json!({"user": "user-1"})),
        ("User-Agent: codex_cli_rs/0.5 (Linux)", json!({"metadata": {"user_id": "user-2"}})),
        ("User-Agent: Python/3.12 aiohttp/3.9\nX-OpenWebUI-User-Name: us%C3%A9r-3", json!({"user": "shared"})),
        ("User-Agent: claude-cli/2.1", json!({"metadata": {"user_id": packed}})),
        ("User-Agent: OpenAI/Python 1.8\nX-Team-Member: user-5", json!({})),
    ]
    .into_iter()
    .enumerate()
    {
        let mut request = json!({"model": "m", "messages": [{"role": "user", "content": format!("question-{n}")}]});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let answer = json!({"choices": [{"message": {"content": format!("answer-{n}")}}], "usage": {"prompt_tokens": n, "completion_tokens": 1}});
        stand_in.call(&mut serve.connect(), &format!("POST /v1/chat/completions\n{headers}"), &request, 200, &answer);
    }
    serve.stop();
    home
}

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

#[test]
fn each_way_of_naming_a_user_is_read_and_none_reaches_a_line() {
    let home = recorded("--user-header x-team-member");
    let log = home.log();
    assert_eq!(column(&log, "user"), json!(["user-1", "user-2", "usér-3", "device-4", "user-5"]));
    assert_eq!(json!([log[1]["app"], log[1]["client"]]), json!(["codex_cli_rs/0.5 (Linux)", "127.0.0.1"]));
    assert_eq!(recorded("").log()[4]["user"], Value::Null);
    for personal in ["user-1", "user-5", "codex", "\"127.0.0.1", &hash("127.0.0.1")] {
        assert_eq!(occurrences(&home.path("ledger/events"), personal), 0, "{personal}");
    }

    for (filter, count) in [
        ("--user USER-1", 1),
        ("--user user-*", 3),
        ("--app codex", 1),
        ("--app OpenAI/Python", 2),
        ("--client 127.*", 5),
        ("--client ::1", 0),
    ] {
        assert_eq!(home.objects(&format!("log {filter}")).len(), count, "{filter}");
    }
    let by_app = home.json("stats --by app");
    assert_eq!(json!([by_app["groups"][0]["name"], by_app["groups"][0]["input_tokens"]]), json!(["OpenAI/Python", 4]));
    assert_eq!(home.json("stats --by user")["groups"].as_array().unwrap().len(), 5);
    home.text("export --format jsonl --user user-2 rows.jsonl");
    let rows = std::fs::read_to_string(home.path("rows.jsonl")).unwrap();
    assert!(rows.lines().count() == 1 && rows.contains("user-2") && !rows.contains("question-"), "{rows}");
}

#[test]
fn erasing_a_user_leaves_no_trace_of_them_and_all_of_the_others() {
    let home = recorded("--user-header x-team-member");
    home.log();
    assert!(home.fails("erase --yes --user nobody", 1).contains("no exchange matches"));
    home.text("erase --yes --user user-5 --user user-1");
    assert_eq!(column(&home.log(), "user"), json!([null, "user-2", "usér-3", "device-4", null]));
    home.text("conversations");
    for gone in ["user-5", "user-1", "question-0", "answer-4"] {
        assert_eq!(occurrences(&home.ledger(), gone), 0, "{gone}");
    }
    assert_eq!(home.log()[1]["client"], "127.0.0.1");
    // What was erased may have been anybody's.
    home.fails("check --user user-1 --max-calls 0", 1);
    home.text("erase --yes --client 127.0.0.1");
    assert_eq!(occurrences(&home.path("ledger/packs"), "127.0.0.1 "), 0);
    assert_eq!(column(&home.log(), "input_tokens"), json!([0, 1, 2, 3, 4]));
}

#[test]
fn a_named_header_is_spared_the_mask() {
    let home = Home::new();
    let request =
        message("POST / HTTP/1.1\r\nHost: localhost\r\nX-Shard-Key: north\r\nX-Other: Bearer hunter2\r\n", "");
    home.play("--keep-header x-shard-key", &[Script::of(request, ok(""))]);
    let wire = home.text("cat last request --wire");
    assert!(wire.contains("X-Shard-Key: north") && wire.contains("X-Other: Bearer ***"), "{wire}");
}
