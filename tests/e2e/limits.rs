//! Stated limits, hostile input, and listening beyond loopback.

use std::io::Write;

use crate::support::*;

#[test]
fn a_head_past_its_size_or_its_time_is_refused_by_name() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--head-timeout 100ms --idle-timeout 100ms");
    let head =
        |bytes: usize| format!("GET / HTTP/1.1\r\n{}\r\n", format!("X: {}\r\n", "a".repeat(95)).repeat(bytes / 100));
    let patient = home.serve(echo_origin(), "");
    assert_eq!(patient.connect().ask(head(400 << 10)).0, 200);
    let (status, body) = patient.connect().ask(head(600 << 10));
    assert!(status == 431 && body.contains("524288 bytes (max_head)"), "{body}");
    let (status, body) = serve.connect().ask("GET / HTTP/1.1\r\nSlow");
    assert!(status == 408 && body.contains("100ms (head_timeout)"), "{body}");
    assert_eq!(serve.connect().rest().unwrap(), b"", "an idle connection is closed");
    let (status, body) = patient.connect().ask(b"\x16\x03\x01\x02\x00\x01");
    assert!(status == 400 && body.contains("TLS"), "{body}");
}

#[test]
fn a_running_exchange_has_no_timeout() {
    let slow = origin(|mut wire| {
        wire.message();
        std::thread::sleep(std::time::Duration::from_millis(600));
        wire.send(ok("thought"));
    });
    let home = Home::new();
    assert_eq!(home.serve(slow, "--idle-timeout 300ms --head-timeout 300ms").connect().ask(post("/", "")).1, "thought");
}

#[test]
fn a_connection_past_the_limit_is_told_so() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--max-connections 2");
    let mut held = [serve.connect(), serve.connect()];
    held.iter_mut().for_each(|client| assert_eq!(client.ask(post("/", "")).0, 200));
    let (status, body) = serve.connect().ask(post("/", ""));
    assert!(status == 503 && body.contains("2 connections (max_connections"), "{body}");
    drop(held);
    eventually("there is room again", || (serve.connect().ask(post("/", "")).0 == 200).then_some(()));
}

#[test]
fn a_crowd_past_the_limit_is_told_so_without_having_to_ask() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--max-connections 2");
    let mut crowd: Vec<Wire> = (0..200).map(|_| serve.connect()).collect();
    assert_eq!(serve.connect().ask(post("/", "")).0, 503);
    for silent in &mut crowd[2..] {
        assert!(silent.try_head().unwrap().starts_with("HTTP/1.1 503"));
    }
    assert_eq!(crowd[1].ask(post("/", "")).0, 200);
}

#[test]
fn unfinished_heads_share_a_limit_that_ordinary_requests_do_not_meet() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--memory 4MiB");
    let large = format!("GET / HTTP/1.1\r\nX: {}", "a".repeat(400_000));
    let mut slow: Vec<Wire> = (0..6).map(|_| serve.connect()).collect();
    for client in &mut slow {
        client.send(&large);
    }
    // A quarter of the memory holds two of them.
    assert!(home.ended(4).iter().all(|entry| entry["failure"] == "head-too-large" && entry["status"] == 503));
    assert!(home.text("show last").contains("`memory`"));
    assert_eq!(serve.connect().ask(post("/", "")).0, 200);
    drop(slow);
    eventually("the memory is free", || (serve.connect().ask(format!("{large}\r\n\r\n")).0 == 200).then_some(()));

    let trailers = format!("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: {}", "a".repeat(400_000));
    let mut slow: Vec<Wire> = (0..3).map(|_| serve.connect()).collect();
    for client in &mut slow {
        client.try_send(&trailers).ok();
    }
    let is_refused = |entry: &serde_json::Value| entry["method"] == "POST" && entry["failure"] == "head-too-large";
    eventually("trailers count too", || home.log().into_iter().find(is_refused));
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_file_descriptors_is_survived() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
    let home = Home::new();
    let mut serve = home.serve(echo_origin(), "--quiet");
    assert_eq!(serve.connect().ask(post("/", "before")).0, 200);
    let limit = Rlimit { current: Some(40), ..getrlimit(Resource::Nofile) };
    prlimit(Some(serve.pid()), Resource::Nofile, limit).unwrap();
    let mut crowd: Vec<Wire> = (0..80).map(|_| serve.connect()).collect();
    serve.wait_for("cannot accept a connection");
    for client in &mut crowd {
        client.send(post("/", "crowd"));
    }
    drop(crowd);
    eventually("it serves again", || (serve.connect().ask(post("/", "after")).0 == 200).then_some(()));
    serve.stop();
    home.text("verify");
    assert!(home.log().iter().any(|entry| entry["response_body"] == hash("after")));
}

#[test]
fn an_answer_past_a_reading_limit_passes_and_is_kept() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    gzip.write_all(&vec![b' '; 1 << 20]).unwrap();
    let bomb = gzip.finish().unwrap().repeat(300);
    let deep = format!("{{\"error\":{}", "[".repeat(100_000)).into_bytes();
    for (coding, body, limit) in [("gzip", bomb, "limit of 256 MiB"), ("identity", deep, "limit")] {
        let answer = [
            format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\nContent-Length: {}\r\n\r\n", body.len())
                .as_bytes(),
            &body,
        ]
        .concat();
        let home = Home::new();
        let sent = answer.clone();
        let mut serve = home.serve(origin(move |mut wire| drop((wire.message(), wire.send(&sent)))), "");
        serve.connect().send(post("/api/chat", r#"{"model":"m"}"#)).expect(&answer);
        // A stop gives the reader only ten seconds more, which a busy machine can need.
        serve.wait_for(limit);
        serve.stop();
        assert_eq!((&home.log()[0]["failure"], home.bytes("cat last response")), (&"unreadable".into(), body));
    }
}

#[test]
fn beyond_loopback_only_the_upstream_is_served_without_the_token() {
    let home = Home::new();
    let other = echo_origin();
    assert!(home.fails("serve --listen 0.0.0.0:0", 2).contains("--allow-remote"));
    let mut serve =
        home.start(home.command(&format!("serve --listen 0.0.0.0:0 --allow-remote --upstream {}", echo_origin())));
    let token = serve.wait_for("http_proxy=http://tapstone:").split_once('@').unwrap().0.to_owned();
    assert_eq!(serve.connect().ask(post("/api/tags", "")).0, 200);
    for first_line in [format!("GET http://{other}/"), format!("CONNECT {other}")] {
        let status = |token: &str| {
            serve.connect().ask(format!("{first_line} HTTP/1.1\r\nProxy-Authorization: Bearer {token}\r\n\r\n")).0
        };
        assert_eq!([status(""), status(&token[1..]), status(&token)], [407, 407, 200]);
    }
    serve.stop();
    assert_eq!(occurrences(&home.ledger(), &token[1..]), 0);
}
