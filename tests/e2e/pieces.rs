//! A long message is kept as it goes.

use std::{io::Write, sync::mpsc};

use serde_json::{Value, json};

use crate::support::*;

const QUESTION: &str = r#"{"model":"m","messages":[{"role":"user","content":"go on"}]}"#;
const IN_CHUNKS: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// One exchange, of which the test plays both ends.
struct Live {
    serve: Running,
    client: Wire,
    server: Wire,
    /// Later connections stay open and unanswered in here.
    _others: mpsc::Receiver<Wire>,
}

impl Live {
    fn asked(home: &Home, flags: &str, request: impl AsRef<[u8]>) -> Self {
        let (accepted, connections) = mpsc::channel();
        let serve = home.serve(origin(move |wire| drop(accepted.send(wire))), flags);
        let mut client = serve.connect();
        client.send(&request);
        let mut server = connections.recv().unwrap();
        server.expect(request);
        Self { serve, client, server, _others: connections }
    }

    fn answer(&mut self, bytes: impl AsRef<[u8]>) {
        self.server.send(&bytes);
        self.client.expect(bytes);
    }
}

fn token(text: &str, is_last: bool) -> String {
    format!("{}\n", json!({"message": {"role": "assistant", "content": text}, "done": is_last}))
}

fn wait_until_kept(home: &Home, side: &str, wire: impl AsRef<[u8]>) {
    let is_kept = || home.output(&format!("cat last {side} --wire")).stdout == wire.as_ref();
    eventually("the piece is in the ledger", || is_kept().then_some(()));
}

/// A chat whose answer so far is two pieces, which split the word "pineapple".
fn two_pieces(home: &Home, flags: &str) -> Live {
    let mut live = Live::asked(home, flags, post("/api/chat", QUESTION));
    let mut wire = String::new();
    for part in [IN_CHUNKS.to_owned() + &chunk(&token("pine", false)), chunk(&token("apple", false))] {
        live.answer(&part);
        wire += &part;
        wait_until_kept(home, "response", &wire);
    }
    live
}

fn ask_viewer(home: &Home, question: &str) -> Value {
    serde_json::from_str(&Viewer::start(home).ask(question)).unwrap()
}

#[test]
fn a_running_answer_can_be_followed_and_is_whole_once_it_ends() {
    let home = Home::new();
    let mut live = two_pieces(&home, "");
    let so_far = token("pine", false) + &token("apple", false);
    let shown = home.json("show last");
    assert_eq!(
        [&shown["outcome"], &shown["status"], &shown["text"]],
        [&json!("open"), &json!(200), &json!("pineapple")]
    );
    assert!(home.text("show last").contains("has not ended"));
    let printed = home.output("cat last response");
    assert!(text(&printed.stdout) == so_far && text(&printed.stderr).contains("not whole"));
    let viewed = ask_viewer(&home, &format!("exchange?seq={}", shown["seq"]));
    assert!(viewed["text"] == "pineapple" && viewed["arrivals"].as_array().unwrap().len() >= 2, "{viewed}");
    assert_eq!(ask_viewer(&home, &format!("bytes?seq={}&side=response", shown["seq"]))["text"], so_far);

    live.answer(chunk(&token("s", true)) + "0\r\n\r\n");
    live.serve.stop();
    let shown = home.json("show last");
    assert_eq!([&shown["outcome"], &shown["text"]], ["complete", "pineapples"]);
    assert_eq!(shown["response_body"], hash(so_far + &token("s", true)));
    home.text("verify --complete");
    home.text("export --format package package");
    home.text("redact package --text pine disclosure");
}

#[test]
fn kill_9_leaves_the_pieces_and_an_erasure_finds_a_text_across_them() {
    for policy in ["fail-open", "fail-closed"] {
        let home = Home::new();
        let live = two_pieces(&home, &format!("--policy {policy}"));
        live.serve.kill();
        home.text("compact");
        let shown = home.json("show last");
        assert_eq!([&shown["failure"], &shown["text"]], ["recorder-died", "pineapple"]);
        assert_eq!(home.objects("search pineapple").len(), 1);
        home.text("export --format har all.har");
        assert!(std::fs::read_to_string(home.path("all.har")).unwrap().contains("apple"));

        home.text("erase --containing pineapple --yes");
        assert_eq!(["pine", "apple"].map(|half| occurrences(&home.ledger(), format!("\"{half}\""))), [0, 0]);
        home.text("verify");
    }
}

#[test]
fn an_erasure_finds_a_text_in_compressed_pieces() {
    let home = Home::new();
    let mut live = Live::asked(&home, "", post("/api/chat", QUESTION));
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    let mut wire = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n".to_vec();
    live.answer(&wire);
    for half in ["not a model's: pine", "apple"] {
        encoder.write_all(half.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        let part = std::mem::take(encoder.get_mut());
        live.answer(&part);
        wire.extend(part);
        wait_until_kept(&home, "response", &wire);
    }
    live.serve.kill();
    home.text("compact");
    assert!(home.text("show last").contains("pineapple"));
    home.text("erase --containing pineapple --yes");
    assert!(!home.text("show last").contains("pine"));
}

#[test]
fn a_slow_upload_is_kept_as_it_goes_without_its_credentials() {
    let home = Home::new();
    let start = |key, length| {
        format!("PUT /file HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: {key}\r\nContent-Length: {length}\r\n\r\nso far")
    };
    let live = Live::asked(&home, "", start("SECRET", "99"));
    wait_until_kept(&home, "request", start("***", "***"));
    live.serve.kill();
    home.text("compact");
    let shown = home.json("show last");
    assert!(shown["method"] == "PUT" && shown["url"].as_str().unwrap().ends_with("/file"), "{shown}");
    assert_eq!(occurrences(&home.ledger(), "SECRET"), 0);
}

#[test]
fn no_piece_keeps_what_the_whole_message_would_not() {
    for (path, body) in [
        ("/private", chunk("SECRET words")),
        ("/oauth/token", chunk("SECRET words")),
        ("/any", chunk(r#"{"pwd": "SECRET", "#)),
        ("/any", chunk(r#"{"a": "SECRET"#)),
        ("/any", "2a\r\n{\"a\": \"SECRET\", ".into()),
    ] {
        let home = Home::new();
        let mut live = Live::asked(&home, "--digest-only /private", post(path, ""));
        live.answer(IN_CHUNKS.to_owned() + &body);
        // Pieces are written in the order in which they are due, so this later one shows that the time has passed.
        let later = "PUT /later HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nso far";
        let mut other = live.serve.connect();
        other.send(later);
        wait_until_kept(&home, "request", later.replace("99", "***"));
        assert_eq!(occurrences(&home.ledger(), "SECRET"), 0, "{path}");
    }
}
