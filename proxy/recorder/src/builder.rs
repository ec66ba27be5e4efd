//! The builder thread, which turns queued reports into encoded events. It waits for neither a commit nor the reader.

use std::{cell::Cell, collections::HashMap, time::Duration};

use tapstone_core::{
    Id, Moment, Status, Tag,
    event::{Category, Typed},
};

use crate::{
    Notice, Policy,
    accounts::{Accounts, Reason, Serial},
    bodies::Reading,
    clients::Clients,
    collect::{BodyMemory, Contents},
    exchange::{BOTH, Interruption, OpenExchange},
    message::Arrival,
    outbox::{Pending, Waiter},
    piece::Piece,
    process,
    queue::Block,
    reading::CallReader,
    report::{Digests, Occurrence, PROCESS, Report},
    shared::Shared,
};

/// Under fail-open the queue is left to grow for this long, so that the traffic seldom pays for waking this thread.
const NAP: Duration = Duration::from_millis(2);
/// The shortest time between checks for due pieces and gaps, in microseconds.
const TICK: u64 = 50_000;
/// Events go to the outbox in groups, to take its lock less often.
const HAND_OVER_AT: usize = 32;

struct Builder<'a> {
    shared: &'a Shared,
    room: &'a BodyMemory<'a>,
    accounts: Accounts,
    call_reader: CallReader,
    ids: fastrand::Rng,
    clients: Clients,
    exchanges: HashMap<Serial, Box<OpenExchange<'a>>>,
    stdio: Option<Piece<'a, 3>>,
    /// A monotonic time before which no piece is due.
    next_sweep: Option<u64>,
    ready: Vec<Pending>,
}

/// Runs the builder until the queue is closed. Returns whether everything is accounted for.
pub(crate) fn work(shared: &Shared, call_reader: CallReader) -> bool {
    let Shared { ledger, queue, options, clock, .. } = shared;
    let room = BodyMemory { ledger, budget: &queue.budget, max_body: options.max_body, held: Cell::new(0) };
    let mut builder = Builder {
        shared,
        room: &room,
        accounts: Accounts::new(clock.now().wall),
        call_reader,
        ids: fastrand::Rng::with_seed(tapstone_store::random_tag().0),
        clients: Clients::new(),
        exchanges: HashMap::new(),
        stdio: None,
        next_sweep: None,
        ready: Vec::new(),
    };
    let mut is_closed = false;
    while !is_closed || (builder.call_reader.is_reading() && shared.outbox.is_whole()) {
        is_closed = builder.empty_queue(is_closed);
    }
    builder.accounts.is_settled()
}

impl Builder<'_> {
    /// Processes everything in the queue, and returns whether the queue is closed.
    fn empty_queue(&mut self, was_closed: bool) -> bool {
        let Shared { queue, options, clock, .. } = self.shared;
        let nap = if options.policy == Policy::FailClosed { Duration::ZERO } else { NAP };
        let due = [self.next_sweep, self.accounts.gap_due(), was_closed.then_some(0)].into_iter().flatten().min();
        let patience = due.map(|due| Duration::from_micros(due.saturating_sub(clock.now().mono).max(TICK)));
        let taken = queue.take(nap, patience, was_closed);
        self.call_reader.begin_round();
        if let Some(losses) = taken.losses {
            self.accounts.lost(losses, taken.at);
        }
        for block in taken.blocks {
            let weight = block.weight;
            self.take_in_block(block);
            self.hand_over(weight);
        }
        if self.next_sweep.is_some_and(|due| due <= taken.at.mono) {
            self.write_due_pieces(taken.at);
        }
        if taken.is_closed {
            self.write_stdio(taken.at);
        }
        // While nothing can be written, one gap grows instead of many piling up.
        let can_write = || !queue.is_failing() && queue.budget.has_room();
        if taken.is_closed || self.accounts.gap_due().is_some_and(|due| due <= taken.at.mono && can_write()) {
            self.declare_gap();
        }
        self.hand_over(0);
        taken.is_closed
    }

    /// Moves built events to the outbox. They are charged to the budget before `processed`, their source, is released.
    fn hand_over(&mut self, worked_off: usize) {
        let Shared { queue, outbox, .. } = self.shared;
        if !self.ready.is_empty() {
            outbox.add(self.ready.drain(..), &queue.budget);
        }
        queue.budget.set_held(self.room.held.get());
        queue.release(worked_off);
    }

    fn take_in_block(&mut self, block: Block) {
        let mut bytes = &block.bytes[..];
        let mut parts =
            block.parts.iter().map(|&(part, length, kept)| (part, length, bytes.split_off(..kept).unwrap_or_default()));
        let mut of_report = Vec::new();
        for report in block.reports {
            let count = match report.what {
                Occurrence::Arrived { parts, .. } => parts,
                Occurrence::Streamed(_) | Occurrence::Stdio(_) => 1,
                _ => 0,
            };
            of_report.clear();
            of_report.extend(parts.by_ref().take(count));
            self.take_in(report, &of_report);
            if self.ready.len() >= HAND_OVER_AT {
                self.shared.outbox.add(self.ready.drain(..), self.room.budget);
            }
        }
    }

    fn take_in(&mut self, Report { serial, at, what, waiter }: Report, parts: &[Arrival<'_>]) {
        self.accounts.saw(at.wall);
        let bytes = parts.first().map_or(&[][..], |(_, _, bytes)| bytes);
        match (what, self.exchanges.get_mut(&serial)) {
            (Occurrence::Began { opening, client, masked }, _) => {
                let mut exchange =
                    OpenExchange::new(self.room, &self.shared.options, Tag(self.ids.u64(..)), at, opening, masked);
                exchange.client = client.map(|address| self.clients.artifact_of(address));
                self.exchanges.insert(serial, Box::new(exchange));
                self.accounts.began(serial, at.wall);
            }
            (Occurrence::Stdio(stream), _) => self.add_stdio(stream, at, bytes),
            (Occurrence::Process(event), _) => {
                self.write_stdio(at);
                self.write(PROCESS, *event);
            }
            (_, None) => {}
            (Occurrence::Read(reading), _) => {
                self.call_reader.finished(serial);
                self.end_with(serial, *reading, None);
            }
            // The exchange's traffic has ended, and it only waits to be read.
            (_, Some(exchange)) if exchange.is_over() => {}
            (Occurrence::Secured(certificate), Some(exchange)) => exchange.certificate = Some(Id(certificate)),
            (Occurrence::Pushed, Some(exchange)) => exchange.is_pushed = true,
            (Occurrence::Arrived { direction, said, .. }, Some(exchange)) => {
                exchange.arrived(direction, at, parts, said);
                self.next_sweep = earlier(self.next_sweep, exchange.piece_due());
            }
            (Occurrence::Ended { direction, ending, body }, Some(exchange)) => {
                let event = exchange.end(direction, at, body, Ok(ending));
                self.emit(serial, [event], waiter);
            }
            (Occurrence::Streamed(direction), Some(exchange)) => {
                let piece = exchange.streamed(direction, at, bytes);
                self.next_sweep = earlier(self.next_sweep, exchange.piece_due());
                self.emit(serial, [piece], None);
            }
            (Occurrence::HalfClosed, Some(exchange)) => match exchange.stream_piece(at) {
                Some(piece) => self.emit(serial, [Some(piece)], waiter),
                None if self.accounts.has_lost_bytes(serial) => {}
                None => {
                    if let Some(waiter) = waiter {
                        let _ = waiter.send(());
                    }
                }
            },
            (Occurrence::Closed { carried, failure, digests }, Some(exchange)) => {
                let piece = exchange.stream_piece(at);
                let closed = exchange.close(at, Some(carried), digests.streams, Ok(failure));
                self.emit(serial, [piece, closed], waiter);
            }
            (Occurrence::Dropped(reason, digests), Some(exchange)) => {
                let events = dropped(exchange, at, reason, &digests);
                self.emit(serial, events, None);
            }
            (Occurrence::Gone(digests), Some(exchange)) => {
                let events = stopped(exchange, at, &digests);
                self.emit(serial, events, None);
            }
        }
    }

    /// Writes an exchange's next events, and ends it if its traffic has. `waiter` waits for all of them.
    fn emit<const N: usize>(&mut self, serial: Serial, events: [Option<Pending>; N], waiter: Option<Waiter>) {
        let mut events = events.into_iter().flatten();
        let (Some(mut last), Some(exchange)) = (events.next_back(), self.exchanges.get(&serial)) else { return };
        let id = exchange.id;
        let is_over = exchange.is_over();
        for event in events {
            self.write_within(serial, id, false, event);
        }
        last.waiter = waiter;
        if !is_over {
            return self.write_within(serial, id, false, last);
        }
        let Some(exchange) = self.exchanges.get_mut(&serial) else { return };
        match self.call_reader.read(serial, exchange) {
            Some(reading) => self.end_with(serial, reading, Some(last)),
            None => self.write_within(serial, id, false, last),
        }
    }

    /// Ends an exchange with the result of reading it. `unwritten` is its last traffic event, if not yet written.
    fn end_with(&mut self, serial: Serial, reading: Reading, unwritten: Option<Pending>) {
        let Some(exchange) = self.exchanges.remove(&serial) else { return };
        let id = exchange.id;
        if matches!(reading, Reading::Unread) && self.call_reader.is_news_of_unread() {
            self.warn(
                "model calls came faster than they could be read; those left unread are kept all the same".into(),
            );
        }
        let needs_event = unwritten.is_none() || !matches!(reading, Reading::NoCall);
        let (entry, summary) =
            reading.conclude(*exchange, needs_event.then(|| self.shared.clock.now()), &self.shared.options);
        let mut last = entry.map(|entry| Pending::new(entry, Contents::default()));
        match (unwritten, &mut last) {
            (Some(mut event), Some(last)) => {
                last.waiter = event.waiter.take();
                self.write_within(serial, id, false, event);
            }
            (Some(event), None) => last = Some(event),
            (None, _) => {}
        }
        if let Some(last) = last {
            self.write_within(serial, id, true, Pending { summary: Some(summary), ..last });
        }
    }

    fn write_within(&mut self, serial: Serial, id: Tag, is_last: bool, mut event: Pending) {
        event.item.entry = event.item.entry.within(id, is_last);
        self.write(serial, event);
    }

    /// Adds an event to the ready list. Lost bytes open a gap, and under fail-closed they also stop the exchange, whose
    /// waiters are dropped unanswered.
    fn write(&mut self, serial: Serial, mut event: Pending) {
        if event.lost_bytes && self.accounts.lost_to_disk(serial, self.shared.clock.now()) {
            self.warn("bytes could not be spooled to disk, so only their hash is recorded".into());
        }
        event.waiter.take_if(|_| self.accounts.has_lost_bytes(serial));
        event.item.watermark = self.accounts.wrote(serial, event.item.entry.ends());
        self.ready.push(event);
    }

    fn add_stdio(&mut self, stream: usize, at: Moment, bytes: &[u8]) {
        let piece = self.stdio.get_or_insert_with(|| Piece::new(self.room, at));
        piece.push(stream, at.mono, bytes);
        self.next_sweep = earlier(self.next_sweep, Some(piece.due));
        if piece.is_full() {
            self.write_stdio(at);
        }
    }

    fn write_stdio(&mut self, at: Moment) {
        if let Some(piece) = self.stdio.take() {
            self.write(PROCESS, process::stdio_event(piece, at));
        }
    }

    fn write_due_pieces(&mut self, now: Moment) {
        let is_due = |due: Option<u64>| due.is_some_and(|due| due <= now.mono);
        let due = self.exchanges.iter().filter(|(_, exchange)| is_due(exchange.piece_due()));
        for serial in due.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            let Some(exchange) = self.exchanges.get_mut(&serial) else { continue };
            let [request, response] = BOTH.map(|direction| exchange.message_piece(direction, now));
            let stream = exchange.stream_piece(now);
            self.emit(serial, [request, response, stream], None);
            self.hand_over(0);
        }
        if is_due(self.stdio.as_ref().map(|piece| piece.due)) {
            self.write_stdio(now);
        }
        let next = self.exchanges.values().filter_map(|exchange| exchange.piece_due()).min();
        self.next_sweep = earlier(next, self.stdio.as_ref().map(|piece| piece.due)).map(|due| due.max(now.mono + TICK));
    }

    fn declare_gap(&mut self) {
        let now = self.shared.clock.now();
        let Some((gap, watermark)) = self.accounts.declare(now.wall) else { return };
        self.warn(format!(
            "declared a gap from {} ({}): {} exchanges not recorded, {} in part",
            gap.from.unwrap_or(now.wall),
            gap.reason.as_ref().map_or("", |reason| reason.word()),
            gap.exchanges.map_or("an unknown number of".into(), |missed| missed.to_string()),
            gap.cut_short.unwrap_or(0),
        ));
        let mut event = Pending::new(gap.entry(now), Contents::default());
        event.item.watermark = watermark;
        self.ready.push(event);
    }

    fn warn(&self, message: String) {
        (self.shared.notify)(Notice::Warning(message));
    }
}

fn earlier(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

/// Returns the events that end an exchange whose traffic went on uncaptured.
fn dropped(exchange: &mut OpenExchange<'_>, at: Moment, reason: Reason, digests: &Digests) -> [Option<Pending>; 4] {
    let detail = "capture was dropped midway, and the traffic went on";
    let why = Interruption { status: Status::PartiallyRecorded, category: reason.category(), detail };
    let [request, response] = BOTH.map(|way| exchange.end(way, at, digests.bodies[way as usize], Err(why.clone())));
    [request, response, exchange.stream_piece(at), Some(exchange.abandon(at, why))]
}

/// Returns the events that end an exchange during which the proxy was stopped.
fn stopped(exchange: &mut OpenExchange<'_>, at: Moment, digests: &Digests) -> [Option<Pending>; 4] {
    let detail = "tapstone was stopped while the exchange was running";
    let why = Interruption { status: Status::CollectionFailed, category: Category::RecorderStopped, detail };
    let piece = exchange.stream_piece(at);
    let closed = exchange.close(at, None, digests.streams, Err(why.clone()));
    let [request, response] = BOTH.map(|way| exchange.end(way, at, digests.bodies[way as usize], Err(why.clone())));
    [piece, closed, request, response]
}
