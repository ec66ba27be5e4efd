//! The builder thread, which turns queued reports into encoded events. It waits for neither a commit nor the reader.

use std::{cell::Cell, collections::HashMap, time::Duration};

use tapstone_core::{
    Id, Moment, NewEvent, Status, Tag,
    event::{Category, Typed},
};
use tapstone_relay::Direction::{Request, Response};

use crate::{
    Notice, Policy,
    accounts::{Accounts, Reason, Serial},
    backlog::Backlog,
    bodies::ReadOutcome,
    budget::Pressure,
    clients::ClientArtifacts,
    collect::{BodyMemory, Contents, Reservation},
    context::RunContext,
    exchange::{HeldEvents, Interruption, OpenExchange},
    message::Arrival,
    outbox::{PendingEvent, Waiter},
    piece::PieceBuffer,
    process,
    queue::Block,
    reading::CallReader,
    report::{Digests, PROCESS, QueuedReport, ReportKind},
};

/// Under fail-open the queue is left to grow for this long, so that the traffic seldom pays for waking the builder.
const BATCH_DELAY: Duration = Duration::from_millis(2);
/// The shortest time between checks for due pieces and gaps, in microseconds.
const TICK: u64 = 50_000;
/// How long an event waits for the end of its exchange, in microseconds, and the most memory that it may hold
/// meanwhile.
const HOLD_TIME: u64 = 250_000;
const MAX_HELD_WEIGHT: usize = 72 << 10;
/// Events go to the outbox in groups, to take its lock less often.
const HAND_OVER_AT: usize = 32;

struct Builder<'a> {
    context: &'a RunContext,
    memory: &'a BodyMemory<'a>,
    accounts: Accounts,
    call_reader: CallReader,
    ids: fastrand::Rng,
    clients: ClientArtifacts,
    exchanges: HashMap<Serial, Box<OpenExchange<'a>>>,
    stdio: Option<PieceBuffer<'a, 3>>,
    /// A monotonic time before which no piece is due.
    next_sweep: Option<u64>,
    /// The exchanges with held events whose clients may have their answers already.
    answered: Vec<Serial>,
    ready: Vec<PendingEvent>,
    backlog: Backlog,
    has_warned_of_unread: bool,
}

/// Runs the builder until the queue is closed. Returns whether everything is accounted for.
pub(crate) fn run(context: &RunContext, call_reader: CallReader) -> bool {
    let RunContext { ledger, queue, options, clock, .. } = context;
    let memory = BodyMemory { ledger, budget: &queue.budget, max_body: options.max_body, held: Cell::new(0) };
    let mut builder = Builder {
        context,
        memory: &memory,
        accounts: Accounts::new(clock.now().wall),
        call_reader,
        ids: fastrand::Rng::with_seed(tapstone_store::random_tag().0),
        clients: ClientArtifacts::new(),
        exchanges: HashMap::new(),
        stdio: None,
        next_sweep: None,
        answered: Vec::new(),
        ready: Vec::new(),
        backlog: Backlog::default(),
        has_warned_of_unread: false,
    };
    let mut is_closed = false;
    while !is_closed || (builder.call_reader.is_reading() && context.outbox.is_intact()) {
        is_closed = builder.drain_queue(is_closed);
    }
    builder.accounts.is_settled()
}

impl Builder<'_> {
    /// Processes everything in the queue, and returns whether the queue is closed.
    fn drain_queue(&mut self, was_closed: bool) -> bool {
        let RunContext { queue, options, clock, .. } = self.context;
        let delay = if options.policy == Policy::FailClosed { Duration::ZERO } else { BATCH_DELAY };
        let due = [self.next_sweep, self.accounts.gap_due(), was_closed.then_some(0)].into_iter().flatten().min();
        let timeout = due.map(|due| Duration::from_micros(due.saturating_sub(clock.now().mono).max(TICK)));
        let drained = queue.take(delay, timeout, was_closed);
        self.call_reader.begin_round();
        if let Some(losses) = drained.losses {
            self.accounts.lost(losses, drained.at);
        }
        for block in drained.blocks {
            let weight = block.weight;
            self.process_block(block);
            self.hand_over(weight);
        }
        if self.next_sweep.is_some_and(|due| due <= drained.at.mono) {
            self.write_due_pieces(drained.at);
        }
        if drained.is_closed {
            self.write_stdio(drained.at);
        }
        // While nothing can be written, one gap grows instead of many piling up.
        let can_write = || !queue.is_failing() && queue.budget.has_room();
        if drained.is_closed || self.accounts.gap_due().is_some_and(|due| due <= drained.at.mono && can_write()) {
            self.declare_gap();
        }
        self.hand_over(0);
        drained.is_closed
    }

    /// Moves built events to the outbox. They are charged to the budget before `processed`, their source, is released.
    fn hand_over(&mut self, processed: usize) {
        let queue = &self.context.queue;
        if !self.ready.is_empty() {
            self.add_to_outbox();
        }
        queue.budget.set_held(self.memory.held.get());
        queue.release(processed);
    }

    fn add_to_outbox(&mut self) {
        let RunContext { ledger, outbox, queue, .. } = self.context;
        let is_behind = outbox.is_backed_up();
        // A failing disk needs what room it has for the commit.
        if is_behind && !queue.is_failing() {
            self.backlog.spool(ledger, &mut self.ready);
        } else {
            self.backlog.close();
        }
        outbox.add(self.ready.drain(..), &queue.budget);
    }

    fn process_block(&mut self, block: Block) {
        let mut bytes = &block.bytes[..];
        let mut parts = block.parts.iter();
        let mut report_parts = Vec::new();
        for report in block.reports {
            let count = match report.kind {
                ReportKind::Arrived { parts, .. } => parts,
                ReportKind::Streamed(_) | ReportKind::Stdio(_) => 1,
                _ => 0,
            };
            report_parts.clear();
            for &(part, length, kept) in parts.by_ref().take(count) {
                report_parts.push((part, length, bytes.split_off(..kept).unwrap_or_default()));
            }
            self.process_report(report, &report_parts);
            if self.ready.len() >= HAND_OVER_AT {
                self.add_to_outbox();
            }
        }
    }

    fn process_report(&mut self, QueuedReport { serial, at, kind, waiter }: QueuedReport, parts: &[Arrival<'_>]) {
        self.accounts.saw(at.wall);
        let bytes = parts.first().map_or(&[][..], |(_, _, bytes)| bytes);
        match (kind, self.exchanges.get_mut(&serial)) {
            (ReportKind::Began { opening, client, masked }, _) => {
                self.write_answered();
                let mut exchange =
                    OpenExchange::new(self.memory, &self.context.options, Tag(self.ids.u64(..)), at, opening, masked);
                exchange.client = Some(self.clients.artifact_of(client));
                self.exchanges.insert(serial, Box::new(exchange));
                self.accounts.began(serial, at.wall);
            }
            (ReportKind::Stdio(stream), _) => self.add_stdio(stream, at, bytes),
            (ReportKind::Process(event), _) => {
                self.write_stdio(at);
                self.write(PROCESS, *event);
            }
            (_, None) => {}
            (ReportKind::Read(reading), _) => {
                self.call_reader.finished(serial);
                self.end_with(serial, *reading, None);
            }
            // The exchange's traffic has ended, and it only waits to be read.
            (_, Some(exchange)) if exchange.is_over() => {}
            (ReportKind::Secured(certificate), Some(exchange)) => exchange.certificate = Some(Id(certificate)),
            (ReportKind::Pushed, Some(exchange)) => exchange.is_pushed = true,
            (ReportKind::Arrived { direction, facts, .. }, Some(exchange)) => {
                if direction == Response && exchange.held.is_some() && exchange.status.is_none() {
                    self.answered.push(serial);
                }
                exchange.arrived(direction, at, parts, facts);
                self.next_sweep = earlier(self.next_sweep, exchange.piece_due());
            }
            (ReportKind::Ended { direction, ending, body }, Some(exchange)) => {
                let event = exchange.end(direction, at, body, Ok(ending));
                self.emit(serial, [event], waiter);
            }
            (ReportKind::Streamed(direction), Some(exchange)) => {
                let piece = exchange.streamed(direction, at, bytes);
                self.next_sweep = earlier(self.next_sweep, exchange.piece_due());
                self.emit(serial, [piece], None);
            }
            (ReportKind::HalfClosed, Some(exchange)) => match exchange.stream_piece(at) {
                Some(piece) => self.emit(serial, [Some(piece)], waiter),
                None if exchange.held.is_some() => {
                    let held = exchange.held.take().map(|held| held.line);
                    self.emit(serial, [held], waiter);
                }
                None if self.accounts.has_lost_bytes(serial) => {}
                None => {
                    if let Some(waiter) = waiter {
                        let _ = waiter.send(());
                    }
                }
            },
            (ReportKind::Closed { carried, failure, digests }, Some(exchange)) => {
                let piece = exchange.stream_piece(at);
                let closed = exchange.close(at, Some(carried), digests.streams, Ok(failure));
                self.emit(serial, [piece, closed], waiter);
            }
            (ReportKind::CaptureDropped(reason, digests), Some(exchange)) => {
                let events = dropped(exchange, at, reason, &digests);
                self.emit(serial, events, None);
            }
            (ReportKind::ProxyStopped(digests), Some(exchange)) => {
                let events = stopped(exchange, at, &digests);
                self.emit(serial, events, None);
            }
        }
    }

    /// Takes an exchange's next events, and ends it if its traffic has. `waiter` waits for all of them.
    fn emit<const N: usize>(&mut self, serial: Serial, events: [Option<PendingEvent>; N], waiter: Option<Waiter>) {
        let Some(exchange) = self.exchanges.get_mut(&serial).filter(|_| events.iter().any(Option::is_some)) else {
            return;
        };
        let id = exchange.id;
        let held = exchange.held.take();
        let due = held.as_ref().map(|held| held.due);
        let mut line = held.map(|held| held.line);
        for event in events.into_iter().flatten() {
            self.extend_line(serial, id, &mut line, event);
        }
        let (Some(mut line), Some(exchange)) = (line, self.exchanges.get_mut(&serial)) else { return };
        line.waiter = waiter;
        if exchange.is_over()
            && let Some(reading) = self.call_reader.read(serial, exchange)
        {
            return self.end_with(serial, reading, Some(line));
        }
        let memory = self.memory;
        let weight = line.weight();
        let is_cheap = weight <= MAX_HELD_WEIGHT && memory.budget.pressure(memory.held.get()) == Pressure::Low;
        if line.waiter.is_some() || line.is_piece() || line.lost_bytes || !is_cheap {
            return self.write_within(serial, id, false, line);
        }
        let due = due.unwrap_or_else(|| self.context.clock.now().mono + HOLD_TIME);
        if exchange.status.is_some() || exchange.is_over() {
            self.answered.push(serial);
        }
        exchange.held = Some(HeldEvents { line, due, charge: Reservation::new(memory, weight) });
        self.next_sweep = earlier(self.next_sweep, Some(due));
    }

    /// Writes the held events of each exchange that a new one may follow from, since links lead only to earlier
    /// records.
    fn write_answered(&mut self) {
        let mut answered = std::mem::take(&mut self.answered);
        for serial in answered.drain(..) {
            if let Some(exchange) = self.exchanges.get_mut(&serial)
                && let Some(held) = exchange.held.take()
            {
                let id = exchange.id;
                self.write_within(serial, id, false, held.line);
            }
        }
        self.answered = answered;
    }

    /// Adds `event` to the exchange's next line. A piece has a line of its own.
    fn extend_line(&mut self, serial: Serial, id: Tag, line: &mut Option<PendingEvent>, event: PendingEvent) {
        match line.take() {
            Some(mut earlier) if !earlier.is_piece() && !event.is_piece() => {
                earlier.join(event);
                *line = Some(earlier);
            }
            earlier => {
                if let Some(earlier) = earlier {
                    self.write_within(serial, id, false, earlier);
                }
                *line = Some(event);
            }
        }
    }

    /// Ends an exchange with the result of reading it. `unwritten` has its last traffic event, if that was not held.
    fn end_with(&mut self, serial: Serial, reading: ReadOutcome, unwritten: Option<PendingEvent>) {
        let Some(mut exchange) = self.exchanges.remove(&serial) else { return };
        let id = exchange.id;
        if matches!(reading, ReadOutcome::Unread) && !self.has_warned_of_unread {
            self.has_warned_of_unread = true;
            self.warn(
                "model calls came faster than they could be read; those left unread are kept all the same".into(),
            );
        }
        let mut line = unwritten.or(exchange.held.take().map(|held| held.line));
        let needs_event = line.is_none() || !matches!(reading, ReadOutcome::NoCall);
        let (entry, summary) =
            reading.conclude(*exchange, needs_event.then(|| self.context.clock.now()), &self.context.options);
        if let Some(entry) = entry {
            let mut last = PendingEvent::new(entry, Contents::default());
            last.waiter = line.as_mut().and_then(|line| line.waiter.take());
            self.extend_line(serial, id, &mut line, last);
        }
        if let Some(line) = line {
            self.write_within(serial, id, true, PendingEvent { summary: Some(summary), ..line });
        }
    }

    fn write_within(&mut self, serial: Serial, id: Tag, is_last: bool, mut line: PendingEvent) {
        for event in &mut line.item.events {
            event.join(id, is_last);
        }
        self.write(serial, line);
    }

    /// Adds an event to the ready list. Lost bytes open a gap, and under fail-closed they also stop the exchange, whose
    /// waiters are dropped unanswered.
    fn write(&mut self, serial: Serial, mut event: PendingEvent) {
        if event.lost_bytes {
            let is_first_loss = self.accounts.lost_to_disk(serial, self.context.clock.now());
            if is_first_loss {
                self.warn("bytes could not be spooled to disk, so only their hash is recorded".into());
            }
        }
        if self.accounts.has_lost_bytes(serial) {
            event.waiter = None;
        }
        event.item.watermark = self.accounts.wrote(serial, event.item.events.iter().any(NewEvent::ends));
        self.ready.push(event);
    }

    fn add_stdio(&mut self, stream: usize, at: Moment, bytes: &[u8]) {
        let piece = self.stdio.get_or_insert_with(|| PieceBuffer::new(self.memory, at));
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
            let id = exchange.id;
            let held = exchange.held.take_if(|held| held.due <= now.mono);
            let request = exchange.message_piece(Request, now);
            let response = exchange.message_piece(Response, now);
            let stream = exchange.stream_piece(now);
            if let Some(held) = held {
                self.write_within(serial, id, false, held.line);
            }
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
        let now = self.context.clock.now();
        let Some((gap, watermark)) = self.accounts.declare(now.wall) else { return };
        self.warn(format!(
            "declared a gap from {} ({}): {} exchanges not recorded, {} in part",
            gap.from.unwrap_or(now.wall),
            gap.reason.as_ref().map_or("", |reason| reason.word()),
            gap.exchanges.map_or("an unknown number of".into(), |missed| missed.to_string()),
            gap.cut_short.unwrap_or(0),
        ));
        let mut event = PendingEvent::new(gap.entry(now), Contents::default());
        event.item.watermark = watermark;
        self.ready.push(event);
    }

    fn warn(&self, message: String) {
        (self.context.notify)(Notice::Warning(message));
    }
}

fn earlier(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

/// Returns the events that end an exchange whose traffic went on uncaptured.
fn dropped(
    exchange: &mut OpenExchange<'_>,
    at: Moment,
    reason: Reason,
    digests: &Digests,
) -> [Option<PendingEvent>; 4] {
    let detail = "capture was dropped midway, and the traffic went on";
    let why = Interruption { status: Status::PartiallyRecorded, category: reason.category(), detail };
    let request = exchange.end(Request, at, digests.bodies[Request as usize], Err(why.clone()));
    let response = exchange.end(Response, at, digests.bodies[Response as usize], Err(why.clone()));
    [request, response, exchange.stream_piece(at), Some(exchange.abandon(at, why))]
}

/// Returns the events that end an exchange during which the proxy was stopped.
fn stopped(exchange: &mut OpenExchange<'_>, at: Moment, digests: &Digests) -> [Option<PendingEvent>; 4] {
    let detail = "tapstone was stopped while the exchange was running";
    let why = Interruption { status: Status::CollectionFailed, category: Category::RecorderStopped, detail };
    let piece = exchange.stream_piece(at);
    let closed = exchange.close(at, None, digests.streams, Err(why.clone()));
    let request = exchange.end(Request, at, digests.bodies[Request as usize], Err(why.clone()));
    let response = exchange.end(Response, at, digests.bodies[Response as usize], Err(why));
    [piece, closed, request, response]
}
