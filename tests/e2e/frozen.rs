//! A ledger of each format. Every later release must open them whole, and go on writing them.
//! Nothing in the folders `tests/format-N` may ever change.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::Value;
use tapstone_core::{Artifact, Context, Derivation, Line, Moment, UnlinkedLine, block::BlockBuilder};

use crate::support::*;

const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const ANCHORS: [(u64, &str); 3] = [
    (1, "55:sha256:062bf4be3a2e237c6787c366e7060af7747adce2fe49279fe6da32aa279cf01c"),
    (2, "182:sha256:911bfa1812c19799a8cc585fa6ff61aafd115f1879e68372b336dede0bf105e4"),
    (3, "20:sha256:5ce1601b4deb25370abdac91e99fc3959a08d0d94fb3d429f4bc16eb23417e95"),
];

pub fn thawed(format: u64) -> Home {
    let home = Home::new();
    let frozen = format!("{}/tests/format-{format}/ledger", env!("CARGO_MANIFEST_DIR"));
    assert!(home.program("cp").args(["-R", &frozen, "ledger"]).status().unwrap().success());
    home
}

/// Where the answers frozen with a format were wrong, and what is right: the command, a place in its output, and the value.
fn corrections(format: u64) -> Vec<(&'static str, String, Value)> {
    if format > 1 {
        // A call to a local model lacks no price.
        return ["/0", "/0/groups/0"].map(|group| ("stats", format!("{group}/unpriced_calls"), 0.into())).into();
    }
    let mut all = Vec::new();
    // A call whose recorder was killed is a call, and its request names the model.
    for (command, row) in [("log", 9), ("show 6411a3eba3ccff7f", 0)] {
        for (key, value) in [("model", "smol"), ("api", "ollama.chat"), ("kind", "chat")] {
            all.push((command, format!("/{row}/{key}"), value.into()));
        }
    }
    all.push(("stats", "/0/other_exchanges".into(), 5.into()));
    for (group, calls, failures) in [("/0", 7, 2), ("/0/groups/1", 6, 1)] {
        all.push(("stats", format!("{group}/calls"), calls.into()));
        all.push(("stats", format!("{group}/failures"), failures.into()));
        all.push(("stats", format!("{group}/calls_without_counts"), 1.into()));
        // The server's own clock gives the speed: 6 tokens in 306,773 µs.
        all.push(("stats", format!("{group}/tokens_per_second/p95"), (6e6 / 306_773.0).into()));
    }
    all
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
        // A reader's version goes up whenever it reads anything better.
        (Value::String(now), Value::String(then)) if then.starts_with("tapstone:reader/") => {
            now.rsplit_once("/v").map(|(name, _)| name) == then.rsplit_once("/v").map(|(name, _)| name)
        }
        _ => now == then,
    }
}

#[test]
fn it_has_every_operation_and_every_kind_of_file_in_the_format() {
    let ledger = Path::new(FROZEN).join("ledger");
    let format = include_str!("../../docs/format.md");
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
fn each_event_is_read_whole_by_its_type_and_would_be_exported_alike_from_format_3() {
    let read = |path: &std::path::PathBuf| {
        let bytes = fs::read(path).unwrap();
        zstd::decode_all(&bytes[..]).unwrap_or(bytes)
    };
    let lines: Vec<u8> = files_under(&Path::new(FROZEN).join("ledger/events")).iter().flat_map(read).collect();
    let lines: Vec<Line> =
        lines.split_inclusive(|&byte| byte == b'\n').map_while(|line| Line::read(line).ok()).collect();
    assert_eq!(lines.len(), 55);
    let [mut old, mut new] = [Derivation::default(), Derivation::default()];
    let facts = |bytes: &[u8]| serde_json::from_slice::<serde_json::Map<String, Value>>(bytes).unwrap();
    for record in lines.iter().map(Line::last) {
        let then = old.next(record).unwrap();
        let at = Moment { wall: record.time, mono: facts(&then.facts)["mono"].as_u64().unwrap() };
        let mut entry = record.typed().entry(at).unwrap().failed(record.status, record.failure());
        if let Some(exchange) = record.exchange() {
            entry.join(exchange, record.ends());
        }
        let mut block = BlockBuilder::new([0; 16]);
        entry.artifacts().iter().for_each(|(_, artifact)| block.add_outside(*artifact));
        let block = Some(block.finish()).filter(|_| !entry.artifacts().is_empty() && !entry.names_artifacts_in_line());
        let context = Context {
            run: record.run(),
            session: record.session(),
            part: 0,
            watermark: record.watermark(),
            block: block.as_deref().map(Artifact::of),
        };
        let mut bytes = Vec::new();
        UnlinkedLine::new(vec![entry], context).link(None, &mut bytes);
        let mut again = Line::read(&bytes).unwrap();
        block.iter().for_each(|block| again.attach(block).unwrap());
        let now = new.next(again.last()).unwrap();
        let mut now_facts = facts(&now.facts);
        now_facts.retain(|name, _| name != "salt" && name != "record_hash");
        assert_eq!((now_facts, now.artifacts), (facts(&then.facts), then.artifacts));
        let shape = |event: tapstone_core::provenance::Event| {
            (event.inputs, event.evidence_class, Vec::from_iter(event.relationships.into_iter().map(|link| link.kind)))
        };
        assert_eq!(shape(now.event), shape(then.event));
    }
}

#[test]
fn the_later_formats_have_every_kind_of_member_and_row() {
    let members = ["sha256/", "chunks/", "recipe/", "merged/"];
    for (format, more) in [(2, &[][..]), (3, &["detail/", "\ninside ", "\nstored ", "\ndigest "])] {
        let home = thawed(format);
        for kind in members.iter().chain(more) {
            assert!(occurrences(&home.path("ledger/packs"), kind) > 0, "{kind}");
        }
    }
}

#[test]
fn each_verifies_and_every_command_still_gives_the_answers_that_it_gave() {
    for (format, anchor) in ANCHORS {
        let home = thawed(format);
        home.text(&format!("verify --expect {anchor}"));
        let answers = format!("{}/tests/format-{format}/answers.jsonl", env!("CARGO_MANIFEST_DIR"));
        for line in fs::read_to_string(answers).unwrap().lines() {
            let (command, mut then): (String, Value) = serde_json::from_str(line).unwrap();
            for (_, place, right) in corrections(format).into_iter().filter(|(of, ..)| *of == command) {
                *then.pointer_mut(&place).unwrap() = right;
            }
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
            for side in ["request", "response"] {
                let body = home.bytes(&format!("cat {} {side}", entry["id"].as_str().unwrap()));
                assert_eq!(hash(body), entry[format!("{side}_body")]);
            }
        }
    }
}

#[test]
fn each_can_be_recovered_extended_sealed_and_exported() {
    for (format, anchor) in ANCHORS {
        let home = thawed(format);
        let before = thawed(format).log().len();
        let serve = home.serve(echo_origin(), "");
        serve.connect().ask(post("/later", "a later release"));
        // Only the first was frozen with a dead run, whose gap is now declared.
        let gaps = usize::from(format == 1);
        assert_eq!(serve.stop().matches("did not stop cleanly").count(), gaps);
        home.text("compact");
        home.text(&format!("verify --expect {anchor}"));
        assert_eq!((home.log().len(), home.text("cat last response")), (before + 1 + gaps, "a later release".into()));
        home.text("export --format package package");
        home.text("verify package");
    }
}
