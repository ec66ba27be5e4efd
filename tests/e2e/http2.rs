//! HTTP/2 without TLS, frame by frame. The `https` and `http2` lanes have TLS and real programs.

use std::{io::Read, net::TcpListener, time::Duration};

use serde_json::{Value, json};

use crate::{
    overload::stall,
    support::{frames::*, *},
};

const GRPC: (&str, &str) = ("content-type", "application/grpc");

/// Both ends of a connection. Whatever one sends, the other must get.
struct Ends {
    client: Wire,
    server: Wire,
}

impl Ends {
    fn up(&mut self, frames: &[Vec<u8>]) -> &mut Self {
        self.client.send(frames.concat());
        self.server.expect(frames.concat());
        self
    }

    fn down(&mut self, frames: &[Vec<u8>]) -> &mut Self {
        self.server.send(frames.concat());
        self.client.expect(frames.concat());
        self
    }
}

fn serve(home: &Home, flags: &str) -> (Running, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (home.serve(listener.local_addr().unwrap(), flags), listener)
}

fn accept(listener: &TcpListener) -> Wire {
    Wire::new(listener.accept().unwrap().0)
}

fn open(home: &Home, flags: &str) -> (Running, Ends) {
    let (proxy, listener) = serve(home, flags);
    let mut client = proxy.connect();
    client.send(PREFACE);
    let mut ends = Ends { client, server: accept(&listener) };
    ends.server.expect(PREFACE);
    ends.up(&[settings()]).down(&[settings()]);
    (proxy, ends)
}

fn endings(home: &Home) -> Value {
    let exchanges = home.log().into_iter().filter(|entry| entry["outcome"].is_string());
    exchanges.map(|entry| json!([entry["outcome"], entry["failure"]])).collect()
}

#[test]
fn a_model_call_in_http2_is_read_as_one_and_its_credentials_are_masked() {
    let home = Home::new();
    let (proxy, mut ends) = open(&home, "");
    let secrets = [("authorization", "Bearer hush-1"), ("x-api-key", "odd\r\nhush-2"), (" cookie", "a=hush-3")];
    ends.up(&[
        request(1, 0, "POST", "/api/chat?q={\"a\": 1}&key=hush-4", &secrets),
        data(1, END_STREAM, r#"{"model":"m"}"#),
    ]);
    ends.down(&[response(1, 0, &[]), data(1, END_STREAM, r#"{"done":true,"eval_count":3}"#)]);
    let call = home.ended(1).remove(0);
    proxy.stop();
    assert_eq!(json!([call["model"], call["output_tokens"], call["outcome"]]), json!(["m", 3, "complete"]));
    assert!(call["url"].as_str().unwrap().contains("/api/chat?q={\"a\":%201}&key=***"), "{call}");
    assert_eq!(occurrences(&home.ledger(), "hush"), 0);
    home.text("verify --complete");
}

#[test]
fn a_tunnel_is_followed_even_if_the_server_sends_its_settings_first() {
    let home = Home::new();
    let (proxy, listener) = serve(&home, "");
    let mut client = proxy.connect();
    client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", listener.local_addr().unwrap())).try_head().unwrap();
    let mut ends = Ends { client, server: accept(&listener) };
    ends.server.send(settings());
    std::thread::sleep(Duration::from_millis(100));
    ends.up(&[PREFACE.into(), settings(), get(1, "/inside")]).client.expect(settings());
    ends.down(&[response(1, END_STREAM, &[])]);
    assert!(home.ended(2)[1]["url"].as_str().unwrap().ends_with("/inside"));
}

#[test]
fn an_upgrade_to_http2_keeps_the_first_request_with_its_answer() {
    let home = Home::new();
    let (proxy, listener) = serve(&home, "");
    let asking = "POST /api/chat HTTP/1.1\r\nUpgrade: h2c\r\nContent-Length: 13\r\n\r\n{\"model\":";
    let mut client = proxy.connect();
    client.send(asking);
    let mut ends = Ends { client, server: accept(&listener) };
    // A server may agree before it has the whole body.
    let agreeing = [&b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n"[..], &settings()].concat();
    ends.server.expect(asking).send(&agreeing);
    ends.up(&[br#""m"}"#.into()]).client.expect(&agreeing);
    ends.up(&[PREFACE.into(), settings(), request(3, END_STREAM, "GET", "/", &[("authorization", "hush")])]);
    ends.down(&[response(1, 0, &[]), data(1, END_STREAM, r#"{"done":true}"#), response(3, END_STREAM, &[])]);
    let log = home.ended(2);
    proxy.stop();
    assert_eq!(json!([log[0]["model"], log[0]["status"], log[1]["status"]]), json!(["m", 200, 200]));
    assert!(
        home.text(&format!("cat {} response --wire", log[0]["id"].as_str().unwrap()))
            .contains("h2c\r\n\r\nHTTP/2 200\r\n")
    );
    assert_eq!(occurrences(&home.ledger(), "hush"), 0);
}

#[test]
fn http2_that_would_need_editing_is_refused_with_the_reason() {
    let home = Home::new();
    let proxy = home.serve(echo_origin(), "--upstream other=http://127.0.0.1:1");
    let answer = proxy.connect().send([PREFACE, &settings(), &get(1, "/other/x")].concat()).rest().unwrap();
    assert!(answer.starts_with(&settings()) && answer[12] == GOAWAY && text(&answer).contains("single upstream"));
    assert_eq!(home.ended(1)[0]["failure"], "malformed");
}

#[test]
fn a_grpc_call_ends_as_its_status_says() {
    let home = Home::new();
    let (_proxy, mut ends) = open(&home, "--headers names");
    let call = |stream| [request(stream, 0, "POST", "/a.B/C", &[GRPC]), data(stream, 0, "\0\0\0\0\0")].concat();
    let status = |stream, code| headers(stream, END_STREAM, &[("grpc-status", code)]);
    ends.up(&[call(1), call(3), call(5), call(7), call(9)]);
    // The server finishes first, and either side then resets the stream.
    ends.down(&[response(1, 0, &[GRPC]), status(1, "0"), reset(1, 0)]);
    ends.down(&[response(3, 0, &[GRPC]), status(3, "8")]).up(&[reset(3, 8)]);
    ends.down(&[response(5, END_STREAM, &[GRPC, ("grpc-status", "nonsense")]), reset(5, 0)]);
    ends.down(&[response(7, 0, &[GRPC]), data(7, END_STREAM, ""), reset(7, 0)]);
    ends.down(&[response(9, 0, &[GRPC]), reset(9, 0)]);
    let log = home.ended(5);
    let failed = |why| json!(["failed", why]);
    let expected =
        [json!(["complete", null]), failed("grpc-status"), failed("grpc-status"), failed("malformed"), failed("reset")];
    assert_eq!(endings(&home), json!(expected));
    assert!(home.text(&format!("show {}", log[1]["id"].as_str().unwrap())).contains("status 8 (RESOURCE_EXHAUSTED)"));
}

#[test]
fn a_message_that_its_sender_ends_is_not_therefore_whole() {
    let home = Home::new();
    let (_proxy, mut ends) = open(&home, "");
    let length = [("content-length", "5")];
    ends.up(&[get(1, "/short"), request(3, END_STREAM, "HEAD", "/", &[]), get(5, "/interim"), get(7, "/left")]);
    ends.down(&[response(1, 0, &length), data(1, END_STREAM, "four"), response(3, END_STREAM, &length)]);
    ends.down(&[headers(5, END_STREAM, &[(":status", "100")]), frame(GOAWAY, 0, 0, [0, 0, 0, 5, 0, 0, 0, 11])]);
    drop(ends);
    let log = home.ended(4);
    assert_eq!(
        endings(&home),
        json!([["failed", "malformed"], ["complete", null], ["failed", "malformed"], ["failed", "reset"]])
    );
    assert!(home.text(&format!("show {}", log[3]["id"].as_str().unwrap())).contains("ENHANCE_YOUR_CALM"));
}

#[test]
fn a_push_is_recorded_as_the_servers_own() {
    let home = Home::new();
    let (_proxy, mut ends) = open(&home, "");
    let promised = block(&[(":method", "GET"), (":scheme", "http"), (":authority", "origin"), (":path", "/more")]);
    ends.up(&[get(1, "/")]);
    ends.down(&[frame(PUSH_PROMISE, END_HEADERS, 1, [&[0, 0, 0, 2], &promised[..]].concat())]);
    ends.down(&[response(1, END_STREAM, &[]), response(2, 0, &[]), data(2, END_STREAM, "unasked")]);
    let log = home.ended(2);
    assert_eq!(log[1]["response_body"], hash("unasked"));
    let says_pushed =
        |entry: &Value| home.text(&format!("show {}", entry["id"].as_str().unwrap())).contains("the server pushed it");
    assert_eq!([says_pushed(&log[0]), says_pushed(&log[1])], [false, true]);
}

#[test]
fn a_websocket_within_http2_is_read_and_doubted_like_any_other() {
    let home = Home::new();
    let (proxy, mut ends) = open(&home, "");
    ends.up(&[request(1, 0, "CONNECT", "/socket", &[(":protocol", "websocket")])]).down(&[response(1, 0, &[])]);
    // The mask turns the letters' case.
    let message = [&b"\x81\x8d\x20\x20\x20\x20"[..], &br#"{"model":"m"}"#.map(|byte| byte ^ 0x20)].concat();
    ends.up(&[data(1, END_STREAM, message)]).down(&[data(1, END_STREAM, b"\x81\x02hi")]);
    assert_eq!(home.ended(1)[0]["outcome"], "complete");
    proxy.stop();
    assert!(home.text("show last").contains(r#"{"model":"m"}"#));
    assert!(home.fails("check --max-calls 0", 1).contains("WebSocket"));
}

fn unfollowable() -> [(Vec<u8>, &'static str); 5] {
    let many_references = [&b"\x40\x01x\x7f\x00"[..], &[b'a'; 127], &[0xbe; 4000]].concat();
    [
        (frame(HEADERS, END_HEADERS, 3, [0xff, 0x7f]), "HPACK"),
        (frame(HEADERS, END_HEADERS, 3, many_references), "max_head"),
        ([frame(HEADERS, 0, 3, [0x82]), frame(PING, 0, 0, [0; 8])].concat(), "interrupts"),
        (request(3, END_STREAM, "GET", "/a", &[(":path", "/b")]), "pseudo-field"),
        (data(3, 0, "stray"), "never opened"),
    ]
}

#[test]
fn what_cannot_be_followed_goes_on_within_a_gap() {
    for (frames, cause) in unfollowable() {
        let home = Home::new();
        let (proxy, mut ends) = open(&home, "");
        ends.up(&[get(1, "/bystander")]).down(&[response(1, 0, &[])]).up(&[frames]);
        let gaps = || home.log().into_iter().filter(|entry| entry["reason"] == "unfollowed").collect::<Vec<_>>();
        let first = eventually("a gap is declared while the connection is open", || gaps().pop());
        assert_eq!(first["exchanges"], Value::Null);
        ends.up(&[get(5, "/api/chat")]).down(&[data(1, END_STREAM, "the rest")]);
        assert!(proxy.stop().contains(cause));
        assert_eq!(gaps().len(), 2, "later bytes lie in a gap too");
        assert!(home.log().iter().any(|entry| entry["failure"] == "unfollowed" && entry["status"] == 200));
        home.text("verify");
        home.fails("verify --complete", 1);
        home.fails("check --max-calls 0", 1);
    }
}

#[test]
fn under_fail_closed_what_cannot_be_followed_does_not_pass() {
    for (frames, cause) in unfollowable() {
        let home = Home::new();
        let (proxy, mut ends) = open(&home, "--policy fail-closed");
        ends.up(&[get(1, "/bystander")]).client.send(frames);
        let farewell = ends.client.rest().unwrap();
        assert!(farewell[3] == GOAWAY && text(&farewell).contains(cause));
        assert_eq!(ends.server.0.read(&mut [0]).unwrap_or(0), 0);
        proxy.stop();
        assert_eq!(home.log().iter().filter(|entry| entry["outcome"] == "failed").count(), 2);
        assert!(!home.text("log").contains("gap"));
    }
}

#[test]
fn under_fail_closed_an_answer_that_looks_whole_is_durable() {
    let filled = [response(1, 0, &[("content-length", "5")]), data(1, 0, "whole")].concat();
    for (ending, last_line) in [(headers(1, END_STREAM, &[("x-sum", "7")]), "x-sum: 7\r\n\r\n"), (Vec::new(), "whole")]
    {
        let home = Home::new();
        let (proxy, mut ends) = open(&home, "--policy fail-closed");
        ends.up(&[get(1, "/")]).server.send(&filled);
        std::thread::sleep(Duration::from_millis(50));
        ends.server.send(ending);
        ends.client.expect(&filled);
        proxy.kill();
        assert_eq!(home.log()[0]["outcome"], "complete");
        assert!(home.text("cat last response --wire").ends_with(last_line));
    }
}

#[test]
fn under_fail_closed_the_last_bytes_wait_for_the_disk() {
    let ended = [response(1, 0, &[]), data(1, END_STREAM, "whole")].concat();
    let filled = [response(1, 0, &[("content-length", "5")]), data(1, 0, "whole")].concat();
    for answer in [ended, filled] {
        let home = Home::new();
        let (_proxy, mut ends) = open(&home, "--policy fail-closed");
        ends.up(&[get(1, "/")]);
        let stalled = stall(&home);
        ends.server.send(&answer);
        let reading = std::thread::spawn(move || {
            ends.client.expect(answer);
        });
        std::thread::sleep(Duration::from_millis(1300));
        assert!(!reading.is_finished(), "the answer was passed on whole");
        drop(stalled);
        reading.join().unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn under_fail_closed_a_request_gets_503_while_the_disk_fails() {
    let home = Home::new();
    let (mut proxy, listener) = serve(&home, "--policy fail-closed --quiet");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let socket = runtime.block_on(tokio::net::TcpStream::connect(proxy.address)).unwrap();
    let (mut sender, connection) = runtime.block_on(h2::client::handshake(socket)).unwrap();
    runtime.spawn(connection);
    let mut server = accept(&listener);
    server.send(settings());
    crate::overload::failing_disk::limit_file_size(&proxy, Some(3_000));
    proxy.connect().send(post("/", "cannot be written"));
    proxy.wait_for("cannot");

    let request = hyper::Request::get("http://origin/unrecorded").body(()).unwrap();
    let response = runtime.block_on(sender.send_request(request, true).unwrap().0).unwrap();
    assert_eq!(response.status(), 503);
    assert!(text(&runtime.block_on(response.into_body().data()).unwrap().unwrap()).contains("fail-closed"));
    let mut passed = Vec::new();
    server.0.read_to_end(&mut passed).ok();
    let mut frames = &passed[PREFACE.len()..];
    while let [_, _, length, kind, ..] = *frames {
        assert_ne!(kind, HEADERS);
        frames = &frames[9 + usize::from(length)..];
    }
}
