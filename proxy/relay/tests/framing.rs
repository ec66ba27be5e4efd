//! Checks that HTTP/1 framing agrees with hyper, and does not depend on how the input is split.

#![allow(clippy::unwrap_used)]

mod frame;

use std::sync::{Arc, Mutex};

use frame::frame;
use http_body_util::{BodyExt, Empty};
use hyper::{Request, Response, body::Bytes, service::service_fn};
use hyper_util::rt::TokioIo;
use proptest::{prelude::*, test_runner::RngSeed};
use tapstone_relay::Direction;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn message(first_line: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let data =
        || prop_oneof!["[0\r\nA;]{1,20}".prop_map(String::into_bytes), prop::collection::vec(any::<u8>(), 1..40)];
    let counted = (prop::option::of(data()), "0{0,2}").prop_map(|(body, zeros)| {
        let body = body.unwrap_or_default();
        [format!("content-LENGTH: {zeros}{} \r\n\r\n", body.len()).into_bytes(), body].concat()
    });
    let chunk = (data(), "0{0,2}", "( ?;[a-z]{1,3}(=\"[a-z ;]{0,3}\")?)?", any::<bool>()).prop_map(
        |(data, zeros, extension, upper)| {
            let size = if upper { format!("{:X}", data.len()) } else { format!("{:x}", data.len()) };
            [format!("{zeros}{size}{extension}\r\n").as_bytes(), &data, b"\r\n"].concat()
        },
    );
    let chunked =
        ("(gzip, )?[cC]hunked", prop::collection::vec(chunk, 0..4), "0{1,2}(;a)?\r\n(T: [a-z]{0,3}\r\n){0,2}\r\n")
            .prop_map(|(coding, chunks, end)| {
                [format!("Transfer-Encoding:{coding}\r\n\r\n").into_bytes(), chunks.concat(), end.into_bytes()].concat()
            });
    ("(X-[a-zA-Z]{1,5}:[ -~]{0,12}\r?\n){0,3}", prop_oneof![counted, chunked])
        .prop_map(move |(fields, rest)| [format!("{first_line}\r\n{fields}").into_bytes(), rest].concat())
}

fn messages(first_line: &'static str) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(message(first_line), 1..4).prop_map(|messages| messages.concat())
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

async fn hyper_request_bodies(input: &[u8]) -> Vec<Vec<u8>> {
    let ((mut ours, theirs), bodies) = (tokio::io::duplex(1 << 16), Arc::new(Mutex::new(Vec::new())));
    ours.write_all(input).await.unwrap();
    ours.shutdown().await.unwrap();
    let service = service_fn(|request: Request<hyper::body::Incoming>| async {
        let body = request.into_body().collect().await?.to_bytes();
        bodies.lock().unwrap().push(body.to_vec());
        Ok::<_, hyper::Error>(Response::new(Empty::<Bytes>::new()))
    });
    hyper::server::conn::http1::Builder::new()
        .half_close(true)
        .serve_connection(TokioIo::new(theirs), service)
        .await
        .unwrap();
    bodies.lock().unwrap().clone()
}

async fn hyper_response_body(input: &[u8]) -> Vec<u8> {
    let (mut ours, theirs) = tokio::io::duplex(1 << 16);
    let (mut client, connection) = hyper::client::conn::http1::handshake(TokioIo::new(theirs)).await.unwrap();
    tokio::spawn(connection);
    let response = client.send_request(Request::new(Empty::<Bytes>::new()));
    assert!(ours.read(&mut [0; 100]).await.unwrap() > 0);
    ours.write_all(input).await.unwrap();
    ours.shutdown().await.unwrap();
    response.await.unwrap().into_body().collect().await.unwrap().to_bytes().to_vec()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requests_end_where_hyper_ends_them(input in messages("POST /a HTTP/1.1")) {
        prop_assert_eq!(frame(&input, Direction::Request, || 7), (block_on(hyper_request_bodies(&input)), input.len(), None));
    }

    #[test]
    fn responses_end_where_hyper_ends_them(input in prop_oneof![
        message("HTTP/1.1 200 OK"),
        "HTTP/1[.][01] 200 \r\n\r\n[a0\r\n]{0,30}".prop_map(String::into_bytes),
        "HTTP/1[.]1 (204|304) X\r\nContent-Length: 7\r\n\r\n".prop_map(String::into_bytes),
    ]) {
        prop_assert_eq!(frame(&input, Direction::Response, || 7), (vec![block_on(hyper_response_body(&input))], input.len(), None));
    }

    #[test]
    fn the_split_changes_nothing_even_in_damaged_input(
        (direction, mut input) in prop_oneof![
            (Just(Direction::Request), messages("POST /a HTTP/1.1")),
            (Just(Direction::Response), messages("HTTP/1.1 200 OK")),
        ],
        damage in prop::collection::vec((any::<prop::sample::Index>(), "[\r\n :;0f\x00\u{e9}]|f{17}|a{600}"), 0..3),
        pieces in prop::collection::vec(1..30usize, 1..8),
    ) {
        for (at, bytes) in damage {
            let at = at.index(input.len());
            input.splice(at..=at, bytes.into_bytes());
        }
        let whole = frame(&input, direction, || input.len());
        let mut pieces = pieces.into_iter().cycle();
        prop_assert_eq!(&whole, &frame(&input, direction, || 1));
        prop_assert_eq!(&whole, &frame(&input, direction, || pieces.next().unwrap()));
    }
}
