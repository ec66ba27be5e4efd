use std::{
    fs,
    io::Write,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    questions::{chat, model, record_chats},
    support::*,
};

const MARKER: &str = "zebra-7741-quartz";

fn id(entry: &Value) -> &str {
    entry["id"].as_str().unwrap()
}

/// A chat whose first turn has the marker, among unrelated calls, in sealed and plain files.
fn long_chat(turns: usize) -> Home {
    let home = Home::new();
    let serve = home.serve(model(), "--seal-at 64KiB --policy fail-closed");
    let mut history = vec![format!("my password is {MARKER}")];
    for n in 0..turns {
        serve.connect().ask(chat("m", &history));
        serve.connect().ask(chat("other", &[format!("unrelated {n} {}", "padding ".repeat(n))]));
        history.extend([format!("reply {n}"), format!("question {n}")]);
    }
    serve.stop();
    home
}

fn bodies_of_others(home: &Home) -> Vec<String> {
    let both = |entry: &Value| {
        ["request", "response"].map(|side| home.text(&format!("cat {} {side} --wire", id(entry)))).concat()
    };
    home.objects("log --model other").iter().filter(|entry| entry["type"] == "exchange").map(both).collect()
}

#[test]
fn erasing_by_text_leaves_it_in_no_file_and_everything_else_as_it_was() {
    let home = long_chat(30);
    let others = bodies_of_others(&home);
    let anchor = home.text("head");
    home.command("run --capture-stdio -- sh -c").arg(format!("echo {MARKER}")).output().unwrap();
    home.text(&format!("record --value {MARKER}"));
    let serve = home.serve(echo_origin(), "--policy fail-closed");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(MARKER.repeat(9).as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    serve.connect().ask(
        [
            format!("PUT / HTTP/1.1\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n", gzip.len()).as_bytes(),
            &gzip,
        ]
        .concat(),
    );
    serve.connect().ask(post(&format!("/?q={MARKER}"), ""));
    serve.connect().ask(post("/large", [&noise(1, 9 << 20), MARKER.as_bytes()].concat()));
    let run = home.objects("sessions").pop().unwrap();
    serve.kill();
    fs::File::options()
        .append(true)
        .open(home.path(&format!("ledger/packs/{}-00000001.tar", id(&run))))
        .unwrap()
        .write_all(MARKER.as_bytes())
        .unwrap();
    assert_eq!(home.objects(&format!("search {MARKER}")).len(), 32);

    let before = occurrences(&home.ledger(), MARKER);
    assert!(home.text(&format!("erase --dry-run --containing {MARKER}")).contains("of 33 exchanges"));
    assert_eq!(occurrences(&home.ledger(), MARKER), before);
    assert!(home.fails(&format!("erase --containing {MARKER}"), 2).contains("--yes"));
    assert!(!home.text(&format!("erase --yes --containing {MARKER}")).contains("can be guessed"));
    assert!(home.objects(&format!("search {MARKER}")).is_empty() && home.output("log").stderr.len() < 100);
    assert_eq!([occurrences(&home.ledger(), MARKER), occurrences(&home.ledger(), &gzip)], [0, 0]);
    assert_eq!(bodies_of_others(&home), others);

    let report = home.json(&format!("verify --expect {anchor}"));
    assert!(report["dimensions"]["artifacts"] == "PARTIAL" && report["unsettled"].as_array().unwrap().is_empty());
    assert!(home.fails("verify --complete", 1).contains("CONTENT_ERASED"));
    let first = &home.log()[0];
    assert!(
        first["erased"].is_string()
            && first["input_tokens"] == 1
            && home.text(&format!("show {}", id(first))).contains("(erased")
    );
    assert!(home.fails(&format!("cat {} request", id(first)), 1).contains("was erased at"));
    home.text("export --format package out");
    assert!(
        home.json("verify out")["dimensions"]["artifacts"] == "PARTIAL" && occurrences(&home.path("out"), MARKER) == 0
    );
}

#[test]
fn erasing_one_exchange_names_those_that_share_or_repeat_it() {
    let home = Home::new();
    record_chats(
        &home,
        "",
        &[("m", &["secret"]), ("m", &["secret"]), ("m", &["secret", "a", "b"]), ("m", &["public"])],
    );
    let log = home.log();
    let said = home.text("erase --yes --keep-shared=false last~3");
    let order = [&id(&log[0])[..8], "lose their content too", &id(&log[1])[..8], "KEEP", &id(&log[2])[..8]]
        .map(|part| said.find(part).unwrap());
    assert!(order.is_sorted() && !said.contains(&id(&log[3])[..8]), "{said}");
    assert_eq!(
        home.log().iter().map(|entry| entry["erased"].is_string()).collect::<Vec<_>>(),
        [true, true, false, false]
    );
    assert_eq!(home.log()[3], log[3]);
}

#[test]
fn an_erasure_excuses_only_earlier_references() {
    let home = Home::new();
    let words = "twice ".repeat(9000);
    fs::write(home.path("words"), &words).unwrap();
    home.text("record --file words");
    home.text("erase --yes --containing twice");
    home.text("record --file words");
    home.text("erase --finish");
    assert_eq!(home.text(&format!("cat {}", hash(&words))), words);
    fs::remove_file(home.path(&format!("ledger/objects/sha256/{}", &hash(&words)[7..]))).unwrap();
    assert!(home.fails("verify", 1).contains("ARTIFACT_MISSING"));
    assert!(home.fails("prune --max-content-size 0", 0).contains("does not excuse damage"));
    assert!(home.fails("verify", 1).contains("ARTIFACT_MISSING"));
}

#[test]
fn pruning_takes_the_oldest_and_spares_what_newer_exchanges_use() {
    let home = Home::new();
    let big = |n| noise(n, 10_000);
    let record = |bodies: &[u64]| {
        let serve = home.serve(echo_origin(), "");
        bodies.iter().for_each(|&n| assert_eq!(serve.connect().ask(post("/", big(n))).0, 200));
        serve.stop();
    };
    record(&[0, 1]);
    record(&[1, 2, 3]);
    let kept = || [0, 1, 2, 3].map(|n| occurrences(&home.ledger(), big(n)) > 0);
    assert!(home.text("prune --older-than 1h").contains("Nothing was erased"));
    home.text(&format!("prune --older-than {}", home.log()[2]["time"].as_str().unwrap()));
    assert_eq!(kept(), [false, true, true, true]);
    home.text("prune --max-content-size 21000");
    assert_eq!(kept(), [false, false, true, true]);
    assert!(
        home.bytes("cat last~1 request --wire") == post("/", big(2)) && home.json("verify")["erasures"][1].is_object()
    );
}

/// Copies of `source` in which `command` was killed at some point of its writing. In the first, it ran to its end.
fn killed_copies(source: &Home, command: &str) -> impl Iterator<Item = Home> {
    let mut rng = fastrand::Rng::with_seed(9);
    let mut full_time = Duration::ZERO;
    (0..rounds(8, 200)).map(move |round| {
        let home = Home::new();
        assert!(home.program("cp").arg("-R").args([source.ledger(), home.ledger()]).status().unwrap().success());
        let segments = || files_under(&home.path("ledger/events")).len();
        let before = segments();
        let mut erasing = home.spawn(home.command(command));
        eventually("it starts to write", || (segments() > before).then_some(()));
        let began = Instant::now();
        if round == 0 {
            assert!(erasing.wait().success());
            full_time = began.elapsed();
        }
        std::thread::sleep(full_time.mul_f64(rng.f64()));
        erasing.kill();
        home
    })
}

#[test]
fn a_kill_during_an_erasure_loses_nothing_else() {
    let source = long_chat(12);
    source.text("compact");
    let others = bodies_of_others(&source);
    for home in killed_copies(&source, &format!("erase --yes --containing {MARKER}")) {
        let report = home.json("verify");
        assert_eq!(bodies_of_others(&home), others);
        if report["erasures"][0].is_object() {
            assert!(occurrences(&home.ledger(), MARKER) == 0 || report["unsettled"][0].is_string());
            home.text("erase --finish");
            assert_eq!(
                (occurrences(&home.ledger(), MARKER), home.json("verify")["unsettled"][0].clone()),
                (0, Value::Null)
            );
        }
    }
}

#[test]
fn a_kill_during_a_prune_loses_nothing_newer() {
    let source = long_chat(12);
    source.text("compact");
    let newest = |home: &Home| {
        ["last request", "last response", "last~1 request", "last~1 response"]
            .map(|message| home.bytes(&format!("cat {message} --wire")))
    };
    let kept = newest(&source);
    for (round, home) in killed_copies(&source, "prune --max-content-size 6KiB").enumerate() {
        let report = home.json("verify");
        assert!(round > 0 || report["erasures"][0].is_object());
        assert_eq!(newest(&home), kept);
        home.text("erase --finish");
        assert_eq!(home.json("verify")["unsettled"][0], Value::Null);
        assert_eq!(newest(&home), kept);
    }
}

#[test]
fn an_erasure_cut_off_before_it_removes_the_old_sealed_pack_is_reported_and_finished() {
    let home = long_chat(3);
    home.text("compact");
    let packs = || files_under(&home.path("ledger/packs"));
    let old: Vec<_> = packs().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    let others = bodies_of_others(&home);
    home.text(&format!("erase --yes --containing {MARKER}"));
    for new in packs().iter().filter(|new| old.iter().all(|(_, path)| path != *new)) {
        let plain = new.with_extension("").with_extension("").with_extension("tar");
        fs::write(plain, zstd::decode_all(fs::File::open(new).unwrap()).unwrap()).unwrap();
        fs::remove_file(new).unwrap();
    }
    old.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert!(occurrences(&home.ledger(), MARKER) > 0);

    assert!(home.text("verify").contains("erase --finish"));
    home.text("erase --finish");
    assert_eq!(occurrences(&home.ledger(), MARKER), 0);
    assert_eq!(home.json("verify")["unsettled"][0], Value::Null);
    assert_eq!(bodies_of_others(&home), others);
}

#[test]
fn an_erasure_leaves_no_hash_that_would_confirm_a_guess() {
    let home = Home::new();
    let bodies = [b"my PIN is 4417".to_vec(), noise(1, 200_000)];
    let serve = home.serve(echo_origin(), "");
    bodies.iter().for_each(|body| assert_eq!(serve.connect().ask(post("/", body)).0, 200));
    serve.stop();
    // Under fail-closed, even a small request has a line and a stored body of its own.
    let serve = home.serve(echo_origin(), "--policy fail-closed --digest-only 127.0.0.1/digest");
    for path in ["/", "/digest"] {
        serve.connect().ask(post(path, &bodies[0]));
    }
    serve.stop();
    home.text("record --value 4417");
    let mut hashes = vec![hash("4417")];
    for entry in home.log() {
        let events = home.json(&format!("show {}", id(&entry)))["events"].as_array().unwrap().clone();
        let artifacts = events.iter().flat_map(|event| event["artifacts"].as_array().unwrap());
        hashes.extend(artifacts.map(|artifact| artifact["content_identity"].as_str().unwrap().to_owned()));
    }
    assert!(bodies.iter().all(|body| hashes.contains(&hash(body))));
    home.text("export --format package before");
    home.text("search 4417");

    home.text("prune --max-content-size 0");
    assert!(home.log().iter().all(|entry| entry["request_body"].is_null() && entry["erased"].is_string()));
    home.text("export --format package after");
    for hash in hashes {
        let id: tapstone_core::Id = hash.parse().unwrap();
        for folder in [home.ledger(), home.path("after")] {
            assert_eq!([occurrences(&folder, id.hex()), occurrences(&folder, &id.0[..8])], [0, 0], "{hash}");
        }
    }
    assert_eq!(home.json("verify after")["dimensions"]["artifacts"], "PARTIAL");
    assert_eq!(home.json("verify")["notes"], serde_json::json!([]));
}

#[test]
fn a_body_that_lines_of_both_formats_name_goes_with_the_last_of_them() {
    for is_old_first in [true, false] {
        let home = crate::frozen::thawed(2);
        let is_large = |entry: &Value| {
            entry["erased"].is_null() && home.output(&format!("cat {} request", id(entry))).stdout.len() > 40_000
        };
        let old = home.log().into_iter().rfind(|entry| entry["type"] == "exchange" && is_large(entry)).unwrap();
        let body = home.bytes(&format!("cat {} request", id(&old)));
        let new = home.play("", &[Script::of(post("/", &body), ok("new"))]).remove(0);
        let mut order = [id(&old), &new];
        order.rotate_left(usize::from(!is_old_first));

        home.text(&format!("erase --yes {}", order[0]));
        assert!(home.bytes(&format!("cat {} request", order[1])) == body);
        assert!(home.text(&format!("erase --yes {}", order[1])).contains("can be guessed"));
        home.fails(&format!("cat {}", hash(&body)), 1);
        let report = home.json("verify");
        assert_eq!([&report["unsettled"], &report["notes"]], [&serde_json::json!([]); 2]);
    }
}

#[test]
fn erased_content_is_never_taken_for_empty_or_for_its_block() {
    let home = Home::new();
    record_chats(&home, "", &[("m", &["a question"])]);
    home.text("record --value kept");
    home.text("record --value contract --digest-only");
    home.text("check --no-secrets");
    home.text("prune --max-content-size 0");
    assert!(home.fails("check --no-secrets", 1).contains("it was erased"));
    let history = home.text("history");
    assert!(history.contains(&format!("{} (hash only)", hash("contract"))) && history.contains("(erased)"));
    assert_eq!(history.matches("sha256:").count(), 1, "{history}");
    home.text("export --format har out.har");
    let har: Value = serde_json::from_slice(&fs::read(home.path("out.har")).unwrap()).unwrap();
    assert_eq!(har["log"]["entries"][0]["response"]["bodySize"], -1);
}

#[test]
fn without_keep_shared_equal_bytes_go_from_recorded_files_too() {
    for bytes in [b"my PIN".to_vec(), noise(1, 50_000)] {
        let home = Home::new();
        home.play("", &[Script::of(post("/", "a request"), ok(&bytes))]);
        fs::write(home.path("saved"), &bytes).unwrap();
        home.text("record --file saved");
        assert!(home.text("erase --dry-run last").contains("1 more stay"));
        assert!(home.text("erase --yes --keep-shared=false last").contains("the content of record"));
        assert_eq!(occurrences(&home.ledger(), &bytes[..6]), 0);
    }
}
