//! Generated HTTP/2, valid and not and split anywhere: it arrives as it was sent, and the record agrees with h2.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::TcpListener,
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use fastrand::Rng;
use hyper::{HeaderMap, Request, http::response};
use tokio::io::AsyncWriteExt;

use crate::support::{frames::*, *};

const PADDED: u8 = 0x8;
const HAS_PRIORITY: u8 = 0x20;
const NAMES: [&str; 5] = ["accept", "x-one", "x-two", "cookie", "x-a-rather-longer-name"];

type Fields = Vec<(String, String)>;

enum Act {
    Fields(Fields),
    Data(Vec<u8>),
    Reset,
}

fn ordinary_fields(rng: &mut Rng) -> Fields {
    let value = |rng: &mut Rng| match rng.u8(..3) {
        0 => "the same".into(),
        _ => (0..rng.usize(..300)).map(|_| rng.alphanumeric()).collect(),
    };
    (0..rng.usize(..6)).map(|_| (rng.choice(NAMES).unwrap().into(), value(rng))).collect()
}

/// What one side does on one stream. The last act ends it.
fn acts(rng: &mut Rng, pseudo_fields: &[(&str, &str)]) -> Vec<Act> {
    let pieces: Vec<_> = (0..rng.usize(..4)).map(|_| noise(rng.u64(..), rng.usize(..3) * rng.usize(..600))).collect();
    let mut head: Fields = pseudo_fields.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    head.extend(ordinary_fields(rng));
    if rng.bool() {
        head.push(("content-length".into(), pieces.concat().len().to_string()));
    }
    let mut acts = vec![Act::Fields(head)];
    acts.extend(pieces.into_iter().map(Act::Data));
    match rng.u8(..8) {
        0 => acts.push(Act::Reset),
        1 | 2 => acts.push(Act::Fields(ordinary_fields(rng))),
        3 | 4 => acts.push(Act::Data(Vec::new())),
        _ => {}
    }
    acts
}

fn maybe_padded(rng: &mut Rng, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let padding = rng.u8(..20);
    match rng.u8(..3) {
        0 => frame(kind, flags | PADDED, stream, [&[padding], payload, &vec![0; padding.into()]].concat()),
        _ => frame(kind, flags, stream, payload),
    }
}

fn header_frames(rng: &mut Rng, stream: u32, ends: u8, mut block: &[u8]) -> Vec<u8> {
    let mut fragments: Vec<&[u8]> = Vec::new();
    for _ in 0..rng.usize(..3) {
        fragments.push(block.split_off(..rng.usize(..=block.len())).unwrap());
    }
    fragments.push(block);
    let mut bytes = Vec::new();
    for (place, fragment) in fragments.iter().enumerate() {
        let last = if place + 1 == fragments.len() { END_HEADERS } else { 0 };
        bytes.extend(match (place, rng.bool()) {
            (0, true) => maybe_padded(rng, HEADERS, ends | last | HAS_PRIORITY, stream, &[&[0; 5], *fragment].concat()),
            (0, false) => maybe_padded(rng, HEADERS, ends | last, stream, fragment),
            _ => frame(CONTINUATION, last, stream, fragment),
        });
    }
    bytes
}

/// One side's frames, with its streams interleaved and other frames between.
fn speak(rng: &mut Rng, mut streams: Vec<(u32, Vec<Act>)>) -> Vec<u8> {
    let mut encoder = loona_hpack::Encoder::new();
    let mut bytes = settings();
    let mut begun = 0;
    while !streams.is_empty() {
        // Streams must begin in order.
        let place = rng.usize(..streams.len().min(begun + 1));
        begun = begun.max(place + 1);
        let (stream, acts) = &mut streams[place];
        let stream = *stream;
        let act = acts.remove(0);
        let ends = if acts.is_empty() { END_STREAM } else { 0 };
        bytes.extend(match act {
            Act::Fields(fields) => {
                let table_size: &[u8] = if rng.u8(..4) == 0 { b"\x3f\xe1\x1f" } else { b"" };
                let block = encoder.encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
                header_frames(rng, stream, ends, &[table_size, &block].concat())
            }
            Act::Data(piece) => maybe_padded(rng, DATA, ends, stream, &piece),
            Act::Reset => reset(stream, 8),
        });
        bytes.extend(match rng.u8(..12) {
            0 => frame(PING, 0, 0, [7; 8]),
            1 => frame(8, 0, 0, 1000_u32.to_be_bytes()),
            2 => frame(2, 0, stream, [0, 0, 0, 0, 9]),
            3 => frame(0xf0, rng.u8(..), stream, noise(1, rng.usize(..50))),
            _ => Vec::new(),
        });
        if ends != 0 {
            streams.remove(place);
            begun -= 1;
        }
    }
    bytes
}

fn spoil(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let place = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes.truncate(place),
        1 => bytes[place] ^= 1 << rng.u8(..8),
        2 => drop(bytes.splice(place..place, noise(rng.u64(..), rng.usize(1..30)))),
        _ => bytes.extend(frame(rng.u8(..10), rng.u8(..), rng.u32(..12), noise(rng.u64(..), rng.usize(..20)))),
    }
}

fn send_split(rng: &mut Rng, wire: &mut Wire, mut bytes: &[u8]) {
    let longest = rng.choice([3, 40, 5000]).unwrap();
    while let Some(piece) = bytes.split_off(..rng.usize(1..=longest).min(bytes.len())).filter(|it| !it.is_empty()) {
        wire.send(piece);
        std::thread::yield_now();
    }
    wire.half_close();
}

/// h2 is given its input before it is asked, so whatever is not ready never will be.
fn now<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

fn lines(first: String, fields: &HeaderMap) -> Vec<u8> {
    let lines = fields.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    [first.as_bytes(), &lines.collect::<Vec<&[u8]>>().concat(), b"\r\n"].concat()
}

fn response_lines(head: &response::Parts) -> Vec<u8> {
    lines(format!("HTTP/2 {}\r\n", head.status.as_str()), &head.headers)
}

/// Messages as `cat --wire` prints them.
#[derive(Default)]
struct Messages {
    open: Vec<(Vec<u8>, h2::RecvStream)>,
    whole: BTreeSet<Vec<u8>>,
}

impl Messages {
    fn read_bodies(&mut self) {
        self.open.retain_mut(|(text, body)| {
            while let Some(piece) = now(body.data()) {
                match piece {
                    Some(Ok(piece)) => text.extend(piece),
                    Some(Err(_)) => return false,
                    None => {
                        let Some(Ok(trailers)) = now(body.trailers()) else { return false };
                        text.extend(trailers.map(|trailers| lines(String::new(), &trailers)).unwrap_or_default());
                        self.whole.insert(text.clone());
                        return false;
                    }
                }
            }
            true
        });
    }
}

fn requests_by_h2(bytes: &[u8]) -> BTreeSet<Vec<u8>> {
    let (mut near, far) = tokio::io::duplex(1 << 20);
    now(near.write_all(PREFACE));
    let mut server = now(h2::server::handshake(far)).unwrap().unwrap();
    let mut messages = Messages::default();
    let mut responders = Vec::new();
    for byte in bytes {
        now(near.write_u8(*byte));
        while let Some(accepted) = now(server.accept()) {
            let Some(Ok((request, responder))) = accepted else { return messages.whole };
            let (head, body) = request.into_parts();
            messages.open.push((lines(format!("{} {} HTTP/2\r\n", head.method, head.uri), &head.headers), body));
            responders.push(responder);
        }
        messages.read_bodies();
    }
    messages.whole
}

fn responses_by_h2(bytes: &[u8], count: usize) -> BTreeSet<Vec<u8>> {
    let (mut near, far) = tokio::io::duplex(1 << 20);
    let (mut sender, mut client) = now(h2::client::Builder::new().handshake::<_, Bytes>(far)).unwrap().unwrap();
    let mut awaited = Vec::new();
    for _ in 0..count {
        awaited.push(sender.send_request(Request::get("http://origin/").body(()).unwrap(), true).unwrap().0);
        now(&mut client);
    }
    let mut messages = Messages::default();
    for byte in bytes {
        now(near.write_u8(*byte));
        if now(&mut client).is_some() {
            break;
        }
        awaited.retain_mut(|response| {
            let Some(response) = now(response) else { return true };
            let parts = response.ok().map(|response| response.into_parts());
            messages.open.extend(parts.map(|(head, body)| (response_lines(&head), body)));
            false
        });
        messages.read_bodies();
    }
    messages.whole
}

struct Round {
    seed: u64,
    /// The requests and the responses that h2 read whole.
    by_h2: [BTreeSet<Vec<u8>>; 2],
    is_valid: bool,
}

fn play(proxy: &Running, listener: &TcpListener, seed: u64) -> Round {
    let rng = &mut Rng::with_seed(seed);
    let count = rng.usize(1..6);
    let mut requests = Vec::new();
    let mut responses = Vec::new();
    for stream in (1..).step_by(2).take(count) {
        let path = format!("/{stream}?seed={seed}");
        let request = acts(rng, &[(":method", "PUT"), (":scheme", "http"), (":authority", "origin"), (":path", &path)]);
        if !matches!(request.last(), Some(Act::Reset)) {
            responses.push((stream, acts(rng, &[(":status", &(500 + stream).to_string())])));
        }
        requests.push((stream, request));
    }
    let mut sent = [speak(rng, requests), speak(rng, responses)];
    let spoiled = rng.usize(..4);
    sent.get_mut(spoiled).into_iter().for_each(|bytes| spoil(rng, bytes));
    let [up, down] = &sent;

    let mut client = proxy.connect();
    client.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", listener.local_addr().unwrap()));
    client.try_head().unwrap();
    let mut server = Wire::new(listener.accept().unwrap().0);
    client.send(PREFACE);
    send_split(rng, &mut client, up);
    assert!(server.rest().unwrap() == [PREFACE, up].concat(), "seed {seed}: the server got other bytes");
    send_split(rng, &mut server, down);
    assert!(client.rest().unwrap() == *down, "seed {seed}: the client got other bytes");
    // The server's answers were made for the requests as they were before any damage.
    let responses = if spoiled == 0 { BTreeSet::new() } else { responses_by_h2(down, count) };
    Round { seed, by_h2: [requests_by_h2(up), responses], is_valid: spoiled >= 2 }
}

#[test]
fn generated_frames_arrive_as_sent_and_are_recorded_as_h2_reads_them() {
    let home = Home::new();
    let proxy = home.serve(echo_origin(), "--headers exact");
    // Each round has an origin of its own, by which the ledger tells the rounds apart.
    let listeners: Vec<_> = (0..rounds(60, 900)).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let played: Vec<_> = listeners.iter().zip(0..).map(|(listener, seed)| play(&proxy, listener, seed)).collect();
    proxy.stop();

    let mut by_origin: BTreeMap<String, Vec<serde_json::Value>> = BTreeMap::new();
    for entry in home.log().into_iter().filter(|entry| entry["url"].is_string() && entry["method"] != "CONNECT") {
        let origin = entry["url"].as_str().unwrap().split('/').nth(2).unwrap().to_owned();
        by_origin.entry(origin).or_default().push(entry);
    }
    let mut compared = 0;
    let mut lost = 0;
    for (listener, round) in listeners.iter().zip(played) {
        let entries = by_origin.remove(&listener.local_addr().unwrap().to_string()).unwrap_or_default();
        let was_lost = entries.iter().any(|entry| entry["method"].is_null() && entry["request_body"].is_null());
        lost += usize::from(was_lost);
        for (side, by_h2) in ["request", "response"].into_iter().zip(round.by_h2) {
            let cat = |entry: &serde_json::Value| {
                home.output(&format!("cat {} {side} --wire", entry["id"].as_str().unwrap()))
            };
            let whole =
                entries.iter().map(cat).filter(|it| it.status.success() && !text(&it.stderr).contains("not whole"));
            let recorded: BTreeSet<_> = whole.map(|output| output.stdout).collect();
            let agrees =
                if round.is_valid { !was_lost && recorded == by_h2 } else { was_lost || by_h2.is_subset(&recorded) };
            let apart: Vec<_> = recorded.symmetric_difference(&by_h2).map(|bytes| text(bytes)).collect();
            assert!(agrees, "seed {}, {side}s: {apart:#?}", round.seed);
            compared += by_h2.intersection(&recorded).count();
        }
    }
    assert!(compared > 2 * listeners.len() && lost > 0, "{compared} messages compared, {lost} connections lost");
    assert!(home.text("log --all").contains("unfollowed"));
    home.text("verify");
}
