//! A service that stays on: erasing and pruning beside it, and a ledger that is taken away or held up.

use std::fs;

use crate::support::*;

#[test]
fn an_erasure_beside_a_writer_takes_the_bytes_and_the_writer_stores_them_anew() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--policy fail-closed");
    let large = [b"zebra-7741".as_slice(), &noise(1, 200_000)].concat();
    for body in [&large[..], b"zebra-7741", b"other"] {
        serve.connect().send(post("/", body)).expect(ok(body));
    }
    home.ended(3);
    home.text("erase --yes --containing zebra-7741");
    assert_eq!(occurrences(&home.ledger(), "zebra-7741"), 0);
    serve.connect().send(post("/", &large)).expect(ok(&large));
    serve.stop();
    assert_eq!((home.bytes("cat last request"), home.text("cat last~1 request")), (large, "other".into()));
    assert_eq!(home.json("verify")["dimensions"]["coverage"], "VERIFIED");
}

#[test]
fn what_a_running_exchange_holds_is_not_said_to_be_erased() {
    let home = Home::new();
    let silent = origin(|mut wire| drop(wire.rest()));
    let serve = home.serve(silent, "--stop-grace 0");
    let mut client = serve.connect();
    client.send(post("/", "zebra-7741"));
    eventually("the request is durable", || home.log().pop());
    assert!(home.fails("erase --yes --containing zebra-7741", 1).contains("still running"));
    serve.stop();
    home.text("erase --yes --containing zebra-7741");
    assert_eq!(occurrences(&home.ledger(), "zebra-7741"), 0);
}

#[test]
fn keep_for_prunes_while_it_serves() {
    let home = Home::new();
    let mut serve = home.serve(echo_origin(), "--keep-for 1s");
    serve.connect().ask(post("/", "zebra-7741"));
    eventually("it is pruned", || home.log().first().filter(|entry| entry["erased"].is_string()).map(drop));
    serve.wait_for("pruned ");
    assert_eq!(serve.connect().ask(post("/", "later")), (200, "later".into()));
    serve.stop();
    assert_eq!(occurrences(&home.ledger(), "zebra-7741"), 0);
    home.text("verify");
    assert!(home.fails("serve --keep-for 3m", 2).contains("3m"));
}

#[test]
fn keep_at_most_drops_the_oldest_content_and_keeps_the_newest() {
    let home = Home::new();
    let mut serve = home.serve(echo_origin(), "--keep-at-most 2MiB --policy fail-closed");
    for n in 0..10 {
        let body = noise(n, 300_000);
        serve.connect().send(post("/", &body)).expect(ok(&body));
    }
    serve.wait_for("pruned ");
    let size = |folder| files_under(&home.path(folder)).iter().flat_map(fs::metadata).map(|it| it.len()).sum::<u64>();
    eventually("it fits", || (size("ledger/packs") + size("ledger/events") <= 2 << 20).then_some(()));
    serve.stop();
    assert_eq!(home.bytes("cat last request"), noise(9, 300_000));
    assert!(home.fails("cat last~9 request", 1).contains("erased"));
}

#[test]
fn a_writer_never_writes_into_a_ledger_that_took_the_place_of_its_own() {
    let home = Home::new();
    let origin = echo_origin();
    let mut serve = home.serve(origin, "--policy fail-closed");
    serve.connect().ask(post("/", "first"));
    fs::rename(home.ledger(), home.path("moved")).unwrap();
    home.serve(origin, "").stop();
    let contents = || files_under(&home.ledger()).iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>();
    let before = contents();
    let mut client = serve.connect();
    let answer = client.try_send(post("/", "second")).and_then(|()| client.try_message());
    assert!(!answer.is_ok_and(|(head, _)| head.contains(" 200 ")));
    serve.wait_for("removed or replaced");
    assert_eq!(contents(), before);
    home.text("verify --complete");
}

#[test]
fn a_lost_pack_is_reported_and_later_exchanges_do_not_rely_on_it() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--max-stall 60s");
    serve.connect().ask(post("/", "the same"));
    home.ended(1);
    fs::remove_file(files_under(&home.path("ledger/packs")).remove(0)).unwrap();
    serve.connect().ask(post("/", "the same"));
    home.ended(2);
    assert!(serve.stop().contains("removed or replaced"));
    assert_eq!(home.text("cat last response"), "the same");
    assert!(home.fails("verify", 1).contains("PACK_MISSING"));
}

#[test]
fn a_run_that_waits_for_a_lock_says_so_and_goes_on_afterwards() {
    let home = Home::new();
    home.serve(echo_origin(), "").stop();
    let held = lock_file(&home, "FORMAT");
    held.lock().unwrap();
    let mut waiting = home.spawn(home.command("run --intercept none -- true"));
    waiting.wait_for("waiting for");
    drop(held);
    assert!(waiting.wait().success());
}

#[test]
fn pruning_refuses_an_age_that_could_be_months_and_a_date_that_has_not_come() {
    let home = Home::new();
    home.play("", &[Script::of(post("/", "kept"), ok(""))]);
    for (age, cause) in [
        ("6M", "minutes or months"),
        ("0m", "minutes or months"),
        ("1y6m", "minutes or months"),
        ("2999-12-24", "has not come"),
    ] {
        assert!(home.fails(&format!("prune --older-than {age}"), 2).contains(cause), "{age}");
    }
    home.text("prune --older-than 1h30m");
    assert_eq!(home.text("cat last request"), "kept");
}

#[cfg(unix)]
#[test]
fn an_idle_service_pushes_an_erasure() {
    let home = Home::new();
    let store = home.path("store");
    let mut serve = home.serve(
        echo_origin(),
        &format!("--policy fail-closed --push-every 50ms --push {}", format_args!("file://{}", store.display())),
    );
    serve.connect().ask(post("/", "zebra-7741"));
    serve.wait_for("pushed to");
    // A file may go while it is being counted.
    let copies = || std::panic::catch_unwind(|| occurrences(&store, "zebra-7741")).ok();
    eventually("it is in the store", || copies().filter(|count| *count > 0));
    std::thread::sleep(std::time::Duration::from_millis(500));
    home.text("erase --yes --containing zebra-7741");
    eventually("it has left the store", || copies().filter(|count| *count == 0));
}
