//! `resend`, and `diff` between two sessions.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::{questions::chat, support::*};

type Heard = Arc<Mutex<Vec<String>>>;

/// The model `new` answers every fifth question otherwise, and calls a tool for the seventh.
fn model() -> (SocketAddr, Heard) {
    let heard = Heard::default();
    let to_heard = heard.clone();
    let address = origin(move |mut wire| {
        let (head, body) = wire.message();
        to_heard.lock().unwrap().push(format!("{head}{}", text(&body)));
        let request: Value = serde_json::from_slice(&body).unwrap();
        let question = request["messages"][0]["content"].as_str().unwrap_or_default();
        let is_new = request["model"] == "new";
        let said = if is_new && question.ends_with(['0', '5']) { "Better" } else { "Plain" };
        let mut message = json!({"role": "assistant", "content": format!("{said}\nanswer")});
        if is_new && question == "Question 7" {
            message["tool_calls"] = json!([{"function": {"name": "look", "arguments": {}}}]);
        }
        let count = 2 + u64::from(is_new);
        wire.send(ok(
            json!({"message": message, "done": true, "prompt_eval_count": 5, "eval_count": count}).to_string()
        ));
    });
    (address, heard)
}

fn record(home: &Home, upstream: SocketAddr, session: &str, requests: impl IntoIterator<Item = Vec<u8>>) {
    let serve = home.serve(upstream, &format!("--policy fail-closed --session {session}"));
    requests.into_iter().for_each(|request| drop(serve.connect().ask(request)));
    serve.stop();
}

fn question(number: u32) -> Vec<u8> {
    chat("old", &[format!("Question {number}")])
}

#[test]
fn twenty_calls_go_again_to_the_named_server_alone_and_the_comparison_says_what_changed() {
    let (home, (first, heard_by_first), (second, heard_by_second)) = (Home::new(), model(), model());
    record(&home, first, "a", (1..=20).map(question));
    let words = format!("resend --session a --from-model old --model new --upstream {second} --as b");
    assert!(home.fails(&format!("{words} --dry-run"), 0).contains("would send 20 calls"));
    assert!(heard_by_second.lock().unwrap().is_empty());

    let said = home.fails(&words, 0);
    for line in [&format!("sending 20 calls to http://{second}"), "call 20 of 20", "diff --session a --session b"] {
        assert!(said.contains(line), "{said}");
    }
    assert_eq!([heard_by_first, heard_by_second].map(|heard| heard.lock().unwrap().len()), [20, 20]);
    home.text("check --session b --min-calls 20 --only-model new --no-failures");
    assert!(home.fails(&words, 2).contains("already"));

    let shown = home.text("diff --session a --session b");
    let fifth = "Question 5\n  answer text:\n    - Plain\n    + Better\n      answer\n  tokens in 5, out 2 → 3;";
    assert!(shown.contains(fifth) && shown.contains("answer tool_calls: added"), "{shown}");
    assert_eq!(shown.matches("model: was \"old\", now \"new\"").count(), 1, "{shown}");
    assert!(shown.contains("20 pairs. Changed: prompts 0, answers 5, tool calls 1"), "{shown}");
    let summary = home.objects("diff --session a --session b").pop().unwrap();
    assert_eq!([&summary["before"]["output_tokens"], &summary["after"]["output_tokens"]], [40, 60]);
    assert!(home.text("diff last~20 last").ends_with("answer text:\n  - Plain\n  + Better\n    answer\n"));
    assert_eq!(home.json("diff last~20 last")["answer_changes"][0]["path"], "text");
}

#[test]
fn a_setting_changes_and_nothing_else_does_and_no_old_header_or_address_goes_along() {
    let (home, (first, _), (second, heard)) = (Home::new(), model(), model());
    let body = r#"{"model":"old","format":{"z":1.0,"a":2},"options":{"seed":1},"messages":[]}"#;
    let head =
        format!("POST http://{first}/v1/messages?beta=1 HTTP/1.1\r\nHost: {first}\r\nX-Api-Key: old\r\nX-Team: t\r\n");
    record(&home, first, "a", [message(&head, body)]);
    let mut command = home.command("resend --set options.temperature=0.5 --set stop=end --key-from KEY");
    command.env("KEY", "fresh1key\n").env("OLLAMA_HOST", format!("http://{second}/v1")).output().unwrap();
    let sent = heard.lock().unwrap().pop().unwrap();
    assert!(sent.starts_with("POST /v1/messages?beta=1 ") && sent.contains("x-api-key: fresh1key\r\n"), "{sent}");
    assert!(!sent.contains(&first.to_string()) && !sent.to_lowercase().contains("x-team"), "{sent}");
    let changed =
        r#"{"model":"old","format":{"z":1.0,"a":2},"options":{"seed":1,"temperature":0.5},"messages":[],"stop":"end"}"#;
    assert!(sent.ends_with(changed) && occurrences(&home.ledger(), "fresh1key") == 0, "{sent}");
}

#[test]
fn a_server_that_does_not_answer_stops_it_early_and_an_erased_call_is_named() {
    let (home, (upstream, _), (_socket, closed)) = (Home::new(), model(), closed_port());
    record(&home, upstream, "a", (1..=6).map(question));
    assert!(home.fails(&format!("resend --upstream {closed} --as dead"), 1).contains("the first 3 calls all failed"));
    assert_eq!(home.objects("log --session dead").len(), 3);
    assert!(home.text("diff --session a --session dead").contains("prompts 0, answers 3, tool calls 0"));
    home.fails(&format!("resend --upstream {upstream} --session none"), 1);

    assert!(home.command("erase --yes --containing").arg("Question 6").output().unwrap().status.success());
    let said = home.fails(&format!("resend --session a --upstream {upstream} --as b"), 1);
    assert!(said.contains("is left out") && said.contains("erased"), "{said}");
}

#[test]
fn calls_are_paired_by_what_they_ask_whatever_their_order() {
    let (home, (upstream, _)) = (Home::new(), model());
    let turn = |last: &str| chat("old", &["Opening".into(), "Reply".into(), last.into()]);
    record(&home, upstream, "a", [question(1), question(2), turn("Go on"), question(3)]);
    record(&home, upstream, "b", [turn("Go further"), question(3), question(1)]);
    let log = home.log();
    let pairs = home.objects("diff --session a --session b");
    let partners = Vec::from_iter(pairs[..4].iter().map(|pair| &pair["after"]["id"]));
    assert_eq!(partners, [&log[6]["id"], &Value::Null, &log[4]["id"], &log[5]["id"]]);
    assert!(pairs[2]["request_changes"][0]["path"] == "messages[2].text" && pairs[4]["prompts_changed"] == 1);
    assert!(home.text("diff --session a --session b").contains("only in a  Question 2"));

    home.fails("diff --session a --session typo", 1);
    home.fails("diff --session a", 2);
    home.text("erase last --yes");
    assert!(home.text("diff --session a --session b").contains("cannot be compared"));
}

#[test]
fn copies_are_a_conversation_of_their_own_and_an_embedding_keeps_its_model() {
    let home = Home::new();
    let (upstream, heard) = model();
    let mut history = vec![json!({"role": "user", "content": "A question that is long enough to tell"})];
    let mut requests = Vec::new();
    for turn in 0..3 {
        requests.push(post("/api/chat", json!({"model": "old", "messages": history}).to_string()));
        history.push(json!({"role": "assistant", "content": "Plain\nanswer"}));
        history.push(json!({"role": "user", "content": format!("More {turn}")}));
    }
    record(&home, upstream, "a", requests);
    home.text(&format!("resend --model new --upstream {upstream} --as b"));
    let listed = home.objects("conversations");
    let totals: Vec<Value> = listed.iter().map(|it| json!([it["session"], it["turns"], it["models"]])).collect();
    assert_eq!(totals, [json!(["a", 3, ["old"]]), json!(["b", 3, ["new"]])]);
    assert_eq!(home.text("show --conversation last").matches("More 1").count(), 1);

    let mixed = Home::new();
    let embed = Script::of(post("/api/embed", r#"{"model":"small","input":"x"}"#), ok(r#"{"embeddings":[[1]]}"#));
    let invoke = Script::of(post("/model/old%3A0/invoke", r#"{"prompt":"p"}"#), ok(r#"{"generation":"a"}"#));
    mixed.play("", &[embed, invoke]);
    mixed.output(&format!("resend --model new --upstream {upstream}"));
    let [.., embedded, invoked] = &heard.lock().unwrap()[..] else { panic!() };
    assert!(embedded.contains(r#""model":"small""#) && invoked.starts_with("POST /model/new/invoke "));
}

#[test]
fn set_changes_the_prompt_by_any_path_that_diff_prints_or_sends_nothing() {
    let (home, (upstream, heard)) = (Home::new(), model());
    record(&home, upstream, "a", [question(1)]);
    for path in ["messages[0].content", "messages[0].text", "body.messages[0].content", "messages.0.content"] {
        home.text(&format!("resend --session a --upstream {upstream} --set {path}=42 --set settings.seed=7"));
        let sent = heard.lock().unwrap().pop().unwrap();
        assert!(
            sent.contains(r#""content":"42""#) && sent.ends_with(r#""seed":7}"#) && !sent.contains("Question"),
            "{sent}"
        );
    }
    for path in ["messages[1].content", "messages[0].contnet", "mesages[0].content", "messages[3].text"] {
        assert!(
            home.fails(&format!("resend --session a --upstream {upstream} --set {path}=x"), 1).contains("left out")
        );
    }
    assert_eq!(heard.lock().unwrap().len(), 1);
}

#[test]
fn a_copy_is_paired_with_its_original_and_only_pairs_are_totalled() {
    let (home, (upstream, _)) = (Home::new(), model());
    let of = |user| {
        post(
            "/api/chat",
            json!({"model": "old", "user": user, "messages": [{"role": "user", "content": "Hi"}]}).to_string(),
        )
    };
    record(&home, upstream, "a", [of("first"), of("second")]);
    home.text(&format!("resend --session a --user second --upstream {upstream} --as b --set user=first"));
    for (sessions, original) in [("a --session b", "before"), ("b --session a", "after")] {
        let lines = home.objects(&format!("diff --session {sessions}"));
        let pair =
            lines.iter().find(|line| line["before"]["id"].is_string() && line["after"]["id"].is_string()).unwrap();
        assert_eq!(pair[original]["user"], "second");
        assert_eq!([&lines[2]["before"]["input_tokens"], &lines[2]["after"]["input_tokens"]], [5, 5]);
    }
}
