//! A command with a session, a period or an id checks all of that part, and claims nothing about the rest.

use std::fs;

use crate::{questions::record_chats, support::*};

const CHECK: &str = "check --session today --min-calls 1";

/// Two sessions, with an index that has seen both whole.
fn two_sessions() -> Home {
    let home = Home::new();
    record_chats(&home, "--session yesterday", &[("ancient", &["an old question"])]);
    let large = "a large question ".repeat(3000);
    record_chats(&home, "--session today", &[("modern", &["a new question"]), ("modern", &[&large])]);
    home.text("log");
    home
}

/// Changes the first `text` in a folder's files.
fn alter(home: &Home, folder: &str, text: &str) {
    for file in files_under(&home.ledger().join(folder)) {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, text.as_bytes()) {
            bytes[at] ^= 0x20;
            return fs::write(file, bytes).unwrap();
        }
    }
    panic!("no file in {folder} has {text}");
}

#[test]
fn damage_within_the_scope_fails_and_damage_elsewhere_is_left_to_verify() {
    let places = [
        ("events", "modern", true),
        ("packs", "a new question", true),
        ("packs", "a large question", true),
        ("events", "ancient", false),
        ("packs", "an old question", false),
    ];
    for (folder, text, is_within) in places {
        let home = two_sessions();
        alter(&home, folder, text);
        for words in
            [CHECK, "export --format jsonl --session today rows", "export --format package --id last --id last~1 out"]
        {
            let output = home.output(words);
            let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert_eq!(
                (output.status.success(), said.contains("fails verification")),
                (!is_within, is_within),
                "{text}: {said}"
            );
        }
        home.fails("verify", 1);
        home.fails("check --min-calls 1", 1);
    }
}

#[test]
fn a_ledger_whose_end_is_cut_torn_or_rewritten_fails_in_any_scope() {
    let edits: [fn(&mut Vec<String>); 4] = [
        |lines| drop(lines.pop()),
        |lines| lines.push("{".into()),
        |lines| lines.truncate(lines.iter().position(|line| line.contains(r#""session":"today""#)).unwrap()),
        |lines| drop(lines.remove(lines.len() - 2)),
    ];
    for (n, edit) in edits.into_iter().enumerate() {
        let home = two_sessions();
        let segment = home.path("ledger/events/0000000000000001.jsonl");
        let mut lines = Vec::from_iter(fs::read_to_string(&segment).unwrap().split_inclusive('\n').map(String::from));
        edit(&mut lines);
        fs::write(segment, lines.concat()).unwrap();
        assert!(home.fails("check --session yesterday --min-calls 1", 1).contains("fails verification"), "edit {n}");
    }
}

#[test]
fn a_missing_segment_fails_in_any_scope() {
    let home = two_sessions();
    home.text("compact");
    record_chats(&home, "--session later", &[("m", &["a question"])]);
    assert!(home.text("check --session later").contains("the chosen part is intact"));
    fs::remove_file(files_under(&home.path("ledger/events")).remove(0)).unwrap();
    assert!(home.fails("check --session later", 1).contains("fails verification"));
}

#[test]
fn an_export_of_a_part_has_the_same_events_as_the_whole() {
    let home = two_sessions();
    home.text("erase --yes last~1");
    let events = |filter: &str, name: &str| {
        home.text(&format!("export --format bundle {filter} {name}"));
        let files = files_under(&home.path(&format!("{name}/events")));
        std::collections::BTreeSet::from_iter(files.iter().map(|file| file.file_name().unwrap().to_owned()))
    };
    // The run's start and stop, and three events for each call. The erasure comes with the call that it names.
    let parts = [events("--session today", "a"), events("--id last", "b"), events("--id last~1", "c")];
    assert_eq!(parts.each_ref().map(|part| part.len()), [9, 5, 6]);
    home.text("compact");
    let whole = events("", "d");
    assert!(parts.iter().all(|part| part.is_subset(&whole)));
}

#[test]
fn prune_skips_the_ledger_only_if_nothing_is_old_enough() {
    let home = two_sessions();
    let between = home.log()[1]["time"].as_str().unwrap().to_owned();
    let prune = || home.text(&format!("prune --older-than {between}"));
    assert!(prune().contains("of 1 exchange"));
    home.text("log");
    alter(&home, "packs", "a new question");
    assert!(prune().contains("Nothing was erased"));
    assert!(home.fails("prune --older-than now", 0).contains("does not excuse damage"));
    home.fails("verify", 1);
    assert!(prune().contains("Nothing was erased"));
}
