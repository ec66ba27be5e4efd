//! Linking calls, and reading a conversation from start to end.

use serde_json::{Value, json};

use crate::support::{websocket, *};

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn assistant(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

/// For each call, the place in the log of its conversation's first call, and of the call before it.
fn links(home: &Home) -> Vec<(usize, Option<usize>)> {
    let log = home.log();
    let place = |id: &Value| log.iter().position(|row| row["id"] == *id);
    log.iter().map(|row| (place(&row["conversation"]).unwrap(), place(&row["previous"]))).collect()
}

/// Each call is the rest of its head, its request and its answer.
fn record(calls: &[(&str, Value, Value)]) -> Home {
    let home = Home::new();
    let stand_in = StandIn::new();
    let serve = home.serve(stand_in.address, "--quiet");
    let mut wire = serve.connect();
    for (start, request, answer) in calls {
        stand_in.call(&mut wire, start, request, if answer["error"].is_null() { 200 } else { 500 }, answer);
    }
    serve.stop();
    home
}

fn chat(start: &'static str, messages: &[Value], answer: &str) -> (&'static str, Value, Value) {
    let answer = json!({"message": assistant(answer), "done": true, "prompt_eval_count": 10, "eval_count": 2});
    (start, json!({"model": "m", "messages": messages}), answer)
}

const CHAT: &str = "POST /api/chat";

#[test]
fn equal_chats_are_linked_only_when_something_tells_them_apart() {
    let first = [user("Hi")];
    let second = [user("Hi"), assistant("Hello!"), user("Bye")];
    let ann = "POST /api/chat\nX-OpenWebUI-User-Name: a";
    let bob = "POST /api/chat\nX-OpenWebUI-User-Name: b";
    let at_once = |a, b| {
        [chat(a, &first, "Hello!"), chat(b, &first, "Hello!"), chat(a, &second, "Bye!"), chat(b, &second, "Bye!")]
    };
    assert_eq!(links(&record(&at_once(CHAT, CHAT))), [(0, None), (1, None), (2, None), (3, None)]);
    assert_eq!(links(&record(&at_once(ann, bob))), [(0, None), (1, None), (0, Some(0)), (1, Some(1))]);
    let once = [chat(CHAT, &first, "Hello!"), chat(CHAT, &second, "Bye!")];
    assert_eq!(links(&record(&[once.clone(), once].concat())), [(0, None), (0, Some(0)), (2, None), (2, Some(2))]);
}

#[test]
fn an_answer_is_known_again_as_clients_resend_it() {
    let long = "The capital of France is Paris, which lies on the Seine.";
    let home = record(&[
        chat(CHAT, &[user("Use these notes: ... Capital?")], &format!("<think>Hm.</think>\n\n{long}\n")),
        chat(CHAT, &[user("Capital?"), assistant(long), user("More")], "It has many bridges and"),
        chat(CHAT, &[user("Capital?"), assistant(long), user("More"), assistant("It has"), user("Stop")], "Fine."),
        chat(CHAT, &[user("Is 2 even?"), assistant("Fine."), user("Is 3?")], "No."),
    ]);
    assert_eq!(links(&home), [(0, None), (0, Some(0)), (0, Some(1)), (3, None)]);
}

#[test]
fn ids_that_the_client_sends_link_calls_that_carry_no_answer() {
    let response = |id: &str| json!({"object": "response", "id": id, "status": "completed", "output": [{"type": "message", "id": format!("msg_{id}"), "content": [{"text": "ok"}]}]});
    let generated = |context: Value| json!({"response": "ok", "done": true, "context": context});
    let session = "POST /api/chat\nX-Claude-Code-Session-Id: s1";
    let retry = "POST /api/chat\nX-Stainless-Retry-Count: 1";
    let home = record(&[
        ("POST /v1/responses", json!({"model": "m", "input": "a"}), response("r1")),
        ("POST /v1/responses", json!({"model": "m", "input": "a"}), response("r2")),
        ("POST /v1/responses", json!({"model": "m", "input": "b", "previous_response_id": "r1"}), response("r3")),
        (
            "POST /v1/responses",
            json!({"model": "m", "input": [{"type": "item_reference", "id": "msg_r2"}, user("b")]}),
            response("r4"),
        ),
        ("POST /api/generate", json!({"model": "m", "prompt": "a"}), generated(json!([1, 2]))),
        ("POST /api/generate", json!({"model": "m", "prompt": "b", "context": [1, 2]}), generated(json!([1, 2, 3]))),
        chat(session, &[user("one")], "1"),
        chat(session, &[json!({"role": "system", "content": "Write a title"}), user("one")], "A title"),
        chat(session, &[user("two")], "2"),
        (CHAT, json!({"model": "m", "messages": [user("again")]}), json!({"error": "busy"})),
        chat(retry, &[user("again")], "now"),
    ]);
    let expected = [(0, None), (1, None), (0, Some(0)), (1, Some(1)), (4, None), (4, Some(4))];
    assert_eq!(links(&home), [&expected[..], &[(6, None), (6, None), (6, Some(6)), (9, None), (9, None)]].concat());
}

#[test]
fn an_agents_task_names_its_conversation_though_a_side_call_is_repeated() {
    let session = "POST /api/chat\nX-Claude-Code-Session-Id: one";
    let mut task = chat(session, &[user("Fix the build")], "Done");
    task.1["tools"] = json!([{"type": "function", "function": {"name": "Bash"}}]);
    let title = |answer| chat(session, &[user("Write a title")], answer);
    let home = record(&[task, title("Not JSON"), title("{}")]);
    let listed = home.objects("conversations");
    assert_eq!(Vec::from_iter(listed.iter().map(|row| &row["question"])), ["Fix the build"]);
}

/// An agent whose history is long enough to be stored in chunks.
fn agent() -> Home {
    let system = "Be careful. ".repeat(4000);
    let mut history = vec![json!({"role": "user", "content": [
        {"type": "text", "text": "<system-reminder>Today is Monday.</system-reminder>"}, {"type": "text", "text": "Fix the build"}]})];
    let mut calls = Vec::new();
    for turn in 0..12 {
        let (name, input) = match turn {
            0 => ("Bash", json!({"command": "cargo test"})),
            1 => ("Edit", json!({"file_path": "src/lib.rs"})),
            _ => ("Read", json!({"file_path": format!("file-{turn}")})),
        };
        let id = format!("toolu_{turn:08}");
        let content = json!([{"type": "text", "text": format!("step-{turn}-")}, {"type": "tool_use", "id": id, "name": name, "input": input}]);
        let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 99, "output_tokens": 5});
        let request = json!({"model": "m", "system": format!("{system} It is 12:{turn:02}."), "messages": history});
        calls.push(("POST /v1/messages", request, json!({"type": "message", "content": content, "usage": usage})));
        let result =
            format!("result-{turn}- {}", text(&noise(turn, 9000)).replace(|c: char| !c.is_ascii_alphabetic(), " "));
        history.push(json!({"role": "assistant", "content": content}));
        history.push(json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result, "is_error": turn == 0}]}));
    }
    record(&calls)
}

#[test]
fn an_agents_run_is_one_conversation_that_shows_each_message_once() {
    let home = agent();
    let [listed] = &home.objects("conversations")[..] else { panic!() };
    let totals =
        ["question", "turns", "input_tokens", "output_tokens", "failed_tools", "tools"].map(|key| &listed[key]);
    assert_eq!(json!(totals), json!(["Fix the build", 12, 1200, 60, 1, {"Bash": 1, "Edit": 1, "Read": 10}]));

    let shown = home.text("show --conversation last~5");
    for once in (0..11).flat_map(|turn| [format!("step-{turn}-"), format!("\n  result-{turn}-")]) {
        assert_eq!(shown.matches(&once).count(), 1, "{once}");
    }
    let closing = shown.split("== turn 12").last().unwrap();
    for part in [
        "[commands run]\n  cargo test",
        "[files changed]\n  src/lib.rs",
        "[failed tools]\n  Bash cargo test: result-0-",
    ] {
        assert!(closing.contains(part), "{closing}");
    }
    assert!(shown.contains("FAILED result of Bash") && shown.matches("[system]").count() == 1);
    // The clock in the system prompt is a change in each later turn, quoted with the two sentences before it.
    assert!(shown.matches("[changed: system prompt]").count() == 11 && shown.contains("It is 12:11."));
    let quoted = 11 * 2 * 2;
    assert!(shown.matches("Be careful.").count() < 50 + quoted);
    assert_eq!(home.text("show --conversation last --verbose").matches("Be careful.").count(), 4000 + quoted);

    let whole = home.json("show --conversation last");
    let result = &whole["transcript"][1]["messages"][0];
    assert_eq!(json!([result["tool_name"], result["is_error"], result["result_of"]]), json!(["Bash", true, [1, 0]]));
    assert_eq!(home.json("show last")["call"]["messages"][3]["is_error"], true);
}

#[test]
fn log_says_what_each_call_is_about_and_diff_takes_the_turn_before() {
    let home = agent();
    let log = home.text("log --calls");
    assert!(log.contains("\"Fix the build\" → Bash cargo test\n") && log.contains("  → Read file-11\n"), "{log}");
    let rows = home.log();
    assert_eq!(home.json("diff last")["before"], rows[10]["id"]);
    assert!(home.fails("diff last~11", 1).contains("no turn is known"));
    let id = &rows[0]["id"].as_str().unwrap()[..8];
    assert_eq!(home.objects(&format!("log --conversation {id}")).len(), 12);
    assert_eq!(home.json("stats --by conversation")["groups"][0]["name"], rows[0]["id"]);
}

#[test]
fn calls_over_a_websocket_are_counted_and_shown() {
    let asked = |model: &str, more: Value| {
        let mut request = json!({"type": "response.create", "model": model, "input": [user(&format!("ask {model}"))]});
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        websocket::text_frame(&request.to_string(), true)
    };
    let answered = |id: &str| {
        let item = json!({"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": format!("answer {id}")}]}});
        let end = json!({"type": "response.completed", "response": {"id": id, "status": "completed", "usage": {"input_tokens": 100, "output_tokens": 7}}});
        [item, end].map(|event| websocket::text_frame(&event.to_string(), false)).concat()
    };
    let opening = Script::of(websocket::upgrade("/v1/responses"), websocket::ACCEPT);
    let script = opening.then(asked("big", json!({})), answered("r1"));
    let script = script.then(asked("small", json!({"previous_response_id": "r1"})), answered("r2"));
    let home = Home::new();
    home.play("", &[script]);
    let stats = home.json("stats");
    assert_eq!(json!([stats["calls"], stats["input_tokens"], stats["groups"][1]["name"]]), json!([2, 200, "small"]));
    home.text("check --max-calls 2 --max-tokens 214 --only-model big,small");
    for limit in ["--max-calls 1", "--max-tokens 213", "--only-model big", "--model small --max-calls 0"] {
        home.fails(&format!("check {limit}"), 1);
    }
    assert_eq!(home.json("conversations")["turns"], 2);
    for command in ["show last", "show --conversation last"] {
        let shown = home.text(command);
        let shown = shown.split("== turn 1").last().unwrap();
        assert!(
            ["ask big", "answer r1", "ask small", "answer r2"].iter().all(|part| shown.matches(part).count() == 1),
            "{shown}"
        );
    }
}

#[test]
fn a_background_call_is_counted_once_however_often_it_is_polled() {
    let response = |status: &str, usage: Value| json!({"object": "response", "id": "r1", "model": "m", "status": status, "usage": usage});
    let poll = |answer| ("GET /v1/responses/r1", Value::Null, answer);
    let done = response("completed", json!({"input_tokens": 9, "output_tokens": 2}));
    let create = (
        "POST /v1/responses",
        json!({"model": "m", "input": "a", "background": true}),
        response("queued", Value::Null),
    );
    record(std::slice::from_ref(&create)).fails("check --max-tokens 1000", 1);
    let home = record(&[create, poll(response("in_progress", Value::Null)), poll(done.clone()), poll(done)]);
    let stats = home.json("stats");
    assert_eq!(json!([stats["calls"], stats["input_tokens"], stats["calls_without_counts"]]), json!([1, 9, 0]));
    home.text("check --max-calls 1 --max-tokens 11");
}

#[test]
fn counts_that_bedrock_gives_only_in_headers_are_read() {
    let home = Home::new();
    let head = "HTTP/1.1 200 OK\r\nX-Amzn-Bedrock-Input-Token-Count: 9\r\nX-Amzn-Bedrock-Output-Token-Count: 2\r\n";
    let answer = message(head, r#"{"outputs":[{"text":"a","stop_reason":"stop"}]}"#);
    home.play("", &[Script::of(post("/model/m/invoke", r#"{"prompt":"p"}"#), answer)]);
    let row = home.json("log");
    assert_eq!([&row["input_tokens"], &row["output_tokens"]], [9, 2]);
}

#[test]
fn a_write_that_failed_changed_no_file() {
    let write = |path| json!({"function": {"name": "write_file", "arguments": {"path": path}}});
    let writes = json!({"role": "assistant", "content": "", "tool_calls": [write("locked"), write("free")]});
    let result = |code: u8| {
        let wrapped = json!({"output": "out", "metadata": {"exit_code": code}});
        json!({"role": "tool", "content": wrapped.to_string()})
    };
    let opening = json!({"model": "m", "messages": [user("Write both of these files for me")]});
    let history = [opening["messages"][0].clone(), writes.clone(), result(1), result(0)];
    let first = ("POST /api/chat", opening, json!({"message": writes, "done": true}));
    let shown = record(&[first, chat("POST /api/chat", &history, "Done")]).text("show --conversation last");
    assert!(
        shown.contains("[files changed]\n  free\n") && shown.contains("[failed tools]\n  write_file locked"),
        "{shown}"
    );
}

#[test]
fn a_tool_has_failed_or_succeeded_only_if_its_result_says_so() {
    let read = |path| json!({"function": {"name": "read_file", "arguments": {"path": path}}});
    let reads = json!({"role": "assistant", "content": "", "tool_calls": [read("a"), read("b"), read("c"), read("d")]});
    let results =
        [r#"{"output":"1\n2\n3\n4\n5\n6\nExit Code: 1"}"#, r#"{"error":"gone"}"#, r#"{"exitCode":0}"#, "text"];
    let mut history = vec![user("Read all four of these files for me"), reads.clone()];
    let first = (CHAT, json!({"model": "m", "messages": history[..1]}), json!({"message": reads, "done": true}));
    history.extend(results.map(|result| json!({"role": "tool", "content": result})));
    let home = record(&[first, chat(CHAT, &history, "Done")]);
    let whole = home.json("show --conversation last");
    let outcomes = whole["transcript"][1]["messages"].as_array().unwrap().iter().map(|it| it["tool_outcome"].clone());
    assert_eq!(Value::from_iter(outcomes), json!(["failed", "failed", "succeeded", "unknown"]));
    assert_eq!(whole["activity"]["files_read"], json!(["c", "d"]));
    assert!(home.text("show --conversation last").contains("cannot tell whether 1 tool result failed"));
}

#[test]
fn sub_agents_are_threads_of_their_parents_conversation() {
    let parent = "POST /api/chat\nX-Claude-Code-Session-Id: s";
    let [first, second] = [
        "POST /api/chat\nX-Claude-Code-Session-Id: s\nX-Claude-Code-Agent-Id: a",
        "POST /api/chat\nX-Session-Id: own\nX-Parent-Session-Id: s",
    ];
    let calls = [chat(first, &[user("A")], "a"), chat(parent, &[user("B")], "b"), chat(second, &[user("C")], "c")];
    assert_eq!(links(&record(&calls)), [(0, None); 3]);
}

#[test]
fn managing_a_model_is_no_call_and_a_cloud_model_is_not_local() {
    let home = Home::new();
    let delete = message("DELETE /api/delete HTTP/1.1\r\n", r#"{"model":"","name":"hr"}"#);
    let scripts = [
        Script::of(post("/api/copy", r#"{"source":"base","destination":"hr"}"#), ok("")),
        Script::of(
            post("/api/generate", r#"{"model":"hr","keep_alive":0}"#),
            ok(r#"{"done":true,"done_reason":"unload"}"#),
        ),
        Script::of(delete, ok("")),
        Script::of(post("/api/chat", r#"{"model":"big:120b-cloud"}"#), ok(r#"{"done":true}"#)),
        Script::of(
            post("/api/chat", r#"{"model":"mine"}"#),
            ok(r#"{"done":true,"remote_host":"https://ollama.com:443"}"#),
        ),
    ];
    home.play("", &scripts);
    let counts = ["--model hr", "--model base", "--calls", "--host ollama.com"]
        .map(|it| home.objects(&format!("log {it}")).len());
    assert_eq!(counts, [3, 1, 2, 2]);
    assert!(home.text("show last").contains("passed on to https://ollama.com"));
    home.text("check --no-failures");
}

#[test]
fn the_first_token_is_the_first_read_with_content() {
    let delta = |delta: Value| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let mut reads = vec![": working\n\n".to_owned(); 5];
    reads.extend([
        delta(json!({"role": "assistant", "content": ""})),
        delta(json!({"content": "la"})),
        "data: [DONE]\n\n".into(),
    ]);
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", reads.concat().len());
    let opening = Script::of(post("/v1/chat/completions", r#"{"model":"m"}"#), head);
    let home = Home::new();
    home.play("", &[reads.iter().fold(opening, |script, read| script.then("", read))]);
    let shown = home.json("show last");
    let mut artifacts =
        shown["events"].as_array().unwrap().iter().flat_map(|event| event["artifacts"].as_array().unwrap());
    let framing = artifacts.rfind(|it| it["role"] == "framing").unwrap()["content_identity"].as_str().unwrap();
    let times: Vec<Value> =
        home.text(&format!("cat {framing}")).lines().map(|line| line.parse::<Value>().unwrap()[0].clone()).collect();
    assert_eq!((times.len(), &shown["first_token_micros"]), (9, &times[7]));
}
