use std::{
    fs,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crate::{
    questions::{chat, record_chats},
    support::*,
    traffic,
};

pub fn replay(home: &Home, flags: &str) -> Running {
    home.start(home.command(&format!("replay --listen :0 {flags}")))
}

/// Answers each request with how many there have been.
pub fn record_counted(home: &Home, flags: &str, requests: &[Vec<u8>]) {
    let count = AtomicU64::new(0);
    let serve = home.serve(
        origin(move |mut wire| {
            wire.message();
            wire.send(ok((count.fetch_add(1, Relaxed) + 1).to_string()));
        }),
        flags,
    );
    for request in requests {
        serve.connect().ask(request);
    }
    serve.stop();
}

fn last_response(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap_or(bytes)
}

fn after_head(message: &[u8]) -> &[u8] {
    &message[memchr::memmem::find(message, b"\r\n\r\n").unwrap() + 4..]
}

#[test]
fn every_fixture_is_replayed_with_the_same_status_and_chunks() {
    let home = Home::new();
    let expected = traffic::expected();
    let names: Vec<&str> = expected.keys().map(String::as_str).collect();
    traffic::record(&home, &names, "", 40);
    let before = home.text("head");
    let server = replay(&home, "--once");
    for name in names {
        let recorded = traffic::fixture(name, "response");
        let mut client = server.connect();
        let got = client.send(traffic::fixture(name, "request")).half_close().rest().unwrap();
        let got = last_response(&got);
        let recorded = last_response(&recorded);
        assert_eq!(got[9..12], recorded[9..12], "{name}: {}", text(got));
        // Only the case of the chunk sizes is the server's own.
        assert!(after_head(got).eq_ignore_ascii_case(after_head(recorded)), "{name}");
    }
    assert!(server.stop().contains("37 answers; 0 missed, 0 never asked for"));
    assert_eq!(home.text("head"), before);
}

#[test]
fn matching_disregards_key_order_port_and_ignored_fields_and_repeats_come_in_order() {
    let home = Home::new();
    let asked = post("/x?b=2&a=1&key=old", r#"{"n":1.0,"options":{"seed":1,"k":2},"id":1}"#);
    record_counted(&home, "", &[asked.clone(), post("/other", "text"), asked]);
    let server = replay(&home, "--ignore options.seed,id");
    let again = |url| server.connect().ask(post(url, r#"{ "id": 9, "options": {"k":2,"seed":7}, "n": 1 }"#));
    let answers =
        ["/x?a=1&b=2&key=new", "http://localhost:1/x?a=1&b=2&key=new", "/x?a=1&b=2&key=new"].map(|url| again(url).1);
    assert_eq!(answers, ["1", "3", "3"]);
    assert_eq!(again("http://far.invalid/x?a=1&b=2&key=new").0, 422);
    assert!(again("/x?a=5&b=2&key=new").1.contains(r#"query.a: was \"1\", now \"5\""#));

    let server = replay(&home, "--once");
    assert_eq!([0; 2].map(|_| server.connect().ask(post("/other", "text")).0), [200, 422]);
}

#[test]
fn a_miss_names_the_difference_and_reaches_no_server() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["Name a fish"]), ("m", &["What is the capital of France?"])]);
    let server = replay(&home, "");
    let (status, said) = server.connect().ask(chat("m", &["What is the capital of Spain?".into()]));
    assert_eq!(status, 422);
    assert!(said.contains(
        r#"messages[0].content: was \"What is the capital of France?\", now \"What is the capital of Spain?\""#
    ));

    let live = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = live.local_addr().unwrap();
    let mut tunnel = server.connect();
    assert_eq!(server.connect().ask(post(&format!("http://{address}/"), "")).0, 422);
    tunnel.send(format!("CONNECT {address} HTTP/1.1\r\n\r\n")).try_head().unwrap();
    assert_eq!(tunnel.ask(post("/", "")).0, 422);
    live.set_nonblocking(true).unwrap();
    assert!(live.accept().is_err() && server.stop().contains("3 missed"));
}

#[test]
fn a_cut_answer_stays_cut_and_recorded_timing_is_never_early() {
    let home = Home::new();
    let start = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{}", chunk("one"));
    let slow = origin(move |mut wire| {
        wire.message();
        wire.send(&start);
        std::thread::sleep(Duration::from_millis(300));
        wire.send(chunk("two"));
    });
    let serve = home.serve(slow, "");
    serve.connect().send(post("/", "")).rest().unwrap();
    serve.stop();
    let server = replay(&home, "--timing recorded");
    let began = Instant::now();
    assert_eq!(text(after_head(&server.connect().send(post("/", "")).rest().unwrap())), chunk("one") + &chunk("two"));
    assert!(began.elapsed() >= Duration::from_millis(300));
}

#[test]
fn a_replay_is_never_recorded_as_a_models_answer() {
    let home = Home::new();
    let second = Home::new();
    record_chats(&home, "", &[("m", &["hello"])]);
    let server = replay(&home, "");
    let serve = second.serve(server.address, "");
    assert_eq!(serve.connect().ask(chat("m", &["hello".into()])).0, 200);
    serve.stop();
    let shown = second.json("show last");
    assert!(shown["replayed"] == true && shown["text"].is_null() && shown["events"].as_array().unwrap().len() == 2);
    second.fails("check --min-calls 1", 1);
    assert!(second.fails("replay --listen :0", 1).contains("no answer to replay"));
}

#[test]
fn a_damaged_ledger_is_not_served() {
    let home = Home::new();
    record_counted(&home, "", &[post("/", "question")]);
    let pack = &files_under(&home.path("ledger/packs"))[0];
    fs::write(pack, text(&fs::read(pack).unwrap()).replace("question", "Question")).unwrap();
    for words in ["replay --listen :0", "run --replay ledger -- touch ran"] {
        assert!(home.fails(words, 1).contains("ARTIFACT_ALTERED") && !home.path("ran").exists());
    }
}

#[test]
fn pages_are_told_apart_a_masked_redirect_still_leads_on_and_an_unparsable_request_is_a_miss() {
    let home = Home::new();
    let answer = |mut wire: Wire| {
        let page = wire.message().0.split([' ', '=']).nth(2).unwrap().to_owned();
        wire.send(format!("HTTP/1.1 302 Found\r\nLocation: /next?sig=abc\r\nContent-Length: 1, 1\r\n\r\n{page}"));
    };
    let serve = home.serve(origin(answer), "");
    for page in ["A", "B"] {
        serve.connect().send(post(&format!("/list?pageToken={page}"), "")).try_head().unwrap();
    }
    home.ended(2);
    serve.stop();
    let mut server = replay(&home, "");
    let (head, body) = server.connect().send(post("/list?pageToken=B", "")).message();
    assert!(head.contains("Location: /next?sig=***") && body == b"B", "{head}");
    assert_eq!(server.connect().ask(post("/never?a=<b>", "")).0, 400);
    server.wait_for("MISS");
}
