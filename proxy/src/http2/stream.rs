//! One HTTP/2 stream, which is one exchange.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
    server::SendResponse,
};
use http::{HeaderMap, Request, Response, header::CONTENT_LENGTH};

use super::text;
use crate::{
    Category, Direction, Ending, Failure, Fingerprint, NotRecorded, Opening, Origin, Part, Protocol, Report, Side,
    Sink, Tap, Via, answer, server::Shared,
};

/// h2 drops a stream's unsent data when it is reset, and does not say when all is sent.
const FLUSH_BEFORE_RESET: Duration = Duration::from_millis(50);

pub(super) struct Route {
    pub origin: Arc<Origin>,
    pub certificate: Option<Fingerprint>,
    pub sender: SendRequest<Bytes>,
}

/// Why a stream stops, and the code that the other side is to get.
struct Stop(Failure, Reason);

/// One direction of the stream.
struct Half<'a, T> {
    tap: &'a T,
    direction: Direction,
    status: Option<u16>,
    ended: bool,
    out: Option<SendStream<Bytes>>,
}

impl Stop {
    fn by(side: Side, error: &h2::Error) -> Self {
        let category = match side {
            Side::Client => Category::Aborted,
            _ if error.is_reset() => Category::Reset,
            _ => Category::Cut,
        };
        let failure = Failure::new(side, category, format!("the {} ended the stream early: {error}", side.word()));
        Self(
            failure,
            error.reason().unwrap_or(if side == Side::Client { Reason::CANCEL } else { Reason::INTERNAL_ERROR }),
        )
    }

    fn reset_by(side: Side, reset: Result<Reason, h2::Error>) -> Self {
        Self::by(side, &reset.map_or_else(|error| error, Into::into))
    }
}

impl From<NotRecorded> for Stop {
    fn from(refusal: NotRecorded) -> Self {
        Self(refusal.into(), Reason::INTERNAL_ERROR)
    }
}

pub(super) async fn relay<S: Sink>(
    shared: Arc<Shared<S>>,
    route: Route,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) {
    let (_busy, (head, body)) = (shared.busy(), request.into_parts());
    let opening = Opening {
        method: Some(head.method.to_string()),
        origin: Some(route.origin),
        target: head.uri.path_and_query().map_or("", |target| target.as_str()).into(),
        via: Via::Tunnel,
        edits: Vec::new(),
        protocol: Protocol::Http2,
    };
    let shape = answer::Shape::of(&opening);
    let tap = match shared.sink.begin(opening).await {
        Ok(tap) => tap,
        Err(refusal) => return refuse(&mut respond, &refusal.into(), shape),
    };
    let half = |direction| Half { tap: &tap, direction, status: None, ended: false, out: None };
    let (mut up, mut down) = (half(Direction::Request), half(Direction::Response));
    let relayed = async {
        up.saw(Part::Head, &text::request(&head)).await?;
        if let Some(certificate) = route.certificate {
            tap.report(Report::Secured(certificate)).await?;
        }
        let (length, is_whole) = (declared_length(&head.headers), body.is_end_stream());
        if is_whole {
            up.end(None).await?;
        }
        let sent = route
            .sender
            .ready()
            .await
            .and_then(|mut sender| sender.send_request(Request::from_parts(head, ()), is_whole));
        // The origin has seen nothing of it, so the client may safely try again.
        let (response, out) = sent.map_err(|error| Stop(Stop::by(Side::Upstream, &error).0, Reason::REFUSED_STREAM))?;
        up.out = Some(out);
        let (mut upload, mut download) = (pin!(up.copy(body, length)), pin!(down.answer(response, &mut respond)));
        tokio::select! {
            biased;
            answered = &mut download => { answered?; upload.await }
            uploaded = &mut upload => match uploaded {
                // An origin may answer in full and then refuse the rest of the upload.
                Err(stop) if stop.0.side == Side::Upstream => download.await.and(Err(stop)),
                Err(stop) => Err(stop),
                Ok(()) => download.await,
            },
        }
    };
    let Err(Stop(failure, reason)) = relayed.await else { return };
    up.out
        .iter_mut()
        .for_each(|out| out.send_reset(if failure.side == Side::Client { reason } else { Reason::CANCEL }));
    let _ = (up.end(Some(&failure)).await, down.end(Some(&failure)).await);
    if failure.side != Side::Client {
        tokio::time::sleep(FLUSH_BEFORE_RESET).await;
    }
    respond.send_reset(reason);
}

fn refuse(respond: &mut SendResponse<Bytes>, failure: &Failure, shape: answer::Shape) {
    let response =
        Response::builder().status(answer::status(failure).0).header("content-type", "application/json").body(());
    if let Ok(Ok(mut out)) = response.map(|response| respond.send_response(response, false)) {
        let _ = out.send_data(answer::body(failure, shape).into(), true);
    }
}

fn declared_length(fields: &HeaderMap) -> Option<usize> {
    fields.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

impl<T: Tap> Half<'_, T> {
    async fn saw(&self, part: Part, bytes: &[u8]) -> Result<(), NotRecorded> {
        self.tap.report(Report::Arrived { direction: self.direction, bytes, parts: &[(part, bytes.len())] }).await
    }

    async fn end(&mut self, failure: Option<&Failure>) -> Result<(), NotRecorded> {
        if std::mem::replace(&mut self.ended, true) {
            return Ok(());
        }
        let ending = Ending { failure: failure.cloned(), status: self.status, ..Ending::default() };
        self.tap.report(Report::Ended { direction: self.direction, ending: &ending }).await
    }

    async fn answer(&mut self, mut response: ResponseFuture, respond: &mut SendResponse<Bytes>) -> Result<(), Stop> {
        let (by_client, by_origin) = (|error| Stop::by(Side::Client, &error), |error| Stop::by(Side::Upstream, &error));
        let (head, body) = loop {
            let interim = tokio::select! {
                interim = poll_fn(|cx| response.poll_informational(cx)) => interim,
                reset = poll_fn(|cx| respond.poll_reset(cx)) => return Err(Stop::reset_by(Side::Client, reset)),
            };
            let Some(interim) = interim else { break response.await.map_err(by_origin)?.into_parts() };
            let (head, ()) = interim.map_err(by_origin)?.into_parts();
            self.saw(Part::Interim, &text::response(&head)).await?;
            respond.send_informational(Response::from_parts(head, ())).map_err(by_client)?;
        };
        self.status = Some(head.status.as_u16());
        self.saw(Part::Head, &text::response(&head)).await?;
        let (length, is_whole) = (declared_length(&head.headers), body.is_end_stream());
        if is_whole {
            self.end(None).await?;
        }
        self.out = Some(respond.send_response(Response::from_parts(head, ()), is_whole).map_err(by_client)?);
        self.copy(body, length).await
    }

    /// The frame that completes the message leaves only after the tap has its ending.
    async fn copy(&mut self, mut body: RecvStream, mut left: Option<usize>) -> Result<(), Stop> {
        let (from, to) = if self.direction == Direction::Request {
            (Side::Client, Side::Upstream)
        } else {
            (Side::Upstream, Side::Client)
        };
        let mut last = Bytes::new();
        while let (false, Some(out)) = (self.ended, &mut self.out) {
            let data = tokio::select! {
                biased;
                data = body.data() => data.transpose().map_err(|error| Stop::by(from, &error))?,
                reset = poll_fn(|cx| out.poll_reset(cx)) => return Err(Stop::reset_by(to, reset)),
            };
            let Some(data) = data else {
                let trailers = body.trailers().await.map_err(|error| Stop::by(from, &error))?;
                if let Some(trailers) = &trailers {
                    self.saw(Part::Trailers, &text::fields(trailers)).await?;
                }
                self.end(None).await?;
                return self.finish(last, trailers).map_err(|error| Stop::by(to, &error));
            };
            if !data.is_empty() {
                let count = data.len();
                self.saw(Part::Body, &data).await?;
                left = left.map(|left| left.saturating_sub(count));
                if left == Some(0) || body.is_end_stream() {
                    last = data;
                } else {
                    self.send(data).await.map_err(|error| Stop::by(to, &error))?;
                }
                let _ = body.flow_control().release_capacity(count);
            }
        }
        Ok(())
    }

    /// Waits for the receiver's window, so that a slow reader slows the sender.
    async fn send(&mut self, mut data: Bytes) -> Result<(), h2::Error> {
        while let (false, Some(out)) = (data.is_empty(), &mut self.out) {
            out.reserve_capacity(data.len());
            match out.capacity().min(data.len()) {
                0 => drop(poll_fn(|cx| out.poll_capacity(cx)).await.ok_or(Reason::CANCEL)??),
                room => out.send_data(data.split_to(room), false)?,
            }
        }
        Ok(())
    }

    fn finish(&mut self, last: Bytes, trailers: Option<HeaderMap>) -> Result<(), h2::Error> {
        let Some(out) = &mut self.out else { return Ok(()) };
        if !last.is_empty() || trailers.is_none() {
            out.send_data(last, trailers.is_none())?;
        }
        trailers.map_or(Ok(()), |trailers| out.send_trailers(trailers))
    }
}
