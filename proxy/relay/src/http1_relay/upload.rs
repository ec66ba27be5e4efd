//! Relays HTTP/1 requests from the client to the origin.

use std::sync::Arc;

use bytes::Buf;
use tokio::time::Instant;

use super::state::{Exit, Flow, Http1Relay, InFlight, Upload, UpstreamConnection};
use crate::{
    Category,
    Direction::{Request, Response},
    Ending, Failure, NotRecorded, Opening, Origin, Part, ProtocolSwitch, Report, Side, Sink, Tap, Via, answer,
    http1::{Body, Framing, HeadScanner, RequestHead},
    peer::End,
    route::Plan,
};

const MAX_PIPELINED: usize = 128;
const MAX_PARKED: usize = 8;

impl<S: Sink> Http1Relay<S> {
    pub(super) async fn upload(&mut self) -> Flow<S> {
        while self.upload_step().await? {}
        let drained = matches!(self.upload, Upload::Head { .. } | Upload::Discarding)
            || (matches!(self.upload, Upload::AwaitingUpgrade) && self.client.inbox.is_empty());
        if drained
            && let Some(end @ (End::Fin | End::BareFin)) = self.client.ended
            && let Some(upstream) = &mut self.upstream
        {
            upstream.peer.finish(end);
        }
        Ok(())
    }

    /// Returns whether another step may make progress.
    async fn upload_step(&mut self) -> Result<bool, Exit<S::Tap>> {
        let unanswered = self.exchanges.iter().filter(|exchange| !exchange.ended[Response as usize]).count();
        match self.upload {
            Upload::Head { .. } => return self.read_head().await,
            Upload::Held(..) => return self.release(unanswered).await,
            Upload::Body { .. } => return self.read_body().await,
            Upload::AwaitingUpgrade if unanswered == 0 => self.expect_request(),
            Upload::BetweenRequests if unanswered < MAX_PIPELINED => self.expect_request(),
            Upload::AwaitingUpgrade | Upload::BetweenRequests => return Ok(false),
            Upload::Discarding => {
                self.client.discard();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn expect_request(&mut self) {
        if self.client.is_finishing() {
            self.upload = Upload::Discarding;
        } else {
            self.upload = Upload::Head { scanner: HeadScanner::default(), begun: false };
        }
    }

    async fn read_head(&mut self) -> Result<bool, Exit<S::Tap>> {
        let (Upload::Head { scanner, begun }, false) = (&mut self.upload, self.client.inbox.is_empty()) else {
            return Ok(false);
        };
        let inbox = &self.client.inbox;
        if inbox.starts_with(b"PRI * HTTP/2") && self.exchanges.is_empty() && self.upstream.is_none() {
            return Box::pin(self.start_http2()).await.map(|()| true);
        }
        let scanned = scanner.scan(inbox, Request, self.context.limits.max_head);
        let parsed = scanned.and_then(|length| length.map(|n| Ok((n, RequestHead::parse(&inbox[..n])?))).transpose());
        let failure = match parsed {
            Ok(Some((length, request))) => return self.begin(length, request).await.map(|()| true),
            Ok(None) if inbox.trim_ascii_start().is_empty() => return Ok(false),
            Ok(None) if matches!(self.client.ended, Some(End::Fin | End::BareFin)) => {
                Failure::new(Side::Client, Category::Cut, "the client closed the connection within the request head")
            }
            Ok(None) => {
                if !*begun {
                    *begun = true;
                    self.waiting_since = Instant::now();
                }
                return Ok(false);
            }
            Err(error) => error.blaming(Side::Client),
        };
        self.refuse_unparsed(failure).await.map(|()| false)
    }

    pub(super) async fn open_exchange(
        &mut self,
        opening: Opening,
        part: Part,
        length: usize,
    ) -> Result<(), NotRecorded> {
        self.busy.get_or_insert_with(|| self.context.busy());
        let error_format = answer::ErrorFormat::of(&opening);
        let via = opening.via;
        let tap = self.context.sink.begin(self.from, opening).await?;
        let exchange = InFlight { tap, error_format, via, ended: [false; 2], forwarded: false };
        let seen = exchange.saw(Request, part, &self.client.inbox[..length]).await;
        self.exchanges.push_back(exchange);
        seen
    }

    async fn begin(&mut self, length: usize, request: RequestHead) -> Flow<S> {
        let (opening, mut plan) =
            self.context.router.route(&self.client.inbox[..length], &request, self.tunnel.as_ref());
        if let Err(error) = request.framing {
            plan = Plan::Refuse(error.blaming(Side::Client));
        } else if let Err(failure) = self.check_connection_limit() {
            plan = Plan::Refuse(failure);
        }
        self.upload = match self.open_exchange(opening, Part::Head, length).await {
            Ok(()) => Upload::Held(plan, Some(request)),
            Err(refusal) => Upload::Held(Plan::Refuse(refusal.into()), None),
        };
        self.client.inbox.advance(length);
        Ok(())
    }

    pub(super) async fn begin_unparsed(&mut self) {
        let via = if self.tunnel.is_some() { Via::Tunnel } else { Via::Reverse };
        let opening = Opening { origin: self.tunnel.clone(), via, ..Opening::default() };
        let _ = self.open_exchange(opening, Part::Unparsed, self.client.inbox.len()).await;
        self.client.discard();
    }

    pub(super) async fn refuse_unparsed(&mut self, failure: Failure) -> Flow<S> {
        self.begin_unparsed().await;
        self.upload = Upload::Held(Plan::Refuse(failure), None);
        let unanswered = self.exchanges.iter().filter(|exchange| !exchange.ended[Response as usize]).count();
        Box::pin(self.release(unanswered)).await.map(drop)
    }

    /// Acts on a held request head: at once if it goes to the current upstream, otherwise after all earlier responses.
    async fn release(&mut self, unanswered: usize) -> Result<bool, Exit<S::Tap>> {
        let joins = match (&self.upload, &self.upstream) {
            (Upload::Held(Plan::Forward { origin, .. }, _), Some(upstream)) => upstream.origin == *origin,
            _ => false,
        };
        let owed = self.exchanges.iter().any(|exchange| exchange.forwarded && !exchange.ended[Response as usize]);
        if !joins && (owed || !self.client.is_flushed()) {
            return Ok(false);
        }
        let Upload::Held(plan, request) = std::mem::replace(&mut self.upload, Upload::BetweenRequests) else {
            return Ok(false);
        };
        self.exchanges.drain(..self.exchanges.len() - unanswered);
        let framing = request.as_ref().and_then(|request| request.framing.ok());
        let body = Body::new(framing.unwrap_or(Framing::Length(0)), self.context.limits.max_head);
        let failure = match plan {
            Plan::Refuse(failure) => failure,
            Plan::Connect(origin) => return Box::pin(self.connect(origin)).await.map(|()| false),
            Plan::Forward { origin, head } => match self.connection_to(origin, joins).await {
                Ok(upstream) => {
                    upstream.peer.outbox.extend_from_slice(&head);
                    upstream.is_closing |= request.as_ref().is_some_and(|request| !request.persistent);
                    let certificate = upstream.peer.certificate;
                    if let Some(exchange) = self.exchanges.back_mut() {
                        exchange.forwarded = true;
                        if let Some(certificate) = certificate {
                            exchange.tap.report(Report::Secured(certificate)).await?;
                        }
                    }
                    let offers_upgrade = request.is_some_and(|request| request.offers_upgrade);
                    self.upload = Upload::Body { body, forward: true, offers_upgrade };
                    return Ok(true);
                }
                Err(failure) => failure,
            },
        };
        // The request is evidence even when it goes nowhere, so its body is read if its end can be found.
        if framing.is_some() {
            self.upload = Upload::Body { body, forward: false, offers_upgrade: false };
            Box::pin(self.read_body()).await?;
        } else if let Some(exchange) = self.exchanges.front_mut() {
            let _ = exchange.end(Request, failure.clone().into()).await;
        }
        if failure.category == Category::Unreachable && self.context.resets_when_unreachable {
            return Err(Exit::Abort(failure));
        }
        if !self.client.is_finishing() {
            Box::pin(self.answer(failure)).await;
        }
        Ok(true)
    }

    async fn connection_to(
        &mut self,
        origin: Arc<Origin>,
        is_current: bool,
    ) -> Result<&mut UpstreamConnection, Failure> {
        let upstream = match self.upstream.take() {
            Some(upstream) if is_current => upstream,
            other => {
                let position = self.parked.iter().position(|upstream| upstream.origin == origin);
                let parked = position.and_then(|at| self.parked.remove(at));
                self.parked.extend(other.filter(|upstream| !upstream.is_closing));
                self.parked.drain(..self.parked.len().saturating_sub(MAX_PARKED));
                match parked {
                    Some(upstream) => upstream,
                    None => UpstreamConnection {
                        peer: Box::pin(self.context.dialer.connect(&origin)).await?,
                        origin,
                        is_closing: false,
                    },
                }
            }
        };
        Ok(self.upstream.insert(upstream))
    }

    async fn connect(&mut self, origin: Arc<Origin>) -> Flow<S> {
        let Some(exchange) = self.exchanges.front_mut() else { return Ok(()) };
        let opened = async {
            exchange.end(Request, Ending::default()).await?;
            let upstream = self.context.dialer.connect(&origin).await?;
            exchange.saw(Response, Part::Head, answer::TUNNEL_OPEN).await?;
            let ending = Ending {
                status: Some(200),
                from_proxy: true,
                switch: Some(ProtocolSwitch::Tunnel),
                ..Ending::default()
            };
            exchange.end(Response, ending).await?;
            Ok(upstream)
        };
        match opened.await {
            Ok(upstream) => {
                self.client.outbox.extend_from_slice(answer::TUNNEL_OPEN);
                self.parked.clear();
                self.upstream = None;
                let exchange = self.exchanges.pop_front().ok_or(Exit::Done)?;
                Err(Exit::Connected(exchange.tap, origin, Box::new(upstream)))
            }
            Err(failure) => {
                self.answer(failure).await;
                Ok(())
            }
        }
    }

    async fn read_body(&mut self) -> Result<bool, Exit<S::Tap>> {
        let (Upload::Body { body, forward, offers_upgrade }, Some(exchange)) =
            (&mut self.upload, self.exchanges.back_mut())
        else {
            return Ok(false);
        };
        self.parts.clear();
        let progress = body.advance(&self.client.inbox, &mut self.parts);
        if progress.taken > 0 {
            let bytes = &self.client.inbox[..progress.taken];
            exchange.tap.report(Report::Arrived { direction: Request, bytes, parts: &self.parts }).await?;
        }
        *forward &= self.upstream.is_some();
        match &mut self.upstream {
            Some(upstream) if *forward => self.client.pass(progress.taken, &mut upstream.peer),
            _ => self.client.inbox.advance(progress.taken),
        }
        let failure = match progress.complete {
            Ok(true) => {
                let offers_upgrade = *offers_upgrade;
                match exchange.end(Request, Ending::default()).await {
                    Err(refusal) if *forward => refusal.into(),
                    _ => {
                        self.upload = if offers_upgrade { Upload::AwaitingUpgrade } else { Upload::BetweenRequests };
                        return Ok(true);
                    }
                }
            }
            Ok(false) if matches!(self.client.ended, Some(End::Fin | End::BareFin)) => {
                Failure::new(Side::Client, Category::Cut, "the connection closed within the request body")
            }
            Ok(false) => return Ok(false),
            Err(error) => error.blaming(Side::Client),
        };
        Box::pin(self.fail_request(failure)).await.map(|()| true)
    }

    /// Ends the request being read, which will never reach the origin complete.
    async fn fail_request(&mut self, failure: Failure) -> Flow<S> {
        if let Some(exchange) = self.exchanges.back_mut().filter(|exchange| !exchange.ended[Request as usize]) {
            let _ = exchange.saw(Request, Part::Unparsed, &self.client.inbox).await;
            let _ = exchange.end(Request, failure.clone().into()).await;
        }
        self.upload = Upload::Discarding;
        let can_answer = self.exchanges.len() == 1 && self.download.status().is_none() && !self.client.is_finishing();
        match (failure.category, &mut self.upstream) {
            (Category::Cut, Some(upstream)) => self.client.pass(self.client.inbox.len(), &mut upstream.peer),
            (Category::Cut, None) => {}
            _ if can_answer && !self.exchanges[0].ended[Response as usize] => self.answer(failure).await,
            (Category::NotRecorded, _) => return Err(Exit::Abort(failure)),
            (_, Some(upstream)) => {
                upstream.is_closing = true;
                upstream.peer.finish(End::Fin);
            }
            (_, None) => self.client.finish(End::Fin),
        }
        Ok(())
    }
}
