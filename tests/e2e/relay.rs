//! What crosses the proxy, and how each way of ending is recorded.

use std::{io::ErrorKind, net::TcpListener};

use serde_json::Value;

use crate::support::*;

const GET: &str = "GET /a HTTP/1.1\r\nHost: h\r\n\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// A proxy whose upstream the test plays itself.
struct Stage {
    home: Home,
    serve: Running,
    upstream: TcpListener,
}

impl Stage {
    fn new(flags: &str) -> Self {
        let home = Home::new();
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { serve: home.serve(upstream.local_addr().unwrap(), flags), home, upstream }
    }

    /// Both ends, once `request` has arrived unchanged.
    fn begin(&self, request: &str) -> (Wire, Wire) {
        let mut client = self.serve.connect();
        client.send(request);
        let mut server = self.accept();
        server.expect(request);
        (client, server)
    }

    fn accept(&self) -> Wire {
        Wire::new(self.upstream.accept().unwrap().0)
    }

    fn finish(self) -> (Home, Vec<Value>) {
        self.serve.stop();
        self.home.text("verify --complete");
        let log = self.home.log();
        (self.home, log)
    }
}

fn pass(from: &mut Wire, to: &mut Wire, bytes: &str) {
    from.send(bytes);
    to.expect(bytes);
}

/// The side and category of the exchange's first failed event.
fn blame(home: &Home, exchange: &Value) -> String {
    let shown = home.json(&format!("show {}", exchange["id"].as_str().unwrap()));
    let failed =
        shown["events"].as_array().unwrap().iter().find(|event| event["collection_status"] == "COLLECTION_FAILED");
    ["side", "category"].map(|key| failed.unwrap()["facts"][key].as_str().unwrap()).join(" ")
}

#[test]
fn interim_answers_extensions_and_trailers_pass_piece_by_piece_and_are_rebuilt() {
    for policy in ["fail-open", "fail-closed"] {
        let stage = Stage::new(&format!("--policy {policy}"));
        let request = [
            "PUT /\u{e9}<|> HTTP/1.1\r\nhOsT:h \r\nExpect: 100-continue\r\nTransfer-Encoding: Chunked\r\n\r\n",
            "00A;x=\"y\"\r\n01234",
            "56789\r\n0\r\nSum: 1\r\n\r\n",
        ];
        let response = [
            "HTTP/1.1 100 Continue\r\n\r\n",
            "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n",
            CHUNKED,
            "1\r\na\r\n",
            "1\r",
            "\nb\r\n0\r\nT:  1\r\n\r\n",
        ];
        let (mut client, mut server) = stage.begin(request[0]);
        pass(&mut server, &mut client, response[0]);
        pass(&mut client, &mut server, request[1]);
        response[1..4].iter().for_each(|piece| pass(&mut server, &mut client, piece));
        pass(&mut client, &mut server, request[2]);
        response[4..].iter().for_each(|piece| pass(&mut server, &mut client, piece));
        let (home, log) = stage.finish();
        assert_eq!(
            (home.text("cat last request --wire"), home.text("cat last response --wire")),
            (request.concat(), response.concat())
        );
        assert_eq!(
            (&log[0]["request_body"], &log[0]["response_body"]),
            (&hash("0123456789").into(), &hash("ab").into())
        );
    }
}

#[test]
fn pipelined_requests_keep_their_own_answers_across_origins() {
    let stage = Stage::new("");
    let other = echo_origin();
    let pipelined = format!("HEAD /1 HTTP/1.1\r\n\r\n{GET}");
    let mut client = stage.serve.connect();
    client.send([pipelined.as_bytes(), &post(&format!("http://{other}/3"), "three")].concat());
    let answers = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nHTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n";
    stage.accept().expect(&pipelined).send(answers);
    client.expect(answers).expect(ok("three"));
    let (_home, log) = stage.finish();
    assert_eq!(log.iter().map(|entry| entry["status"].clone()).collect::<Vec<_>>(), [200, 304, 200]);
    assert_eq!(
        (&log[2]["url"], &log[2]["response_body"]),
        (&format!("http://{other}/3").into(), &hash("three").into())
    );
}

#[test]
fn the_only_edits_are_the_declared_ones() {
    let stage = Stage::new("");
    let origin = stage.upstream.local_addr().unwrap();
    let mut client = stage.serve.connect();
    client.send(format!(
        "GET http://{origin}?a=%zz HTTP/1.1\r\nHost: other\r\nproxy-connection: keep-alive\r\nX:  1\r\n\r\n"
    ));
    stage.accept().expect("GET /?a=%zz HTTP/1.1\r\nHost: other\r\nX:  1\r\n\r\n").send(ok(""));
    client.expect(ok(""));
    let (home, _) = stage.finish();
    assert_eq!(
        home.json("show last")["events"][0]["facts"]["edits"],
        serde_json::json!(["origin-form", "proxy-headers"])
    );
}

#[test]
fn rare_forms_of_a_request_mean_to_the_server_what_they_meant_to_the_client() {
    let stage = Stage::new("");
    let origin = stage.upstream.local_addr().unwrap();
    let mut client = stage.serve.connect();
    client.send(format!("OPTIONS http://{origin} HTTP/1.1\r\nProxy-Client-IP: a\r\n\r\n"));
    stage.accept().expect("OPTIONS * HTTP/1.1\r\nProxy-Client-IP: a\r\n\r\n").send(ok(""));
    client.expect(ok(""));

    let mut client = stage.serve.connect();
    client.send(format!("CONNECT ::ffff:127.0.0.1:{} HTTP/1.1\r\n\r\n", origin.port()));
    assert!(!client.try_head().unwrap().contains(" 400 "));
}

#[test]
fn a_client_that_hangs_up_stops_the_upstream_and_leaves_the_prefix() {
    for resets in [false, true] {
        let stage = Stage::new("");
        let (mut client, mut server) = stage.begin(GET);
        pass(&mut server, &mut client, &format!("{CHUNKED}{}", chunk("so far")));
        if resets {
            client.reset()
        } else {
            drop(client)
        }
        assert_eq!(
            server.rest().map_err(|error| error.kind()),
            if resets { Err(ErrorKind::ConnectionReset) } else { Ok(vec![]) }
        );
        drop(server);
        let (home, log) = stage.finish();
        assert_eq!((blame(&home, &log[0]), home.text("cat last response")), ("client aborted".into(), "so far".into()));
    }
}

#[test]
fn a_cut_body_stays_cut_and_a_reset_stays_a_reset() {
    let stage = Stage::new("");
    let (mut client, mut server) = stage.begin(GET);
    pass(&mut server, &mut client, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
    drop(server);
    assert_eq!(client.rest().unwrap(), b"");

    let (mut client, mut server) = stage.begin(GET);
    pass(&mut server, &mut client, "HTTP/1.0 200 OK\r\n\r\nuntil closed");
    server.reset();
    assert_eq!(client.rest().unwrap_err().kind(), ErrorKind::ConnectionReset);

    let (mut client, mut server) = stage.begin(GET);
    client.half_close();
    assert_eq!(server.rest().unwrap(), b"");
    pass(&mut server, &mut client, "HTTP/1.0 200 OK\r\n\r\nuntil closed");
    drop(server);
    assert_eq!(client.rest().unwrap(), b"");

    let (home, log) = stage.finish();
    assert_eq!([blame(&home, &log[0]), blame(&home, &log[1])], ["upstream cut", "upstream reset"]);
    assert_eq!((&log[2]["outcome"], &log[2]["response_body"]), (&"complete".into(), &hash("until closed").into()));
}

#[test]
fn an_answer_during_the_upload_reaches_the_client_and_the_upload_is_still_recorded() {
    let stage = Stage::new("");
    let (mut client, mut server) = stage.begin("POST /big HTTP/1.1\r\nContent-Length: 8\r\n\r\nhalf");
    pass(&mut server, &mut client, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    server.half_close();
    assert_eq!(client.rest().unwrap(), b"");
    pass(&mut client, &mut server, "more");
    let (_home, log) = stage.finish();
    assert_eq!((&log[0]["outcome"], &log[0]["request_body"]), (&"complete".into(), &hash("halfmore").into()));
}

#[test]
fn an_idle_upstream_that_closes_does_not_close_the_client() {
    let stage = Stage::new("");
    let (mut client, mut server) = stage.begin(GET);
    pass(&mut server, &mut client, &text(&ok("1")));
    assert_eq!(server.half_close().rest().unwrap(), b"");
    client.send(GET);
    stage.accept().expect(GET).send(ok("2"));
    client.expect(ok("2"));
}

#[test]
fn an_upgraded_connection_is_kept_in_both_directions_while_it_is_open() {
    let stage = Stage::new("");
    let (mut client, mut server) = stage.begin("GET /u HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n");
    pass(&mut server, &mut client, "HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\nearly");
    pass(&mut client, &mut server, GET);
    eventually("a piece is written", || {
        Some(()).filter(|()| stage.home.output("cat last request").stdout == GET.as_bytes())
    });
    assert_eq!(client.half_close().0.buffer(), b"");
    assert_eq!(server.rest().unwrap(), b"");
    pass(&mut server, &mut client, " late");
    drop(server);
    assert_eq!(client.rest().unwrap(), b"");
    let (home, log) = stage.finish();
    assert_eq!((&log[0]["request_body"], &log[0]["response_body"]), (&hash(GET).into(), &hash("early late").into()));
    assert_eq!((log.len(), home.text("cat last response")), (1, "early late".into()));
}

#[test]
fn a_tunnel_is_only_hashed_unless_it_carries_plain_http() {
    let stage = Stage::new("");
    let origin = stage.upstream.local_addr().unwrap();
    for (sent, answer) in [("\x16\x03opaque bytes", "and back".to_owned()), (GET, text(&ok("inner")))] {
        let mut client = stage.serve.connect();
        assert_eq!(client.ask(format!("CONNECT {origin} HTTP/1.1\r\n\r\n")).0, 200);
        let mut server = stage.accept();
        pass(&mut client, &mut server, sent);
        pass(&mut server, &mut client, &answer);
        drop(server);
        assert_eq!(client.rest().unwrap(), b"");
    }
    let (home, log) = stage.finish();
    assert_eq!(
        (&log[0]["request_body"], &log[0]["response_body"]),
        (&hash("\x16\x03opaque bytes").into(), &hash("and back").into())
    );
    assert_eq!(occurrences(&home.ledger(), "opaque bytes"), 0);
    assert!(home.fails(&format!("cat {} response", log[0]["id"].as_str().unwrap()), 1).contains("only the hash"));
    assert_eq!(
        (&log[2]["url"], home.text("cat last response")),
        (&format!("http://{origin}/a").into(), "inner".into())
    );
}

#[test]
fn ambiguous_framing_is_refused_and_recorded() {
    let stage = Stage::new("");
    for fields in [
        "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Content-Length: +1",
        "Transfer-Encoding: gzip",
    ] {
        assert_eq!(stage.serve.connect().ask(format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n")).0, 400, "{fields}");
    }
    stage.upstream.set_nonblocking(true).unwrap();
    assert!(stage.upstream.accept().is_err(), "a refused request reached the origin");
    let (home, log) = stage.finish();
    assert_eq!(log.iter().map(|entry| blame(&home, entry)).collect::<Vec<_>>(), ["client ambiguous-framing"; 4]);
}

#[test]
fn an_unreachable_upstream_gets_a_502_in_ollamas_shape_and_the_request_is_kept() {
    let (home, (_held, nowhere)) = (Home::new(), closed_port());
    let serve = home.serve(nowhere, "");
    let (status, body) = serve.connect().ask(post("/api/chat", r#"{"model":"m"}"#));
    let error = serde_json::from_str::<Value>(&body).unwrap()["error"].as_str().unwrap().to_owned();
    assert!(status == 502 && error.contains(&nowhere.to_string()) && error.contains("refused"), "{body}");
    serve.stop();
    let shown = home.json("show last");
    assert_eq!(
        (blame(&home, &shown), &shown["model"], &shown["status"]),
        ("upstream unreachable".into(), &"m".into(), &502.into())
    );
    assert_eq!(home.text("cat last request"), r#"{"model":"m"}"#);
}

#[test]
fn a_request_for_the_proxy_itself_is_refused_unless_it_plainly_means_the_upstream() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "");
    let port = serve.address.port();
    for first_line in [
        format!("GET http://127.0.0.1:{port}/x"),
        format!("GET http://0.0.0.0:{port}/x"),
        format!("CONNECT localhost:{port}"),
    ] {
        let (status, body) = serve.connect().ask(format!("{first_line} HTTP/1.1\r\n\r\n"));
        assert!(status == 508 && body.contains("--upstream"), "{first_line}: {body}");
    }
    assert_eq!(
        serve.connect().ask(post(&format!("http://127.0.0.1:{port}/api/tags"), "both variables")),
        (200, "both variables".into())
    );
}

#[test]
fn stopping_ends_an_exchange_that_is_still_running() {
    let stage = Stage::new("--stop-grace 0");
    let (mut client, mut server) = stage.begin(GET);
    pass(&mut server, &mut client, &format!("{CHUNKED}{}", chunk("so far")));
    assert_eq!(eventually("the request is listed", || stage.home.log().pop())["outcome"], "open");
    let (home, log) = stage.finish();
    assert_eq!(
        (blame(&home, &log[0]), home.text("cat last response")),
        ("recorder recorder-stopped".into(), "so far".into())
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_ordinary_server_gets_the_prefix_of_its_upstream_url() {
    use wiremock::{Mock, MockServer, ResponseTemplate, matchers};
    let home = Home::new();
    let server = MockServer::start().await;
    Mock::given(matchers::path("/base/v1/x"))
        .respond_with(ResponseTemplate::new(201).set_body_string("made"))
        .expect(2)
        .mount(&server)
        .await;
    let serve = home.start(
        home.command(&format!("serve --listen :0 --upstream {0}/base/ --upstream named={0}/base/v1", server.uri())),
    );
    for path in ["/v1/x?q=1", "/named/x?q=1"] {
        assert_eq!(serve.connect().ask(post(path, "")), (201, "made".into()));
    }
    serve.stop();
    assert!(home.log().iter().all(|entry| entry["url"] == format!("{}/base/v1/x?q=1", server.uri())));
    assert_eq!(home.bytes("cat last request --wire"), post("/named/x?q=1", ""));
}

#[test]
fn a_tunnel_to_another_proxy_and_a_response_that_stops_after_its_hints() {
    let hints = "HTTP/1.1 103 Early Hints\r\n\r\n";
    let far = origin(move |mut wire| match wire.try_head().unwrap().starts_with("CONNECT") {
        true => drop(wire.send("HTTP/1.1 200 OK\r\n\r\n").expect("\x16\x03hello").send("secured")),
        false => drop(wire.send(hints)),
    });
    let home = Home::new();
    let serve = home.serve(far, "");
    let connect = format!("CONNECT {far} HTTP/1.1\r\n\r\n");
    let mut client = serve.connect();
    assert_eq!([client.ask(&connect).0, client.ask(&connect).0], [200, 200]);
    client.send("\x16\x03hello").expect("secured").half_close();
    serve.connect().send(post("/", "")).expect(hints);
    home.ended(2);
    assert_eq!(home.text("cat last response --wire"), hints);
}
