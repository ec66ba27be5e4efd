//! The names by which clients address tapstone, above all when it stands in Ollama's place.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt};

use crate::support::*;

/// Answers with the `Host` that it got, and tells its version as Ollama does.
fn host_echo() -> SocketAddr {
    origin(|mut wire| {
        while let Ok((head, _)) = wire.try_message() {
            let host = head.lines().find_map(|line| line.strip_prefix("Host: "));
            wire.send(ok(if head.contains("/api/version") { r#"{"version":"9.8.7"}"# } else { host.unwrap_or("") }));
        }
    })
}

/// `ollama serve` is played by a second tapstone, which passes all on to [`host_echo`].
fn in_front(home: &Home, flags: &str) -> Running {
    let program = env!("CARGO_BIN_EXE_tapstone");
    let server = host_echo();
    let script = format!(
        "#!/bin/sh\nexec '{program}' serve --ledger inner --listen $OLLAMA_HOST --upstream {server} 2>inner.log"
    );
    fs::write(home.path("ollama"), script).unwrap();
    fs::set_permissions(home.path("ollama"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = home.command(&format!("ollama --listen :0 {flags}"));
    command.env("PATH", home.path(""));
    let mut running = home.spawn(command);
    running.address = running.wait_for("listening on http://").split(' ').next().unwrap().parse().unwrap();
    running
}

fn ask_as(running: &Running, host: &str) -> (u16, String) {
    running.connect().ask(format!("GET /a HTTP/1.1\r\nHost: {host}\r\n\r\n"))
}

#[test]
fn allowed_names_reach_ollama_and_each_url_is_the_one_that_the_client_used() {
    let home = Home::new();
    let front = in_front(&home, "--allow-host gpu-box,*.corp.test,other:81");
    let ours = front.address.to_string();
    let private = ask_as(&front, "gpu-box").1;
    assert!(private.starts_with("127.0.0.1:") && private != ours, "{private}");
    let mut urls = vec!["http://gpu-box/a".to_owned()];
    for (host, seen) in [
        (&*ours, &*ours),
        ("10.1.2.3:11434", "10.1.2.3:11434"),
        ("box.local", "box.local"),
        ("a.corp.test:11434", &private),
        ("other:81", &private),
        ("100.64.0.9:11434", &private),
    ] {
        assert_eq!(ask_as(&front, host), (200, seen.into()));
        urls.push(format!("http://{host}/a"));
    }
    for host in ["evil.test", "gpu-box.evil.test", "other:82", "evil.test\r\nHost: gpu-box"] {
        let (status, said) = ask_as(&front, host);
        assert!(status == 403 && said.contains("--allow-host"), "{host}: {said}");
        urls.push(format!("http://{ours}/a"));
    }
    front.stop();
    assert_eq!(Vec::from_iter(home.log().iter().filter_map(|entry| entry["url"].as_str())), urls);
    assert_eq!(occurrences(&home.ledger().join("events"), "evil"), 0);
    assert_eq!(home.text("log").matches("FAILED: host-refused").count(), 4);
    assert_eq!(home.objects("log --ledger inner").len(), 7);
}

#[test]
fn serve_sets_host_for_an_allowed_name_and_leaves_all_others_to_a_server_on_loopback() {
    let home = Home::new();
    let server = host_echo();
    let serve = home.serve(server, "--allow-host gpu-box");
    assert_eq!(ask_as(&serve, "gpu-box:11435").1, server.to_string());
    for host in ["evil.test", "100.64.0.9", "localhost"] {
        assert_eq!(ask_as(&serve, host).1, host);
    }
    assert_eq!(ask_as(&serve, "evil.test\r\nHost: gpu-box").1, "evil.test");
}

#[test]
fn doctor_recognises_it_without_being_recorded_and_does_not_take_ollama_for_it() {
    let home = Home::new();
    let front = in_front(&home, "");
    let doctor = |flags: &str, address: SocketAddr| {
        let output = home.command(&format!("doctor {flags}")).env("OLLAMA_HOST", address.to_string()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        text(&output.stdout)
    };
    let said = doctor("", front.address);
    assert!(said.contains(&format!("`tapstone ollama` listens on {}", front.address)), "{said}");
    assert!(said.contains("Ollama 9.8.7") && said.contains("no variable leads around"), "{said}");
    assert!(!said.contains("export") && !said.contains("--ledger"), "{said}");
    assert!(doctor("--ledger other", front.address).contains(&format!("--ledger {}", home.ledger().display())));

    assert!(home.fails(&format!("ollama --listen {}", front.address), 1).contains("`tapstone ollama` is running on"));

    let bare = host_echo();
    let said = doctor(&format!("--listen {}", front.address), bare);
    assert!(said.contains(&format!("export OLLAMA_HOST=http://{}", front.address)), "{said}");
    assert!(!doctor(&format!("--listen {bare} --upstream {}", host_echo()), bare).contains("in front of"));
    assert!(front.stop().contains("recorded 0 exchanges"));
}

#[test]
fn the_server_and_its_runners_end_when_tapstone_is_killed() {
    let home = Home::new();
    let runner = "trap 'echo ended >runner; exit' TERM; echo started >runner; for n in $(seq 600); do sleep 0.1; done";
    fs::write(home.path("ollama"), format!("#!/bin/sh\n({runner}) &\nwait")).unwrap();
    fs::set_permissions(home.path("ollama"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = home.command("ollama --listen :0");
    command.env("PATH", format!("{}:/usr/bin:/bin", home.path("").display()));
    let running = home.spawn(command);
    let says = |word: &str| fs::read_to_string(home.path("runner")).ok().filter(|said| said.trim() == word);
    eventually("the runner starts", || says("started"));
    running.kill();
    eventually("the runner ends", || says("ended"));
}
