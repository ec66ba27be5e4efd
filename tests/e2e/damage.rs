//! Damage stays where it is: it fails `verify`, and stops nothing else.

#[cfg(unix)]
use std::path::Path;
use std::{collections::BTreeMap, fs};

#[cfg(unix)]
use serde_json::Value;

use crate::support::*;

/// Records three runs, of which the first two are sealed. Returns each exchange's body by its id.
fn record(home: &Home) -> BTreeMap<String, Vec<u8>> {
    let mut bodies = BTreeMap::new();
    for run in 0..3 {
        let new =
            [300, 2000, 50_000].map(|len| const_hex::encode(noise(run * 100_000 + len, len as usize)).into_bytes());
        let ids = home.play("", &new.clone().map(|body| Script::of(post("/", body), ok("fine"))));
        bodies.extend(ids.into_iter().zip(new));
        if run < 2 {
            home.text("compact");
        }
    }
    bodies
}

#[cfg(unix)]
fn copy_home(home: &Home) {
    for name in ["ledger", ".local"] {
        let _ = fs::remove_dir_all(home.path(name));
        assert!(home.program("cp").args(["-R", &format!("sound/{name}"), name]).status().unwrap().success());
    }
}

#[cfg(unix)]
fn harm(file: &Path, how: &str, random: &mut fastrand::Rng) {
    let mut bytes = fs::read(file).unwrap();
    let at = random.usize(..bytes.len());
    match how {
        // A higher number in `FORMAT` cannot be told from a newer format.
        "flip" if file.ends_with("FORMAT") => bytes[at] ^= 1,
        "flip" => bytes[at] ^= 1 << random.u8(..8),
        "cut" => bytes.truncate(at),
        _ => return fs::remove_file(file).unwrap(),
    }
    fs::write(file, bytes).unwrap();
}

#[cfg(unix)]
fn is_named(report: &Value, id: &str, seqs: std::ops::RangeInclusive<u64>) -> bool {
    report["violations"].as_array().unwrap().iter().any(|violation| {
        let lost = violation["seq_or_line"].as_u64().zip(violation["last_lost_seq"].as_u64());
        violation["exchanges"].as_array().unwrap().contains(&id.into())
            || lost.is_some_and(|(first, last)| first <= *seqs.end() && *seqs.start() <= last)
    })
}

#[cfg(unix)]
#[test]
fn any_harm_to_any_file_fails_verify_stops_nothing_and_is_mended_from_a_store() {
    let home = Home::new();
    let bodies = record(&home);
    let log = home.log();
    let url = home.text("push file://store");
    fs::remove_dir_all(home.path("ledger/cache")).unwrap();
    fs::create_dir(home.path("sound")).unwrap();
    assert!(home.program("cp").args(["-R", "ledger", ".local", "sound"]).status().unwrap().success());
    let mut files = files_under(&home.ledger());
    files.retain(|file| file.ends_with("FORMAT") || file.extension().is_some());
    assert!(files.len() >= 7, "{files:?}");

    let mut random = fastrand::Rng::with_seed(30);
    for _ in 0..rounds(1, 20) {
        for (file, how) in files.iter().flat_map(|file| ["flip", "cut", "delete"].map(|how| (file, how))) {
            copy_home(&home);
            harm(file, how, &mut random.clone());
            println!("{how} {}", file.display());
            let verified = home.output("verify --json");
            assert_eq!(verified.status.code(), Some(1));
            let report: Value = serde_json::from_slice(&verified.stdout).unwrap();
            assert!(report["violations"].as_array().unwrap().len() <= 4, "{report}");
            for (id, body) in &bodies {
                let seq = log.iter().find(|row| row["id"] == **id).unwrap()["seq"].as_u64().unwrap();
                let read = home.output(&format!("cat {id} request"));
                assert!(read.stdout == *body || !read.status.success(), "{id} is read wrongly");
                assert!(read.status.success() || is_named(&report, id, seq..=seq + 1), "{id} is lost, and {report}");
            }

            let serve = home.serve(echo_origin(), "--policy fail-closed");
            assert_eq!(serve.connect().ask(post("/", "my code is 4417-KESTREL")).0, 200);
            serve.stop();
            assert_eq!(home.text("cat last request"), "my code is 4417-KESTREL");
            home.text("erase last --yes");
            // The damaged file may not decompress.
            let was_moved = fs::rename(file, home.path("aside")).is_ok();
            assert_eq!(occurrences(&home.ledger(), "4417-KESTREL"), 0);
            assert!(!was_moved || fs::rename(home.path("aside"), file).is_ok());
            let after = home.output("verify");
            let is_declared = ["(records-lost)", "(damaged)"].iter().any(|gap| text(&after.stdout).contains(gap));
            assert!(!after.status.success() || is_declared, "{}", text(&after.stdout));

            copy_home(&home);
            harm(file, how, &mut random);
            home.text(&format!("pull {url}"));
            home.text("verify --complete");
        }
    }
}

#[test]
fn an_export_leaves_out_what_is_damaged_and_says_so() {
    let home = Home::new();
    let bodies = record(&home);
    let plain =
        files_under(&home.path("ledger/packs")).into_iter().find(|file| file.extension().unwrap() == "tar").unwrap();
    let mut bytes = fs::read(&plain).unwrap();
    let found = |body: &[u8]| memchr::memmem::find(&bytes, body).filter(|_| body.len() < 1000);
    let (id, at) = bodies.iter().find_map(|(id, body)| Some((id, found(body)?))).unwrap();
    bytes[at] ^= 1;
    fs::write(&plain, bytes).unwrap();

    assert!(home.fails("export --format jsonl rows", 1).contains(&format!("{} is damaged", &id[..8])));
    let rows = fs::read_to_string(home.path("rows")).unwrap();
    assert!(rows.lines().count() == 8 && !rows.contains(id));
    home.fails("export --format package package", 1);
    home.text("verify package");
    home.fails("verify package --complete", 1);
    home.fails("check", 1);
}

#[test]
fn a_lost_end_fails_verify_and_doctor_until_a_writer_has_declared_it() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", "one"), ok(""))]);
    assert!(home.program("cp").args(["-R", "ledger", "backup"]).status().unwrap().success());
    home.play("--anchor-file anchors", &[Script::of(post("/", "two"), ok(""))]);
    fs::remove_dir_all(home.ledger()).unwrap();
    fs::rename(home.path("backup"), home.ledger()).unwrap();
    assert!(home.fails("verify", 1).contains("once reached record"));
    assert!(home.fails("doctor", 1).contains("once reached record"));

    // The anchor file is enough, as on a new machine.
    home.forget_heads();
    assert!(home.serve(echo_origin(), "--anchor-file anchors").stop().contains("Declared the loss"));
    assert_eq!(home.json("verify")["gaps"][0]["reason"], "records-lost");
    home.fails("verify --complete", 1);
}

#[cfg(unix)]
#[test]
fn traffic_passes_while_the_ledger_cannot_be_opened_and_is_recorded_once_it_can() {
    let home = Home::new();
    home.text("record --value first");
    fs::rename(home.path("ledger/packs"), home.path("packs")).unwrap();
    fs::write(home.path("ledger/packs"), "").unwrap();
    home.fails(&format!("serve --listen :0 --upstream {} --policy fail-closed", echo_origin()), 1);

    fs::write(home.path("alert"), "cat >>alerts").unwrap();
    let mut command = home.command(&format!("serve --listen :0 --upstream {} --alert", echo_origin()));
    command.arg("sh alert");
    let mut serve = home.start(command);
    assert_eq!(serve.connect().ask(post("/early", "a")).0, 200);
    serve.wait_for("Traffic still passes");
    fs::remove_file(home.path("ledger/packs")).unwrap();
    fs::rename(home.path("packs"), home.path("ledger/packs")).unwrap();
    eventually("the run begins", || fs::read_dir(home.path("ledger/runs")).ok()?.next().map(drop));
    let key = format!("ghp_{}", &const_hex::encode(noise(1, 18)));
    eventually("a call is recorded", || {
        assert_eq!(
            serve.connect().ask(post("/api/generate", format!(r#"{{"model":"m","prompt":"$(touch x) {key}"}}"#))).0,
            200
        );
        home.log().iter().any(|row| row["url"].as_str().is_some_and(|url| url.ends_with("generate"))).then_some(())
    });
    serve.stop();
    home.text("verify");
    let log = home.log();
    assert!(log.iter().any(|row| row["type"] == "gap" || row["url"].as_str().unwrap().ends_with("/early")));

    let alerts = fs::read_to_string(home.path("alerts")).unwrap();
    let kinds =
        Vec::from_iter(alerts.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["alert"].clone()));
    assert!(kinds.contains(&"disk-failing".into()) && kinds.contains(&"secret-sent".into()), "{alerts}");
    assert!(!alerts.contains(&key));
}

#[test]
fn verify_lists_pauses_and_runs_that_kept_only_hashes() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", "one"), ok("1"))]);
    home.play("--digest-only *", &[Script::of(post("/", "two"), ok("2"))]);
    let report = home.json("verify");
    assert_eq!(report["not_recording"].as_array().unwrap().len(), 1);
    assert_eq!(report["hash_only_runs"].as_array().unwrap().len(), 1);
    assert_eq!(report["hash_only_runs"][0]["run"], home.log()[1]["run"]);
}
