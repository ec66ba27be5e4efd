//! The command line as a person meets it.

use std::{fs, net::TcpListener, process::Stdio};

use crate::support::*;

pub fn recorded(bodies: &[&str]) -> Home {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "");
    let mut client = serve.connect();
    bodies.iter().for_each(|body| assert_eq!(client.ask(post("/echo", body)).1, *body));
    serve.stop();
    home
}

#[test]
fn the_same_large_request_twice_is_two_exchanges_and_one_stored_body() {
    let body = format!("said twice{}", ".".repeat(40_000));
    let home = recorded(&[&body, &body]);

    let log = home.log();
    assert_eq!((log.len(), &log[0]["request_body"]), (2, &log[1]["request_body"]));
    assert_ne!(log[0]["id"], log[1]["id"]);
    assert_eq!(occurrences(&home.ledger(), "said twice"), 1);
}

#[test]
fn serve_prints_what_to_paste_a_line_for_each_exchange_and_the_anchor() {
    for (flags, lines) in [("", 1), ("--quiet", 0)] {
        let home = Home::new();
        let serve = home.serve(echo_origin(), flags);
        let address = serve.address;
        serve.connect().ask(post("/seen", "x"));
        assert_eq!(home.ended(1).len(), 1);
        assert!(home.text("verify").contains("still recording") && home.text("cat last request") == "x");
        let said = serve.stop();
        assert!(
            said.contains(&format!("\nexport http_proxy=http://{address}\n")) && said.ends_with(&home.text("head")),
            "{said}"
        );
        assert_eq!(said.matches("/seen").count(), lines);
    }
}

#[test]
fn a_unique_prefix_or_last_names_an_exchange() {
    let bodies: Vec<String> = (0..17).map(|n| n.to_string()).collect();
    let home = recorded(&bodies.iter().map(String::as_str).collect::<Vec<_>>());
    let ids: Vec<String> = home.log().iter().map(|entry| entry["id"].as_str().unwrap().into()).collect();
    assert_eq!(home.text(&format!("cat {} request", ids[3][..8].to_uppercase())), "3");
    assert_eq!((home.text("cat last request"), home.text("cat last~2 response")), ("16".into(), "14".into()));
    let shared = ids.iter().map(|id| &id[..1]).find(|digit| ids.iter().filter(|id| id.starts_with(digit)).count() > 1);
    assert!(home.fails(&format!("show {}", shared.unwrap()), 1).contains("type more"));
    assert!(home.fails("show zz", 1).contains("tapstone log") && home.fails("show last~17", 1).contains("too few"));
}

#[test]
fn control_characters_from_the_traffic_never_reach_the_terminal() {
    let evil = "\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}\n[answer]";
    let request = serde_json::json!({"model": evil, "messages": [{"role": evil, "content": evil}], evil: evil});
    let answer = serde_json::json!({"message": {"content": evil, "thinking": evil}, "done": true, "done_reason": evil, "error": evil});
    let home = Home::new();
    let serve = home.serve(
        origin(move |mut wire| {
            while wire.try_message().is_ok() {
                wire.send(ok(answer.to_string()));
            }
        }),
        "",
    );
    serve.connect().ask(post("/\u{9b}2J", evil));
    serve.connect().ask(post("/api/chat", request.to_string()));
    let said = serve.stop()
        + &["log", "log --json", "show -v last", "show last --json", "show last~1"]
            .map(|words| home.text(words))
            .concat();
    assert!(!said.contains(['\u{1b}', '\u{7}', '\r', '\u{9b}', '\u{202e}']), "{said:?}");
    assert_eq!((said.matches("\n[answer]\n").count(), &home.json("show last")["text"]), (1, &evil.into()));
}

#[test]
fn a_busy_port_and_a_loop_each_say_what_to_do() {
    let home = Home::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(home.fails(&format!("serve --listen {}", taken.local_addr().unwrap()), 1).contains("--listen"));
    let port = closed_port().1.port();
    assert!(home.fails(&format!("serve --listen {port} --upstream localhost:{port}"), 2).contains("would loop"));
    assert!(!home.ledger().exists());

    let mut command = home.command(&format!("serve --listen {port}"));
    command.env("OLLAMA_HOST", format!("0.0.0.0:{port}"));
    assert!(home.start(command).stop().contains("Ollama's default, http://127.0.0.1:11434"));
}

#[test]
fn wrong_usage_is_2_and_a_missing_ledger_is_1() {
    let home = Home::new();
    for words in ["log", "show last", "verify", "head", "compact"] {
        assert!(home.fails(words, 1).contains("there is no ledger at"));
    }
    assert!(!home.ledger().exists());
    assert!(home.fails("serve --policy closed", 2).contains("--policy: "));
    assert!(home.fails("verify --expect 3", 2).contains("tapstone head"));
    fs::write(home.path("tapstone.toml"), "lissen = ':1'").unwrap();
    assert!(home.fails("log", 2).contains("tapstone.toml: lissen: unknown key; did you mean listen?"));
}

#[cfg(unix)]
#[test]
fn the_default_ledger_is_in_the_data_folder_and_private() {
    use std::os::unix::fs::PermissionsExt;

    let home = Home::new();
    let without_ledger = |words: &str| {
        let mut command = home.command(words);
        command.env_remove("TAPSTONE_LEDGER");
        command
    };
    let serve = home.start(without_ledger(&format!("serve --listen :0 --upstream {}", echo_origin())));
    serve.connect().ask(post("/", noise(1, 9 << 20)));
    serve.stop();
    assert!(without_ledger("log").output().unwrap().status.success());
    let data = home.path(if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" });
    let files = files_under(&data.join("tapstone/ledger"));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert!(
        files.len() >= 5 && files.iter().all(|file| (mode(file), mode(file.parent().unwrap())) == (0o600, 0o700)),
        "{files:?}"
    );
}

#[test]
fn a_closed_pipe_is_no_error_and_hides_no_failure() {
    let home = recorded(&[&"x".repeat(1 << 20)]);
    let into_closed_pipe = |words| {
        let (_, unread) = std::io::pipe().unwrap();
        let output = home.command(words).stdout(Stdio::from(unread)).output().unwrap();
        (output.status.code(), text(&output.stderr))
    };
    for words in ["log", "show last --json", "cat last response", "verify", "head"] {
        assert_eq!(into_closed_pipe(words), (Some(0), String::new()), "{words}");
    }
    assert_eq!(into_closed_pipe(&format!("verify --expect 99:{}", hash(""))).0, Some(1));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let home = recorded(&[]);
    fs::write(home.path("ledger/FORMAT"), "4\n").unwrap();
    for words in ["log", "serve --listen :0 --policy fail-closed", "verify"] {
        assert!(home.fails(words, 1).contains("knows formats up to 3"));
    }
}

#[test]
fn a_mistyped_path_never_verifies_and_a_ledger_is_not_made_around_other_files() {
    let home = Home::new();
    assert!(home.fails("verify evidence-v1.2", 1).contains("nothing at"));
    fs::create_dir(home.path("cache")).unwrap();
    fs::write(home.path("cache/mine"), "").unwrap();
    assert!(home.fails("record --value x --ledger .", 1).contains("in the way") && !home.path("FORMAT").exists());
}

#[test]
fn following_ends_when_nobody_reads() {
    let home = recorded(&[]);
    let mut follower = home.command("log --follow").stdout(Stdio::piped()).spawn().unwrap();
    drop(follower.stdout.take());
    assert!(eventually("it ends", || follower.try_wait().unwrap()).success());
}
