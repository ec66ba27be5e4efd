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

pub(crate) use state::Relay;
use std::{
    collections::VecDeque,
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep};

use self::state::{Download, Exit, Flow, Upload, Upstream};
use crate::{
    Category, Failure, Origin, Protocol, Side, Sink, Via,
    http1::HeadScanner,
    http2,
    pair::Pair,
    peer::{End, LARGEST_READ, Peer, ready_if},
    shared::Shared,
    tunnel,
};

/// How long a client may stay silent after our FIN. Closing on unread input sends a reset, which can lose the response.
const LINGER: Duration = Duration::from_secs(5);
/// How long a client's input is read and discarded after our FIN.
const LONGEST_LINGER: Duration = Duration::from_secs(30);
const PROBE_EVERY: Duration = Duration::from_secs(10);

impl<S: Sink> Relay<S> {
    pub fn new(shared: Arc<Shared<S>>, client: Peer, from: IpAddr, over_limit: Option<Duration>) -> Self {
        Self {
            unfinished: shared.heads.share(),
            shared,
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
            since: Instant::now(),
            give_up: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            match self.relay().await {
                Exit::Done => return,
                Exit::Abort(failure) => return Box::pin(self.abort(failure)).await,
                Exit::Upgraded(tap) => {
                    let Some(link) = self.upstream else { return };
                    let pair = Pair { client: self.client, far: link.peer };
                    return Box::pin(tunnel::pipe(tap, pair, crate::Carried::Upgraded)).await;
                }
                Exit::Connected(tap, origin, far) => {
                    let opened = Box::pin(tunnel::open(&self.shared, tap, &origin, self.client, *far)).await;
                    let Some(tunnel::Http { client, far, origin, protocol }) = opened else { return };
                    self = Self::new(self.shared, client, self.from, None);
                    if protocol == Protocol::Http2 {
                        return self.go_on_in_http2(origin, Via::Tunnel, far, None).await;
                    }
                    self.upstream = Some(Upstream { origin: origin.clone(), peer: far, is_closing: true });
                    self.tunnel = Some(origin);
                }
                Exit::Http2(origin, via, far, upgraded) => {
                    return self.go_on_in_http2(origin, via, *far, upgraded).await;
                }
            }
        }
    }

    async fn go_on_in_http2(self, origin: Arc<Origin>, via: Via, far: Peer, upgraded: Option<(S::Tap, bool)>) {
        drop((self.busy, self.unfinished, self.parked));
        let connection =
            http2::Connection { pair: Pair { client: self.client, far }, from: self.from, origin, via, upgraded };
        Box::pin(http2::relay(self.shared, connection)).await;
    }

    async fn relay(&mut self) -> Exit<S::Tap> {
        let mut timer = pin!(sleep(self.shared.limits.idle_timeout));
        loop {
            if let Err(exit) = self.turn(timer.as_mut()).await {
                return exit;
            }
        }
    }

    async fn turn(&mut self, mut timer: Pin<&mut Sleep>) -> Flow<S> {
        self.download().await?;
        self.upload().await?;
        if let Err(failure) = self.unfinished.hold(self.unfinished_len()) {
            Box::pin(self.run_out_of_memory(failure)).await?;
        }
        self.retire()?;

        // The timer is only moved earlier, because resetting it costs more than letting it fire and checking again.
        let deadline = self.deadline();
        if let Some(deadline) = deadline.filter(|&deadline| deadline < timer.deadline()) {
            timer.as_mut().reset(deadline);
        }
        let mut rang = false;
        poll_fn(|cx| {
            let moved = self.poll_sockets(cx);
            rang = !moved && timer.as_mut().poll(cx).is_ready();
            ready_if(moved || rang)
        })
        .await;
        if rang {
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                self.time_out().await?;
            }
            timer.reset(self.deadline().unwrap_or(now + self.shared.limits.idle_timeout));
        }
        Ok(())
    }

    /// Returns the buffered bytes of incomplete heads and trailers. Requests that wait their turn do not count.
    fn unfinished_len(&self) -> usize {
        let is_reading = matches!(self.upload, Upload::Head { .. } | Upload::Body { .. });
        let of_request = if is_reading { self.client.inbox.len() } else { 0 };
        of_request + self.upstream.as_ref().map_or(0, |link| link.peer.inbox.len())
    }

    async fn run_out_of_memory(&mut self, failure: Failure) -> Flow<S> {
        if self.exchanges.is_empty() && matches!(self.upload, Upload::Head { .. }) {
            return self.refuse_unparsed(failure).await;
        }
        Err(Exit::Abort(failure))
    }

    fn require_room(&self) -> Result<(), Failure> {
        if self.over_limit.is_none() {
            return Ok(());
        }
        let limit = self.shared.limits.max_connections;
        let detail = format!(
            "over the limit of {limit} connections (max_connections, or the limit on open files); \
             if nothing should be this busy, check that the upstream does not lead back here"
        );
        Err(Failure::new(Side::Recorder, Category::TooManyConnections, detail))
    }

    fn poll_sockets(&mut self, cx: &mut std::task::Context<'_>) -> bool {
        let mut moved = self.client.poll_drain(cx);
        let mut room = true;
        if let Some(Upstream { peer, .. }) = &mut self.upstream {
            moved |= peer.poll_drain(cx);
            moved |= self.client.is_flushed() && peer.poll_fill(cx);
            room = peer.is_flushed();
        }
        let waiting = matches!(self.upload, Upload::Held(..) | Upload::AwaitingUpgrade | Upload::BetweenRequests);
        if room && !(waiting && self.client.inbox.len() >= LARGEST_READ) && self.client.poll_fill(cx) {
            moved = true;
            if self.client.fin_sent {
                self.note_input_after_fin();
            }
        }
        // A parked connection is dropped as soon as it delivers a FIN or unsolicited bytes.
        self.parked.retain_mut(|link| !link.peer.poll_fill(cx));
        moved
    }

    fn note_input_after_fin(&mut self) {
        let now = Instant::now();
        if !self.is_uploading() && now > *self.give_up.get_or_insert(now + LONGEST_LINGER) {
            self.client.ended = Some(End::Fin);
        }
        self.since = now;
    }

    fn is_uploading(&self) -> bool {
        self.upstream.is_some() && matches!(self.upload, Upload::Body { forward: true, .. })
    }

    /// Forgets finished exchanges, and decides whether the connection is over.
    fn retire(&mut self) -> Flow<S> {
        if self.client.ended == Some(End::Reset) || self.client.write_error.is_some() {
            return Err(Exit::Abort(self.client_left()));
        }
        while self.exchanges.front().is_some_and(|exchange| exchange.ended == [true; 2]) {
            self.exchanges.pop_front();
        }
        let upstream_flushed = self.upstream.as_ref().is_none_or(|link| link.peer.is_flushed());
        if !self.exchanges.is_empty() || !self.client.is_flushed() || !upstream_flushed {
            return Ok(());
        }
        if self.busy.take().is_some() {
            self.since = Instant::now();
            self.client.shrink();
            self.upstream.iter_mut().for_each(|link| link.peer.shrink());
        }
        let quiet = self.client.inbox.trim_ascii().is_empty();
        if let Some(end) = self.client.ended.filter(|_| quiet) {
            self.client.finish(end);
        }
        let closed = self.client.fin_sent && self.client.ended.is_some();
        if closed || (quiet && self.shared.stopping.load(Relaxed)) { Err(Exit::Done) } else { Ok(()) }
    }

    fn client_left(&self) -> Failure {
        Failure::new(Side::Client, Category::Aborted, "the client closed the connection before the exchange was over")
    }

    fn deadline(&self) -> Option<Instant> {
        if let Some(patience) = self.over_limit {
            return Some(self.since + patience);
        }
        let limits = &self.shared.limits;
        let wait = match self.upload {
            _ if self.client.fin_sent && !self.is_uploading() => LINGER,
            _ if self.client.ended.is_some() => PROBE_EVERY,
            _ if !self.exchanges.is_empty() || !self.client.is_flushed() => return None,
            Upload::Head { begun: true, .. } => limits.head_timeout,
            _ => limits.idle_timeout,
        };
        Some(self.since + wait)
    }

    async fn time_out(&mut self) -> Flow<S> {
        self.since = Instant::now();
        if let (Err(failure), false) = (self.require_room(), self.client.is_finishing()) {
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
                let limit = self.shared.limits.head_timeout;
                let detail = format!("the request head did not arrive within the limit of {limit:?} (head_timeout)");
                self.refuse_unparsed(Failure::new(Side::Client, Category::HeadTimeout, detail)).await
            }
            _ => Err(Exit::Done),
        }
    }
}
