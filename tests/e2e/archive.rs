//! A store as the archive of a ledger with a size limit, in clear and encrypted, and restoring from it.

use std::fs;

use crate::support::*;

/// A key pair that `age-keygen` made for these tests.
const RECIPIENT: &str = "age1mgfnugyundh0xnaljuht4rltk5gf2g5nfpxczdgercx24ak6nq0s42h46g";
const IDENTITY: &str = "AGE-SECRET-KEY-1K8AA2SHK3LU8PE0P6J7AUJNPSTL0RZSHHPLT45KLQGNCS6SPV9DQW357G6";

fn body(n: u64) -> String {
    format!("call {n} of the archive {}", const_hex::encode(noise(n, if n.is_multiple_of(2) { 8_000 } else { 60_000 })))
}

fn record(home: &Home, calls: std::ops::Range<u64>) -> Vec<String> {
    home.play("", &Vec::from_iter(calls.map(|n| Script::of(post("/", body(n)), ok("fine")))))
}

fn is_in_copy(home: &Home, url: &str, id: &str, n: u64) -> bool {
    let _ = fs::remove_dir_all(home.path("copy"));
    home.text(&format!("pull {url} copy --identity key"));
    let is_there = home.output(&format!("cat {id} request --ledger copy")).stdout == body(n).as_bytes();
    assert_eq!(occurrences(&home.path("copy/packs"), format!("call {n} of the archive")) > 0, is_there);
    is_there
}

#[test]
fn a_size_limit_leaves_content_in_the_store_and_erasing_and_age_reach_it() {
    for encryption in [String::new(), format!("--encrypt-to {RECIPIENT}")] {
        let home = Home::new();
        fs::write(home.path("key"), format!("\u{feff}# a comment\r\n{IDENTITY}\r\n")).unwrap();
        let push = format!("push file://store {encryption}");
        let mut ids = Vec::new();
        for round in 0..3 {
            ids.extend(record(&home, round * 8..round * 8 + 8));
            home.text(&push);
            home.text("prune --max-ledger-size 200KB");
        }
        let url = home.text(&push).trim().to_owned();
        assert!(home.fails(&push, 0).contains("pushed 0 files"));
        assert!(home.log()[0]["in_store"] == true && home.text("log").contains("(in the store)"));
        assert!(home.fails(&format!("cat {} request", ids[0]), 1).contains("in the store"));
        assert!(is_in_copy(&home, &url, &ids[0], 0));
        for (n, id) in (0..).zip(&ids) {
            assert!(home.text(&format!("cat {id} request --ledger copy")) == body(n));
        }
        assert!(!home.text("log --ledger copy").contains("erased"));
        home.text("verify copy --complete");

        assert!(home.fails("erase --containing archive-x --yes", 1).contains("only in the store"));
        home.text(&format!("erase {} {} --yes", ids[1], ids[10]));
        assert_eq!(home.log()[1]["in_store"], false);
        if !encryption.is_empty() {
            assert!(home.fails(&push, 1).contains("--identity"));
        }
        home.text(&format!("{push} --identity key"));
        home.text(&push);
        assert_eq!(
            [1, 10, 0, 3, 11].map(|n| is_in_copy(&home, &url, &ids[n], n as u64)),
            [false, false, true, true, true]
        );

        home.text("prune --older-than 0s");
        home.text(&push);
        assert!([0, 11, 23].iter().all(|n| !is_in_copy(&home, &url, &ids[*n], *n as u64)));
    }
}

#[test]
fn an_encrypted_store_has_nothing_in_clear_and_its_chain_verifies_without_the_key() {
    let home = Home::new();
    record(&home, 0..2);
    let url = home.text(&format!("push file://store --encrypt-to {RECIPIENT}"));
    assert_eq!(occurrences(&home.path("store"), "of the archive"), 0);
    let report = home.json(&format!("verify {url}"));
    assert_eq!((&report["ok"], &report["dimensions"]["artifacts"]), (&true.into(), &"UNKNOWN".into()));
    home.fails(&format!("verify {url} --complete"), 1);
    assert!(home.fails(&format!("pull {url} copy"), 1).contains("--identity"));
    assert!(home.fails("push file://store", 1).contains("is encrypted"));
    assert!(!home.fails(&format!("push file://other --encrypt-to {IDENTITY}"), 2).contains(IDENTITY));

    fs::write(home.path("key"), IDENTITY).unwrap();
    home.text(&format!("verify {url} --complete --identity key"));
    let pack =
        &files_under(&home.path("store")).into_iter().find(|file| file.parent().unwrap().ends_with("packs")).unwrap();
    let mut bytes = fs::read(pack).unwrap();
    bytes[1000] ^= 1;
    fs::write(pack, bytes).unwrap();
    assert!(home.fails(&format!("verify {url} --identity key"), 1).contains("cannot decrypt"));
}

#[test]
fn a_ledger_restored_from_the_middle_of_a_run_records_and_pushes_on() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--policy fail-closed");
    let mut url = String::new();
    for n in 0..3 {
        serve.connect().ask(post("/", body(n)));
        home.ended(n as usize + 1);
        url = home.text("push file://store");
    }
    serve.connect().ask(post("/", "never pushed"));
    serve.kill();
    assert!(home.fails(&format!("pull --restore {url}"), 1).contains("not empty"));
    fs::remove_dir_all(home.ledger()).unwrap();

    home.text(&format!("pull --restore {url}"));
    assert!(home.fails("verify", 1).contains("once reached record"));
    record(&home, 3..4);
    assert_eq!(home.text("push file://store"), url);
    home.text(&format!("pull {url} copy"));
    assert_eq!(home.text("head copy"), home.text("head"));
    assert!((0..4).all(|n| home.text(&format!("cat last~{} request --ledger copy", 3 - n)) == body(n)));
    assert!(home.text("verify").contains("records-lost"));
}

#[test]
fn a_size_limit_spares_what_was_recorded_after_the_push() {
    let home = Home::new();
    record(&home, 0..4);
    let mut reader = tapstone_analysis::Reader::open(&home.ledger(), drop).unwrap();
    let before_push = reader.latest_traffic().unwrap();
    let later = record(&home, 4..8);
    home.text("compact");
    let shrunk = reader.shrink_to(20_000, Some(before_push)).unwrap();
    assert!(shrunk.size > 20_000 && home.log()[..3].iter().all(|row| !row["erased"].is_null()));
    for (n, id) in (4..).zip(&later) {
        assert!(home.text(&format!("cat {id} request")) == body(n));
    }
}
