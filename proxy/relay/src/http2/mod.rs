//! Relays one HTTP/2 connection. Its frames pass untouched and in order, while [`watch`] reads along.
//!
//! Bytes are only written while the loop waits, so whatever the taps are told first has not yet left.

mod goaway;
mod holdback;
mod taps;
mod watch;

use std::{net::IpAddr, sync::Arc};

use tokio::time::sleep_until;

pub(crate) use self::{goaway::refuse_connection, watch::frames::PREFACE};
use self::{
    holdback::Holdback,
    taps::{Refusal, Taps},
    watch::{Event, FollowError, Step, Watcher},
};
use crate::{
    Category,
    Direction::{self, Request, Response},
    Failure, NotRecorded, Origin, Sink, Via,
    budget::BudgetShare,
    context::{BusyGuard, ServerContext},
    pair::{DirectionStatus, Pair},
};

/// A connection that has turned out to speak HTTP/2.
pub(crate) struct Connection<T> {
    pub pair: Pair,
    pub from: IpAddr,
    pub origin: Arc<Origin>,
    pub via: Via,
    /// The HTTP/1 exchange that asked for the upgrade, and whether its method was `HEAD`. Stream 1 answers it.
    pub upgraded: Option<(T, bool)>,
}

struct Http2Relay<S: Sink> {
    context: Arc<ServerContext<S>>,
    pair: Pair,
    /// `None` once the connection cannot be followed. The remaining traffic then passes within a gap.
    watcher: Option<Watcher>,
    taps: Taps<S>,
    /// What is held back in each direction, indexed by [`Direction`].
    holdbacks: [Holdback; 2],
    head_memory: [BudgetShare; 2],
    /// The failure to report for streams that are still open when the connection ends.
    close_failure: Option<Failure>,
    busy: Option<BusyGuard>,
}

/// Why the relay loop ends.
enum Exit {
    /// The peers ended the connection.
    Over,
    /// The sink refused to let more traffic pass.
    Refused(Refusal),
}

impl From<Refusal> for Exit {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<NotRecorded> for Exit {
    fn from(refusal: NotRecorded) -> Self {
        Self::Refused(refusal.into())
    }
}

pub(crate) async fn relay<S: Sink>(context: Arc<ServerContext<S>>, connection: Connection<S::Tap>) {
    let Connection { pair, from, origin, via, upgraded } = connection;
    let mut watcher = Watcher::new(context.limits.max_head);
    let mut taps = Taps::new(context.clone(), from, origin, via, pair.upstream.certificate);
    if let Some((tap, is_head_request)) = upgraded {
        watcher.expect_first_answer(is_head_request);
        taps.adopt(1, tap);
    }
    let mut relay = Http2Relay {
        pair,
        watcher: Some(watcher),
        taps,
        holdbacks: Default::default(),
        head_memory: [context.head_budget.share(), context.head_budget.share()],
        close_failure: None,
        busy: None,
        context,
    };
    loop {
        match relay.turn().await {
            Ok(()) => {}
            Err(Exit::Over) => return relay.close().await,
            Err(Exit::Refused(refusal)) => return relay.refuse(refusal).await,
        }
    }
}

impl<S: Sink> Http2Relay<S> {
    async fn turn(&mut self) -> Result<(), Exit> {
        for direction in [Request, Response] {
            self.advance(direction).await?;
        }
        for direction in [Request, Response] {
            self.pass_end(direction)?;
        }
        let is_idle = self.taps.is_empty() && self.pair.client.is_flushed() && self.pair.upstream.is_flushed();
        if !is_idle {
            self.busy.get_or_insert_with(|| self.context.busy());
        } else if self.busy.is_some() {
            self.busy = None;
            self.pair.client.shrink();
            self.pair.upstream.shrink();
        }
        self.wait().await
    }

    async fn wait(&mut self) -> Result<(), Exit> {
        // A hold must not time out while its receiver is behind: reading is paused, so the awaited frame may have come.
        let holds = [Request, Response].map(|direction| {
            let due = self.holdbacks[direction as usize].due();
            due.filter(|_| self.pair.ends(direction).1.is_flushed()).map(|due| (due, direction))
        });
        let Some((due, direction)) = holds.into_iter().flatten().min_by_key(|(due, _)| *due) else {
            self.pair.wait().await;
            return Ok(());
        };
        tokio::select! {
            biased;
            () = self.pair.wait() => Ok(()),
            () = sleep_until(due) => Ok(self.end_at_declared_length(direction).await?),
        }
    }

    /// Records what has arrived in one direction, and passes on what may leave.
    async fn advance(&mut self, direction: Direction) -> Result<(), Exit> {
        if self.pair.ends(direction).0.inbox.is_empty() {
            return Ok(());
        }
        if self.watcher.is_some() {
            self.busy.get_or_insert_with(|| self.context.busy());
            let failure = self.follow(direction).await?;
            let is_last = failure.is_some() || self.pair.ends(direction).0.ended.is_some();
            while self.holdbacks[direction as usize].must_release_oldest(is_last) {
                self.end_at_declared_length(direction).await?;
            }
            self.taps.until_durable().await?;
            self.pass(direction);
            let waiting = self.pair.ends(direction).0.inbox.len() - self.holdbacks[direction as usize].seen();
            let failure = failure.or_else(|| self.head_memory[direction as usize].hold(waiting).err());
            match failure {
                Some(failure) => self.stop_following(failure, waiting).await?,
                None => return Ok(()),
            }
        }
        self.pass_unfollowed()
    }

    /// Reports every frame that can be read from the inbox. Returns a failure if the rest cannot be followed.
    async fn follow(&mut self, direction: Direction) -> Result<Option<Failure>, Refusal> {
        let Some(watcher) = &mut self.watcher else { return Ok(None) };
        let from = self.pair.ends(direction).0;
        loop {
            let unseen = &from.inbox[self.holdbacks[direction as usize].seen()..];
            let (taken, step) = match watcher.read(direction, unseen, from.ended.is_some()) {
                Ok(Some(read)) => read,
                Ok(None) => return Ok(None),
                Err(error) => return Ok(Some(blame(error, direction))),
            };
            update_holds(&mut self.holdbacks, &step, self.context.sink.holds_last_byte());
            self.holdbacks[direction as usize].saw(taken);
            self.taps.report(step).await?;
        }
    }

    /// Stops waiting for `END_STREAM` on the oldest held message, and ends it at its declared length.
    async fn end_at_declared_length(&mut self, direction: Direction) -> Result<(), Refusal> {
        if let (Some(stream), Some(watcher)) = (self.holdbacks[direction as usize].release_oldest(), &mut self.watcher)
        {
            self.taps.report(watcher.end_at_declared_length(direction, stream)).await?;
        }
        Ok(())
    }

    fn pass(&mut self, direction: Direction) {
        let is_between_frames = self.watcher.as_ref().is_some_and(|watcher| watcher.is_between_frames(direction));
        let count = self.holdbacks[direction as usize].take_passable(is_between_frames);
        let (from, to) = self.pair.ends(direction);
        from.pass(count, to);
    }

    /// Stops following the connection, because the HPACK state or the frame boundaries have been lost.
    async fn stop_following(&mut self, failure: Failure, unread: usize) -> Result<(), Exit> {
        let verdict = self.context.sink.unfollowed();
        let consequence = if verdict.is_ok() { "the rest of it passes within a gap" } else { "it was closed" };
        let origin = self.taps.origin();
        let detail = format!("cannot follow an HTTP/2 connection to {origin}, so {consequence}: {failure}");
        let failure = Failure { detail, ..failure };
        self.context.warn_once(failure.to_string());
        self.taps.report_unreadable(&failure, unread).await;
        if verdict.is_err() {
            return Err(Exit::Refused(Refusal { failure, request: None }));
        }
        self.taps.abandon_all();
        let _ = self.interrupt_all(&failure).await;
        self.watcher = None;
        self.holdbacks = Default::default();
        self.head_memory = [self.context.head_budget.share(), self.context.head_budget.share()];
        Ok(())
    }

    fn pass_unfollowed(&mut self) -> Result<(), Exit> {
        self.context.sink.unfollowed()?;
        for direction in [Request, Response] {
            let (from, to) = self.pair.ends(direction);
            from.pass(from.inbox.len(), to);
        }
        Ok(())
    }

    fn pass_end(&mut self, direction: Direction) -> Result<(), Exit> {
        match self.pair.status(direction) {
            DirectionStatus::Unchanged => Ok(()),
            DirectionStatus::Stopped(end) => {
                self.close_failure.get_or_insert_with(|| left_early(direction));
                self.pair.ends(direction).1.finish(end);
                Ok(())
            }
            DirectionStatus::BothStopped => {
                self.close_failure.get_or_insert_with(|| left_early(direction));
                Err(Exit::Over)
            }
            DirectionStatus::Broken(failure) => {
                self.close_failure.get_or_insert(if direction == Request { left_early(Request) } else { failure });
                Err(Exit::Over)
            }
        }
    }

    async fn interrupt_all(&mut self, failure: &Failure) -> Result<(), NotRecorded> {
        let mut recorded = Ok(());
        for step in self.watcher.iter_mut().flat_map(|watcher| watcher.interrupt_all(failure)) {
            recorded = recorded.and(self.taps.report(step).await.map_err(|_| NotRecorded));
        }
        recorded.and(self.taps.until_durable().await)
    }

    async fn close(mut self) {
        let goaway_error = self.watcher.as_ref().and_then(Watcher::goaway_error).cloned();
        if let Some(failure) = goaway_error.or(self.close_failure.take()) {
            let _ = self.interrupt_all(&failure).await;
        }
        self.pair.close().await;
    }

    async fn refuse(mut self, refusal: Refusal) {
        let _ = self.interrupt_all(&refusal.failure).await;
        self.busy = None;
        goaway::close_connection(self.pair, &self.holdbacks[Response as usize], &refusal).await;
    }
}

/// Starts and releases holds. A reset ends both messages of a stream, so one step can free bytes in either direction.
fn update_holds(holdbacks: &mut [Holdback; 2], step: &Step<'_>, holds_last_byte: bool) {
    for event in &step.events {
        match event {
            Event::LengthReached(direction) if holds_last_byte => holdbacks[*direction as usize].hold(step.stream),
            Event::Ended { direction, .. } => holdbacks[*direction as usize].release(step.stream),
            _ => {}
        }
    }
}

fn blame(error: FollowError, direction: Direction) -> Failure {
    let side = direction.sender();
    let category =
        if matches!(error, FollowError::HeadTooLarge(_)) { Category::HeadTooLarge } else { Category::Malformed };
    Failure::new(side, category, error.to_string())
}

fn left_early(direction: Direction) -> Failure {
    let side = direction.sender();
    let category = if direction == Request { Category::Aborted } else { Category::Cut };
    Failure::new(side, category, format!("the {} closed the connection before the exchange was over", side.word()))
}
