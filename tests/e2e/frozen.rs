//! A ledger that the first release wrote. Every later release must open it whole, and go on writing it.
//! Nothing under `tests/format-1` may ever change.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::Value;
use tapstone_core::{
    Moment, Record,
    chain::{Context, Unlinked},
};

use crate::support::*;

const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const ANCHOR: &str = "55:sha256:062bf4be3a2e237c6787c366e7060af7747adce2fe49279fe6da32aa279cf01c";

fn thawed() -> Home {
    let home = Home::new();
    assert!(home.program("cp").args(["-R", &format!("{FROZEN}/ledger"), "ledger"]).status().unwrap().success());
    home
}

/// Later releases may add keys, at any depth.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| holds(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn it_has_every_operation_and_every_kind_of_file_in_the_format() {
    let (ledger, format) = (Path::new(FROZEN).join("ledger"), include_str!("../../docs/format.md"));
    let table = format.split("| Operation | Facts | Roles |").nth(1).unwrap().split("\n\n").next().unwrap();
    let operations: Vec<&str> =
        table.lines().filter(|row| !row.contains('†')).filter_map(|row| row.split('`').nth(1)).collect();
    assert!(operations.len() >= 21);
    operations.iter().for_each(|name| {
        assert!(occurrences(&ledger.join("events"), format!(r#""operation":"{name}""#)) > 0, "{name}")
    });
    let kind = |path: &Path| {
        let name = path.strip_prefix(&ledger).unwrap().to_str().unwrap();
        (name.split('/').next().unwrap().to_owned(), name.ends_with(".zst"))
    };
    let expected = [
        (".gitattributes", false),
        ("FORMAT", false),
        ("events", false),
        ("events", true),
        ("objects", false),
        ("packs", false),
        ("packs", true),
        ("runs", false),
    ];
    assert_eq!(
        BTreeSet::from_iter(files_under(&ledger).iter().map(|path| kind(path))),
        expected.map(|(name, is_sealed)| (name.into(), is_sealed)).into()
    );
}

#[test]
fn each_event_is_read_whole_by_its_type_and_would_be_written_the_same() {
    let read = |path: &std::path::PathBuf| {
        let bytes = fs::read(path).unwrap();
        zstd::decode_all(&bytes[..]).unwrap_or(bytes)
    };
    let lines: Vec<u8> = files_under(&Path::new(FROZEN).join("ledger/events")).iter().flat_map(read).collect();
    let records: Vec<Record> =
        lines.split_inclusive(|&byte| byte == b'\n').map_while(|line| Record::read(line).ok()).collect();
    assert_eq!(records.len(), 55);
    for record in records {
        let at = Moment { wall: record.time, mono: record.facts.0["mono"].as_u64().unwrap() };
        let mut entry = record.typed().entry(at).unwrap().failed(record.event.collection_status, record.failure());
        if let Some(exchange) = record.exchange() {
            entry = entry.within(exchange, record.ends());
        }
        let context =
            Context { run: record.run(), session: record.session(), previous: None, watermark: record.watermark() };
        let mut line = Vec::new();
        Unlinked::new(entry, context).link(None, &mut line);
        let again = Record::read(&line).unwrap();
        assert_eq!((&again.facts, &again.artifacts), (&record.facts, &record.artifacts));
        assert_eq!(
            (&again.event.inputs, again.event.evidence_class),
            (&record.event.inputs, record.event.evidence_class)
        );
    }
}

#[test]
fn it_verifies_and_every_command_still_gives_the_answers_that_it_gave() {
    let home = thawed();
    home.text(&format!("verify --expect {ANCHOR}"));
    for line in fs::read_to_string(format!("{FROZEN}/answers.jsonl")).unwrap().lines() {
        let (command, then): (String, Value) = serde_json::from_str(line).unwrap();
        let now = Value::from(home.objects(&command));
        assert!(holds(&now, &then), "{command} gives {now}");
    }
    let is_whole = |entry: &&Value| {
        entry["type"] == "exchange"
            && entry["outcome"] == "complete"
            && entry["erased"].is_null()
            && entry["omitted"].is_null()
    };
    for entry in home.log().iter().filter(is_whole) {
        assert_eq!(
            hash(home.bytes(&format!("cat {} response", entry["id"].as_str().unwrap()))),
            entry["response_body"]
        );
    }
}

#[test]
fn it_can_be_recovered_extended_sealed_and_exported() {
    let (home, before) = (thawed(), thawed().log().len());
    let serve = home.serve(echo_origin(), "");
    serve.connect().ask(post("/later", "a later release"));
    assert!(serve.stop().contains("did not stop cleanly"));
    home.text("compact");
    home.text(&format!("verify --expect {ANCHOR}"));
    assert_eq!((home.log().len(), home.text("cat last response")), (before + 2, "a later release".into()));
    home.text("export --format package package");
    home.text("verify package");
}
