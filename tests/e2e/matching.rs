//! What counts as the same request, in a ledger and in the folder that is exported from it.

use crate::{
    replay::{record_counted, replay},
    support::*,
};

fn typed(content_type: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    message(&format!("POST /x HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"), body)
}

fn upload(boundary: &str, stamp: &str, content: &[u8]) -> Vec<u8> {
    let part = |rest: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name={rest}\r\n\r\n");
    let start = format!("{}{stamp}\r\n{}", part("\"stamp\""), part("\"file\"; filename=\"a.wav\""));
    let body = [start.as_bytes(), content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
    typed(&format!("multipart/form-data; boundary={boundary}"), body)
}

/// A replay of the ledger, and one of its export.
fn both(home: &Home, flags: &str) -> [Running; 2] {
    home.text("export --format recordings folder");
    ["ledger", "folder"].map(|path| replay(home, &format!("{path} {flags}")))
}

#[test]
fn bodies_match_by_their_media_type_and_ignore_reaches_into_each() {
    const FORM: &str = "application/x-www-form-urlencoded";
    let tool = |arguments: &str| serde_json::json!({"call": {"arguments": arguments}}).to_string();
    let recorded = [
        typed(FORM, "a=x+y&b=%C3%A9&stamp=1"),
        upload("aaaa", "1", b"RIFF\xff\0"),
        typed("application/json", r#"{"t": NaN, "s": "\ud83d", "stamp": 1}"#),
        typed("application/json", tool(r#"{"a": 1, "b": 2}"#)),
        typed("text/plain", "c=1&d=2"),
    ];
    let home = Home::new();
    record_counted(&home, "", &recorded);
    for server in both(&home, "--ignore stamp") {
        let ask = |request| server.connect().ask(request);
        let same = [
            typed(FORM, "stamp=2&b=%c3%a9&a=x%20y"),
            upload("bbbbbb", "2", b"RIFF\xff\0"),
            typed(FORM, "\u{feff}{\"s\":\"\\ud83d\",\"t\":NaN}"),
            typed("application/json", tool(r#"{"b":2,"a":1}"#)),
        ];
        assert_eq!(same.map(|request| ask(request).1), ["1", "2", "3", "4"]);
        for (other, difference) in [
            (typed(FORM, "a=x+z&b=%C3%A9"), "a: was"),
            (upload("aaaa", "1", b"RIFF\xff\x01"), "file.content: was"),
            (typed("application/json", r#"{"a": "x y", "b": "é"}"#), "the body's type"),
            (typed("text/plain", "d=2&c=1"), "the body: was"),
        ] {
            let (status, said) = ask(other);
            assert!(status == 422 && said.contains(difference), "{said}");
        }
    }

    let home = Home::new();
    record_counted(&home, "--headers names", &recorded);
    let server = replay(&home, "");
    assert_eq!(recorded.map(|request| server.connect().ask(request).0), [200; 5]);
}

#[test]
fn a_pattern_disregards_only_what_it_matches() {
    let home = Home::new();
    let ask = |text: &str| post("/x", format!(r#"{{"prompt": "{text}"}}"#));
    record_counted(&home, "", &[ask("It is 10:15, order 7.")]);
    for server in both(&home, r"--ignore-pattern \d{1,2}:\d\d") {
        let statuses = ["It is 9:59, order 7.", "It is 10:15, order 8."].map(|text| server.connect().ask(ask(text)).0);
        assert_eq!(statuses, [200, 422]);
    }
    for pattern in ["(", r"\d*"] {
        assert!(home.fails(&format!("replay --listen :0 --ignore-pattern {pattern}"), 2).contains("pattern"));
    }
}

#[test]
fn the_newest_run_that_has_a_request_answers_it() {
    let home = Home::new();
    record_counted(&home, "", &[post("/a", ""), post("/b", ""), post("/a", ""), post("/a", "")]);
    record_counted(&home, "", &[post("/c", ""), post("/a", ""), post("/a", "")]);
    for server in both(&home, "") {
        assert_eq!(["/a", "/a", "/a", "/b"].map(|path| server.connect().ask(post(path, "")).1), ["2", "3", "3", "2"]);
        assert!(server.stop().contains("1 never asked for"));
    }
}

#[test]
fn a_cookie_keeps_its_name_and_gets_a_stand_in_that_does_not_expire() {
    let home = Home::new();
    let answer = "HTTP/1.1 200 OK\r\nSet-Cookie: sid=hush123; Path=/; Expires=Thu, 01 Jan 2026 00:00:00 GMT\r\n";
    home.play("", &[Script::of(post("/login", ""), message(answer, ""))]);
    for server in both(&home, "") {
        let (head, _) = server.connect().send(post("/login", "")).message();
        assert!(head.contains("Set-Cookie: sid=stand-in") && head.contains("; Path=/\r\n"), "{head}");
    }
    assert_eq!(occurrences(&home.path(""), "hush123"), 0);
}

#[test]
fn requests_that_differ_only_in_a_masked_value_are_never_confused_silently() {
    let as_user = |name: &str| format!("GET /me HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {name}\r\n\r\n");
    let home = Home::new();
    let country = |code: &str| post(&format!("/country?code={code}"), "");
    record_counted(&home, "", &[country("France"), as_user("a").into(), as_user("b").into()]);
    for mut server in both(&home, "") {
        server.connect().ask(country("Spain"));
        server.wait_for("the value of code is masked");
        server.connect().ask(as_user("b"));
        server.wait_for("GET /me may differ only in a masked value");
    }
}
