//! Ends an HTTP/2 connection with `GOAWAY`. These are the only frames that the proxy writes itself.
//!
//! One stream cannot be refused alone. Withholding its header block would leave the server's HPACK table behind.

use std::time::Duration;

use super::{
    holdback::Holdback,
    taps::Refusal,
    watch::frames::{DATA, END_HEADERS, END_STREAM, GOAWAY, HEADERS, SETTINGS, StreamId},
};
use crate::{
    Failure, answer,
    pair::Pair,
    peer::{End, Peer},
};

/// How long the client has to read our last frames. Closing on unread input sends a reset, which can lose them.
const LINGER: Duration = Duration::from_secs(1);
const INTERNAL_ERROR: u32 = 2;
/// A `GOAWAY` with this id marks no stream as safe to retry, since the server may have acted on any.
const LAST_POSSIBLE_STREAM: StreamId = 0x7fff_ffff;

/// Returns the frames that refuse a client which has been sent nothing yet and has had no request forwarded.
pub(crate) fn refuse_connection(failure: &Failure) -> Vec<u8> {
    [frame(SETTINGS, 0, 0, &[]), go_away(0, INTERNAL_ERROR, failure)].concat()
}

/// Resets the origin, tells the client why, and closes. `to_client` tracks what the client has been sent so far.
pub(super) async fn close_connection(pair: Pair, to_client: &Holdback, refusal: &Refusal) {
    let Pair { mut client, upstream } = pair;
    upstream.reset_on_close(true);
    drop(upstream);
    if !to_client.is_within_frame() {
        if !to_client.has_passed_any() {
            client.outbox.extend(frame(SETTINGS, 0, 0, &[]));
        }
        client.outbox.extend(last_frames(refusal));
    }
    client.finish(End::Fin);
    let _ = tokio::time::timeout(LINGER, linger(&mut client)).await;
}

async fn linger(client: &mut Peer) {
    client.flush().await;
    while client.ended.is_none() {
        client.discard();
        client.fill().await;
    }
}

fn last_frames(Refusal { failure, request }: &Refusal) -> Vec<u8> {
    let Some((stream, error_format)) = *request else { return go_away(LAST_POSSIBLE_STREAM, INTERNAL_ERROR, failure) };
    let status = answer::status(failure).0.to_string();
    // In HPACK: empty the table, then `:status` and `content-type` by their fixed numbers, with literal values.
    let head = [b"\x20\x08\x03", status.as_bytes(), b"\x0f\x10\x10application/json"].concat();
    let body = if error_format.is_head { String::new() } else { answer::body(failure, error_format) };
    [
        frame(HEADERS, END_HEADERS, stream, &head),
        frame(DATA, END_STREAM, stream, body.as_bytes()),
        go_away(stream, 0, failure),
    ]
    .concat()
}

fn go_away(last_stream: StreamId, code: u32, failure: &Failure) -> Vec<u8> {
    let reason = format!("tapstone: {failure}");
    frame(GOAWAY, 0, 0, &[&last_stream.to_be_bytes(), &code.to_be_bytes(), reason.as_bytes()].concat())
}

fn frame(kind: u8, flags: u8, stream: StreamId, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
