//! What `run --replay` answers, and what it lets through.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use rustix::process::Signal;

use crate::{run::waiting, support::*};

const CHAT: &str = r#"{"model":"m","messages":[]}"#;
const ANSWER: &str = r#"{"model":"m","message":{"role":"assistant","content":"recorded"},"done":true}"#;

/// A server that keeps what it is asked.
struct Live {
    address: SocketAddr,
    asked: Arc<Mutex<Vec<String>>>,
}

impl Live {
    /// Answers with `first` until it is `reset`, and then with "live".
    fn start(first: &'static str) -> Self {
        let asked = Arc::new(Mutex::new(vec![String::new()]));
        let log = asked.clone();
        let address = origin(move |mut wire| {
            while let Ok((head, body)) = wire.try_message() {
                let mut log = log.lock().unwrap();
                let answer = if log.first().is_some_and(String::is_empty) { first } else { "live" };
                log.push(head + &text(&body));
                drop(log);
                wire.send(ok(answer));
            }
        });
        Self { address, asked }
    }

    /// Returns what it was asked since the last time.
    fn reset(&self) -> Vec<String> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

/// A `run` whose command only waits, so that the test can be its client.
struct Run(Running);

impl Run {
    fn start(home: &Home, flags: &str, environment: &[(&str, &str)]) -> Self {
        let (mut running, proxy) = waiting(home, flags, "http_proxy", environment);
        running.address = proxy["http://".len()..].parse().unwrap();
        Self(running)
    }

    fn ask(&self, url: &str, body: &str) -> (u16, String) {
        self.0.connect().ask(post(url, body))
    }

    fn tunnel(&self, server: impl std::fmt::Display) -> Wire {
        let mut wire = self.0.connect();
        wire.send(format!("CONNECT {server} HTTP/1.1\r\n\r\n")).try_head().unwrap();
        wire
    }

    fn end(mut self) -> String {
        self.0.signal(Signal::TERM);
        self.0.wait();
        self.0.said()
    }
}

/// Records a model's server and an application, both reached through the proxy.
fn recorded() -> (Home, Live, Live) {
    let home = Home::new();
    let model = Live::start(ANSWER);
    let app = Live::start("recorded");
    let run = Run::start(&home, "", &[]);
    for (url, body) in [(model.url("/api/chat"), CHAT), (model.url("/api/tags"), ""), (app.url("/ask"), "")] {
        assert_eq!(run.ask(&url, body).0, 200);
    }
    run.end();
    model.reset();
    app.reset();
    (home, model, app)
}

/// A company's proxy, which leads every tunnel to `server` whatever host is named.
fn proxy_to(server: SocketAddr) -> String {
    let proxy = origin(move |mut near| {
        assert!(near.try_head().unwrap().starts_with("CONNECT "));
        near.send("HTTP/1.1 200 OK\r\n\r\n");
        let (head, body) = near.message();
        near.send(ok(Wire::connect(server).ask(head + &text(&body)).1));
    });
    format!("http://{proxy}")
}

#[test]
fn the_application_gets_its_requests_as_sent_and_is_never_answered_for() {
    let (home, _model, app) = recorded();
    let run = Run::start(&home, "--replay ledger", &[]);
    let fields = "Host: app\r\nx-ODD: 1\r\nContent-Length: 2\r\n\r\nhi";
    let proxied = format!("PUT {} HTTP/1.1\r\nProxy-Connection: a\r\n{fields}", app.url("/a/../b?c=%20"));
    assert_eq!(run.0.connect().ask(proxied).1, "live");
    let seen = app.reset().remove(0);
    let sorted = |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(&seen), sorted(&format!("PUT /a/../b?c=%20 HTTP/1.1\r\n{fields}")));

    assert_eq!(run.ask(&app.url("/ask"), "").1, "live");
    assert_eq!(run.tunnel(app.address).ask(post("/ask", "")).1, "live");
    for path in ["/api/chat", "/api/v1/messages", "/api/completion", "/api/tags"] {
        assert_eq!(run.ask(&app.url(path), r#"{"messages":[{"role":"model"}]}"#).1, "live", "{path}");
    }

    // An application that did not come up gives no answer, although one was recorded for this very request.
    let (_held, dead) = closed_port();
    assert!(run.0.connect().send(post(&format!("http://{dead}/ask"), "")).try_head().is_err());
    let said = run.end();
    assert!(said.contains("connection refused") && said.contains("0 answers; 0 missed"), "{said}");
    assert!(said.contains("may have used a live model"), "{said}");
}

#[test]
fn no_model_call_goes_through_whatever_the_user_exempts() {
    let (home, model, app) = recorded();
    for (flags, exempt) in [("", ""), ("", "*"), ("--pass 127.0.0.1", "")] {
        let run = Run::start(&home, &format!("--replay ledger {flags}"), &[("NO_PROXY", exempt)]);
        for server in [&model, &app] {
            assert_eq!(run.ask(&server.url("/api/chat"), CHAT).1, ANSWER);
            assert_eq!(run.tunnel(server.address).ask(post("/api/chat", CHAT)).1, ANSWER);
            for (path, body) in [
                ("/api/chat", r#"{"Model":"other"} and more"#),
                ("/API/%63hat/", CHAT),
                ("/v1/messages", CHAT),
                ("/v1/chat/completions", "{}"),
                ("/openai/deployments/d/chat/completions", "{}"),
                ("/v1beta/models/m:generateContent", "{}"),
                ("/v1/audio/transcriptions", "--form"),
                ("/completion", "{}"),
            ] {
                assert_eq!(run.ask(&server.url(path), body).0, 422, "{path}");
            }
            let start = format!("POST {} HTTP/1.1\r\n", server.url("/api/generate"));
            for coding in ["gzip", "unheard-of"] {
                let coded = message(&format!("{start}Content-Encoding: {coding}\r\n"), gzip(CHAT));
                assert_eq!(run.0.connect().ask(coded).0, 422);
            }
            for path in ["/v1/realtime", "/codex/responses"] {
                let upgrade = format!("GET {} HTTP/1.1\r\nUpgrade: websocket\r\n\r\n", server.url(path));
                assert_eq!(run.0.connect().ask(upgrade).0, 422, "{path}");
            }
            assert!(server.reset().is_empty());
        }
        assert!(!run.end().contains("live model"));
    }
}

#[test]
fn the_rest_of_a_model_server_goes_through_only_as_far_as_the_user_says() {
    let (home, model, _app) = recorded();
    for (flags, exempt, expected) in [
        ("", "", [ANSWER, "miss"]),
        ("", "localhost,127.0.0.0/8", [ANSWER, "live"]),
        ("--pass 127.0.0.1", "", ["live", "live"]),
        ("--pass 127.0.0.1:1", "", [ANSWER, "miss"]),
    ] {
        let run = Run::start(&home, &format!("--replay ledger {flags}"), &[("no_proxy", exempt)]);
        let answers = ["/api/tags", "/health"].map(|path| run.ask(&model.url(path), ""));
        assert_eq!(answers.map(|(status, body)| if status == 422 { "miss".into() } else { body }), expected);
        run.end();
    }
}

#[test]
fn another_machine_is_reached_only_if_it_is_passed() {
    let (home, _model, app) = recorded();
    let company = proxy_to(app.address);
    let run = Run::start(&home, "--replay ledger --pass db.invalid", &[("ALL_PROXY", &company)]);
    assert_eq!(run.ask("http://db.invalid/rows", "").1, "live");
    assert_eq!(run.ask("http://other.invalid/rows", "").0, 422);
    assert_eq!(run.ask("http://db.invalid/v1/embeddings", CHAT).0, 422);
    assert_eq!(app.reset().len(), 1);
    run.end();

    let run = Run::start(&home, "--replay ledger --intercept vendor.invalid", &[("no_proxy", "*")]);
    assert_eq!(run.ask("http://vendor.invalid/v1/files", "").0, 422);
    run.end();
    assert!(home.fails("run --replay ledger --pass db:port -- true", 2).contains("write a host"));
    assert!(home.fails("run --pass db -- true", 2).contains("add --replay"));
}

#[test]
fn an_upgrade_and_a_stream_go_through_piece_by_piece() {
    let (home, ..) = recorded();
    let app = origin(|mut wire| {
        wire.try_head().unwrap();
        wire.send("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n")
            .expect("ping")
            .send("pong");
    });
    let echo = origin(|mut wire| {
        wire.try_head().unwrap();
        wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        for piece in ["one", "two"] {
            wire.expect(chunk(piece)).send(chunk(piece));
        }
    });
    let run = Run::start(&home, "--replay ledger", &[]);
    let mut socket = run.tunnel(app);
    let head = socket.send("GET /live HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n").try_head().unwrap();
    assert!(head.starts_with("HTTP/1.1 101"));
    socket.send("ping").expect("pong");

    let mut stream = run.tunnel(echo);
    stream.send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n").send(chunk("one")).try_head().unwrap();
    stream.expect(chunk("one")).send(chunk("two")).expect(chunk("two"));
    run.end();
}

#[test]
fn an_answer_that_goes_through_and_is_cut_keeps_all_that_came_before_the_cut() {
    let (home, ..) = recorded();
    let app = origin(|mut wire| {
        wire.try_head().unwrap();
        wire.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nstart");
    });
    let run = Run::start(&home, "--replay ledger", &[]);
    for _ in 0..20 {
        let mut wire = run.tunnel(app);
        wire.send("GET / HTTP/1.1\r\n\r\n").try_head().unwrap();
        wire.expect("start");
    }
    run.end();
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_that_the_command_started_gets_its_chat_route_but_no_model_call() {
    let (home, _model, app) = recorded();
    // Another tapstone plays the application.
    let serve = format!("serve --ledger own --listen :0 --upstream {}", app.address);
    let script = format!(r#"echo "proxy=$http_proxy"; exec env -i {} {serve}"#, env!("CARGO_BIN_EXE_tapstone"));
    let mut running = home.spawn(crate::run::shell(&home, "--replay ledger", &script));
    let own = running.wait_for("export OLLAMA_HOST=http://");
    running.address = running.wait_for("proxy=http://").parse().unwrap();
    let run = Run(running);
    assert_eq!(run.ask(&format!("http://{own}/api/chat"), CHAT).1, "live");
    assert_eq!(run.ask(&format!("http://{own}/v1/chat/completions"), CHAT).0, 422);
    assert_eq!(app.reset().len(), 1);
    assert!(run.end().contains("kept from the command's own server"));
}

#[test]
fn what_was_recorded_through_a_base_url_is_found_at_the_vendors_host() {
    let home = Home::new();
    let model = Live::start("recorded");
    let base_url = [("OPENAI_BASE_URL", &*model.url("/v1"))];
    let run = Run::start(&home, "", &base_url);
    run.ask("/_openai_base_url/v1/chat/completions", CHAT);
    run.end();

    let ask =
        |run: &Run, host: &str, body: &str| run.tunnel(format!("{host}:443")).ask(post("/v1/chat/completions", body));
    // Were anything let through by mistake, it would end at this proxy.
    let flags = "--replay ledger --pass unused.invalid";
    let company = proxy_to(model.address);
    let run = Run::start(&home, flags, &[("ALL_PROXY", &company)]);
    assert_eq!(ask(&run, "api.openai.com", CHAT).1, "recorded");
    assert_eq!(ask(&run, "api.openai.com", r#"{"model":"m","messages":[],"stream_options":{}}"#).1, "recorded");
    let (status, said) = ask(&run, "api.openai.com", r#"{"model":"n","messages":[]}"#);
    assert!(status == 422 && said.contains("model: was") && !said.contains("host"), "{said}");
    assert_eq!(ask(&run, "other.invalid", CHAT).0, 422);
    run.end();

    // With a base URL at hand, a client that names the vendor means the vendor.
    let run = Run::start(&home, flags, &[base_url[0], ("ALL_PROXY", &company)]);
    assert_eq!(ask(&run, "api.openai.com", CHAT).0, 422);
    run.end();
}

#[test]
fn a_digest_only_exchange_is_a_miss_that_says_why() {
    let home = Home::new();
    home.play("--digest-only /private", &[Script::of(post("/private", "secret=1"), ok("a token"))]);
    home.play("--max-body 4", &[Script::of(post("/large", ""), ok("too large"))]);
    let run = Run::start(&home, "--replay ledger", &[]);
    for (path, body, fix) in [
        ("/private", "secret=2", "--digest-only"),
        ("/private", "secret=1", "--digest-only"),
        ("/large", "", "--max-body"),
    ] {
        let (status, said) = run.ask(path, body);
        assert!(status == 422 && said.contains("digest-only") && said.contains(fix), "{said}");
    }
    assert!(!run.ask("/other", "").1.contains("digest-only"));
    run.end();
}
