//! How a call ended, and how fast it was.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::support::*;

const HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const TOKEN: &str = "{\"response\":\"a\",\"done\":false}\n";
const LAST: &str = "{\"response\":\"\",\"done\":true,\"prompt_eval_count\":7,\"eval_count\":200}\n";

/// The server sends `start`, and `end` once the client has closed its side.
fn ended(start: String, end: String, leave: fn(Wire)) -> (Home, Value, String) {
    let home = Home::new();
    let sent = start.clone();
    let server = origin(move |mut wire| {
        wire.message();
        wire.send(&sent);
        let _ = wire.rest();
        let _ = wire.try_send(&end);
    });
    let serve = home.serve(server, "");
    let mut client = serve.connect();
    client.send(post("/api/generate", r#"{"model":"m","prompt":"p"}"#)).expect(start);
    leave(client);
    let row = home.ended(1).remove(0);
    (home, row, serve.stop())
}

fn close(mut client: Wire) {
    let _ = client.half_close().rest();
}

#[test]
fn a_client_that_hangs_up_after_the_final_event_made_a_good_call() {
    for leave in [Wire::reset, close] {
        let (home, row, said) = ended([HEAD, &chunk(TOKEN), &chunk(LAST)].concat(), String::new(), leave);
        assert_eq!(json!([row["outcome"], row["failure"], row["output_tokens"]]), json!(["complete", null, 200]));
        assert!(!said.to_lowercase().contains("failed"), "{said}");
        home.text("check --no-failures");
        // Its line alone says the same.
        home.text("erase --yes last");
        assert_eq!(home.log()[0]["outcome"], "complete");
    }
}

#[test]
fn a_stop_is_the_clients_doing_whatever_the_server_then_says() {
    let begun = [HEAD, &chunk(TOKEN)].concat();
    let cancelled = text(&message("HTTP/1.1 500 X\r\n", r#"{"error":"context canceled"}"#));
    for (start, end) in [(begun.clone(), "0\r\n\r\n".into()), (begun, String::new()), (String::new(), cancelled)] {
        let (home, row, _) = ended(start, end, close);
        assert_eq!(json!([row["outcome"], row["failure"]]), json!(["failed", "aborted"]));
        assert!(home.text("log").contains("STOPPED by the client"));
        assert_eq!(home.json("stats")["stopped"], 1);
    }
    let broken = text(&message("HTTP/1.1 500 X\r\n", r#"{"error":"out of memory"}"#));
    let (home, row, _) = ended(String::new(), broken, close);
    assert_eq!(json!([row["failure"], home.json("stats")["stopped"]]), json!(["error-status", 0]));
}

#[test]
fn speed_is_by_the_servers_clock_or_not_given_for_a_burst() {
    let home = Home::new();
    let timed = LAST.replace('}', r#","eval_duration":4000000000}"#);
    let server = origin(move |mut wire| {
        let is_timed = wire.message().0.contains("timed");
        sleep(Duration::from_millis(30));
        wire.send(ok([TOKEN, if is_timed { &timed } else { LAST }].concat()));
    });
    let serve = home.serve(server, "");
    for path in ["/api/generate?timed", "/api/generate"] {
        serve.connect().ask(post(path, r#"{"model":"m","prompt":"p"}"#));
    }
    serve.stop();
    assert_eq!(
        ["last~1", "last"].map(|id| home.json(&format!("show {id}"))["tokens_per_second"].clone()),
        [json!(50.0), Value::Null]
    );
}
