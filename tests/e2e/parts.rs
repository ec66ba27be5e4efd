//! A split export is one set: its parts pass together, and in no other company or order.

use std::{fs, path::PathBuf};

use serde_json::Value;
use tapstone_core::package::part_name;
use tapstone_verify::part_folders;

use crate::{
    questions::record_chats,
    signing::{Key, copy},
    support::*,
};

fn split(home: &Home, folder: &str, flags: &str) -> Vec<PathBuf> {
    home.text(&format!("export --format package {folder} --max-files 70 {flags}"));
    let parts = part_folders(&home.path(folder)).unwrap();
    assert!(parts.len() >= 3);
    parts
}

fn recorded() -> Home {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["one"]), ("m", &["two"]), ("m", &["three"]), ("other", &["four"])]);
    home
}

#[test]
fn a_whole_set_is_complete_and_a_filtered_set_or_one_part_is_not() {
    let home = recorded();
    let parts = split(&home, "whole", "");
    let report = home.json("verify whole --complete");
    assert_eq!(report["dimensions"]["coverage"], "VERIFIED");
    assert!(home.fails(&format!("verify {} --complete", parts[0].display()), 1).contains("INCOMPLETE"));

    // The identity is as the documentation defines it.
    let mut committed = String::from("TAPSTONE/PART-SET/v1\0closed\n");
    for part in &parts {
        let manifest: Value = serde_json::from_slice(&fs::read(part.join("evidence/manifest.json")).unwrap()).unwrap();
        committed += &format!("{}\n", manifest["manifest_identity"].as_str().unwrap());
    }
    assert_eq!(report["identity"], hash(committed));

    split(&home, "filtered", "--model m");
    assert_eq!(home.json("verify filtered")["dimensions"]["coverage"], "PARTIAL");
    assert!(home.fails("verify filtered --complete", 1).contains("INCOMPLETE"));
}

#[test]
fn swapped_repeated_renumbered_and_foreign_parts_fail() {
    let home = recorded();
    let parts = split(&home, "whole", "");
    let other = recorded();
    let foreign = split(&other, "whole", "");
    let last = parts.len() - 1;
    let swapped = [&[parts[1].clone(), parts[0].clone()], &parts[2..]].concat();
    let repeated = [&[parts[0].clone(), parts[0].clone()], &parts[2..]].concat();
    let mixed = [&foreign[..1], &parts[1..]].concat();
    for (n, set) in [&swapped[..], &repeated, &mixed, &parts[..last], &parts[..1]].into_iter().enumerate() {
        for (number, part) in (1..).zip(set) {
            copy(part, &home.path(&format!("set{n}")).join(part_name(number, set.len())));
        }
        assert!(home.fails(&format!("verify set{n}"), 1).contains("PARTS_MISMATCH"), "set {n}");
    }
}

#[test]
fn a_folder_of_parts_holds_nothing_else_and_a_signer_must_have_signed_each() {
    let home = recorded();
    let parts = split(&home, "whole", "");
    let key = Key::new(1);
    let verify = format!("verify whole --complete --signer {}", key.fingerprint());
    parts[1..].iter().for_each(|part| key.sign_package(part));
    assert!(home.fails(&verify, 1).contains("signature is required"));
    key.sign_package(&parts[0]);
    assert_eq!(home.json(&verify)["dimensions"]["signature"], "VERIFIED");

    for stray in ["notes.txt", ".hidden", "part-0-of-0", "part-1-of-3", "part-0009-of-0002.signature.json"] {
        let path = home.path("whole").join(stray);
        fs::write(&path, "").unwrap();
        assert!(home.fails(&verify, 1).contains("UNEXPECTED_FILE"), "{stray}");
        fs::remove_file(path).unwrap();
    }
    fs::create_dir_all(home.path("none/part-0-of-0")).unwrap();
    assert!(home.fails("verify none", 1).contains("FILE_MISSING"));
}

#[test]
fn parts_with_no_tie_verify_but_are_never_complete_and_may_not_repeat() {
    let home = recorded();
    home.text("export --format package untied/part-0001-of-0002 --model m");
    home.text("export --format package untied/part-0002-of-0002 --model other");
    for part in 1..=2 {
        fs::remove_file(home.path(&format!("untied/part-000{part}-of-0002.README.md"))).unwrap();
    }
    assert!(home.text("verify untied").contains("nothing ties these parts together"));
    assert!(home.fails("verify untied --complete", 1).contains("INCOMPLETE"));
    fs::remove_dir_all(home.path("untied/part-0002-of-0002")).unwrap();
    copy(&home.path("untied/part-0001-of-0002"), &home.path("untied/part-0002-of-0002"));
    assert!(home.fails("verify untied", 1).contains("a copy of an earlier part"));
}
