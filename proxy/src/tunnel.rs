//! Connections that have stopped being HTTP/1 messages: tunnels and upgrades.

use std::{future::poll_fn, sync::Arc, time::Duration};

use crate::{
    Carried, Category, Direction, Failure, Origin, Report, Scheme, Side, Sink, Tap,
    peer::{End, Peer, ready_if},
    server::Shared,
};

/// How long bytes that could still become a request line are held, before they pass as something else.
const SNIFF_TIME: Duration = Duration::from_millis(500);
const LONGEST_FIRST_LINE: usize = 64 << 10;

/// A tunnel that turned out to carry HTTP.
pub(crate) struct Http {
    pub client: Peer,
    pub far: Peer,
    pub origin: Arc<Origin>,
    pub is_http2: bool,
}

/// Serves a new tunnel to its end, unless it carries HTTP.
pub(crate) async fn open<S: Sink>(
    shared: &Shared<S>,
    tap: S::Tap,
    origin: &Origin,
    mut client: Peer,
    mut far: Peer,
) -> Option<Http> {
    client.flush().await;
    first_bytes(&mut client, &mut far).await;
    let (mut scheme, mut carried, mut is_http2) = (Scheme::Http, Carried::Http, false);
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
    if !is_http2 && !starts_with_request(&mut client, &mut far).await {
        pipe(tap, client, far, Carried::Opaque).await;
        return None;
    }
    tap.report(Report::Closed { carried, failure: None }).await.ok()?;
    Some(Http { client, far, origin: Arc::new(Origin { scheme, ..origin.clone() }), is_http2 })
}

async fn first_bytes(client: &mut Peer, far: &mut Peer) {
    let has_spoken = |peer: &Peer| !peer.inbox.is_empty() || peer.ended.is_some();
    poll_fn(|cx| ready_if(has_spoken(client) || has_spoken(far) || client.poll_fill(cx) || far.poll_fill(cx))).await;
}

async fn starts_with_request(client: &mut Peer, far: &mut Peer) -> bool {
    first_bytes(client, far).await;
    let far_spoke_first = !far.inbox.is_empty() || far.ended.is_some();
    let sniff = async {
        loop {
            match is_request_line(&client.inbox) {
                Some(verdict) => break verdict,
                None if far_spoke_first || client.ended.is_some() => break false,
                None => client.fill().await,
            }
        }
    };
    tokio::time::timeout(SNIFF_TIME, sniff).await == Ok(true)
}

/// `None` while it is too early to tell.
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
pub(crate) async fn pipe(tap: impl Tap, client: Peer, far: Peer, carried: Carried) {
    let mut peers = [client, far];
    // If this process stops, neither side may take that for the other's clean end.
    peers.iter().for_each(|peer| peer.reset_on_close(true));
    let failure = copy(&tap, &mut peers).await.err();
    let recorded = tap.report(Report::Closed { carried, failure: failure.as_ref() }).await.is_ok();
    let ends = [peers[1].ended, peers[0].ended];
    for (peer, end) in peers.iter_mut().zip(ends) {
        if let Some(end) = end.filter(|_| recorded) {
            // What a peer sent before its reset is still delivered.
            peer.reset_on_close(end == End::Reset);
            peer.finish(end);
            peer.flush().await;
        }
    }
}

async fn copy(tap: &impl Tap, peers: &mut [Peer; 2]) -> Result<(), Failure> {
    loop {
        for direction in [Direction::Request, Direction::Response] {
            let [client, far] = &mut *peers;
            let (from, to, side) = match direction {
                Direction::Request => (client, far, Side::Client),
                Direction::Response => (far, client, Side::Upstream),
            };
            if !from.inbox.is_empty() {
                tap.report(Report::Streamed { direction, bytes: &from.inbox }).await?;
                from.pass(from.inbox.len(), to);
            }
            match from.ended {
                Some(end) if end == End::Reset || from.write_error.is_some() && to.ended.is_none() => {
                    return Err(Failure::new(
                        side,
                        Category::Reset,
                        format!("the {} reset the connection", side.word()),
                    ));
                }
                Some(_) if to.ended.is_some_and(|end| end != End::Reset) && to.inbox.is_empty() => return Ok(()),
                Some(end) if !to.is_finishing() => {
                    tap.report(Report::HalfClosed).await?;
                    to.finish(end);
                }
                _ => {}
            }
        }
        let [client, far] = &mut *peers;
        poll_fn(|cx| {
            let wrote = client.poll_drain(cx) | far.poll_drain(cx);
            ready_if(wrote | (far.is_flushed() && client.poll_fill(cx)) | (client.is_flushed() && far.poll_fill(cx)))
        })
        .await;
    }
}
