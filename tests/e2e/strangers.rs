//! Evidence from a stranger: what was asked for is established or fails, and what is too large is refused by its limit.

use std::fs::{self, File};

use crate::{commands::recorded, signing::Key, support::*};

#[test]
fn an_anchor_record_with_no_repository_to_check_it_in_is_a_failure() {
    let home = Home::new();
    let vectors = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors/provenance");
    let said = home.fails(&format!("verify {vectors}/package --anchor {vectors}/trust/package.git-anchor.json"), 1);
    assert!(said.contains("NOT_ESTABLISHED") && said.contains("--git-repo"), "{said}");
}

#[test]
fn the_library_fails_a_ledger_for_which_a_signer_was_given() {
    let home = recorded(&["x"]);
    let signers = tapstone_verify::Signer::read_all(&Key::new(1).fingerprint()).unwrap();
    let report =
        tapstone_verify::verify_ledger(&home.ledger(), &tapstone_verify::Options { signers, ..Default::default() });
    assert_eq!(report.unwrap().violations[0].code, "NOT_ESTABLISHED");
}

#[test]
fn a_provtrail_file_is_complete_only_with_a_record_and_the_files_that_it_names() {
    let home = Home::new();
    home.text("verify sources.jsonl");
    assert!(home.fails("verify sources.jsonl --complete", 1).contains("INCOMPLETE"));
    fs::write(home.path("page"), "words").unwrap();
    home.text("add sources.jsonl --content-file page --path page");
    assert_eq!(home.json("verify sources.jsonl --complete")["dimensions"]["artifacts"], "VERIFIED");
    fs::write(home.path("page"), "other words").unwrap();
    assert_eq!(home.json("verify sources.jsonl")["dimensions"]["artifacts"], "UNKNOWN");
    assert!(home.fails("verify sources.jsonl --complete", 1).contains("FILE_HASH_MISMATCH"));
}

#[test]
fn a_record_that_is_too_intricate_or_too_long_is_refused_by_its_limit() {
    let home = recorded(&["x"]);
    home.text("export --format package package");
    let intricate = format!("{{\"core\":{{\"events\":[{}0]}}}}\n", r#"{"a":0},"#.repeat(310_000));
    fs::write(home.path("package/package.json"), &intricate).unwrap();
    assert!(home.fails("verify package", 1).contains("limit of 600,000 JSON values"));
    fs::write(home.path("sources.jsonl"), &intricate).unwrap();
    assert!(home.fails("verify sources.jsonl", 1).contains("limit of 250000 JSON values"));

    home.text("export --format bundle bundle");
    File::create(home.path("bundle/manifest.json")).unwrap().set_len((64 << 20) + 1).unwrap();
    assert!(home.fails("verify bundle", 1).contains("limit of 64 MiB"));
    for n in 0..13 {
        File::create(home.path(&format!("bundle/events/sha256/{n}.json"))).unwrap().set_len(16 << 20).unwrap();
    }
    assert!(home.fails("verify bundle", 1).contains("limit of 192 MiB"));
}

#[test]
fn what_release_1_could_write_past_a_limit_opens_when_the_limits_are_lifted() {
    let home = recorded(&["x"]);
    let lifted = |words| home.command(words).env("TAPSTONE_UNLIMITED", "1").output().unwrap();
    home.text("add sources.jsonl --content-text words");
    let line = fs::read_to_string(home.path("sources.jsonl")).unwrap();
    let padded = line.replacen('{', &format!("{{{}", " ".repeat(32 << 20)), 1);
    fs::write(home.path("sources.jsonl"), padded).unwrap();
    assert!(home.fails("verify sources.jsonl", 1).contains("set TAPSTONE_UNLIMITED=1"));
    assert!(lifted("verify sources.jsonl").status.success());

    home.text("export --format bundle bundle");
    File::create(home.path("bundle/manifest.json")).unwrap().set_len((64 << 20) + 1).unwrap();
    assert!(home.fails("verify bundle", 1).contains("set TAPSTONE_UNLIMITED=1"));
    let judged = lifted("verify bundle");
    assert_eq!(judged.status.code(), Some(1));
    assert!(!String::from_utf8_lossy(&judged.stdout).contains("limit"));
}

#[test]
fn past_ten_thousand_violations_of_a_provtrail_file_only_the_count_grows() {
    let home = Home::new();
    fs::write(home.path("sources.jsonl"), "x\n".repeat(10_007)).unwrap();
    let report: serde_json::Value = serde_json::from_str(&home.fails("verify sources.jsonl --json", 1)).unwrap();
    assert_eq!(report["violations"].as_array().unwrap().len(), 10_000);
    assert_eq!(report["violations_not_listed"], 7);
}
