//! A recorder that cannot keep up, or cannot write.

use std::{fs::File, sync::mpsc, thread, time::Duration};

use serde_json::Value;
use tapstone_core::Micros;

use crate::{
    crashes::{account_for, load},
    support::*,
};

/// While this is held, no writer can commit: a disk that has stalled.
pub fn stall(home: &Home) -> File {
    let lock = lock_file(home, "FORMAT");
    lock.lock().unwrap();
    lock
}

#[test]
fn under_fail_open_a_full_queue_lets_traffic_pass_and_the_gap_counts_it() {
    for max_stall in ["0", "20ms"] {
        let home = Home::new();
        let mut serve = home.serve(echo_origin(), &format!("--quiet --memory 1MiB --max-stall {max_stall}"));
        let stalled = stall(&home);
        let answered = load(serve.address, 1, 200, 40_000);
        drop(stalled);
        serve.wait_for("declared a gap");
        serve.stop();
        let log = home.log();
        assert!(answered.len() == 200 && account_for(&log, &answered) > 0);
        let missed: u64 = log.iter().filter_map(|gap| gap["exchanges"].as_u64()).sum();
        assert_eq!(missed as usize + log.iter().filter(|entry| entry["type"] == "exchange").count(), 200);
        assert_eq!(home.json("verify")["gaps"][0]["reason"], "queue-full");
    }
}

#[test]
fn while_the_disk_is_stalled_bodies_far_over_the_memory_wait_in_a_spool() {
    let home = Home::new();
    let serve = home.serve(echo_origin(), "--quiet --memory 8MiB --max-stall 10s");
    let stalled = stall(&home);
    let answered = load(serve.address, 1, 120, 200_000);
    drop(stalled);
    serve.stop();
    assert!(answered.len() == 120 && account_for(&home.log(), &answered) == 0);
    assert_eq!(home.json("verify --complete")["exchange_count"], 120);
}

#[test]
fn once_max_stall_has_passed_in_vain_nobody_waits_until_there_is_room_again() {
    let home = Home::new();
    let mut serve = home.serve(echo_origin(), "--quiet --memory 1MiB --max-stall 1s");
    let stalled = stall(&home);
    // A second for each of these would be far past anybody's patience.
    let began = std::time::Instant::now();
    let answered = load(serve.address, 1, 300, 40_000);
    assert!(answered.len() == 300 && began.elapsed() < PATIENCE);
    drop(stalled);
    serve.wait_for("declared a gap");
    // The spool can make a little room during the stall, so an earlier gap does not show that the disk is back.
    let covers_the_last = |entry: &Value| entry["until"].as_str().and_then(Micros::parse) >= Some(answered[299].asked);
    eventually("the last gap is on the disk", || home.log().into_iter().find(covers_the_last));
    let later = load(serve.address, 2, 5, 40_000);
    serve.stop();
    let log = home.log();
    assert!(account_for(&log, &answered) > 0);
    assert_eq!((later.len(), account_for(&log, &later)), (5, 0));
}

#[test]
fn answers_that_are_slow_to_read_cost_no_other_exchange_its_record() {
    let heavy = message("HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n", gzip(vec![b' '; 1 << 20]).repeat(30));
    let origin = origin(move |mut wire| {
        while let Ok((head, body)) = wire.try_message() {
            wire.send(if head.contains("/api/chat") { heavy.clone() } else { ok(body) });
        }
    });
    let home = Home::new();
    let serve = home.serve(origin, "--quiet --memory 4MiB --policy fail-closed");
    let mut client = serve.connect();
    for _ in 0..40 {
        client.ask(post("/api/chat", r#"{"model":"m"}"#));
    }
    let answered = load(serve.address, 1, 20, 100);
    // Under fail-closed all that was answered is durable by now, however far the reader is.
    serve.kill();
    home.text("compact");
    let log = home.log();
    assert!(answered.len() == 20 && account_for(&log, &answered) == 0);
    let chats: Vec<_> =
        log.iter().filter(|entry| entry["url"].as_str().is_some_and(|url| url.ends_with("chat"))).collect();
    assert!(chats.len() == 40 && chats.iter().all(|chat| chat["response_body"].is_string()));
    assert!(chats.iter().all(|chat| chat["failure"] != "recorder-died"));
    let read = occurrences(&home.path("ledger/events"), r#""operation":"model.call""#);
    assert!(read < 40, "the traffic waited for the reader");
}

#[test]
fn uploads_far_larger_than_the_memory_are_all_kept_and_read() {
    let origin = origin(|mut wire| {
        while wire.try_message().is_ok() {
            wire.send(ok(r#"{"done":true,"eval_count":7}"#));
        }
    });
    let home = Home::new();
    let serve = home.serve(origin, "--quiet --memory 2MiB --max-stall 60s");
    let upload = |n: usize| format!(r#"{{"images":["{}"],"model":"m{n}"}}"#, "A".repeat(1_500_000));
    thread::scope(|scope| {
        for client in 0..6 {
            let mut wire = serve.connect();
            scope.spawn(move || (0..3).for_each(|n| drop(wire.ask(post("/api/chat", upload(client * 3 + n))))));
        }
    });
    let log = home.ended(18);
    for n in 0..18 {
        let entry = log.iter().find(|entry| entry["model"] == format!("m{n}")).unwrap();
        assert!(entry["request_body"] == hash(upload(n)) && entry["output_tokens"] == 7);
    }
    serve.stop();
    home.text("verify --complete");
}

#[test]
fn under_fail_closed_the_last_byte_waits_until_its_event_is_durable() {
    let (go, wait) = mpsc::channel();
    let (asked, was_asked) = mpsc::channel();
    let wait = std::sync::Mutex::new(wait);
    let origin = origin(move |mut wire| {
        wire.message();
        asked.send(()).unwrap();
        wire.send(wait.lock().unwrap().recv().map(|answer: &str| answer).unwrap());
    });
    let home = Home::new();
    let serve = home.serve(origin, "--policy fail-closed");
    for answer in ["HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok", "HTTP/1.1 200 OK\r\n\r\nends by closing"] {
        let stalled = stall(&home);
        let mut client = serve.connect();
        client.send(post("/", "question")).half_close();
        assert!(was_asked.recv_timeout(Duration::from_millis(200)).is_err(), "the request was passed on whole");
        drop(stalled);
        was_asked.recv().unwrap();

        let stalled = stall(&home);
        let reading = thread::spawn(move || client.rest().unwrap());
        go.send(answer).unwrap();
        thread::sleep(Duration::from_millis(200));
        assert!(!reading.is_finished(), "the answer was passed on whole");
        drop(stalled);
        assert_eq!(text(&reading.join().unwrap()), answer);
    }
    serve.kill();
    assert!(home.log().iter().all(|entry| entry["outcome"] == "complete"));
}

#[test]
fn a_client_that_does_not_read_stops_its_upstream() {
    let (stuck, is_stuck) = mpsc::channel();
    let origin = origin(move |mut wire| {
        wire.message();
        wire.0.get_ref().set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let block = vec![0; 1 << 20];
        wire.send("HTTP/1.1 200 OK\r\n\r\n");
        stuck.send((0..256).take_while(|_| wire.try_send(&block).is_ok()).count()).unwrap();
    });
    let home = Home::new();
    let serve = home.serve(origin, "");
    let mut client = serve.connect();
    client.send(post("/", ""));
    assert!(is_stuck.recv().unwrap() < 64, "more was taken in than the sockets' own buffers hold");
}

#[cfg(target_os = "linux")]
pub mod failing_disk {
    use rustix::process::{Resource, Rlimit, prlimit};

    use super::*;

    /// Every write past this offset fails. The files that hold the run's own output are shorter.
    pub fn limit_file_size(serve: &Running, bytes: Option<u64>) {
        prlimit(Some(serve.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }

    #[test]
    fn under_fail_open_traffic_goes_on_and_the_gap_is_declared_afterwards() {
        let home = Home::new();
        let mut serve = home.serve(echo_origin(), "--quiet --memory 1MiB");
        limit_file_size(&serve, Some(20_000));
        let mut answered = load(serve.address, 1, 200, 40_000);
        serve.wait_for("Traffic still passes");
        home.text("verify");
        limit_file_size(&serve, None);
        serve.wait_for("declared a gap");
        answered.extend(load(serve.address, 2, 1, 10));
        serve.stop();
        let log = home.log();
        assert!(answered.len() == 201 && account_for(&log, &answered) > 0 && account_for(&log, &answered[200..]) == 0);
        assert_eq!(home.json("verify")["gaps"][0]["reason"], "disk-failing");
    }

    #[test]
    fn under_fail_closed_requests_get_503_until_it_works_again() {
        let home = Home::new();
        let mut serve = home.serve(echo_origin(), "--quiet --policy fail-closed");
        limit_file_size(&serve, Some(20_000));
        let mut answered = load(serve.address, 1, 200, 100);
        let (status, body) = serve.connect().ask(post("/", "refused"));
        assert!(answered.len() < 200 && status == 503 && body.contains("fail-closed"), "{body}");
        limit_file_size(&serve, None);
        serve.wait_for("can be written again");
        answered.extend(load(serve.address, 2, 3, 100));
        serve.stop();
        assert_eq!(account_for(&home.log(), &answered), 0);
        home.text("verify");
    }

    #[test]
    fn a_piece_of_a_stream_that_cannot_be_spooled_lies_in_a_gap() {
        let home = Home::new();
        let reader = origin(|mut wire| {
            wire.try_head().unwrap();
            wire.send(websocket::ACCEPT).rest().ok();
        });
        let mut serve = home.serve(reader, "--quiet --policy fail-closed --memory 1MiB");
        // Spool files are made in the cache.
        std::fs::remove_dir_all(home.path("ledger/cache")).unwrap();
        std::fs::write(home.path("ledger/cache"), "").unwrap();
        let mut clients: Vec<Wire> = (0..4).map(|_| serve.connect()).collect();
        for client in &mut clients {
            client.send(websocket::upgrade("/")).try_head().unwrap();
            client.send(noise(1, 200_000));
        }
        serve.wait_for("declared a gap");
        drop(clients);
        serve.stop();
        assert_eq!(home.json("verify")["gaps"][0]["reason"], "disk-failing");
        assert!(home.log().iter().any(|entry| entry["failure"] == "disk-failing"));
    }

    #[test]
    fn a_run_that_stops_while_it_cannot_write_says_so_and_the_next_declares_the_gap() {
        let home = Home::new();
        let mut serve = home.serve(echo_origin(), "--quiet");
        limit_file_size(&serve, Some(5_000));
        let answered = load(serve.address, 1, 5, 100);
        serve.signal(rustix::process::Signal::TERM);
        assert_eq!(serve.wait().code(), Some(1));
        assert!(serve.said().contains("the next run declares it"));
        home.text("compact");
        assert!(account_for(&home.log(), &answered) > 0);
    }
}
