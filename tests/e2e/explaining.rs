//! What explains a costly turn: misses, list prices, the context, and trying a fix. Each vendor's cache is in a lane.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Records three turns with Claude through a gateway. The second has another system prompt, and so misses the cache.
fn record(home: &Home, first_system: &str) -> (StandIn, Vec<Value>) {
    let server = StandIn::new();
    let serve = home.serve(server.address, "--session before --policy fail-closed");
    let tools =
        ["Edit", "mcp__git__log"].map(|name| json!({"name": name, "description": "Does a thing. ".repeat(200)}));
    let mut messages =
        vec![json!({"role": "user", "content": "<system-reminder>Be brief.</system-reminder>\nFix the typo"})];
    for (turn, [read, written]) in [[0, 10_000], [0, 10_100], [10_100, 100]].into_iter().enumerate() {
        let system = if turn == 0 { first_system } else { "It is 10:42 today." };
        let id = format!("toolu_0000000{turn}");
        let edit = json!({"file_path": "a.txt", "old_string": format!("same\nteh {turn}"), "new_string": "same\nthe"});
        let content = json!([{"type": "tool_use", "id": id, "name": "Edit", "input": edit}]);
        let usage = json!({"input_tokens": 0, "output_tokens": 10, "cache_read_input_tokens": read, "cache_creation_input_tokens": written});
        let request = json!({"model": "claude-sonnet-4-5", "system": system, "tools": tools, "messages": messages});
        let answer = json!({"type": "message", "content": content, "stop_reason": "tool_use", "usage": usage});
        server.call(&mut serve.connect(), "POST /v1/messages", &request, 200, &answer);
        messages.push(json!({"role": "assistant", "content": content}));
        let result = json!({"type": "tool_result", "tool_use_id": id, "content": "edited ".repeat(if turn == 0 { 200 } else { 80 })});
        messages.push(json!({"role": "user", "content": [result]}));
    }
    let said = serve.stop();
    assert!(said.contains("3 model calls, 30300 tokens in, 30 out, $0.0792, 1 warning"), "{said}");
    (server, home.log())
}

#[test]
fn a_miss_has_its_cause_texts_and_cost_at_list_prices_and_can_be_muted() {
    let home = Home::new();
    let (_, log) = record(&home, "It is 10:41 today.");
    assert_eq!(
        Vec::from_iter(log.iter().map(|call| call["cache_miss"].as_str())),
        [None, Some("system-changed"), None]
    );
    // Sonnet 4.5 lists $3.75 for a million tokens written, $0.30 read and $15 of output.
    assert_eq!((&log[0]["cost_usd"], &log[1]["cache_lost_tokens"]), (&json!(0.03765), &json!(10_000)));
    assert!((log[1]["cache_lost_usd"].as_f64().unwrap() - 0.0345).abs() < 1e-9);
    let difference = &home.json("show last~1")["warning_details"][0]["difference"];
    assert_eq!(
        (&difference["before"], &difference["after"]),
        (&json!("It is 10:41 today."), &json!("It is 10:42 today."))
    );
    let shown = home.text("show --conversation");
    assert!(shown.starts_with("asked     Fix the typo") && shown.contains("costliest turn 2"), "{shown}");
    assert!(!shown.contains("Be brief") && shown.contains("-teh 0\n") && shown.contains("+the\n"), "{shown}");
    assert!(home.text("show --conversation --verbose").contains("Be brief"));
    let stats = home.json("stats --by host,model");
    assert_eq!(
        (&stats["cache_misses"]["system-changed"]["calls"], &stats["groups"][0]["keys"][1]),
        (&json!(1), &json!("claude-sonnet-4-5"))
    );
    assert!(home.text("stats --by hour").contains("list prices of 20"));

    assert!(home.objects("log --warning any --mute cache-miss").is_empty());
    assert!(home.fails("log --mute cache", 2).contains("cache-miss"));
}

#[test]
fn the_quote_in_a_warning_hides_secrets_and_goes_with_an_erasure() {
    let home = Home::new();
    let key = format!("ghp_{}", const_hex::encode(noise(1, 18)));
    let (_, log) = record(&home, &format!("It is KESTREL {key}"));
    let shown = home.text("show last~1");
    assert!(shown.contains("KESTREL") && !shown.contains(&key[8..20]));
    home.text(&format!("erase {} --yes", log[0]["id"].as_str().unwrap()));
    assert!(!home.text("show last~1 --json").contains("KESTREL"));
}

#[test]
fn the_parts_add_up_to_the_count_and_their_costs_to_the_inputs() {
    let home = Home::new();
    record(&home, "It is 10:41 today.");
    let context = home.json("show --context");
    let sum = |list: &str, key: &str| {
        context[list].as_array().unwrap().iter().map(|it| it[key].as_f64().unwrap()).sum::<f64>()
    };
    assert_eq!(sum("context", "tokens"), 10_200.0);
    assert!((sum("totals", "cost_usd") - (20_200.0 * 3.75 + 10_100.0 * 0.3) / 1e6).abs() < 1e-9);
    assert_eq!((&context["unused_tools"], &context["turns"][2]["growth"]), (&json!(["mcp__git__log"]), &json!(100)));
    assert!(home.text("show --context --conversation").contains("MCP server git (1)"));
    let asked = json!({"name": "provenance_context", "arguments": {"id": "last"}});
    assert!(ask_mcp(&home, "mcp", &[("tools/call", asked)])[0].to_string().contains("system-changed"));
}

#[test]
fn one_call_or_a_session_is_sent_again_with_another_system_prompt() {
    let home = Home::new();
    let (server, log) = record(&home, "It is 10:42 today!");
    fs::write(home.path("prompt"), "\u{feff}Be \"kind\".\r\nAlways.\r\n").unwrap();
    home.text(&format!(
        "resend {} --system prompt --upstream {} --as one",
        log[1]["id"].as_str().unwrap(),
        server.address
    ));
    assert_eq!(home.objects("log --session one").len(), 1);
    assert_eq!(home.json("show")["call"]["messages"][0]["text"], "Be \"kind\".\nAlways.");

    home.text(&format!("resend --session before --set temperature=0 --upstream {} --as all", server.address));
    assert_eq!(home.text("diff --session before --session all").matches("settings.temperature").count(), 1);
}

#[test]
fn a_local_model_has_no_clouds_price_and_only_a_proven_one_passes_a_limit_on_cost() {
    let home = Home::new();
    let server = StandIn::new();
    let serve = home.serve(server.address, "--policy fail-closed");
    let request = |model| json!({"model": model, "messages": [{"role": "user", "content": "Hi"}]});
    let message = json!({"role": "assistant", "content": "Hello"});
    let native = json!({"message": message, "done": true, "prompt_eval_count": 9, "eval_count": 1});
    server.call(&mut serve.connect(), "POST /api/chat", &request("gpt-4o"), 200, &native);
    assert_eq!((&home.log()[0]["local"], &home.log()[0]["cost_usd"]), (&json!(true), &Value::Null));
    home.text("check --max-cost 0");
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1});
    let chat = json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage});
    server.call(&mut serve.connect(), "POST /v1/chat/completions", &request("gpt-oss-120b"), 200, &chat);
    assert!(home.text("stats").contains("local") && !home.text("stats").contains("unpriced"));
    assert!(home.fails("check --max-cost 5", 1).contains("seems local"));
}
