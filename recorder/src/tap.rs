//! The part that runs on the traffic's own thread: mask, copy into the queue, and apply the policy.

use std::{
    borrow::Cow,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use tapstone_adapters::http::{Head, coding::Coding, grpc};
use tapstone_core::Micros;
use tapstone_proxy::{Direction, NotRecorded, Opening, Part, Protocol, Report};
use tokio::sync::oneshot;

use crate::{
    Notice, Policy, Shared,
    queue::{Batch, Reason, Serial, What},
};

#[derive(Clone)]
pub struct Sink(pub(crate) Arc<Shared>);

pub struct Tap {
    shared: Arc<Shared>,
    serial: Serial,
    began: Micros,
    may_be_grpc: bool,
    /// How many endings are still to come. Zero once the exchange is over, or no longer captured.
    owed: AtomicU8,
}

impl tapstone_proxy::Sink for Sink {
    type Tap = Tap;

    async fn begin(&self, mut opening: Opening) -> Result<Tap, NotRecorded> {
        let Shared { queue, options, .. } = &*self.0;
        let fail_closed = options.policy == Policy::FailClosed;
        let admitted = !(fail_closed && queue.is_failing()) && queue.wait_for_room(options.policy).await;
        let masked_target = catch_unwind(|| match options.masker.urls(&opening.target) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        });
        let masked = masked_target.unwrap_or(Some(Vec::new())).map(|target| opening.target = target).is_some();

        let may_be_grpc = opening.protocol == Protocol::Http2;
        let mut door = queue.door();
        let (serial, began) = (door.state.next_serial, door.now.wall);
        if admitted {
            door.state.next_serial += 1;
            door.push(serial, What::Began { opening, masked }, None);
        } else {
            door.lose(began, 1, 0);
        }
        if fail_closed && !admitted {
            return Err(NotRecorded);
        }
        let owed = AtomicU8::new(if admitted { 2 } else { 0 });
        Ok(Tap { shared: self.0.clone(), serial, began, may_be_grpc, owed })
    }

    fn warn(&self, message: String) {
        (self.0.notify)(Notice::Warning(message));
    }

    fn unfollowed(&self) -> Result<(), NotRecorded> {
        if self.0.options.policy == Policy::FailClosed {
            return Err(NotRecorded);
        }
        let mut door = self.0.queue.door();
        door.lose_track(door.now.wall, 0);
        Ok(())
    }

    fn holds_last_byte(&self) -> bool {
        self.0.options.policy == Policy::FailClosed
    }

    fn memory_for_heads(&self) -> usize {
        self.0.options.memory / 4
    }
}

impl tapstone_proxy::Tap for Tap {
    async fn report(&self, report: Report<'_>) -> Result<(), NotRecorded> {
        let Shared { queue, options, .. } = &*self.shared;
        let uncaptured = if options.policy == Policy::FailClosed { Err(NotRecorded) } else { Ok(()) };
        if self.owed.load(Relaxed) == 0 {
            return uncaptured;
        }
        if matches!(report, Report::Arrived { .. } | Report::Streamed { .. })
            && !queue.wait_for_room(options.policy).await
        {
            if self.owed.swap(0, Relaxed) > 0 {
                let mut door = queue.door();
                let reason = door.lose(self.began, 0, 1);
                door.push(self.serial, What::Dropped(reason), None);
            }
            return uncaptured;
        }
        match self.enqueue(report) {
            None => Ok(()),
            Some(durable) => tokio::select! {
                biased;
                durable = durable => durable.map_err(|_| NotRecorded),
                () = queue.until_failing() => Err(NotRecorded),
            },
        }
    }

    fn abandon(&self) {
        if self.owed.swap(0, Relaxed) > 0 {
            let mut door = self.shared.queue.door();
            door.lose_track(self.began, 1);
            door.push(self.serial, What::Dropped(Reason::Unfollowed), None);
        }
    }

    fn pushed(&self) {
        if self.owed.load(Relaxed) > 0 {
            self.shared.queue.door().push(self.serial, What::Pushed, None);
        }
    }
}

impl Tap {
    /// Returns what to wait for, if the traffic must not go on until this is durable.
    fn enqueue(&self, report: Report<'_>) -> Option<oneshot::Receiver<()>> {
        let mut door = self.shared.queue.door();
        let settle = |endings: u8| self.owed.store(self.owed.load(Relaxed).saturating_sub(endings), Relaxed);
        let (what, completes) = match report {
            Report::Arrived { direction, bytes, parts } => {
                (self.copy(direction, bytes, parts, &mut door.state.batch), false)
            }
            Report::Streamed { direction, bytes } => {
                door.state.batch.bytes.extend_from_slice(bytes);
                (What::Streamed { direction, len: bytes.len() }, false)
            }
            Report::Ended { direction, ending } => {
                settle(u8::from(ending.sequel.is_none()));
                (What::Ended { direction, ending: ending.clone() }, true)
            }
            Report::Secured(certificate) => (What::Secured(certificate), false),
            Report::HalfClosed => (What::HalfClosed, true),
            Report::Closed { carried, failure } => {
                settle(1);
                (What::Closed { carried, failure: failure.cloned() }, true)
            }
        };
        let (waiter, durable) =
            (completes && self.shared.options.policy == Policy::FailClosed).then(oneshot::channel).unzip();
        door.push(self.serial, what, waiter);
        durable
    }

    fn copy(&self, direction: Direction, mut bytes: &[u8], parts: &[(Part, usize)], batch: &mut Batch) -> What {
        let masker = &self.shared.options.masker;
        let (mut masked, mut codings) = (false, Vec::new());
        let mut grpc_status = None;
        for &(part, length) in parts {
            let (raw, before) = (bytes.split_off(..length).unwrap_or_default(), batch.bytes.len());
            if self.may_be_grpc && direction == Direction::Response && matches!(part, Part::Head | Part::Trailers) {
                grpc_status = grpc::status(raw);
            }
            let copied = catch_unwind(AssertUnwindSafe(|| match part {
                Part::Body | Part::Framing => batch.bytes.extend_from_slice(raw),
                Part::Head => (masked, codings) = (masker.head(raw, &mut batch.bytes), Coding::of(Head(raw))),
                Part::Interim => masked |= masker.head(raw, &mut batch.bytes),
                Part::Trailers => masked |= masker.fields(raw, &mut batch.bytes),
                Part::Unparsed => {}
            }));
            // What could not be masked keeps only its length.
            if copied.is_err() || part == Part::Unparsed {
                batch.bytes.truncate(before);
                batch.parts.push((Part::Unparsed, length));
            } else {
                batch.parts.push((part, batch.bytes.len() - before));
            }
        }
        What::Arrived { direction, parts: parts.len(), masked, codings, grpc_status }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        if *self.owed.get_mut() > 0 {
            self.shared.queue.door().push(self.serial, What::Gone, None);
        }
    }
}
