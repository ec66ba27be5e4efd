//! Forgeries whose chain is hashed rightly again, so that only the rules of the format can catch them.

use std::fs;

use serde_json::Value;
use tapstone_core::Id;

use crate::{frozen::thawed, questions::record_chats, support::*};

/// Edits the lines of the last segment, and links them again. Returns the codes of the violations.
fn violations_after(home: &Home, edit: impl FnOnce(&mut Vec<String>)) -> Vec<String> {
    let segment = files_under(&home.path("ledger/events")).pop().unwrap();
    let original = fs::read_to_string(&segment).unwrap();
    let first: Value = serde_json::from_str(original.lines().next().unwrap()).unwrap();
    let mut lines = Vec::from_iter(original.lines().map(String::from));
    edit(&mut lines);
    let mut previous = first["prev_hash"].clone();
    let mut forged = String::new();
    for (seq, line) in (first["seq"].as_u64().unwrap()..).zip(lines) {
        let mut record: Value = serde_json::from_str(&line).unwrap();
        if record["extra"].is_object() {
            let fields = record.as_object_mut().unwrap();
            fields.retain(|key, _| !["id", "record_hash"].contains(&key.as_str()));
            fields.extend([("seq".into(), seq.into()), ("prev_hash".into(), previous)]);
            let hash = Id::of(record.to_string().as_bytes());
            previous = hash.to_string().into();
            (record["id"], record["record_hash"]) = (format!("ev_{}", &hash.hex()[..16]).into(), previous.clone());
            forged += &format!("{record}\n");
        } else {
            let start = format!(r#"{},"seq":{seq},"prev_hash":{previous}"#, line.rsplit_once(r#","seq":"#).unwrap().0);
            previous = hash(&start).into();
            forged += &format!("{start},\"record_hash\":{previous}}}\n");
        }
    }
    fs::write(&segment, forged).unwrap();
    home.forget_heads();
    let report: Value = serde_json::from_slice(&home.output("verify --json").stdout).unwrap();
    fs::write(segment, original).unwrap();
    report["violations"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap().into()).collect()
}

fn replacing(old: &'static str, new: &'static str) -> impl FnOnce(&mut Vec<String>) {
    move |lines| {
        let line = lines.iter_mut().find(|line| line.contains(old)).unwrap();
        *line = line.replacen(old, new, 1);
    }
}

#[test]
fn a_line_that_breaks_a_rule_fails_though_its_hash_is_right() {
    let home = Home::new();
    record_chats(&home, "--policy fail-closed", &[("m", &["a question"])]);
    assert_eq!(violations_after(&home, |_| ()), [""; 0]);
    let edits = [
        (r#""part":1"#, r#""part":2"#, "BAD_RELATIONSHIP"),
        (r#","ends":true"#, "", "EXCHANGE_UNENDED"),
        (r#""roles":["client","#, r#""roles":["#, "ARTIFACT_LENGTH"),
        (r#""detail_bytes":"#, r#""detail_bytes":1"#, "ARTIFACT_LENGTH"),
        (r#""inputs":2"#, r#""inputs":3"#, "INVALID_EVENT"),
        (r#""class":"OBSERVED""#, r#""class":"DERIVED""#, "INVALID_EVENT"),
        (r#""via":"reverse""#, r#""via":"reverse","watermark":1"#, "INVALID_EVENT"),
        (r#""method":"POST""#, r#""method":"GET","method":"POST""#, "INVALID_EVENT"),
        (r#""mono":"#, r#""mono":0,"mono":"#, "INVALID_EVENT"),
        (r#""mono":"#, r#""note":0,"mono":"#, "INVALID_EVENT"),
    ];
    for (old, new, code) in edits {
        assert_eq!(violations_after(&home, replacing(old, new)).first().map(String::as_str), Some(code), "{new}");
    }
    let without_request = |lines: &mut Vec<String>| lines.retain(|line| !line.contains("http.request"));
    assert_eq!(violations_after(&home, without_request), ["BAD_RELATIONSHIP"]);
}

#[test]
fn old_lines_end_and_new_ones_begin_at_the_upgrade() {
    let home = thawed(1);
    home.text("record --value new");
    let upgrade = |lines: &[String]| lines.iter().position(|line| line.contains("ledger.upgraded")).unwrap();
    assert_eq!(violations_after(&home, |_| ()), [""; 0]);
    let without_upgrade = |lines: &mut Vec<String>| drop(lines.remove(upgrade(lines)));
    assert_eq!(violations_after(&home, without_upgrade)[0], "INVALID_EVENT");
    let with_an_old_line_after = |lines: &mut Vec<String>| {
        let at = upgrade(lines);
        lines.swap(at - 1, at);
    };
    assert_eq!(violations_after(&home, with_an_old_line_after), ["INVALID_EVENT"]);
}

#[test]
fn a_stored_body_may_be_missing_only_if_every_block_that_lists_it_is_erased() {
    let home = Home::new();
    let words = "twice ".repeat(9000);
    fs::write(home.path("words"), &words).unwrap();
    home.text("record --file words");
    home.text("record --file words");
    home.text("erase --yes record-2");
    assert_eq!(home.text(&format!("cat {}", hash(&words))), words);
    fs::remove_file(home.path(&format!("ledger/objects/sha256/{}", &hash(&words)[7..]))).unwrap();
    assert!(home.fails("verify", 1).contains("ARTIFACT_MISSING at record 3"));
}
