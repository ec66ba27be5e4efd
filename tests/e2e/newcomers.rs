//! The demo, and the hints for the mistakes that newcomers make.

use std::fs;

use crate::support::*;

#[test]
fn the_demo_finds_its_three_faults_in_a_ledger_of_its_own_and_its_commands_work() {
    let home = Home::new();
    fs::create_dir(home.path("temporary files")).unwrap();
    fs::write(home.path("tapstone.toml"), "push = 'untrusted, and not read'").unwrap();
    let mut command = home.command("demo");
    command
        .env("TMPDIR", home.path("temporary files"))
        .env("TAPSTONE_PUSH", format!("file://{}", home.path("store").display()));
    let output = command.output().unwrap();
    let said = text(&[output.stdout, output.stderr].concat());
    assert!(output.status.success() && !home.ledger().exists() && !home.path("store").exists(), "{said}");
    for finding in ["scripted", "prompt-cut", "cache-miss", "github-pat", "6 model calls"] {
        assert!(said.contains(finding), "{finding}: {said}");
    }
    fs::remove_file(home.path("tapstone.toml")).unwrap();
    let commands = said.lines().filter_map(|line| shlex::split(line.strip_prefix("  tapstone ")?));
    let shown: Vec<String> = commands
        .filter(|words| words[2] != "ui")
        .map(|words| home.command("").args(words).output().unwrap())
        .inspect(|output| assert!(output.status.success()))
        .map(|output| text(&output.stdout))
        .collect();
    assert!(
        shown
            .iter()
            .zip(["prompt-cut", "shop/cart.py", "WebSearch", "OK"])
            .filter(|(text, word)| text.contains(word))
            .count()
            == 4,
        "{shown:?}"
    );
}

#[test]
fn one_turn_is_shared_without_the_later_ones_and_a_forgotten_flag_restores_nothing_by_halves() {
    let home = Home::new();
    fs::create_dir(home.path("temporary")).unwrap();
    assert!(home.command("demo").env("TMPDIR", home.path("temporary")).output().unwrap().status.success());
    fs::rename(fs::read_dir(home.path("temporary")).unwrap().next().unwrap().unwrap().path(), home.ledger()).unwrap();
    home.text("export --format markdown --id last~4 shared.md");
    let shared = fs::read_to_string(home.path("shared.md")).unwrap();
    assert!(shared.contains("checkout test") && shared.contains("## Turn 2") && !shared.contains("SHOP_CURRENCY"));

    assert!(home.fails("push file://~/store", 2).contains("$HOME") && !home.path("~").exists());
    home.text("push file://store");
    fs::remove_dir_all(home.ledger()).unwrap();
    assert!(home.fails("pull file://store", 2).contains("--restore") && !home.ledger().exists());
}

#[test]
fn a_likely_mistake_gets_the_command_that_was_meant() {
    let home = Home::new();
    for (words, hint) in [
        ("list", "tapstone log"),
        ("serve --port 8080", "--listen :8080"),
        ("serve --port=8080", "--listen :8080"),
        ("ollama run llama3.2", "tapstone run -- ollama run MODEL"),
        ("serv", "serve"),
    ] {
        assert!(home.fails(words, 2).contains(hint), "{words}");
    }
    let quoted = home.command("run --").arg("python app.py").output().unwrap();
    assert!(text(&quoted.stderr).contains("Leave the quotes out"));
}
