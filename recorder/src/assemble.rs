//! The thread that turns the queue's messages into events, and keeps the watermark and the gaps true.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use tapstone_core::{
    Id, Micros, Moment, Status, Tag,
    event::{Category, Failure, Gap, ProcessStdio, Side, Typed},
};
use tapstone_proxy::{Direction, Ending, Part};

use crate::{
    Notice, Policy, Shared,
    backlog::Pending,
    collect::{Contents, Room},
    exchange::{Exchange, Interruption},
    piece::{Growth, PIECE_AGE, Piece},
    queue::{Batch, Loss, Message, PROCESS, Reason, Serial, Waiter, What},
    reading::{Job, Jobs},
};

/// Under fail-open the queue is left to grow for this long, so that the traffic seldom pays for waking this thread.
const NAP: Duration = Duration::from_millis(2);
/// How often pieces and gaps that are waiting for their time are looked at.
const TICK: Duration = Duration::from_millis(50);
/// An overload that goes on is declared in gaps of this length.
const LONGEST_UNDECLARED: Duration = Duration::from_secs(1);
/// Events go to the backlog in groups, to take its lock less often.
const HAND_OVER_AT: usize = 64;

struct Assembler<'a> {
    shared: &'a Shared,
    room: &'a Room<'a>,
    jobs: Jobs,
    ids: fastrand::Rng,
    exchanges: HashMap<Serial, Box<Exchange<'a>>>,
    /// When each exchange that has no event yet began.
    unwritten: BTreeMap<Serial, Micros>,
    /// Open exchanges that have lost bytes to the disk. Nobody is told that one of these is durable.
    incomplete: HashSet<Serial>,
    /// Every exchange begun before this has come out of the queue.
    seen_until: Micros,
    /// A gap not yet declared, and since when it has been known.
    loss: Option<Loss>,
    loss_known: Instant,
    pieces_due: VecDeque<(Instant, Serial)>,
    stdio: Option<Piece<'a, 3>>,
    ready: Vec<Pending>,
}

pub(crate) fn work(shared: &Shared, jobs: Jobs) {
    let (max_body, limit) = (shared.options.max_body, shared.options.memory / 4);
    let room = Room { ledger: &shared.ledger, max_body, limit, used: Cell::new(0) };
    let mut assembler = Assembler {
        shared,
        room: &room,
        jobs,
        ids: fastrand::Rng::with_seed(tapstone_store::random_tag().0),
        exchanges: HashMap::new(),
        unwritten: BTreeMap::new(),
        incomplete: HashSet::new(),
        seen_until: shared.clock.now().wall,
        loss: None,
        loss_known: Instant::now(),
        pieces_due: VecDeque::new(),
        stdio: None,
        ready: Vec::new(),
    };
    let mut batch = Batch::default();
    while assembler.work_off(&mut batch) {}
}

impl Assembler<'_> {
    /// Returns whether more may come.
    fn work_off(&mut self, batch: &mut Batch) -> bool {
        let nap = if self.shared.options.policy == Policy::FailClosed { Duration::ZERO } else { NAP };
        let patience = (self.loss.is_some() || !self.pieces_due.is_empty()).then_some(TICK);
        let (new_loss, goes_on) = self.shared.queue.take(batch, nap, patience);
        if let Some(loss) = new_loss {
            if self.loss.is_none() {
                self.loss_known = Instant::now();
            }
            Loss::merge(&mut self.loss, loss);
        }
        let (mut parts, mut bytes, mut split) = (&batch.parts[..], &batch.bytes[..], Vec::new());
        let mut next_bytes = |count| bytes.split_off(..count).unwrap_or_default();
        for message in batch.messages.drain(..) {
            split.clear();
            match message.what {
                What::Arrived { parts: count, .. } => {
                    split.extend(parts.split_off(..count).unwrap_or_default().iter().map(|&(part, length)| {
                        (part, next_bytes(if part == Part::Unparsed { 0 } else { length }), length)
                    }))
                }
                What::Streamed { len, .. } | What::Stdio { len, .. } => split.push((Part::Body, next_bytes(len), len)),
                _ => {}
            }
            self.take_in(message, &split);
            if self.ready.len() >= HAND_OVER_AT {
                self.shared.backlog.add(self.ready.drain(..));
            }
        }
        batch.parts.clear();
        batch.bytes.clear();
        self.write_old_pieces();
        if !goes_on {
            self.write_piece(PROCESS, self.shared.clock.now(), None);
        }
        // A connection that cannot be followed may trickle for hours, and must not give a gap for each read.
        let has_paused = new_loss.is_none() && self.loss.is_some_and(|loss| loss.reason != Reason::Unfollowed);
        let lull = has_paused || self.loss_known.elapsed() > LONGEST_UNDECLARED;
        if !goes_on || (lull && self.loss.is_some() && !self.shared.queue.is_failing()) {
            self.declare_gap();
        }
        self.shared.backlog.add(self.ready.drain(..));
        goes_on
    }

    fn take_in(&mut self, Message { serial, at, what, waiter }: Message, parts: &[(Part, &[u8], usize)]) {
        self.seen_until = at.wall;
        match (what, self.exchanges.get_mut(&serial)) {
            (What::Began { opening, masked }, _) => {
                let exchange =
                    Exchange::new(self.room, &self.shared.options, Tag(self.ids.u64(..)), at, opening, masked);
                self.exchanges.insert(serial, Box::new(exchange));
                self.unwritten.insert(serial, at.wall);
            }
            (What::Stdio { stream, .. }, _) => {
                let growth = self.stdio.get_or_insert_with(|| Piece::new(self.room)).push(stream, at.mono, parts[0].1);
                self.grew(serial, at, growth);
            }
            (What::Process(event), _) => {
                self.write_piece(serial, at, None);
                self.emit(serial, *event, false);
            }
            (_, None) => {}
            (What::Secured(certificate), Some(exchange)) => exchange.certificate = Some(Id(certificate)),
            (What::Pushed, Some(exchange)) => exchange.is_pushed = true,
            (What::Arrived { direction, masked, codings, grpc_status, .. }, Some(exchange)) => {
                exchange.grpc_status = grpc_status.or(exchange.grpc_status);
                exchange.arrived(direction, at, parts, masked, codings)
            }
            (What::Ended { direction, ending }, _) => self.end_message(serial, direction, at, Ok(ending), waiter),
            (What::Streamed { direction, .. }, Some(exchange)) => {
                let growth = exchange.streamed(direction, at, parts[0].1);
                self.grew(serial, at, growth);
            }
            (What::HalfClosed, _) => self.write_piece(serial, at, waiter),
            (What::Closed { carried, failure }, Some(exchange)) => {
                let piece = exchange.piece(at);
                let mut closed = exchange.close(at, Some(carried), Ok(failure));
                if let Some(closed) = &mut closed {
                    closed.waiter = waiter;
                }
                for event in [piece, closed].into_iter().flatten() {
                    self.emit(serial, event, false);
                }
            }
            (What::Dropped(reason), Some(exchange)) => {
                let detail = "capture was dropped midway, and the traffic went on";
                let why = Interruption { status: Status::PartiallyRecorded, category: reason.category(), detail };
                let [request, response] = [Direction::Request, Direction::Response]
                    .map(|direction| exchange.end(direction, at, Err(why.clone())));
                let mut events: Vec<Pending> = [request, response].into_iter().flatten().collect();
                events.extend(exchange.piece(at));
                events.iter_mut().for_each(Pending::not_last);
                events.push(exchange.abandon(at, why));
                events.into_iter().for_each(|event| self.emit(serial, event, false));
            }
            (What::Gone, Some(exchange)) => {
                let detail = "tapstone was stopped while the exchange was running";
                let why =
                    Interruption { status: Status::CollectionFailed, category: Category::RecorderStopped, detail };
                for event in [exchange.piece(at), exchange.close(at, None, Err(why.clone()))].into_iter().flatten() {
                    self.emit(serial, event, false);
                }
                self.end_message(serial, Direction::Request, at, Err(why.clone()), None);
                self.end_message(serial, Direction::Response, at, Err(why), None);
            }
        }
    }

    fn end_message(
        &mut self,
        serial: Serial,
        direction: Direction,
        at: Moment,
        how: Result<Ending, Interruption>,
        waiter: Option<Waiter>,
    ) {
        let ended = self.exchanges.get_mut(&serial).and_then(|exchange| exchange.end(direction, at, how));
        if let Some(event) = ended {
            self.emit(serial, Pending { waiter, ..event }, direction == Direction::Response);
        }
    }

    fn grew(&mut self, serial: Serial, at: Moment, growth: Growth) {
        match growth {
            Growth::Unremarkable => {}
            Growth::Started => self.pieces_due.push_back((Instant::now() + PIECE_AGE, serial)),
            Growth::Full => self.write_piece(serial, at, None),
        }
    }

    fn stdio_piece(&mut self, at: Moment) -> Option<Pending> {
        let mut contents = Contents::default();
        let ([stdin, stdout, stderr], order) = self.stdio.take()?.finish(&mut contents);
        let mut piece = ProcessStdio::default();
        piece.stdin = Some(stdin);
        piece.stdout = Some(stdout);
        piece.stderr = Some(stderr);
        piece.order = Some(order);
        let mut entry = piece.entry(at);
        if contents.lost {
            let failure = Failure::new(Some(Side::Recorder), Category::DiskFailing, None);
            entry = entry.failed(Status::PartiallyRecorded, failure);
        }
        Some(Pending::new(entry, contents))
    }

    fn write_piece(&mut self, serial: Serial, at: Moment, waiter: Option<Waiter>) {
        let piece = if serial == PROCESS {
            self.stdio_piece(at)
        } else {
            self.exchanges.get_mut(&serial).and_then(|exchange| exchange.piece(at))
        };
        match piece {
            Some(event) => self.emit(serial, Pending { waiter, ..event }, false),
            None if self.incomplete.contains(&serial) => {}
            None => {
                let _ = waiter.map(|waiter| waiter.send(()));
            }
        }
    }

    fn write_old_pieces(&mut self) {
        while let Some(&(_, serial)) = self.pieces_due.front().filter(|(due, _)| *due <= Instant::now()) {
            self.pieces_due.pop_front();
            self.write_piece(serial, self.shared.clock.now(), None);
        }
    }

    fn watermark(&self) -> Micros {
        let held_back = [self.unwritten.values().next().copied(), self.loss.map(|loss| loss.from)];
        held_back.into_iter().flatten().fold(self.seen_until, Micros::min)
    }

    fn emit(&mut self, serial: Serial, mut event: Pending, is_response: bool) {
        self.note_lost_bytes(serial, &mut event);
        self.unwritten.remove(&serial);
        event.item.watermark = self.watermark();
        let finished = if event.item.entry.ends() { self.exchanges.remove(&serial) } else { None };
        let Some((api, bodies)) =
            finished.and_then(|mut exchange| Some((exchange.api?, std::mem::take(&mut exchange.bodies))))
        else {
            return self.ready.push(event);
        };
        let job = Job { api, bodies, last: event, last_is_response: is_response };
        if job.is_quick() {
            return self.ready.extend(job.run(self.shared));
        }
        // The exchange's earlier events must reach the backlog before the reader's do.
        self.shared.backlog.add(self.ready.drain(..));
        self.jobs.add(job);
    }

    /// Lost bytes open a gap. Under fail-closed they also stop the exchange, whose waiters are then dropped unanswered.
    fn note_lost_bytes(&mut self, serial: Serial, event: &mut Pending) {
        if event.lost_bytes {
            if self.incomplete.insert(serial) {
                self.warn("bytes could not be spooled to disk, so only their hash is recorded".into());
            }
            let since = self.exchanges.get(&serial).map_or(self.seen_until, |exchange| exchange.began.wall);
            self.shared.queue.door().lose_to_disk(since);
        }
        if self.incomplete.contains(&serial) {
            event.waiter = None;
        }
        if event.item.entry.ends() {
            self.incomplete.remove(&serial);
        }
    }

    fn declare_gap(&mut self) {
        let Some(Loss { from, reason, missed, cut, is_uncounted }) = self.loss.take() else { return };
        let now = self.shared.clock.now();
        let mut gap = Gap::default();
        gap.reason = Some(reason.of_gap());
        gap.from = Some(from);
        gap.until = Some(now.wall);
        gap.exchanges = Some(missed).filter(|_| !is_uncounted);
        gap.cut_short = Some(cut);
        let mut event = Pending::new(gap.entry(now), Contents::default());
        event.item.watermark = self.watermark();
        self.ready.push(event);
        let missed = if is_uncounted { "an unknown number of".into() } else { missed.to_string() };
        self.warn(format!(
            "declared a gap from {from} ({}): {missed} exchanges not recorded, {cut} in part",
            reason.of_gap()
        ));
    }

    fn warn(&self, message: String) {
        (self.shared.notify)(Notice::Warning(message));
    }
}
