//! Credentials pass through, and are kept nowhere.

use crate::support::*;

const SECRET: &str = "s3cr3t";

fn record(flags: &str) -> (Home, String) {
    let answer = "HTTP/1.1 103 Early\r\nSet-Cookie: s3cr3t\r\n\r\nHTTP/1.1 200 OK\r\nSet-Cookie: a=s3cr3t\r\n\
                  Location: http://u:s3cr3t@h/?token=s3cr3t\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX-Auth-Token: s3cr3t\r\n\r\n";
    let fields = "Authorization: Bearer s3cr3t\r\nCookie: a=s3cr3t\r\nx-api-key: s3cr3t\r\nX-Tenant: s3cr3t\r\nX-Plain: visible\r\n\r\n";
    let origin = origin(move |mut wire| {
        wire.expect(format!("GET /a?key=s3cr3t&b=1 HTTP/1.1\r\n{fields}")).send(answer);
    });
    let (home, (_held, nowhere)) = (Home::new(), closed_port());
    let serve = home.serve(origin, &format!("--mask x-tenant {flags}"));
    serve
        .connect()
        .send(format!(
            "GET http://u:s3cr3t@{origin}/a?key=s3cr3t&b=1 HTTP/1.1\r\nProxy-Authorization: s3cr3t\r\n{fields}"
        ))
        .expect(answer);
    for failing in [
        format!("GET http://u:s3cr3t@{nowhere}/?key=s3cr3t HTTP/1.1\r\n\r\n"),
        format!("CONNECT u:s3cr3t@{nowhere} HTTP/1.1\r\n\r\n"),
        "GET ftp://u:s3cr3t@h/ HTTP/1.1\r\n\r\n".into(),
        "GET /?key=s3cr3t HTTP/1.1\r\nCookie: s3cr3t\r\nnot a header\r\n\r\n".into(),
    ] {
        let (status, body) = serve.connect().ask(failing);
        assert!(status >= 400 && !body.contains(SECRET), "{body}");
    }
    let mut said = serve.stop() + &home.text("log") + &home.text("log --json");
    for entry in home.log() {
        for command in ["show -v ID", "show --json ID", "cat ID request --wire", "cat ID response --wire"] {
            let output = home.output(&command.replace("ID", entry["id"].as_str().unwrap()));
            said += &(text(&output.stdout) + &text(&output.stderr));
        }
    }
    (home, said)
}

#[test]
fn credentials_are_in_no_file_and_no_output() {
    let (home, said) = record("");
    assert!(!said.contains(SECRET) && said.contains("X-Plain: visible") && said.contains("/a?key=***&b=1"), "{said}");
    assert_eq!(occurrences(&home.ledger(), SECRET), 0);
    assert_eq!(home.json("show last~4")["events"][0]["facts"]["masked"], true);
}

#[test]
fn headers_names_keeps_no_value_and_headers_exact_keeps_all() {
    let (home, said) = record("--headers names");
    assert!(said.contains("X-Plain:"));
    assert_eq!((occurrences(&home.ledger(), SECRET), occurrences(&home.ledger(), "visible")), (0, 0));

    let (home, said) = record("--headers exact");
    assert!(said.contains("Authorization: Bearer s3cr3t"));
    assert_eq!(
        occurrences(&home.path("ledger/events"), SECRET),
        0,
        "lines can never be erased, so they hold no content"
    );
}
