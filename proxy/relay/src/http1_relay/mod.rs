//! Relays one client connection that speaks HTTP/1.
//!
//! A single loop serves both directions: take what has arrived from the origin ([`download`]), then from the client
//! ([`upload`]), then wait for a socket. Bytes are only written in that last step, so whatever the tap is told first
//! has not yet left.

mod closing;
mod download;
mod state;
mod switch;
mod upload;

use std::{
    collections::VecDeque,
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Context,
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep};

pub(crate) use self::state::Http1Relay;
use self::state::{Download, Exit, Flow, Upload, UpstreamConnection};
use crate::{
    Carried, Category, Failure, Origin, Protocol, Side, Sink, Via,
    context::ServerContext,
    http1::HeadScanner,
    http2,
    pair::Pair,
    peer::{End, MAX_READ, Peer, ready_if},
    tunnel::{self, HttpTunnel},
};

/// How long a client may stay silent after our FIN. Closing on unread input sends a reset, which can lose the response.
const LINGER: Duration = Duration::from_secs(5);
/// How long a client's input is read and discarded after our FIN.
const MAX_LINGER: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

impl<S: Sink> Http1Relay<S> {
    pub fn new(context: Arc<ServerContext<S>>, client: Peer, from: IpAddr, over_limit: Option<Duration>) -> Self {
        Self {
            head_memory: context.head_budget.share(),
            context,
            client,
            from,
            upstream: None,
            parked: VecDeque::new(),
            tunnel: None,
            exchanges: VecDeque::new(),
            upload: Upload::Head { scanner: HeadScanner::default(), begun: false },
            download: Download::default(),
            parts: Vec::new(),
            over_limit,
            busy: None,
            waiting_since: Instant::now(),
            linger_deadline: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            match self.relay().await {
                Exit::Done => return,
                Exit::Abort(failure) => return Box::pin(self.abort(failure)).await,
                Exit::Upgraded(tap) => {
                    let Some(upstream) = self.upstream else { return };
                    let pair = Pair { client: self.client, upstream: upstream.peer };
                    return Box::pin(tunnel::pipe(tap, pair, Carried::Upgraded)).await;
                }
                Exit::Connected(tap, origin, upstream) => {
                    let opened = Box::pin(tunnel::open(&self.context, tap, &origin, self.client, *upstream)).await;
                    let Some(HttpTunnel { client, upstream, origin, protocol }) = opened else { return };
                    self = Self::new(self.context, client, self.from, None);
                    if protocol == Protocol::Http2 {
                        return self.continue_in_http2(origin, Via::Tunnel, upstream, None).await;
                    }
                    self.upstream =
                        Some(UpstreamConnection { origin: origin.clone(), peer: upstream, is_closing: true });
                    self.tunnel = Some(origin);
                }
                Exit::Http2(origin, via, upstream, upgraded) => {
                    return self.continue_in_http2(origin, via, *upstream, upgraded).await;
                }
            }
        }
    }

    async fn continue_in_http2(self, origin: Arc<Origin>, via: Via, upstream: Peer, upgraded: Option<(S::Tap, bool)>) {
        drop((self.busy, self.head_memory, self.parked));
        let connection =
            http2::Connection { pair: Pair { client: self.client, upstream }, from: self.from, origin, via, upgraded };
        Box::pin(http2::relay(self.context, connection)).await;
    }

    async fn relay(&mut self) -> Exit<S::Tap> {
        let mut timer = pin!(sleep(self.context.limits.idle_timeout));
        loop {
            if let Err(exit) = self.turn(timer.as_mut()).await {
                return exit;
            }
        }
    }

    async fn turn(&mut self, mut timer: Pin<&mut Sleep>) -> Flow<S> {
        self.download().await?;
        self.upload().await?;
        if let Err(failure) = self.head_memory.hold(self.unfinished_len()) {
            Box::pin(self.run_out_of_memory(failure)).await?;
        }
        self.retire_finished()?;

        // The timer is only moved earlier, because resetting it costs more than letting it fire and checking again.
        let deadline = self.deadline();
        if let Some(deadline) = deadline.filter(|&deadline| deadline < timer.deadline()) {
            timer.as_mut().reset(deadline);
        }
        let mut timer_fired = false;
        poll_fn(|cx| {
            let progressed = self.poll_sockets(cx);
            timer_fired = !progressed && timer.as_mut().poll(cx).is_ready();
            ready_if(progressed || timer_fired)
        })
        .await;
        if timer_fired {
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                self.time_out().await?;
            }
            timer.reset(self.deadline().unwrap_or(now + self.context.limits.idle_timeout));
        }
        Ok(())
    }

    /// Returns the buffered bytes of incomplete heads and trailers. Requests that wait their turn do not count.
    fn unfinished_len(&self) -> usize {
        let is_reading = matches!(self.upload, Upload::Head { .. } | Upload::Body { .. });
        let of_request = if is_reading { self.client.inbox.len() } else { 0 };
        of_request + self.upstream.as_ref().map_or(0, |upstream| upstream.peer.inbox.len())
    }

    async fn run_out_of_memory(&mut self, failure: Failure) -> Flow<S> {
        if self.exchanges.is_empty() && matches!(self.upload, Upload::Head { .. }) {
            return self.refuse_unparsed(failure).await;
        }
        Err(Exit::Abort(failure))
    }

    fn check_connection_limit(&self) -> Result<(), Failure> {
        if self.over_limit.is_none() {
            return Ok(());
        }
        let limit = self.context.limits.max_connections;
        let detail = format!(
            "over the limit of {limit} connections (max_connections, or the limit on open files); \
             if nothing should be this busy, check that the upstream does not lead back here"
        );
        Err(Failure::new(Side::Recorder, Category::TooManyConnections, detail))
    }

    fn poll_sockets(&mut self, cx: &mut Context<'_>) -> bool {
        let mut progressed = self.client.poll_drain(cx);
        let mut room = true;
        if let Some(UpstreamConnection { peer, .. }) = &mut self.upstream {
            progressed |= peer.poll_drain(cx);
            progressed |= self.client.is_flushed() && peer.poll_fill(cx);
            room = peer.is_flushed();
        }
        let waiting = matches!(self.upload, Upload::Held(..) | Upload::AwaitingUpgrade | Upload::BetweenRequests);
        if room && !(waiting && self.client.inbox.len() >= MAX_READ) && self.client.poll_fill(cx) {
            progressed = true;
            if self.client.fin_sent {
                self.note_input_after_fin();
            }
        }
        // A parked connection is dropped as soon as it delivers a FIN or unsolicited bytes.
        self.parked.retain_mut(|upstream| !upstream.peer.poll_fill(cx));
        progressed
    }

    fn note_input_after_fin(&mut self) {
        let now = Instant::now();
        if !self.is_uploading() {
            let deadline = *self.linger_deadline.get_or_insert(now + MAX_LINGER);
            if now > deadline {
                self.client.ended = Some(End::Fin);
            }
        }
        self.waiting_since = now;
    }

    fn is_uploading(&self) -> bool {
        self.upstream.is_some() && matches!(self.upload, Upload::Body { forward: true, .. })
    }

    /// Forgets finished exchanges, and decides whether the connection is over.
    fn retire_finished(&mut self) -> Flow<S> {
        if self.client.ended == Some(End::Reset) || self.client.write_error.is_some() {
            return Err(Exit::Abort(self.client_left()));
        }
        while self.exchanges.front().is_some_and(|exchange| exchange.ended == [true; 2]) {
            self.exchanges.pop_front();
        }
        let upstream_flushed = self.upstream.as_ref().is_none_or(|upstream| upstream.peer.is_flushed());
        if !self.exchanges.is_empty() || !self.client.is_flushed() || !upstream_flushed {
            return Ok(());
        }
        if self.busy.is_some() {
            self.busy = None;
            self.waiting_since = Instant::now();
            self.client.shrink();
            if let Some(upstream) = &mut self.upstream {
                upstream.peer.shrink();
            }
        }
        let quiet = self.client.inbox.trim_ascii().is_empty();
        if let Some(end) = self.client.ended.filter(|_| quiet) {
            self.client.finish(end);
        }
        let closed = self.client.fin_sent && self.client.ended.is_some();
        if closed || (quiet && self.context.stopping.load(Relaxed)) { Err(Exit::Done) } else { Ok(()) }
    }

    fn client_left(&self) -> Failure {
        Failure::new(Side::Client, Category::Aborted, "the client closed the connection before the exchange was over")
    }

    fn deadline(&self) -> Option<Instant> {
        if let Some(timeout) = self.over_limit {
            return Some(self.waiting_since + timeout);
        }
        let limits = &self.context.limits;
        let wait = match self.upload {
            _ if self.client.fin_sent && !self.is_uploading() => LINGER,
            _ if self.client.ended.is_some() => PROBE_INTERVAL,
            _ if !self.exchanges.is_empty() || !self.client.is_flushed() => return None,
            Upload::Head { begun: true, .. } => limits.head_timeout,
            _ => limits.idle_timeout,
        };
        Some(self.waiting_since + wait)
    }

    async fn time_out(&mut self) -> Flow<S> {
        self.waiting_since = Instant::now();
        if let Err(failure) = self.check_connection_limit()
            && !self.client.is_finishing()
        {
            // The client has sent nothing yet, so the refusal is sent ahead of its request.
            if self.client.inbox.is_empty() {
                self.answer(failure).await;
                return Ok(());
            }
            return self.refuse_unparsed(failure).await;
        }
        match self.upload {
            _ if self.client.fin_sent || self.over_limit.is_some() => {
                let failure = Failure::new(Side::Client, Category::Cut, "the client stopped sending its request");
                self.end_all(&failure).await;
                Err(Exit::Done)
            }
            _ if self.client.ended.is_some() && self.client.has_vanished() => Err(Exit::Abort(self.client_left())),
            _ if self.client.ended.is_some() => Ok(()),
            Upload::Head { begun: true, .. } => {
                let limit = self.context.limits.head_timeout;
                let detail = format!("the request head did not arrive within the limit of {limit:?} (head_timeout)");
                self.refuse_unparsed(Failure::new(Side::Client, Category::HeadTimeout, detail)).await
            }
            _ => Err(Exit::Done),
        }
    }
}
