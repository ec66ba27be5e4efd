//! Resent history is stored once, and is still whole to every reader.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const ANSWER: &str = r#"{"model":"m","message":{"role":"assistant","content":"ok"},"done":true}"#;

fn letters(seed: u64, len: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|n| if n % 9 == 8 { ' ' } else { rng.lowercase() }).collect()
}

/// The requests of two chats that take turns. Turn N of chat C brings the word `wordC-N-`.
fn interleaved(turns: u64) -> Vec<String> {
    let mut histories: [Vec<Value>; 2] = Default::default();
    let mut requests = Vec::new();
    for turn in 0..turns {
        for (chat, history) in (0..).zip(&mut histories) {
            let text = format!("{} word{chat}-{turn}- café\n{}", letters(chat * 999 + turn, 9000), letters(7, 500));
            history.push(json!({"role": "user", "content": text}));
            requests.push(json!({"model": "m", "messages": history, "stream": false}).to_string());
        }
    }
    requests
}

fn record(home: &Home, requests: &[String]) -> Vec<String> {
    let scripts: Vec<Script> = requests.iter().map(|body| Script::of(post("/api/chat", body), ok(ANSWER))).collect();
    home.play("", &scripts)
}

fn pack_bytes(home: &Home) -> u64 {
    files_under(&home.path("ledger/packs")).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn interleaved_chats_take_little_room_and_every_turn_comes_back_and_is_found() {
    let home = Home::new();
    let requests = interleaved(30);
    let ids = record(&home, &requests);
    let wire: usize = requests.iter().map(String::len).sum();
    assert!(pack_bytes(&home) * 3 < wire as u64);
    for sealed in [false, true] {
        for (id, request) in ids.iter().zip(&requests).step_by(7) {
            assert_eq!(&home.text(&format!("cat {id} request")), request, "sealed: {sealed}");
        }
        for turn in [0, 3, 17, 29] {
            let hits = home.objects(&format!("search word1-{turn}- CAFÉ"));
            let hits: Vec<&str> = hits.iter().map(|hit| hit["id"].as_str().unwrap()).collect();
            assert_eq!(hits, Vec::from_iter(ids.iter().skip(turn * 2 + 1).step_by(2)));
        }
        home.text("verify --complete");
        home.text("compact");
    }
    assert!(pack_bytes(&home) * 15 < wire as u64);
}

#[test]
fn a_changed_or_reordered_chunk_is_caught_by_verify_and_by_every_reader() {
    let changes: [fn(&mut Vec<u8>); 2] = [
        |pack| {
            let at = memchr::memmem::find(pack, b"word0-5-").unwrap();
            pack[at] = b'W';
        },
        |pack| {
            let last = memchr::memmem::rfind(pack, b"\nchunks/").unwrap();
            pack[last - 72..last + 72].rotate_left(72);
        },
    ];
    for change in changes {
        let home = Home::new();
        record(&home, &interleaved(6)[10..11]);
        let file = files_under(&home.path("ledger/packs")).remove(0);
        let mut pack = fs::read(&file).unwrap();
        change(&mut pack);
        fs::write(&file, pack).unwrap();
        assert!(home.fails("verify", 1).contains("ARTIFACT_ALTERED"));
        assert!(home.output("cat last request").stdout.is_empty());
        assert!(text(&home.output("search word0-0-").stderr).contains("verify"));
    }
}

#[test]
fn erasing_a_turn_takes_its_chunks_and_leaves_those_that_earlier_turns_need() {
    let home = Home::new();
    let requests = interleaved(12);
    let ids = record(&home, &requests);
    home.text("compact");
    home.text("erase --yes --containing word0-9-");
    assert_eq!(["word0-9-", "word0-10-"].map(|word| occurrences(&home.ledger(), word)), [0, 0]);
    assert_eq!(home.text(&format!("cat {} request", ids[16])), requests[16]);
    assert_eq!(home.json("verify")["unsettled"], json!([]));
}

#[test]
fn an_old_ledger_keeps_its_format_until_the_first_write() {
    for (old, write) in [(1, "compact --upgrade"), (2, "record --value new"), (2, "run -- true")] {
        let home = crate::frozen::thawed(old);
        let format = || fs::read_to_string(home.path("ledger/FORMAT")).unwrap();
        let anchor = home.text("head");
        for words in [
            "log",
            "search smol",
            "verify",
            "check --since 2020-01-01",
            "export --format jsonl rows",
            "push file://store",
        ] {
            home.text(words);
        }
        assert_eq!((format(), home.text("head")), (format!("{old}\n"), anchor.clone()));

        // A locked marker in an old ledger can only be an older tapstone's.
        fs::create_dir_all(home.path("ledger/runs")).unwrap();
        let marker = home.path("ledger/runs/00000000000000ab");
        #[cfg(unix)]
        {
            let held = fs::File::create(&marker).unwrap();
            held.lock().unwrap();
            assert!(home.output(write).stderr.ends_with(b"stop that first\n") && format() == format!("{old}\n"));
        }
        let _ = fs::remove_file(marker);

        home.text(write);
        let later = record(&home, &interleaved(7)[12..]).remove(0);
        assert!(format() == "3\n" && occurrences(&home.path("ledger/events"), r#""op":"ledger.upgraded""#) == 1);
        assert_eq!(home.text(&format!("cat {later} request")), interleaved(7)[12]);
        home.text(&format!("verify --expect {anchor}"));
    }
}

#[test]
fn a_format_number_that_the_chain_does_not_state_fails() {
    let old = crate::frozen::thawed(1);
    let new = Home::new();
    record(&new, &interleaved(1));
    for (home, format) in [(old, "2\n"), (new, "1\n")] {
        fs::write(home.path("ledger/FORMAT"), format).unwrap();
        home.fails("verify", 1);
    }
}

#[test]
fn short_runs_are_gathered_without_compact_and_a_lost_gathering_is_noticed() {
    let home = Home::new();
    let origin = echo_origin();
    for run in 0..40 {
        let serve = home.serve(origin, "--quiet");
        serve.connect().ask(post("/", format!("run {run}")));
        serve.stop();
    }
    let packs = files_under(&home.path("ledger/packs"));
    assert!(packs.len() < 12, "{packs:?}");
    assert_eq!(home.text("cat last~39 response"), "run 0");
    home.text("verify --complete");
    fs::remove_file(packs.iter().find(|pack| pack.to_str().unwrap().contains("-00000000.")).unwrap()).unwrap();
    assert!(home.fails("verify --json", 1).contains("PACK_MISSING"));
}

#[test]
fn events_outside_any_run_do_not_leave_a_pack_each() {
    let home = Home::new();
    (0..70).for_each(|n| drop(home.text(&format!("record --value note-{n}"))));
    assert!(files_under(&home.path("ledger/packs")).len() < 32);
    assert_eq!(home.text(&format!("cat {}", hash("note-0"))), "note-0");
    home.text("verify --complete");
}
