//! Relays connections that have stopped carrying HTTP/1 messages: tunnels and upgrades.

use std::{future::poll_fn, sync::Arc, time::Duration};

use crate::{
    Carried, Direction, Failure, Origin, Protocol, Report, Scheme, Sink, Tap,
    context::ServerContext,
    http2::PREFACE,
    pair::{DirectionStatus, Pair},
    peer::{Peer, ready_if},
};

/// How long bytes that could still become a request line are held, before they pass as something else.
const SNIFF_TIME: Duration = Duration::from_millis(500);
/// The longer wait after a server has sent HTTP/2 settings first, when its client is almost certain to follow.
const SNIFF_TIME_AFTER_SETTINGS: Duration = Duration::from_secs(5);
const MAX_FIRST_LINE: usize = 64 << 10;

/// A tunnel that turned out to carry HTTP.
pub(crate) struct HttpTunnel {
    pub client: Peer,
    pub upstream: Peer,
    pub origin: Arc<Origin>,
    pub protocol: Protocol,
}

/// Relays a new tunnel to its end. If the tunnel turns out to carry HTTP, returns it for the caller to relay instead.
pub(crate) async fn open<S: Sink>(
    context: &ServerContext<S>,
    tap: S::Tap,
    origin: &Origin,
    mut client: Peer,
    mut upstream: Peer,
) -> Option<HttpTunnel> {
    client.flush().await;
    first_bytes(&mut client, &mut upstream).await;
    let mut scheme = Scheme::Http;
    let mut carried = Carried::Http;
    let mut is_http2 = false;
    if let Some(interception) = &context.interception
        && let Some(hello) = interception.hello(origin, &mut client).await
    {
        (scheme, carried) = (Scheme::Https, Carried::Intercepted);
        match interception.open(hello, &context.dialer.trust, client, upstream).await {
            Ok(opened) => (client, upstream, is_http2) = (opened.client, opened.upstream, opened.is_http2),
            Err(failure) => {
                context.warn_once(failure.to_string());
                let _ = tap.report(Report::Closed { carried, failure: Some(&failure) }).await;
                return None;
            }
        }
        tap.report(Report::Secured(upstream.certificate?)).await.ok()?;
    }
    let protocol = if is_http2 { Some(Protocol::Http2) } else { sniff(&mut client, &mut upstream).await };
    let Some(protocol) = protocol else {
        pipe(tap, Pair { client, upstream }, Carried::Opaque).await;
        return None;
    };
    tap.report(Report::Closed { carried, failure: None }).await.ok()?;
    Some(HttpTunnel { client, upstream, origin: Arc::new(Origin { scheme, ..origin.clone() }), protocol })
}

async fn first_bytes(client: &mut Peer, upstream: &mut Peer) {
    let has_spoken = |peer: &Peer| !peer.inbox.is_empty() || peer.ended.is_some();
    poll_fn(|cx| {
        ready_if(has_spoken(client) || has_spoken(upstream) || client.poll_fill(cx) || upstream.poll_fill(cx))
    })
    .await;
}

/// Returns the version of HTTP that the client starts with, if any.
async fn sniff(client: &mut Peer, upstream: &mut Peer) -> Option<Protocol> {
    first_bytes(client, upstream).await;
    let greets_with_settings = matches!(upstream.inbox[..], [0, _, _, 4, 0, 0, 0, 0, 0, ..]);
    let upstream_spoke_first = (!upstream.inbox.is_empty() && !greets_with_settings) || upstream.ended.is_some();
    let look = async {
        loop {
            match is_request_line(&client.inbox) {
                _ if client.inbox.starts_with(PREFACE) => break Some(Protocol::Http2),
                Some(is_request) if !PREFACE.starts_with(&client.inbox) => break is_request.then_some(Protocol::Http1),
                _ if upstream_spoke_first || client.ended.is_some() => break None,
                _ => client.fill().await,
            }
        }
    };
    let timeout = if greets_with_settings { SNIFF_TIME_AFTER_SETTINGS } else { SNIFF_TIME };
    tokio::time::timeout(timeout, look).await.ok()?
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
    (!could_be || bytes.len() > MAX_FIRST_LINE).then_some(false)
}

/// Copies bytes both ways until both have ended.
pub(crate) async fn pipe(tap: impl Tap, mut pair: Pair, carried: Carried) {
    // If this process dies, both sides get a reset, so that neither mistakes it for the other's clean close.
    pair.client.reset_on_close(true);
    pair.upstream.reset_on_close(true);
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
            match pair.status(direction) {
                DirectionStatus::Unchanged => {}
                DirectionStatus::Stopped(end) => {
                    tap.report(Report::HalfClosed).await?;
                    pair.ends(direction).1.finish(end);
                }
                DirectionStatus::BothStopped => return Ok(()),
                DirectionStatus::Broken(failure) => return Err(failure),
            }
        }
        pair.wait().await;
    }
}
