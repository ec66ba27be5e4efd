//! Relays connections that have stopped carrying HTTP/1 messages: tunnels and upgrades.

use std::{future::poll_fn, sync::Arc, time::Duration};

use crate::{
    Carried, Direction, Failure, Origin, Protocol, Report, Scheme, Sink, Tap,
    http2::PREFACE,
    pair::{Pair, Standing},
    peer::{Peer, ready_if},
    shared::Shared,
};

/// How long bytes that could still become a request line are held, before they pass as something else.
const SNIFF_TIME: Duration = Duration::from_millis(500);
/// The longer wait after a server has sent HTTP/2 settings first, when its client is almost certain to follow.
const SNIFF_TIME_AFTER_SETTINGS: Duration = Duration::from_secs(5);
const LONGEST_FIRST_LINE: usize = 64 << 10;

/// A tunnel that turned out to carry HTTP.
pub(crate) struct Http {
    pub client: Peer,
    pub far: Peer,
    pub origin: Arc<Origin>,
    pub protocol: Protocol,
}

/// Relays a new tunnel to its end. If the tunnel turns out to carry HTTP, returns it for the caller to relay instead.
pub(crate) async fn open<S: Sink>(
    shared: &Shared<S>,
    tap: S::Tap,
    origin: &Origin,
    mut client: Peer,
    mut far: Peer,
) -> Option<Http> {
    client.flush().await;
    first_bytes(&mut client, &mut far).await;
    let mut scheme = Scheme::Http;
    let mut carried = Carried::Http;
    let mut is_http2 = false;
    if let Some(interception) = &shared.interception
        && let Some(hello) = interception.hello(origin, &mut client).await
    {
        (scheme, carried) = (Scheme::Https, Carried::Intercepted);
        match interception.open(hello, &shared.dialer.trust, client, far).await {
            Ok(opened) => (client, far, is_http2) = (opened.client, opened.far, opened.is_http2),
            Err(failure) => {
                shared.warn_once(failure.to_string());
                let _ = tap.report(Report::Closed { carried, failure: Some(&failure) }).await;
                return None;
            }
        }
        tap.report(Report::Secured(far.certificate?)).await.ok()?;
    }
    let protocol = if is_http2 { Some(Protocol::Http2) } else { sniff(&mut client, &mut far).await };
    let Some(protocol) = protocol else {
        pipe(tap, Pair { client, far }, Carried::Opaque).await;
        return None;
    };
    tap.report(Report::Closed { carried, failure: None }).await.ok()?;
    Some(Http { client, far, origin: Arc::new(Origin { scheme, ..origin.clone() }), protocol })
}

async fn first_bytes(client: &mut Peer, far: &mut Peer) {
    let has_spoken = |peer: &Peer| !peer.inbox.is_empty() || peer.ended.is_some();
    poll_fn(|cx| ready_if(has_spoken(client) || has_spoken(far) || client.poll_fill(cx) || far.poll_fill(cx))).await;
}

/// Returns the version of HTTP that the client starts with, if any.
async fn sniff(client: &mut Peer, far: &mut Peer) -> Option<Protocol> {
    first_bytes(client, far).await;
    let greets_with_settings = matches!(far.inbox[..], [0, _, _, 4, 0, 0, 0, 0, 0, ..]);
    let far_spoke_first = (!far.inbox.is_empty() && !greets_with_settings) || far.ended.is_some();
    let look = async {
        loop {
            match is_request_line(&client.inbox) {
                _ if client.inbox.starts_with(PREFACE) => break Some(Protocol::Http2),
                Some(is_request) if !PREFACE.starts_with(&client.inbox) => break is_request.then_some(Protocol::Http1),
                _ if far_spoke_first || client.ended.is_some() => break None,
                _ => client.fill().await,
            }
        }
    };
    let patience = if greets_with_settings { SNIFF_TIME_AFTER_SETTINGS } else { SNIFF_TIME };
    tokio::time::timeout(patience, look).await.ok()?
}

/// Returns whether `bytes` start with an HTTP/1 request line, or `None` while it is too early to tell.
fn is_request_line(bytes: &[u8]) -> Option<bool> {
    if let Some(end) = memchr::memchr(b'\n', bytes) {
        let line = bytes[..end].trim_ascii_end();
        // A CONNECT is for another proxy, and what follows it is not HTTP.
        return Some(!line.starts_with(b"CONNECT ") && (line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")));
    }
    let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let could_be = matches!(bytes[method..], [] | [b' '] | [b' ', b'/' | b'*', ..]) && bytes.first() != Some(&b' ');
    (!could_be || bytes.len() > LONGEST_FIRST_LINE).then_some(false)
}

/// Copies bytes both ways until both have ended.
pub(crate) async fn pipe(tap: impl Tap, mut pair: Pair, carried: Carried) {
    // If this process dies, both sides get a reset, so that neither mistakes it for the other's clean close.
    pair.client.reset_on_close(true);
    pair.far.reset_on_close(true);
    let failure = copy(&tap, &mut pair).await.err();
    if tap.report(Report::Closed { carried, failure: failure.as_ref() }).await.is_ok() {
        pair.close().await;
    }
}

async fn copy(tap: &impl Tap, pair: &mut Pair) -> Result<(), Failure> {
    loop {
        for direction in [Direction::Request, Direction::Response] {
            let (from, to) = pair.ends(direction);
            if !from.inbox.is_empty() {
                tap.report(Report::Streamed { direction, bytes: &from.inbox }).await?;
                from.pass(from.inbox.len(), to);
            }
            match pair.standing(direction) {
                Standing::Unchanged => {}
                Standing::Stopped(end) => {
                    tap.report(Report::HalfClosed).await?;
                    pair.ends(direction).1.finish(end);
                }
                Standing::BothStopped => return Ok(()),
                Standing::Broken(failure) => return Err(failure),
            }
        }
        pair.wait().await;
    }
}
