//! The two ways in which a connection without TLS turns to HTTP/2: from its first byte, or by an upgrade.

use super::state::{Exit, Flow, Http1Relay};
use crate::{
    Category,
    Direction::{Request, Response},
    Failure, Opening, Origin, Part, Protocol, Scheme, Side, Sink, Via, http2,
    peer::End,
};

impl<S: Sink> Http1Relay<S> {
    /// Switches to HTTP/2 for a client that has sent the preface straight to us, as if we were the server.
    pub(super) async fn start_http2(&mut self) -> Flow<S> {
        let dialled = async {
            self.check_connection_limit()?;
            let origin = self.context.router.sole_origin()?;
            // A parent proxy, which would take plain HTTP as HTTP/1, must give us a tunnel.
            let upstream = self.context.dialer.connect(&Origin { scheme: Scheme::Tcp, ..(*origin).clone() }).await?;
            Ok::<_, Failure>((origin, upstream))
        };
        let failure = match dialled.await {
            Ok((origin, upstream)) => return Err(Exit::Http2(origin, Via::Reverse, Box::new(upstream), None)),
            Err(failure) => failure,
        };
        // Few clients show why a connection was refused.
        self.context.warn_once(failure.to_string());
        let opening = Opening { protocol: Protocol::Http2, ..Opening::default() };
        let _ = self.open_exchange(opening, Part::Unparsed, self.client.inbox.len()).await;
        self.client.outbox.extend(http2::refuse_connection(&failure));
        self.close(End::Fin, &failure).await;
        Ok(())
    }

    /// Switches to HTTP/2 after the origin's `101` to `Upgrade: h2c`, whose head is `length` bytes long. The real
    /// response follows in HTTP/2.
    pub(super) async fn upgrade_to_http2(&mut self, length: usize) -> Result<bool, Exit<S::Tap>> {
        let (Some(upstream), Some(exchange)) = (&mut self.upstream, self.exchanges.front_mut()) else {
            return Ok(false);
        };
        if !exchange.ended[Request as usize] {
            // The request ends in HTTP/1 all the same, and the client sends its preface only after that.
            return Ok(false);
        }
        exchange.saw(Response, Part::Interim, &upstream.peer.inbox[..length]).await?;
        upstream.peer.pass(length, &mut self.client);
        let (Some(upstream), Some(exchange)) = (self.upstream.take(), self.exchanges.pop_front()) else {
            return Ok(false);
        };
        let failure = Failure::new(Side::Upstream, Category::Cut, "the connection was upgraded before this request");
        self.end_all(&failure).await;
        let upgraded = Some((exchange.tap, exchange.error_format.is_head));
        Err(Exit::Http2(upstream.origin, exchange.via, Box::new(upstream.peer), upgraded))
    }
}
