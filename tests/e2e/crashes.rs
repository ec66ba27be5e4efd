//! kill -9, at chosen and at random moments.

use std::{
    collections::HashSet,
    fs,
    io::Write,
    net::{SocketAddr, TcpStream},
    thread,
    time::Duration,
};

use serde_json::Value;
use tapstone_core::Micros;

use crate::{commands::recorded, support::*};

/// An exchange whose whole answer a client received.
pub struct Answered {
    pub body: String,
    pub asked: Micros,
    pub answered: Micros,
}

pub fn now() -> Micros {
    jiff::Timestamp::now().into()
}

/// Asks until the proxy goes away, or `count` times.
pub fn load(address: SocketAddr, seed: u64, count: usize, largest: usize) -> Vec<Answered> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut answered = Vec::new();
    let Ok(mut wire) = TcpStream::connect(address).map(Wire::new) else { return answered };
    for n in 0..count {
        let body = format!("{seed} {n} {}", "x".repeat(rng.usize(..largest)));
        let asked = now();
        match wire.try_send(post("/load", &body)).and_then(|()| wire.try_message()) {
            Ok((_, echoed)) if echoed == body.as_bytes() => {
                answered.push(Answered { body: hash(body), asked, answered: now() })
            }
            _ => break,
        }
    }
    answered
}

/// Fails unless each exchange is whole in the ledger or overlaps a declared gap. Returns how many are not whole.
#[track_caller]
pub fn account_for(log: &[Value], answered: &[Answered]) -> usize {
    let is_whole = |entry: &&Value| entry["outcome"] == "complete";
    let whole: HashSet<&str> =
        log.iter().filter(is_whole).filter_map(|entry| entry["response_body"].as_str()).collect();
    let time = |gap: &Value, key: &str| Micros::parse(gap[key].as_str().unwrap()).unwrap();
    let gaps: Vec<_> =
        log.iter().filter(|entry| entry["type"] == "gap").map(|gap| (time(gap, "time"), time(gap, "until"))).collect();
    let failed: HashSet<&str> = log
        .iter()
        .filter(|entry| entry["outcome"] == "failed")
        .filter_map(|entry| entry["request_body"].as_str())
        .collect();
    let missing: Vec<&Answered> = answered.iter().filter(|exchange| !whole.contains(&*exchange.body)).collect();
    for exchange in missing.iter().filter(|exchange| !failed.contains(&*exchange.body)) {
        let in_gap = gaps.iter().any(|&(from, until)| from <= exchange.answered && exchange.asked <= until);
        assert!(in_gap, "the exchange at {} is neither recorded nor in a gap: {gaps:?}", exchange.asked);
    }
    missing.len()
}

fn kill_rounds(policy: &str) -> usize {
    const ROUNDS_PER_LEDGER: u64 = 10;
    let origin = echo_origin();
    let mut rng = fastrand::Rng::with_seed(3);
    let mut missing = 0;
    let mut total = 0;
    for ledger in 0..rounds(2, 50) {
        let home = if ledger % 2 == 0 { Home::new() } else { crate::frozen::thawed(2) };
        let mut answered = Vec::new();
        let flags = format!("--quiet --policy {policy} --seal-at 64KiB");
        for round in ledger * ROUNDS_PER_LEDGER..(ledger + 1) * ROUNDS_PER_LEDGER {
            let serve = home.serve(origin, &flags);
            let address = serve.address;
            let clients: Vec<_> =
                (0..3).map(|client| thread::spawn(move || load(address, round * 3 + client, 150, 6000))).collect();
            thread::sleep(Duration::from_micros(rng.u64(..120_000)));
            serve.kill();
            answered.extend(clients.into_iter().flat_map(|client| client.join().unwrap()));
            home.text("verify");
            // Recovery and sealing are killed too.
            let interrupted = home.spawn(home.command(&if rng.bool() {
                "compact".into()
            } else {
                format!("serve --listen :0 {flags}")
            }));
            thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            interrupted.kill();
            home.text("verify");
        }
        home.serve(origin, "").stop();
        let report = home.json("verify");
        let log = home.log();
        assert_eq!(
            (&report["dimensions"]["coverage"], &report["unsettled"]),
            (&"PARTIAL".into(), &serde_json::json!([]))
        );
        assert!(log.iter().all(|entry| entry["outcome"] != "open"));
        missing += account_for(&log, &answered);
        total += answered.len();
    }
    println!("{policy}: {total} answers received, {missing} of them not whole in the ledger");
    assert!(total > 0);
    missing
}

#[test]
fn under_fail_closed_every_answer_that_arrived_whole_survives_kill_9() {
    assert_eq!(kill_rounds("fail-closed"), 0);
}

#[test]
fn under_fail_open_whatever_kill_9_loses_lies_in_a_declared_gap() {
    kill_rounds("fail-open");
}

#[test]
fn killing_an_eraser_and_the_writer_beside_it_loses_only_what_the_erasure_names() {
    const ROUNDS_PER_LEDGER: u64 = 10;
    let origin = echo_origin();
    let mut rng = fastrand::Rng::with_seed(5);
    let mut interrupted = 0;
    for ledger in 0..rounds(1, 450) {
        let home = Home::new();
        let mut answered = Vec::new();
        for round in ledger * ROUNDS_PER_LEDGER..(ledger + 1) * ROUNDS_PER_LEDGER {
            let serve = home.serve(origin, "--quiet --policy fail-closed --seal-at 64KiB");
            let address = serve.address;
            serve.connect().ask(post("/", format!("doomed-{round}-{}", "y".repeat(40_000))));
            let client = thread::spawn(move || load(address, round, 12, 50_000));
            let mut eraser = home.spawn(home.command(&format!("erase --yes --containing doomed-{round}-")));
            // How long the eraser plans depends on the machine, so the kills are timed from the end of that.
            eventually("it has a plan", || (!eraser.said().is_empty()).then_some(()));
            thread::sleep(Duration::from_micros(rng.u64(..25_000)));
            interrupted += u64::from(eraser.child.try_wait().unwrap().is_none());
            let mut victims = [serve, eraser];
            victims.rotate_left(rng.usize(..2));
            drop(victims);
            answered.extend(client.join().unwrap());
        }
        home.text("verify");
        home.text("erase --yes --containing doomed-");
        assert_eq!(home.json("verify")["unsettled"], serde_json::json!([]));
        assert_eq!(occurrences(&home.ledger(), "doomed-"), 0);
        let log = home.log();
        assert_eq!(account_for(&log, &answered), 0);
        for exchange in answered.iter().step_by(5) {
            assert_eq!(hash(home.bytes(&format!("cat {}", exchange.body))), exchange.body);
        }
    }
    println!("{interrupted} erasers were killed midway");
    assert!(interrupted > 0);
}

fn append(file: &std::path::Path, bytes: &str) {
    fs::File::options().append(true).open(file).unwrap().write_all(bytes.as_bytes()).unwrap();
}

#[test]
fn the_next_run_keeps_torn_bytes_ends_open_exchanges_and_declares_the_gap() {
    let home = Home::new();
    let silent = origin(|mut wire| drop(wire.rest()));
    let serve = home.serve(silent, "");
    let mut client = serve.connect();
    client.send(post("/thinking", "the question"));
    eventually("the request is durable", || home.log().pop());
    serve.kill();
    append(&files_under(&home.path("ledger/events"))[0], "{\"captured_at\":\"torn line");
    append(&files_under(&home.path("ledger/packs"))[0], "torn member");

    let report = home.json("verify");
    assert_eq!(
        (&report["dimensions"]["coverage"], report["unsettled"].as_array().unwrap().len()),
        (&"UNKNOWN".into(), 2)
    );
    assert!(home.fails("verify --complete", 1).contains("UNSETTLED"));
    assert!(home.serve(silent, "").stop().contains("did not stop cleanly"));

    let log = home.log();
    assert_eq!((&log[0]["failure"], &log[1]["reason"]), (&"recorder-died".into(), &"recorder-died".into()));
    assert_eq!(home.text("cat last request"), "the question");
    assert_eq!(["torn line", "torn member"].map(|torn| occurrences(&home.path("ledger/objects"), torn)), [1, 1]);
    assert!(home.text("verify").contains("PARTIAL") && home.fails("verify --complete", 1).contains("GAP_DECLARED"));
}

#[test]
fn damage_to_committed_records_is_not_taken_for_a_torn_tail() {
    let changes: [fn(&mut Vec<u8>); 3] = [
        |chain| chain.truncate(chain.len() - 10),
        |chain| *chain.iter_mut().rev().nth(300).unwrap() ^= 1,
        |chain| chain[1500] ^= 1,
    ];
    for (change, after_a_crash) in [(changes[0], false), (changes[1], false), (changes[1], true), (changes[2], true)] {
        let home = recorded(&["a"]);
        if after_a_crash {
            home.serve(echo_origin(), "").kill();
        }
        let file = files_under(&home.path("ledger/events")).remove(0);
        let mut chain = fs::read(&file).unwrap();
        change(&mut chain);
        fs::write(&file, &chain).unwrap();
        assert!(home.serve(echo_origin(), "").stop().contains("is damaged"));
        assert!(home.fails("verify", 1).contains("(damaged)"));
        assert_eq!(fs::read(&file).unwrap(), chain);
    }
}
