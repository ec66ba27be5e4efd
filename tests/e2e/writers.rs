//! Several processes on one ledger.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use crate::{
    crashes::{account_for, load},
    support::*,
};

#[test]
fn two_writers_a_compactor_and_readers_share_one_ledger() {
    let home = Home::new();
    let origin = echo_origin();
    let done = AtomicBool::new(false);
    let serves = ["fail-open --max-stall 60s", "fail-closed"]
        .map(|policy| home.serve(origin, &format!("--quiet --seal-at 32KiB --policy {policy}")));
    let count = rounds(150, 3000) as usize;
    let answered: Vec<_> = thread::scope(|scope| {
        for words in ["verify", "log --json", "log", "compact"] {
            let home = &home;
            let done = &done;
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    let output = home.output(words);
                    let complaint = text(&output.stderr);
                    assert!(
                        output.status.success() && !complaint.contains("warning"),
                        "{words}: {}{complaint}",
                        text(&output.stdout)
                    );
                }
            });
        }
        let clients: Vec<_> = (0..4)
            .map(|n| (n, serves[n as usize % 2].address))
            .map(|(n, address)| scope.spawn(move || load(address, n, count, 2000)))
            .collect();
        let answered = clients.into_iter().flat_map(|client| client.join().unwrap_or_default()).collect();
        done.store(true, Relaxed);
        answered
    });
    serves.into_iter().for_each(|serve| drop(serve.stop()));
    let log = home.log();
    assert_eq!((answered.len(), log.len(), account_for(&log, &answered)), (4 * count, 4 * count, 0));
    assert!(log.iter().all(|entry| entry["url"] == format!("http://{origin}/load")));
    home.text("verify --complete");
}

#[test]
fn a_dead_run_is_recovered_and_a_live_one_beside_it_is_left_alone() {
    let home = Home::new();
    let silent = origin(|mut wire| drop(wire.rest()));
    let [live, dead] = ["live", "dead"].map(|name| home.serve(silent, &format!("--stop-grace 0 --session {name}")));
    let mut clients = [live.connect(), dead.connect()];
    for client in &mut clients {
        client.send(post("/", ""));
    }
    eventually("both are durable", || home.log().get(1).cloned());
    dead.kill();
    home.serve(silent, "").stop();
    let outcomes = |session| {
        home.objects(&format!("log --session {session}"))
            .iter()
            .map(|entry| entry["outcome"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (outcomes("live"), outcomes("dead")),
        (vec!["open".into()], vec!["failed".into(), serde_json::Value::Null])
    );
    live.stop();
    home.text("verify");
}

#[test]
fn files_are_sealed_in_the_background_and_compact_changes_no_answer() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--seal-at 16KiB --policy fail-closed");
    load(serve.address, 1, 30, 2000);
    let sealed =
        |folder| files_under(&home.path(folder)).iter().filter(|file| file.extension().unwrap() == "zst").count();
    eventually("files are sealed", || (sealed("ledger/events") > 1 && sealed("ledger/packs") > 1).then_some(()));
    serve.stop();
    let answers =
        || ["log --json", "show last~20 --json", "cat last response --wire", "head"].map(|words| home.bytes(words));
    let before = answers();
    home.text("compact");
    assert_eq!(
        sealed("ledger/events") + sealed("ledger/packs"),
        ["ledger/events", "ledger/packs"].map(|folder| files_under(&home.path(folder)).len()).iter().sum::<usize>()
    );
    assert_eq!(answers(), before);
    home.serve(echo_origin(), "").stop();
    home.text("verify --complete");
}

#[test]
fn one_damaged_pack_does_not_keep_the_others_from_being_sealed() {
    let home = Home::new();
    for _ in 0..3 {
        home.serve(echo_origin(), "").stop();
    }
    let damaged = files_under(&home.path("ledger/packs")).remove(0);
    std::fs::write(&damaged, "not a pack").unwrap();
    assert!(home.fails("compact", 1).contains("is damaged"));
    let is_plain = |pack: &std::path::PathBuf| pack.extension().unwrap() == "tar";
    assert_eq!(files_under(&home.path("ledger/packs")).into_iter().filter(is_plain).collect::<Vec<_>>(), [damaged]);
}
