//! Tells the sink what the watcher found, with a tap for each stream.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use futures_util::future::{BoxFuture, FutureExt, join_all, poll_immediate};

use super::watch::{Event, Step, frames::StreamId};
use crate::{
    Direction, Ending, Failure, Fingerprint, NotRecorded, Opening, Origin, Part, Protocol, Report, Sink, Tap, Via,
    answer::ErrorFormat, context::ServerContext,
};

/// Why we end a connection ourselves.
pub(super) struct Refusal {
    pub failure: Failure,
    /// The request that the sink would not begin, and that is owed an answer.
    pub request: Option<(StreamId, ErrorFormat)>,
}

impl From<NotRecorded> for Refusal {
    fn from(refusal: NotRecorded) -> Self {
        Self { failure: refusal.into(), request: None }
    }
}

pub(super) struct Taps<S: Sink> {
    context: Arc<ServerContext<S>>,
    from: IpAddr,
    origin: Arc<Origin>,
    via: Via,
    certificate: Option<Fingerprint>,
    open: HashMap<StreamId, Arc<S::Tap>>,
    /// Endings that are reported and not yet durable. Waiting for them together lets many streams share one commit.
    endings: Vec<BoxFuture<'static, Result<(), NotRecorded>>>,
}

impl<S: Sink> Taps<S> {
    pub fn new(
        context: Arc<ServerContext<S>>,
        from: IpAddr,
        origin: Arc<Origin>,
        via: Via,
        certificate: Option<Fingerprint>,
    ) -> Self {
        Self { context, from, origin, via, certificate, open: HashMap::new(), endings: Vec::new() }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn adopt(&mut self, stream: StreamId, tap: S::Tap) {
        self.open.insert(stream, Arc::new(tap));
    }

    fn opening(&self, method: Option<String>, target: Vec<u8>) -> Opening {
        let origin = Some(self.origin.clone());
        Opening { method, origin, target, via: self.via, edits: Vec::new(), protocol: Protocol::Http2 }
    }

    /// Reports the events of `step`. The bytes behind them may pass only after [`Self::until_durable`].
    pub async fn report(&mut self, Step { stream, events }: Step<'_>) -> Result<(), Refusal> {
        let mut recorded = Ok(());
        for event in events {
            // A tap that has refused one report is still owed its endings.
            recorded = recorded.and(self.report_event(stream, event).await);
        }
        recorded
    }

    async fn report_event(&mut self, stream: StreamId, event: Event<'_>) -> Result<(), Refusal> {
        if let Event::Began { method, target, head, is_pushed } = event {
            return self.begin(stream, self.opening(method, target), &head, is_pushed).await;
        }
        let Some(tap) = self.open.get(&stream).cloned() else { return Ok(()) };
        let mut ending = match event {
            Event::Began { .. } | Event::LengthReached(_) => return Ok(()),
            Event::Fields { direction, part, text } => return Ok(saw(&*tap, direction, part, &text).await?),
            Event::Body { direction, bytes } => return Ok(saw(&*tap, direction, Part::Body, bytes).await?),
            Event::Streamed { direction, bytes } => {
                return Ok(tap.report(Report::Streamed { direction, bytes }).await?);
            }
            Event::Removed => {
                self.open.remove(&stream);
                return Ok(());
            }
            Event::Ended { direction, ending } => async move { end(&*tap, direction, &ending).await }.boxed(),
            Event::HalfClosed => async move { tap.report(Report::HalfClosed).await }.boxed(),
            Event::Closed { carried, failure } => {
                async move { tap.report(Report::Closed { carried, failure: failure.as_ref() }).await }.boxed()
            }
        };
        // Polling the future once here keeps the reports in order.
        match poll_immediate(&mut ending).await {
            Some(recorded) => recorded?,
            None => self.endings.push(ending),
        }
        Ok(())
    }

    async fn begin(&mut self, stream: StreamId, opening: Opening, head: &[u8], is_pushed: bool) -> Result<(), Refusal> {
        let request = Some((stream, ErrorFormat::of(&opening))).filter(|_| !is_pushed);
        let refused = |refusal: NotRecorded| Refusal { failure: refusal.into(), request };
        let tap = Arc::new(self.context.sink.begin(self.from, opening).await.map_err(refused)?);
        self.open.insert(stream, tap.clone());
        if is_pushed {
            tap.pushed();
        }
        saw(&*tap, Direction::Request, Part::Head, head).await.map_err(refused)?;
        if let Some(certificate) = self.certificate {
            tap.report(Report::Secured(certificate)).await?;
        }
        Ok(())
    }

    pub async fn until_durable(&mut self) -> Result<(), NotRecorded> {
        join_all(self.endings.drain(..)).await.into_iter().collect()
    }

    /// Records `length` unreadable bytes, and the reason, as an exchange of their own.
    pub async fn report_unreadable(&mut self, failure: &Failure, length: usize) {
        let Ok(tap) = self.context.sink.begin(self.from, self.opening(None, Vec::new())).await else { return };
        let _ = saw(&tap, Direction::Request, Part::Unparsed, &vec![0; length]).await;
        for direction in [Direction::Request, Direction::Response] {
            let _ = end(&tap, direction, &failure.clone().into()).await;
        }
    }

    pub fn abandon_all(&self) {
        for tap in self.open.values() {
            tap.abandon();
        }
    }
}

async fn saw(tap: &impl Tap, direction: Direction, part: Part, bytes: &[u8]) -> Result<(), NotRecorded> {
    tap.report(Report::Arrived { direction, bytes, parts: &[(part, bytes.len())] }).await
}

async fn end(tap: &impl Tap, direction: Direction, ending: &Ending) -> Result<(), NotRecorded> {
    tap.report(Report::Ended { direction, ending }).await
}
