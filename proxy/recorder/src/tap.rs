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
    queue::Intake,
    report::{Digests, HeadFacts, Occurrence},
    shared::Shared,
};

/// A larger body is treated as a file transfer, which is throttled in favour of other exchanges.
const LARGE_BODY: u64 = 8 << 20;

#[derive(Clone)]
pub struct Sink(pub(crate) Arc<Shared>);

pub struct Tap {
    shared: Arc<Shared>,
    serial: Serial,
    began: Micros,
    may_be_grpc: bool,
    /// The state is locked from hashing to queueing, so that a hash is always that of the bytes queued.
    state: Box<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// How many endings are still to come. Zero once the exchange is over, or no longer captured.
    owed: u8,
    /// How long the exchange has waited for room in the queue, in total.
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
    async fn admit(&self, client: Option<IpAddr>, mut opening: Opening) -> Result<Tap, NotRecorded> {
        let Shared { queue, options, .. } = &*self.0;
        let fail_closed = options.policy == Policy::FailClosed;
        let (has_room, waited) = match fail_closed && queue.is_failing() {
            true => (false, Duration::ZERO),
            false => queue.wait_for_room(options.policy, Duration::ZERO).await,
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
            intake.push(serial, Occurrence::Began { opening, client, masked }, None);
        } else {
            intake.lose(began, 1, 0);
        }
        drop(intake);
        if fail_closed && !admitted {
            return Err(NotRecorded);
        }
        let state = Box::new(Mutex::new(State { owed: if admitted { 2 } else { 0 }, waited, ..State::default() }));
        Ok(Tap { shared: self.0.clone(), serial, began, may_be_grpc, state })
    }
}

impl tapstone_relay::Sink for Sink {
    type Tap = Tap;

    async fn begin(&self, client: IpAddr, opening: Opening) -> Result<Tap, NotRecorded> {
        self.admit(Some(client), opening).await
    }

    fn warn(&self, message: String) {
        (self.0.notify)(Notice::Warning(message));
    }

    fn unfollowed(&self) -> Result<(), NotRecorded> {
        if self.0.options.policy == Policy::FailClosed {
            return Err(NotRecorded);
        }
        let mut intake = self.0.queue.intake();
        intake.lose_track(intake.now.wall, 0);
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
        let queue = &self.shared.queue;
        let has_bytes = matches!(report, Report::Arrived { .. } | Report::Streamed { .. });
        if has_bytes && !queue.budget.has_room_to_spare() {
            Box::pin(self.give_way_if_large()).await;
        }
        if has_bytes && !queue.budget.has_room() {
            Box::pin(self.wait_or_give_up()).await;
        }
        let Some(durable) = self.enqueue(report)? else { return Ok(()) };
        tokio::select! {
            biased;
            durable = durable => durable.map_err(|_| NotRecorded),
            () = Box::pin(queue.until_failing()) => Err(NotRecorded),
        }
    }

    fn abandon(&self) {
        self.give_up(|intake, digests| {
            intake.lose_track(self.began, 1);
            Occurrence::Dropped(Reason::Unfollowed, digests)
        });
    }

    fn pushed(&self) {
        if self.state.lock().owed > 0 {
            self.shared.queue.intake().push(self.serial, Occurrence::Pushed, None);
        }
    }
}

impl Tap {
    async fn give_way_if_large(&self) {
        let is_large = |state: &State| state.owed > 0 && state.bodies.iter().any(|body| body.count() > LARGE_BODY);
        let Some(waited) = Some(self.state.lock()).filter(|state| is_large(state)).map(|state| state.waited) else {
            return;
        };
        let took = self.shared.queue.give_way(self.shared.options.policy, waited).await;
        self.state.lock().waited += took;
    }

    async fn wait_or_give_up(&self) {
        let Some(waited) = Some(self.state.lock()).filter(|state| state.owed > 0).map(|state| state.waited) else {
            return;
        };
        let (has_room, took) = self.shared.queue.wait_for_room(self.shared.options.policy, waited).await;
        self.state.lock().waited += took;
        if !has_room {
            self.give_up(|intake, digests| Occurrence::Dropped(intake.lose(self.began, 0, 1), digests));
        }
    }

    /// Ends the capture with a last report, unless it has already ended.
    fn give_up(&self, last: impl FnOnce(&mut Intake<'_>, Box<Digests>) -> Occurrence) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.owed) > 0 {
            let digests = state.digests();
            let mut intake = self.shared.queue.intake();
            let what = last(&mut intake, digests);
            intake.push(self.serial, what, None);
        }
    }

    /// Queues a report. Returns a receiver to wait on, if the traffic must not go on until the report is durable.
    fn enqueue(&self, report: Report<'_>) -> Result<Option<oneshot::Receiver<()>>, NotRecorded> {
        let fail_closed = self.shared.options.policy == Policy::FailClosed;
        let mut state = self.state.lock();
        if state.owed == 0 {
            return if fail_closed { Err(NotRecorded) } else { Ok(None) };
        }
        let what = match report {
            Report::Arrived { direction, bytes, parts } => {
                self.arrived(&mut state, direction, bytes, parts);
                return Ok(None);
            }
            Report::Streamed { direction, bytes } => {
                self.streamed(&mut state, direction, bytes);
                return Ok(None);
            }
            Report::Secured(certificate) => {
                self.shared.queue.intake().push(self.serial, Occurrence::Secured(certificate), None);
                return Ok(None);
            }
            Report::Ended { direction, ending } => {
                match ending.sequel {
                    Some(_) => state.streams = Some(Box::default()),
                    None => state.owed -= 1,
                }
                Occurrence::Ended { direction, ending: ending.clone(), body: state.bodies[direction as usize].id() }
            }
            Report::HalfClosed => Occurrence::HalfClosed,
            Report::Closed { carried, failure } => {
                state.owed -= 1;
                Occurrence::Closed { carried, failure: failure.cloned(), digests: state.digests() }
            }
        };
        let (waiter, durable) = fail_closed.then(oneshot::channel).unzip();
        self.shared.queue.intake().push(self.serial, what, waiter);
        Ok(durable)
    }

    fn streamed(&self, state: &mut State, direction: Direction, bytes: &[u8]) {
        let Some(streams) = &mut state.streams else { return };
        streams[direction as usize].update(bytes);
        let mut intake = self.shared.queue.intake();
        intake.expect(bytes.len());
        intake.add_part(Part::Body, bytes.len(), bytes);
        intake.push(self.serial, Occurrence::Streamed(direction), None);
    }

    fn arrived(&self, state: &mut State, direction: Direction, bytes: &[u8], parts: &[(Part, usize)]) {
        let mut said = HeadFacts::default();
        let mut masked = Masked::default();
        // The builder will have stopped keeping a body over `max_body`, and needs only the length of this read.
        let is_too_large = state.bodies[direction as usize].count() > self.shared.options.max_body;
        for (part, raw) in split(bytes, parts) {
            match part {
                Part::Body => drop(state.bodies[direction as usize].update(raw)),
                Part::Head | Part::Interim | Part::Trailers => self.mask(direction, part, raw, &mut said, &mut masked),
                Part::Framing | Part::Unparsed => {}
            }
        }
        let mut safe_bytes = &masked.bytes[..];
        let mut safe_lengths = masked.lengths.into_iter();
        let mut intake = self.shared.queue.intake();
        intake.expect(if is_too_large { 0 } else { bytes.len() });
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
        intake.push(self.serial, Occurrence::Arrived { direction, parts: parts.len(), said }, None);
    }

    fn mask(&self, direction: Direction, part: Part, raw: &[u8], said: &mut HeadFacts, masked: &mut Masked) {
        let masker = &self.shared.options.masker;
        let before = masked.bytes.len();
        masked.bytes.reserve(raw.len());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if self.may_be_grpc && direction == Direction::Response && part != Part::Interim {
                said.grpc_status = grpc::status(raw);
            }
            if part == Part::Head {
                said.codings = Coding::of(Head(raw));
            }
            said.masked |= match part {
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

impl State {
    fn digests(&self) -> Box<Digests> {
        let nothing = Default::default();
        let digest = |all: &Hasher| Artifact { id: all.id(), len: all.count(), retention: Retention::DigestOnly };
        let streams = self.streams.as_deref().unwrap_or(&nothing).each_ref().map(digest);
        Box::new(Digests { bodies: self.bodies.each_ref().map(Hasher::id), streams })
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.give_up(|_, digests| Occurrence::Gone(digests));
    }
}

fn split<'a>(mut bytes: &'a [u8], parts: &'a [(Part, usize)]) -> impl Iterator<Item = (Part, &'a [u8])> {
    parts.iter().map(move |&(part, length)| (part, bytes.split_off(..length).unwrap_or_default()))
}
