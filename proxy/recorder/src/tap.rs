//! The sink and its taps, which apply the policy, mask, hash and copy into the queue on the traffic's own threads.
//!
//! Bodies are hashed here because that is the costly part of keeping a large one. Each connection thus pays for its
//! own, on any core, and the builder is left with less work than the proxy and does not fall behind it.

use std::{
    borrow::Cow,
    net::IpAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tapstone_adapters::http::{Head, coding::Coding, grpc};
use tapstone_core::{Artifact, Hasher, Micros, Retention};
use tapstone_relay::{Direction, NotRecorded, Opening, Part, Protocol, Report};
use tokio::sync::oneshot;

use crate::{
    Notice, Policy,
    accounts::{Reason, Serial},
    context::RunContext,
    queue::Intake,
    report::{Digests, HeadFacts, ReportKind},
};

/// A larger body is treated as a file transfer, which is throttled in favour of other exchanges.
const LARGE_BODY: u64 = 8 << 20;
/// Carrying this many bytes earns an exchange `max_stall` again. A burst of uploads that is faster than the recorder is
/// then slowed to the recorder's speed, instead of being lost.
const BYTES_PER_STALL: f64 = (2 << 20) as f64;

#[derive(Clone)]
pub struct Sink(pub(crate) Arc<RunContext>);

pub struct Tap {
    context: Arc<RunContext>,
    serial: Serial,
    began: Micros,
    may_be_grpc: bool,
    /// The state is locked from hashing to queueing, so that a hash is always that of the bytes queued.
    state: Box<Mutex<TapState>>,
}

#[derive(Default)]
struct TapState {
    /// How many endings are still to come. Zero once the exchange is over, or no longer captured.
    endings_left: u8,
    /// How long the exchange has waited for room in the queue, less what its bytes have earned back.
    waited: Duration,
    /// The hashers of the two bodies, indexed by [`Direction`].
    bodies: [Hasher; 2],
    /// The hashers of the two streams, once a response has announced a tunnel or an upgrade.
    streams: Option<Box<[Hasher; 2]>>,
}

/// The heads and trailers of one read, without their credentials.
#[derive(Default)]
struct Masked {
    bytes: Vec<u8>,
    /// The masked length of each head or trailer section, or `None` if it could not be masked.
    lengths: Vec<Option<usize>>,
}

impl Sink {
    async fn admit(&self, client: IpAddr, mut opening: Opening) -> Result<Tap, NotRecorded> {
        let RunContext { queue, options, .. } = &*self.0;
        let fail_closed = options.policy == Policy::FailClosed;
        let (has_room, waited) = if fail_closed && queue.is_failing() {
            (false, Duration::ZERO)
        } else {
            queue.wait_for_room(options.policy, Duration::ZERO).await
        };
        let admitted = has_room && queue.budget.admits_an_exchange();
        let masker = &options.masker;
        let masked_target = catch_unwind(|| match masker.urls(&opening.target) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        });
        // If masking has failed, nothing of the target may be kept.
        let masked_target = masked_target.unwrap_or(Some(Vec::new()));
        let masked = masked_target.is_some();
        if let Some(target) = masked_target {
            opening.target = target;
        }
        let may_be_grpc = opening.protocol == Protocol::Http2;

        let mut intake = queue.intake();
        let serial = intake.new_serial();
        let began = intake.now.wall;
        if admitted {
            intake.push(serial, ReportKind::Began { opening, client, masked }, None);
        } else {
            intake.lose(began, 1, 0);
        }
        drop(intake);
        if fail_closed && !admitted {
            return Err(NotRecorded);
        }
        let state = Box::new(Mutex::new(TapState {
            endings_left: if admitted { 2 } else { 0 },
            waited,
            ..TapState::default()
        }));
        Ok(Tap { context: self.0.clone(), serial, began, may_be_grpc, state })
    }
}

impl tapstone_relay::Sink for Sink {
    type Tap = Tap;

    async fn begin(&self, client: IpAddr, opening: Opening) -> Result<Tap, NotRecorded> {
        self.admit(client, opening).await
    }

    fn warn(&self, message: String) {
        (self.0.notify)(Notice::Warning(message));
    }

    fn unfollowed(&self) -> Result<(), NotRecorded> {
        if self.0.options.policy == Policy::FailClosed {
            return Err(NotRecorded);
        }
        let mut intake = self.0.queue.intake();
        intake.lose_unfollowed(intake.now.wall, 0);
        Ok(())
    }

    fn holds_last_byte(&self) -> bool {
        self.0.options.policy == Policy::FailClosed
    }

    fn memory_for_heads(&self) -> usize {
        self.0.queue.budget.for_heads
    }
}

impl tapstone_relay::Tap for Tap {
    async fn report(&self, report: Report<'_>) -> Result<(), NotRecorded> {
        let queue = &self.context.queue;
        let has_bytes = matches!(report, Report::Arrived { .. } | Report::Streamed { .. });
        if has_bytes && !queue.budget.has_room_to_spare() {
            Box::pin(self.throttle_if_large()).await;
        }
        if has_bytes && !queue.budget.has_room() {
            Box::pin(self.wait_or_drop_capture()).await;
        }
        let Some(durable) = self.enqueue(report)? else { return Ok(()) };
        tokio::select! {
            biased;
            durable = durable => durable.map_err(|_| NotRecorded),
            () = Box::pin(queue.until_failing()) => Err(NotRecorded),
        }
    }

    fn abandon(&self) {
        self.end_capture(|intake, digests| {
            intake.lose_unfollowed(self.began, 1);
            ReportKind::CaptureDropped(Reason::Unfollowed, digests)
        });
    }

    fn pushed(&self) {
        if self.state.lock().endings_left > 0 {
            self.context.queue.intake().push(self.serial, ReportKind::Pushed, None);
        }
    }
}

impl Tap {
    async fn throttle_if_large(&self) {
        let waited = {
            let state = self.state.lock();
            if state.endings_left == 0 || state.bodies.iter().all(|body| body.count() <= LARGE_BODY) {
                return;
            }
            state.waited
        };
        let took = self.context.queue.throttle(self.context.options.policy, waited).await;
        self.state.lock().waited += took;
    }

    async fn wait_or_drop_capture(&self) {
        let waited = {
            let state = self.state.lock();
            if state.endings_left == 0 {
                return;
            }
            state.waited
        };
        let (has_room, took) = self.context.queue.wait_for_room(self.context.options.policy, waited).await;
        self.state.lock().waited += took;
        if !has_room {
            self.end_capture(|intake, digests| ReportKind::CaptureDropped(intake.lose(self.began, 0, 1), digests));
        }
    }

    /// Ends the capture with a last report, unless it has already ended.
    fn end_capture(&self, last: impl FnOnce(&mut Intake<'_>, Box<Digests>) -> ReportKind) {
        let mut state = self.state.lock();
        if state.endings_left > 0 {
            state.endings_left = 0;
            let digests = state.digests();
            let mut intake = self.context.queue.intake();
            let kind = last(&mut intake, digests);
            intake.push(self.serial, kind, None);
        }
    }

    /// Queues a report. Returns a receiver to wait on, if the traffic must not go on until the report is durable.
    fn enqueue(&self, report: Report<'_>) -> Result<Option<oneshot::Receiver<()>>, NotRecorded> {
        let fail_closed = self.context.options.policy == Policy::FailClosed;
        let mut state = self.state.lock();
        if state.endings_left == 0 {
            return if fail_closed { Err(NotRecorded) } else { Ok(None) };
        }
        if let (Report::Arrived { bytes, .. }, Policy::FailOpen { max_stall }) = (&report, self.context.options.policy)
        {
            state.earn_back(bytes.len(), max_stall);
        }
        let kind = match report {
            Report::Arrived { direction, bytes, parts } => {
                self.arrived(&mut state, direction, bytes, parts);
                return Ok(None);
            }
            Report::Streamed { direction, bytes } => {
                self.streamed(&mut state, direction, bytes);
                return Ok(None);
            }
            Report::Secured(certificate) => {
                self.context.queue.intake().push(self.serial, ReportKind::Secured(certificate), None);
                return Ok(None);
            }
            Report::Ended { direction, ending } => {
                match ending.switch {
                    Some(_) => state.streams = Some(Box::default()),
                    None => state.endings_left -= 1,
                }
                ReportKind::Ended { direction, ending: ending.clone(), body: state.bodies[direction as usize].id() }
            }
            Report::HalfClosed => ReportKind::HalfClosed,
            Report::Closed { carried, failure } => {
                state.endings_left -= 1;
                ReportKind::Closed { carried, failure: failure.cloned(), digests: state.digests() }
            }
        };
        let (waiter, durable) = fail_closed.then(oneshot::channel).unzip();
        self.context.queue.intake().push(self.serial, kind, waiter);
        Ok(durable)
    }

    fn streamed(&self, state: &mut TapState, direction: Direction, bytes: &[u8]) {
        let Some(streams) = &mut state.streams else { return };
        streams[direction as usize].update(bytes);
        let mut intake = self.context.queue.intake();
        intake.reserve(bytes.len());
        intake.add_part(Part::Body, bytes.len(), bytes);
        intake.push(self.serial, ReportKind::Streamed(direction), None);
    }

    fn arrived(&self, state: &mut TapState, direction: Direction, bytes: &[u8], parts: &[(Part, usize)]) {
        let mut facts = HeadFacts::default();
        let mut masked = Masked::default();
        // The builder will have stopped keeping a body over `max_body`, and needs only the length of this read.
        let is_too_large = state.bodies[direction as usize].count() > self.context.options.max_body;
        for (part, raw) in split(bytes, parts) {
            match part {
                Part::Body => drop(state.bodies[direction as usize].update(raw)),
                Part::Head | Part::Interim | Part::Trailers => self.mask(direction, part, raw, &mut facts, &mut masked),
                Part::Framing | Part::Unparsed => {}
            }
        }
        let mut safe_bytes = &masked.bytes[..];
        let mut safe_lengths = masked.lengths.into_iter();
        let mut intake = self.context.queue.intake();
        intake.reserve(if is_too_large { 0 } else { bytes.len() });
        for (part, raw) in split(bytes, parts) {
            if is_too_large && part == Part::Body {
                intake.add_part(part, raw.len(), &[]);
                continue;
            }
            let safe = match part {
                Part::Body | Part::Framing => Some(raw),
                Part::Unparsed => None,
                _ => safe_lengths.next().flatten().and_then(|length| safe_bytes.split_off(..length)),
            };
            match safe {
                Some(safe) => intake.add_part(part, safe.len(), safe),
                // What could not be masked keeps only its length.
                None => intake.add_part(Part::Unparsed, raw.len(), &[]),
            }
        }
        intake.push(self.serial, ReportKind::Arrived { direction, parts: parts.len(), facts }, None);
    }

    fn mask(&self, direction: Direction, part: Part, raw: &[u8], facts: &mut HeadFacts, masked: &mut Masked) {
        let masker = &self.context.options.masker;
        let before = masked.bytes.len();
        masked.bytes.reserve(raw.len());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if self.may_be_grpc && direction == Direction::Response && part != Part::Interim {
                facts.grpc_status = grpc::status(raw);
            }
            if part == Part::Head {
                facts.codings = Coding::of(Head(raw));
            }
            facts.masked |= match part {
                Part::Trailers => masker.fields(raw, &mut masked.bytes),
                _ => masker.head(raw, &mut masked.bytes),
            };
        }));
        if outcome.is_err() {
            masked.bytes.truncate(before);
        }
        masked.lengths.push(outcome.ok().map(|()| masked.bytes.len() - before));
    }
}

impl TapState {
    fn earn_back(&mut self, bytes: usize, max_stall: Duration) {
        if !self.waited.is_zero() {
            let share = (bytes as f64 / BYTES_PER_STALL).min(1.0);
            self.waited = self.waited.saturating_sub(max_stall.mul_f64(share));
        }
    }

    fn digests(&self) -> Box<Digests> {
        let nothing = Default::default();
        let digest = |all: &Hasher| Artifact::new(all.id(), all.count(), Retention::DigestOnly);
        let streams = self.streams.as_deref().unwrap_or(&nothing).each_ref().map(digest);
        Box::new(Digests { bodies: self.bodies.each_ref().map(Hasher::id), streams })
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.end_capture(|_, digests| ReportKind::ProxyStopped(digests));
    }
}

fn split<'a>(mut bytes: &'a [u8], parts: &'a [(Part, usize)]) -> impl Iterator<Item = (Part, &'a [u8])> {
    parts.iter().map(move |&(part, length)| (part, bytes.split_off(..length).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn carried_bytes_earn_back_waiting_time_but_cannot_save_it_up() {
        let max_stall = Duration::from_millis(250);
        let mut state = TapState { waited: max_stall, ..TapState::default() };
        state.earn_back(1 << 20, max_stall);
        assert_eq!(state.waited, max_stall / 2);
        state.earn_back(100 << 20, max_stall);
        assert_eq!(state.waited, Duration::ZERO);
    }
}
