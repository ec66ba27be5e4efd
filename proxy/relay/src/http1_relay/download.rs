//! Relays HTTP/1 responses from the origin to the client.

use super::state::{Download, Exit, Flow, Http1Relay, Upload};
use crate::{
    Category,
    Direction::{Request, Response},
    Ending, Failure, Part, ProtocolSwitch, Report, Side, Sink, Tap,
    http1::{Body, ResponseHead},
    peer::End,
    route::fields,
};

fn switches_to_http2(head: &[u8]) -> bool {
    fields(head, "upgrade").any(|protocol| protocol.eq_ignore_ascii_case(b"h2c"))
}

impl<S: Sink> Http1Relay<S> {
    pub(super) async fn download(&mut self) -> Flow<S> {
        if self.client.is_finishing() {
            // No more responses are relayed, but the upload goes on until a write to the origin fails.
            self.upstream.take_if(|upstream| upstream.peer.write_error.is_some());
            if let Some(upstream) = &mut self.upstream {
                upstream.peer.inbox.clear();
            }
            return Ok(());
        }
        while self.download_step().await? {}
        let Some(upstream) = &self.upstream else { return Ok(()) };
        match (upstream.peer.ended, self.is_owed_answer()) {
            (Some(end), true) => Box::pin(self.upstream_closed(end)).await?,
            (end, false) if end.is_some() || !upstream.peer.inbox.is_empty() => {
                Box::pin(self.idle_upstream_closed()).await
            }
            _ => {}
        }
        Ok(())
    }

    fn is_owed_answer(&self) -> bool {
        self.exchanges.front().is_some_and(|exchange| exchange.forwarded && !exchange.ended[Response as usize])
    }

    /// Reads one response as far as it has arrived. Returns whether another may follow.
    async fn download_step(&mut self) -> Result<bool, Exit<S::Tap>> {
        let (true, Some(upstream), Some(exchange)) =
            (self.is_owed_answer(), &mut self.upstream, self.exchanges.front())
        else {
            return Ok(false);
        };
        let inbox = &upstream.peer.inbox;
        let limit = self.context.limits.max_head;
        if inbox.is_empty() {
            return Ok(false);
        }
        self.parts.clear();
        let mut head_length = 0;
        if let Download::Head(scanner) = &mut self.download {
            let scanned = scanner.scan(inbox, Response, limit);
            let parse = |length| Ok((length, ResponseHead::parse(&inbox[..length], exchange.error_format.is_head)?));
            let (length, head) = match scanned.and_then(|length| length.map(parse).transpose()) {
                Ok(Some(parsed)) => parsed,
                Ok(None) => return Ok(false),
                Err(error) => {
                    exchange.saw(Response, Part::Unparsed, inbox).await?;
                    Box::pin(self.answer(error.blaming(Side::Upstream))).await;
                    return Ok(false);
                }
            };
            match head.framing {
                Ok(_) if head.is_interim() => {
                    exchange.saw(Response, Part::Interim, &inbox[..length]).await?;
                    upstream.peer.pass(length, &mut self.client);
                    return Ok(true);
                }
                Ok(_) if head.status == 101 && switches_to_http2(&inbox[..length]) => {
                    return Box::pin(self.upgrade_to_http2(length)).await;
                }
                Ok(framing) => self.download = Download::Body { body: Body::new(framing, limit), status: head.status },
                Err(error) => {
                    exchange.saw(Response, Part::Head, &inbox[..length]).await?;
                    Box::pin(self.answer(error.blaming(Side::Upstream))).await;
                    return Ok(false);
                }
            }
            upstream.is_closing |= !head.persistent;
            self.parts.push((Part::Head, length));
            head_length = length;
        }
        let Download::Body { body, status } = &mut self.download else { return Ok(false) };
        if head_length > 0 && body.ends_by_closing() {
            // If this process dies, the FIN that the kernel would send must not pass for the end of the body.
            self.client.reset_on_close(true);
        }
        let progress = body.advance(&inbox[head_length..], &mut self.parts);
        let taken = head_length + progress.taken;
        let status = *status;
        if taken > 0 {
            exchange
                .tap
                .report(Report::Arrived { direction: Response, bytes: &inbox[..taken], parts: &self.parts })
                .await?;
        }
        match progress.complete {
            Ok(true) => self.end_response(status, taken, head_length > 0).await,
            Ok(false) => {
                upstream.peer.pass(taken, &mut self.client);
                Ok(false)
            }
            Err(error) => {
                upstream.peer.pass(taken, &mut self.client);
                exchange.saw(Response, Part::Unparsed, &upstream.peer.inbox).await?;
                upstream.peer.reset_on_close(true);
                self.upstream = None;
                Box::pin(self.close(End::Fin, &error.blaming(Side::Upstream))).await;
                Ok(false)
            }
        }
    }

    /// Ends a complete response. Its last `held` bytes go to the client only after the tap has its ending.
    async fn end_response(&mut self, status: u16, held: usize, none_sent: bool) -> Result<bool, Exit<S::Tap>> {
        let is_last = !self.exchanges.get(1).is_some_and(|next| next.forwarded);
        let (Some(upstream), Some(exchange)) = (&mut self.upstream, self.exchanges.front_mut()) else {
            return Ok(false);
        };
        self.download = Download::default();
        let upgraded = status == 101;
        if upgraded && !exchange.ended[Request as usize] {
            let failure =
                Failure::new(Side::Upstream, Category::Cut, "the origin switched protocols within the request");
            exchange.end(Request, failure.into()).await?;
        }
        let ending = Ending {
            status: Some(status),
            client_closed: self.client.ended.is_some(),
            surplus: if is_last && !upgraded { upstream.peer.inbox.len() - held } else { 0 },
            switch: upgraded.then_some(ProtocolSwitch::Upgrade),
            ..Ending::default()
        };
        match exchange.end(Response, ending).await {
            Ok(()) => upstream.peer.pass(held, &mut self.client),
            Err(refusal) if none_sent => {
                Box::pin(self.answer(refusal.into())).await;
                return Ok(false);
            }
            Err(refusal) => return Err(refusal.into()),
        }
        let finished = if exchange.ended[Request as usize] { self.exchanges.pop_front() } else { None };
        let Some(exchange) = finished.filter(|_| upgraded) else { return Ok(true) };
        let failure = Failure::new(Side::Upstream, Category::Cut, "the connection was upgraded before this request");
        Box::pin(self.end_all(&failure)).await;
        Err(Exit::Upgraded(exchange.tap))
    }

    /// Handles an origin that closed or reset while it owed a response, and passes that on to the client.
    async fn upstream_closed(&mut self, end: End) -> Flow<S> {
        let client_left = self.client.ended.is_some();
        let failure = match end {
            _ if client_left => self.client_left(),
            End::Reset => Failure::new(Side::Upstream, Category::Reset, "the upstream reset the connection"),
            _ => Failure::new(Side::Upstream, Category::Cut, "the upstream closed before its response was whole"),
        };
        if let (Download::Body { body, status }, End::Fin | End::BareFin) = (&self.download, end)
            && body.ends_by_closing()
        {
            self.end_response(*status, 0, false).await?;
            self.client.reset_on_close(false);
        } else if let (Some(upstream), Some(exchange)) = (&mut self.upstream, self.exchanges.front()) {
            exchange.saw(Response, Part::Unparsed, &upstream.peer.inbox).await?;
            upstream.peer.pass(upstream.peer.inbox.len(), &mut self.client);
        }
        if end == End::Reset {
            self.end_all(&failure).await;
            self.client.flush().await;
            return Err(Exit::Abort(failure));
        }
        self.close(end, &failure).await;
        Ok(())
    }

    /// Handles an origin that closed, or sent unsolicited bytes, while it owed no response.
    async fn idle_upstream_closed(&mut self) {
        let Some(upstream) = &self.upstream else { return };
        let uploading = matches!(self.upload, Upload::Body { .. });
        let visible = upstream.is_closing || uploading;
        // After its FIN an origin may still be reading the upload that it answered early.
        if !(uploading && upstream.peer.ended == Some(End::Fin)) {
            self.upstream = None;
        }
        if visible {
            // The client always gets a FIN: its response is complete, and a reset could destroy it unread.
            let failure = Failure::new(Side::Upstream, Category::Cut, "the upstream closed the connection");
            self.close(End::Fin, &failure).await;
        }
    }
}
