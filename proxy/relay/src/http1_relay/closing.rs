//! Closes an HTTP/1 connection, and gives each of its exchanges an ending.

use tokio::time::Instant;

use super::state::{Http1Relay, Upload};
use crate::{Direction, Ending, Failure, Sink, answer, peer::End};

impl<S: Sink> Http1Relay<S> {
    /// Answers the oldest exchange in place of the origin, then closes. No other response may be partly sent.
    pub(super) async fn answer(&mut self, failure: Failure) {
        if let Some(upstream) = self.upstream.take() {
            upstream.peer.reset_on_close(true);
        }
        let error_format = self.exchanges.front().map(|exchange| exchange.error_format).unwrap_or_default();
        self.client.outbox.extend_from_slice(answer::refusal(&failure, error_format).as_bytes());
        if let Some(exchange) = self.exchanges.front_mut() {
            let ending =
                Ending { status: Some(answer::status(&failure).0), from_proxy: true, ..failure.clone().into() };
            // A refusal is sent even if it cannot be recorded, because fail-closed refuses for exactly that reason.
            let _ = exchange.end(Direction::Response, ending).await;
        }
        self.close(End::Fin, &failure).await;
    }

    /// Stops sending responses. A request that is being read is still read, and recorded, to its end.
    pub(super) async fn close(&mut self, how: End, failure: &Failure) {
        self.client.finish(how);
        self.waiting_since = Instant::now();
        let reading = matches!(self.upload, Upload::Body { .. });
        self.end_responses(failure).await;
        if !reading {
            self.end_all(failure).await;
            self.upload = Upload::Discarding;
        }
    }

    async fn end_responses(&mut self, failure: &Failure) {
        let mut status = std::mem::take(&mut self.download).status();
        for exchange in &mut self.exchanges {
            let client_closed = self.client.ended.is_some();
            let ending = Ending { status: status.take(), client_closed, ..failure.clone().into() };
            let _ = exchange.end(Direction::Response, ending).await;
        }
    }

    pub(super) async fn end_all(&mut self, failure: &Failure) {
        for exchange in &mut self.exchanges {
            let _ = exchange.end(Direction::Request, failure.clone().into()).await;
        }
        self.end_responses(failure).await;
        self.exchanges.clear();
    }

    pub(super) async fn abort(mut self, failure: Failure) {
        self.client.reset_on_close(true);
        if let Some(upstream) = self.upstream.take() {
            upstream.peer.reset_on_close(true);
        }
        if matches!(self.upload, Upload::Head { begun: true, .. }) {
            self.begin_unparsed().await;
        }
        self.end_all(&failure).await;
    }
}
