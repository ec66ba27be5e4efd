use std::{
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

use rustix::process::Signal;

use crate::support::{
    Home, Running, Script, Wire, closed_port, echo_origin, noise, occurrences, ok, origin, post, text,
};

pub fn shell(home: &Home, flags: &str, script: &str) -> Command {
    let mut command = home.command(&format!("run {flags} -- sh -c"));
    command.arg(script);
    command
}

/// Starts `run` on a command that waits, and returns it with the value that it got for `variable`.
pub fn waiting(home: &Home, flags: &str, variable: &str, environment: &[(&str, &str)]) -> (Running, String) {
    let mut command = shell(home, flags, &format!("echo \"value=${variable}\"; exec sleep 60"));
    command.envs(environment.iter().copied());
    let mut running = home.spawn(command);
    let value = running.wait_for("value=");
    (running, value)
}

#[test]
fn the_exit_code_and_output_are_the_commands_own() {
    let home = Home::new();
    for (script, code) in [("echo out", 0), ("echo out; exit 7", 7), ("echo out; kill -9 $$", 137)] {
        let Output { status, stdout, stderr } = shell(&home, "", script).output().unwrap();
        assert_eq!((status.code(), text(&stdout)), (Some(code), "out\n".into()));
        assert!(text(&stderr).contains("no request came through") && text(&stderr).contains("recorded 0 exchanges"));
    }
    assert!(home.fails("run -- no-such-program", 127).contains("no such program"));
    let endings: Vec<_> =
        home.objects("sessions").iter().map(|run| (run["exit_code"].as_u64(), run["signal"].as_u64())).collect();
    assert_eq!(endings, [(Some(0), None), (Some(7), None), (None, Some(9)), (None, None)]);
    let said = home.command("run -- true").env("TMPDIR", home.path("absent")).output().unwrap().stderr;
    assert!(text(&said).contains("set TMPDIR to a writable folder"));
    home.text("verify --complete");
}

#[test]
fn a_signal_sent_to_tapstone_reaches_the_command() {
    let home = Home::new();
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::USR1, "USR1")] {
        let mut running =
            home.spawn(shell(&home, "", &format!("trap 'exit 42' {name}; echo ready; while sleep 0.02; do :; done")));
        running.wait_for("ready");
        running.signal(signal);
        assert_eq!(running.wait().code(), Some(42));
    }
}

#[test]
fn argv_is_declared_and_masked_and_the_environment_is_never_kept() {
    let home = Home::new();
    home.command("run -- true --api-key hunter2 plain").env("PRIVATE", "hunter2").output().unwrap();
    let run = home.json(&format!("show {}", home.json("sessions")["id"].as_str().unwrap()));
    assert_eq!(run["argv"], serde_json::json!(["true", "--api-key", "***", "plain"]));
    let class =
        |n: usize| format!("{} {}", run["events"][n]["operation"], run["events"][n]["evidence_class"]).replace('"', "");
    assert_eq!([class(1), class(2)], ["process.started DECLARED", "process.exited OBSERVED"]);
    assert_eq!(occurrences(&home.ledger(), "hunter2"), 0);
}

#[test]
fn standard_streams_pass_as_they_come_and_are_kept_exactly() {
    let home = Home::new();
    let input = noise(1, 3 << 20);
    let mut command = shell(&home, "--capture-stdio --max-stall 60s", "echo first >&2; cat > copy; cat copy");
    command.stdin(Stdio::piped());
    let mut running = home.spawn(command);
    running.wait_for("first");
    running.child.stdin.take().unwrap().write_all(&input).unwrap();
    assert!(running.wait().success());
    let id = home.json("sessions")["id"].as_str().unwrap().to_owned();
    assert!(home.bytes(&format!("cat {id} stdin")) == input && home.bytes(&format!("cat {id} stdout")) == input);
    assert_eq!(home.text(&format!("cat {id} stderr")), "first\n");
    assert!(running.said().contains(&text(&input)));
}

#[test]
fn a_base_url_still_leads_where_it_led() {
    let home = Home::new();
    let server = origin(|mut wire| {
        let (head, _) = wire.message();
        wire.send(ok(head.lines().next().unwrap()));
    });
    let (mut running, url) = waiting(
        &home,
        "--session s",
        "OPENAI_BASE_URL",
        &[("OPENAI_BASE_URL", &format!("http://{server}/gateway/v1"))],
    );
    let (address, path) = url["http://".len()..].split_at(url["http://".len()..].find('/').unwrap());
    assert_ne!(address, server.to_string());
    let asked = Wire::connect(address.parse().unwrap()).ask(post(&format!("{path}/models"), ""));
    assert_eq!(asked, (200, "POST /gateway/v1/models HTTP/1.1".into()));
    running.signal(Signal::TERM);
    running.wait();
    assert_eq!(home.json("log --session s")["url"], format!("http://{server}/gateway/v1/models"));
    assert!(home.objects("log --session other").is_empty());
}

#[test]
fn a_base_url_that_was_unset_stays_unset_unless_the_user_asks() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", ""), ok(""))]);
    for flags in ["", "--replay ledger"] {
        let set = |flags: &str| text(&shell(&home, flags, "env | grep -c _BASE").output().unwrap().stdout);
        assert_eq!([set(flags), set(&format!("{flags} --set-base-urls"))], ["0\n", "2\n"]);
    }
}

#[test]
fn a_base_url_that_names_its_vendor_stays_as_it_is_if_interception_covers_it() {
    let home = Home::new();
    let vendor = "https://api.anthropic.com/";
    for (flags, stays) in [("", true), ("--intercept none", false), ("--set-base-urls", false)] {
        let output = shell(&home, flags, "printf %s $ANTHROPIC_BASE_URL").env("ANTHROPIC_BASE_URL", vendor).output();
        let seen = text(&output.unwrap().stdout);
        assert!(if stays { seen == vendor } else { seen.starts_with("http://127.0.0.1:") }, "{flags}: {seen}");
    }
}

#[test]
fn each_client_keeps_the_roots_that_its_own_variable_names_and_gains_ours() {
    const NAMES: [&str; 7] = [
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "REQUESTS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
        "GIT_SSL_CAINFO",
        "AWS_CA_BUNDLE",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    ];
    let home = Home::new();
    let [own, ours] = ["--ca-dir own", ""].map(|flags| home.text(&format!("ca path {flags}")).trim().to_owned());
    let both = [&own, &ours].map(|path| fs::read_to_string(home.path(path)).unwrap()).concat();
    for name in NAMES {
        let output = shell(&home, "", &format!("cat \"${name}\"")).env(name, &own).output().unwrap();
        assert_eq!(text(&output.stdout), both, "{name}");
    }
}

#[test]
fn node_keeps_the_users_options_and_no_file_is_left_behind() {
    let home = Home::new();
    let folder = home.path("with space");
    fs::create_dir(&folder).unwrap();
    let mut command = shell(&home, "", r#"echo "$NODE_OPTIONS"; cat "$TMPDIR"/*.cjs"#);
    let printed = text(&command.env("NODE_OPTIONS", "--no-warnings").env("TMPDIR", &folder).output().unwrap().stdout);
    let (options, script) = printed.split_once('\n').unwrap();
    assert!(options.starts_with(&format!("--require \"{}/", folder.display())), "{options}");
    assert!(options.ends_with(".cjs\" --no-warnings") && script.contains("CONNECT"), "{options}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_cloud_call_never_becomes_a_local_one() {
    let (home, (asked, heard)) = (Home::new(), std::sync::mpsc::channel());
    let company = origin(move |mut wire| {
        asked.send(wire.try_head().unwrap()).unwrap();
        wire.send("HTTP/1.1 403 No\r\n\r\n");
    });
    let environment = [("HTTPS_PROXY", &*format!("http://{company}")), ("OLLAMA_HOST", &echo_origin().to_string())];
    let (mut running, url) = waiting(&home, "--set-base-urls", "OPENAI_BASE_URL", &environment);
    let (address, path) = url["http://".len()..].split_at(url["http://".len()..].find('/').unwrap());
    assert!(
        Wire::connect(address.parse().unwrap()).send(post(&format!("{path}/chat/completions"), "{}")).rest().is_err()
    );
    assert!(heard.recv().unwrap().starts_with("CONNECT api.openai.com:443 "));
    running.signal(Signal::TERM);
    running.wait();
    assert_eq!(home.json("log")["url"], "https://api.openai.com/v1/chat/completions");
}

#[test]
fn a_variable_that_a_dotenv_file_sets_is_left_to_it() {
    let home = Home::new();
    fs::write(home.path(".env"), "export OPENAI_BASE_URL=http://localhost:11434/v1\r\n").unwrap();
    let output = shell(&home, "--set-base-urls", "echo ${OPENAI_BASE_URL-unset}").output().unwrap();
    assert_eq!(text(&output.stdout), "unset\n");
    assert!(text(&output.stderr).contains("left to .env"));
}

#[test]
fn plain_http_goes_through_a_parent_proxy_but_never_through_ourselves() {
    let home = Home::new();
    let company = origin(|mut wire| {
        let (head, _) = wire.message();
        wire.send(ok(head));
    });
    let mut command = home.command("serve --listen :0");
    command.env("http_proxy", format!("http://me:p%40ss@{company}"));
    let (_, seen) =
        home.start(command).connect().ask("GET http://far.invalid/a HTTP/1.1\r\nProxy-Connection: x\r\n\r\n");
    assert_eq!(seen, "GET http://far.invalid/a HTTP/1.1\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n");

    let own = closed_port().1;
    let mut command = home.command(&format!("serve --listen {own}"));
    command.env("ALL_PROXY", format!("http://localhost:{}", own.port()));
    let serve = home.start(command);
    assert_eq!(serve.connect().ask(post(&format!("http://{}/", echo_origin()), "direct")), (200, "direct".into()));
    assert!(serve.stop().contains("ALL_PROXY names tapstone itself"));
}

#[test]
fn a_server_that_is_down_gives_the_command_no_answer_and_tapstone_says_why() {
    let (home, (_held, down)) = (Home::new(), closed_port());
    let (mut running, url) = waiting(&home, "", "http_proxy", &[]);
    let mut client = Wire::connect(url["http://".len()..].parse().unwrap());
    assert!(client.send(format!("GET http://{down}/health HTTP/1.1\r\n\r\n")).rest().is_err());
    running.signal(Signal::TERM);
    running.wait();
    assert!(running.said().contains(&format!("tapstone: cannot reach http://{down}: connection refused")));
    assert!(running.said().contains("none of the exchanges was a model call"));
    assert_eq!(home.json("log")["failure"], "unreachable");
}

#[test]
fn a_failed_last_push_fails_a_command_that_succeeded() {
    let home = Home::new();
    let output = shell(&home, "--push file://store", "rm -rf store; touch store").output().unwrap();
    assert!(output.status.code() == Some(1) && text(&output.stderr).contains("the store lacks the end"));
}

#[test]
fn codex_gets_its_flag_only_if_it_has_one_and_would_use_its_server() {
    let home = Home::new();
    for (help, words, run_as) in [
        ("--no-daemon", "fix it", "--no-daemon fix it"),
        ("--no-daemon", "exec it", "exec it"),
        ("none", "fix it", "fix it"),
    ] {
        fs::write(home.path("codex"), format!("#!/bin/sh\n[ $1 = --help ] && echo {help} || echo \"$@\"\n")).unwrap();
        home.program("chmod").args(["+x", "codex"]).status().unwrap();
        let output = home.output(&format!("run -- ./codex {words}"));
        assert_eq!(text(&output.stdout).trim(), run_as);
        assert_eq!(text(&output.stderr).contains("added --no-daemon"), words != run_as);
    }
    assert!(home.fails("run -- claude --bg task", 2).contains("would outlive tapstone"));
    assert!(home.fails("run -- ./ollama launch", 127).contains("tapstone ollama"));
}
