//! `doctor` names each thing that would keep traffic from being recorded.

use std::fs;

use crate::{commands::recorded, support::*};

#[test]
fn all_is_well_when_ollama_answers_the_shell_leads_here_and_the_ledger_is_sound() {
    let home = recorded(&["one"]);
    let ollama = origin(|mut wire| drop(wire.try_message().and_then(|_| wire.try_send(ok(r#"{"version":"9.8.7"}"#)))));
    let serve = home.serve(ollama, "");
    let output = home
        .command(&format!("doctor --upstream {ollama} --listen {}", serve.address))
        .env("OLLAMA_HOST", serve.address.to_string())
        .output()
        .unwrap();
    let said = text(&output.stdout);
    assert!(
        output.status.success() && said.contains("Ollama 9.8.7") && said.contains("no variable leads around"),
        "{said}"
    );
    assert!(said.contains("it verifies, with 1 exchange") && serve.stop().contains("recorded 0 exchanges"), "{said}");
}

#[test]
fn a_missing_ollama_and_a_damaged_or_unwritable_ledger_each_fail() {
    let (home, (_held, closed)) = (recorded(&["one"]), closed_port());
    let doctor = |flags: String| home.fails(&format!("doctor --listen 127.0.0.1:1 {flags}"), 1);
    assert!(
        doctor(format!("--upstream {closed} --ledger new")).contains("Start `ollama serve`")
            && !home.path("new").exists()
    );
    fs::write(home.path("file"), "").unwrap();
    assert!(doctor(format!("--upstream {} --ledger file/ledger", echo_origin())).contains("cannot write to"));
    fs::remove_file(&files_under(&home.ledger().join("packs"))[0]).unwrap();
    assert!(doctor(format!("--upstream {}", echo_origin())).contains("fails verification"));
}

#[test]
fn each_variable_that_leads_around_us_is_named_and_its_value_is_not() {
    let doctor = Home::new();
    let (_held, us) = closed_port();
    let variables = [
        ("HTTP_PROXY", &*format!("http://{us}")),
        ("https_proxy", "http://me:hunter2@127.0.0.1:1"),
        ("NO_PROXY", "localhost"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:2/v1"),
    ];
    let output = doctor
        .command(&format!("doctor --json --listen {us} --upstream {}", echo_origin()))
        .envs(variables)
        .output()
        .unwrap();
    let said = text(&output.stdout);
    assert!(output.status.success() && !said.contains("hunter2"), "{said}");
    variables
        .iter()
        .map(|(name, _)| *name)
        .chain(["OLLAMA_HOST"])
        .for_each(|name| assert!(said.contains(name), "{name}: {said}"));
}
