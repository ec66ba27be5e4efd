//! No change to a stopped ledger goes unnoticed.

use std::{fs, path::PathBuf};

use tapstone_verify::{Options, verify_ledger};

use crate::{commands::recorded, support::*, traffic};

/// Two runs, with sealed and plain segments and packs, and an object.
fn varied_ledger() -> (Home, Vec<PathBuf>) {
    let home = Home::new();
    traffic::record(
        &home,
        &["chat-stream", "tags", "chat-stream-aborted"],
        "--seal-at 8KiB --policy fail-closed",
        1 << 16,
    );
    home.text("compact");
    let serve = home.serve(echo_origin(), "");
    serve.connect().ask(post("/small", "small"));
    serve.connect().ask(post("/large", noise(1, 9 << 20)));
    serve.stop();
    fs::write(home.path("outside-any-run"), noise(2, 40_000)).unwrap();
    home.text("record --file outside-any-run");
    let files: Vec<PathBuf> =
        files_under(&home.ledger()).into_iter().filter(|file| !file.parent().unwrap().ends_with("cache")).collect();
    for kind in ["FORMAT", ".jsonl.zst", ".tar.zst", "1.tar", "0.tar", "objects/"] {
        assert!(files.iter().any(|file| file.to_str().unwrap().contains(kind)), "no {kind} in {files:?}");
    }
    assert!(passes(&home, &[]));
    (home, files)
}

/// Every ledger that these tests damage also shows that the two verifiers agree.
fn passes(home: &Home, anchors: &[&str]) -> bool {
    let expect = anchors.iter().map(|anchor| anchor.trim().parse().unwrap()).collect();
    let options = Options { expect, ..Options::default() };
    let report = verify_ledger(&home.ledger(), &options).unwrap();
    assert_eq!(report, tapstone_verify::verify_ledger_serially(&home.ledger(), &options).unwrap());
    report.ok
}

fn with_changed(file: &PathBuf, bytes: &[u8], check: impl FnOnce()) {
    let original = fs::read(file).unwrap();
    fs::write(file, bytes).unwrap();
    check();
    fs::write(file, original).unwrap();
}

#[test]
fn any_changed_added_or_removed_byte_and_any_missing_file_is_caught() {
    let ((home, files), mut rng) = (varied_ledger(), fastrand::Rng::with_seed(1));
    for file in &files {
        let original = fs::read(file).unwrap();
        let random = (0..rounds(12, 600)).map(|_| rng.usize(..original.len())).collect::<Vec<_>>();
        for at in random.into_iter().chain([0, original.len() - 1]) {
            let mut changed = original.clone();
            match rng.u8(..6) {
                0 => drop(changed.remove(at)),
                1 => changed.insert(at + 1, *rng.choice(b" \n\0").unwrap()),
                2 => changed[at] ^= 0x20,
                _ => changed[at] ^= rng.u8(1..),
            }
            with_changed(file, &changed, || assert!(!passes(&home, &[]), "byte {at} of {file:?}"));
        }
        fs::remove_file(file).unwrap();
        assert_eq!(passes(&home, &[]), file.ends_with(".gitattributes"), "without {file:?}");
        fs::write(file, original).unwrap();
    }
    assert!(passes(&home, &[]));
}

#[test]
fn every_byte_of_a_small_ledger_counts() {
    let home = recorded(&["x"]);
    let step = rounds(7, 1) as usize;
    for file in [files_under(&home.path("ledger/events")), files_under(&home.path("ledger/packs"))].concat() {
        let original = fs::read(&file).unwrap();
        for at in (0..original.len()).step_by(step) {
            let mut changed = original.clone();
            changed[at] ^= 1 << (at % 8);
            with_changed(&file, &changed, || assert!(!passes(&home, &[]), "byte {at} of {file:?}"));
        }
    }
}

#[test]
fn any_removed_repeated_or_swapped_line_is_caught() {
    let home = recorded(&["a", "a", "b"]);
    let file = files_under(&home.path("ledger/events")).remove(0);
    let original = fs::read_to_string(&file).unwrap();
    let lines: Vec<&str> = original.split_inclusive('\n').collect();
    for (a, b) in (0..lines.len()).flat_map(|a| (a..lines.len()).map(move |b| (a, b))) {
        let mut removed = lines.clone();
        let mut repeated = lines.clone();
        let mut swapped = lines.clone();
        removed.drain(a..=b);
        repeated.insert(b, lines[a]);
        swapped.swap(a, b);
        for changed in [removed, repeated, swapped].into_iter().filter(|changed| *changed != lines) {
            with_changed(&file, changed.concat().as_bytes(), || assert!(!passes(&home, &[]), "lines {a} and {b}"));
        }
    }
}

#[test]
fn a_whole_run_cut_off_or_a_rewrite_is_caught_by_an_anchor_alone() {
    let home = recorded(&["first"]);
    let other = recorded(&["first"]);
    let before = files_under(&home.ledger());
    let file = files_under(&home.path("ledger/events")).remove(0);
    let early = home.text("head");
    let chain = fs::read(&file).unwrap();
    home.serve(echo_origin(), "").stop();
    let late = home.text("head");
    assert!(passes(&home, &[&early, &late]));

    fs::write(&file, chain).unwrap();
    files_under(&home.ledger())
        .iter()
        .filter(|file| !before.contains(file))
        .for_each(|file| fs::remove_file(file).unwrap());
    assert!(passes(&home, &[&early]));
    assert!(home.fails(&format!("verify --expect {late}"), 1).contains("ANCHOR_MISSING"));
    assert!(other.fails(&format!("verify --expect {early}"), 1).contains("ANCHOR_MISMATCH"));
}

#[test]
fn anchor_files_are_read_as_people_save_them() {
    let home = recorded(&[]);
    let anchor = home.text("head").trim().to_owned();
    let wrong = format!("2:{}", hash(""));
    let forms = |anchor: &str| {
        let utf16 = format!("\u{feff}{anchor}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let plain = [
            format!("\u{feff}# kept\r\n\r\n {anchor}\t# Friday\r\n"),
            format!("#\r{}", anchor.to_uppercase()),
            format!("\"{anchor}\""),
        ];
        plain.map(String::into_bytes).into_iter().chain([utf16]).collect::<Vec<_>>()
    };
    for (right, wrong) in
        forms(&anchor).into_iter().chain([home.bytes("head --json")]).zip(forms(&wrong).into_iter().cycle())
    {
        fs::write(home.path("anchors"), right).unwrap();
        assert_eq!(home.json("verify --expect-file anchors")["dimensions"]["anchor"], "VERIFIED");
        fs::write(home.path("anchors"), wrong).unwrap();
        home.fails("verify --expect-file anchors", 1);
    }
    for (content, complaint) in
        [(format!("{anchor}\n3:sha256:abc\n"), "anchors, line 2"), ("# none\n".into(), "holds no anchor")]
    {
        fs::write(home.path("anchors"), content).unwrap();
        assert!(home.fails("verify --expect-file anchors", 2).contains(complaint));
    }
}

#[test]
fn damage_is_named_and_neither_repaired_nor_shown_as_content() {
    let home = recorded(&["the original words"]);
    assert_eq!(home.text("cat last request"), "the original words");
    let exchange = home.log()[0]["id"].as_str().unwrap().to_owned();
    let pack = files_under(&home.path("ledger/packs")).remove(0);
    let mut bytes = fs::read(&pack).unwrap();
    let at = memchr::memmem::find(&bytes, b"original").unwrap();
    bytes[at] = b'O';
    fs::write(&pack, &bytes).unwrap();

    let said = home.fails("verify", 1);
    assert!(
        said.contains(&exchange) && said.contains("ARTIFACT_ALTERED at record") && said.contains("chain      VERIFIED"),
        "{said}"
    );
    for words in ["cat last request", "show last", "head"] {
        assert!(!home.fails(words, 1).contains("Original"));
    }
    assert_eq!(fs::read(&pack).unwrap(), bytes);
}

#[test]
fn an_endless_line_is_refused_by_its_limit() {
    let home = recorded(&[]);
    fs::write(files_under(&home.path("ledger/events")).remove(0), "[".repeat(3 << 20)).unwrap();
    assert!(home.fails("verify", 1).contains("limit of 1048576 bytes"));
}

#[test]
fn both_verifiers_agree_on_many_batches_and_packs_with_much_damage() {
    let home = Home::new();
    let mut rng = fastrand::Rng::with_seed(3);
    let serve = home.serve(echo_origin(), "--quiet --seal-at 1200KiB --max-stall 60s");
    let mut client = serve.connect();
    (0..700).for_each(|n| assert_eq!(client.ask(post("/", noise(n, 20_000))).0, 200));
    home.ended(700);
    serve.kill();
    assert!(passes(&home, &[]));
    let files = [files_under(&home.path("ledger/events")), files_under(&home.path("ledger/packs"))];
    let anchor = home.text("head");
    assert!(passes(&home, &[&anchor]));
    for round in 0..rounds(8, 100) {
        let [segment, pack] = files.each_ref().map(|files| rng.choice(files).unwrap());
        let [lines, members] = [segment, pack].map(|file| {
            let mut bytes = fs::read(file).unwrap();
            let at = rng.usize(..bytes.len() / 2);
            if round.is_multiple_of(3) {
                bytes.truncate(at)
            } else {
                bytes[at] ^= 1
            }
            bytes
        });
        // Cutting the ends off both the chain and the last pack leaves what an earlier kill would have.
        let cuts_both_ends =
            round.is_multiple_of(3) && [Some(segment), Some(pack)] == files.each_ref().map(|files| files.last());
        let anchors = Vec::from_iter(cuts_both_ends.then_some(anchor.as_str()));
        with_changed(segment, &lines, || with_changed(pack, &members, || assert!(!passes(&home, &anchors))));
    }
}

fn plant_marker(home: &Home, name: &str) {
    fs::write(home.path("ledger/runs").join(name), "").unwrap();
}

fn first_run(home: &Home) -> String {
    home.log()[0]["run"].as_str().unwrap().into()
}

#[test]
fn every_marker_is_unsettled_and_leaves_coverage_unknown() {
    let home = recorded(&["x"]);
    plant_marker(&home, &first_run(&home));
    plant_marker(&home, "0123456789abcdef");
    let report = home.json("verify");
    assert_eq!(report["unsettled"].as_array().unwrap().len(), 2);
    assert_eq!(report["dimensions"]["coverage"], "UNKNOWN");
    assert!(home.fails("verify --complete", 1).contains("UNSETTLED"));

    fs::remove_dir_all(home.path("ledger/events")).unwrap();
    home.forget_heads();
    assert_eq!(home.json("verify")["dimensions"]["chain"], "UNKNOWN");
    assert!(home.fails("verify --complete", 1).contains("has a marker but no record"));
}

#[test]
fn the_marker_of_a_run_that_has_ended_excuses_no_torn_bytes() {
    let home = recorded(&["x"]);
    plant_marker(&home, &first_run(&home));
    assert!(passes(&home, &[]));
    for file in ["events", "packs"].map(|folder| files_under(&home.ledger().join(folder)).remove(0)) {
        let longer = [fs::read(&file).unwrap(), b"torn".into()].concat();
        with_changed(&file, &longer, || assert!(!passes(&home, &[]), "{file:?}"));
    }
}

#[test]
fn nothing_but_a_marker_belongs_in_runs() {
    let home = recorded(&["x"]);
    plant_marker(&home, "notes");
    fs::create_dir(home.path("ledger/runs/0123456789abcdef")).unwrap();
    let said = home.fails("verify", 1);
    assert!(said.contains("UNEXPECTED_FILE at runs/notes") && said.contains("UNREADABLE_FILE at runs/0123"), "{said}");
}

#[test]
fn what_the_chain_does_not_cover_is_noted_and_is_not_complete() {
    let home = recorded(&["x"]);
    let object = format!("objects/sha256/{}", &hash("planted")[7..]);
    for (name, note) in [(&*object, "that no record names"), ("package.json", "which were not checked")] {
        home.text("verify --complete");
        fs::write(home.ledger().join(name), "planted").unwrap();
        assert!(home.text("verify").contains(note));
        assert!(home.fails("verify --complete", 1).contains("UNVOUCHED_CONTENT"));
        fs::remove_file(home.ledger().join(name)).unwrap();
    }
}
