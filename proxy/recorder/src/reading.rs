//! Decides when and on which thread a model call is read. A failure here affects neither traffic nor stored bytes.
//!
//! A small call is read at once, which usually costs less than encoding it. Any other goes to the reader's thread after
//! its messages have gone to the disk. If that thread has no room for it, the exchange ends unread.

use std::{
    cell::OnceCell,
    collections::HashMap,
    sync::mpsc::{SyncSender, sync_channel},
    time::{Duration, Instant},
};

use tapstone_adapters::model::{Api, Fault};
use tapstone_core::{
    Moment, NewEvent, Status,
    event::{Ended, Typed},
};

use crate::{
    Options, Summary,
    accounts::Serial,
    bodies::{Bodies, ReadOutcome},
    context::RunContext,
    exchange::{OpenExchange, path_of},
    platform,
    report::ReportKind,
};

/// The builder's time for reading small calls in one round. After that, it leaves even those to the reader's thread.
const MAX_READ_TIME_PER_ROUND: Duration = Duration::from_millis(20);
/// The descriptor limit is divided by this to cap the jobs. Each holds two spool files, and connections need the rest.
const FILES_PER_JOB: u64 = 16;
const MAX_JOBS: u64 = 4096;
/// How long the reader goes on once the run is stopping.
const GRACE: Duration = Duration::from_secs(10);

/// The builder's handle to the reader's thread.
pub(crate) struct CallReader {
    jobs: SyncSender<Job>,
    /// What each exchange that waits for the reader holds of the budget, and their sum.
    waiting: HashMap<Serial, usize>,
    weight: usize,
    read_in_round: Duration,
}

struct Job {
    serial: Serial,
    api: &'static Api,
    path: String,
    status: Option<u16>,
    bodies: Bodies,
}

impl CallReader {
    /// Returns the handle, and the function for the reader's thread, which ends when the handle is dropped.
    pub fn new() -> (Self, impl FnOnce(&RunContext) + Send + 'static) {
        let files = platform::max_open_files();
        let (jobs, waiting) = sync_channel::<Job>((files / FILES_PER_JOB).clamp(8, MAX_JOBS) as usize);
        let work = move |context: &RunContext| {
            let deadline = OnceCell::new();
            let is_late =
                || context.queue.is_closed() && *deadline.get_or_init(|| Instant::now() + GRACE) < Instant::now();
            for Job { serial, api, path, status, bodies } in waiting {
                let reading = (!is_late()).then(|| bodies.read(api, &path, status, Some(&is_late)));
                // A read that the deadline cut off must not be recorded as a response that cannot be parsed.
                let reading = reading.filter(|_| !is_late()).unwrap_or(ReadOutcome::Unread);
                drop(bodies);
                context.queue.intake().push(serial, ReportKind::Read(Box::new(reading)), None);
            }
        };
        (Self { jobs, waiting: HashMap::new(), weight: 0, read_in_round: Duration::ZERO }, work)
    }

    /// Reads the exchange or hands it to the reader, without waiting. `None` means the result comes through the queue.
    pub fn read(&mut self, serial: Serial, exchange: &mut OpenExchange<'_>) -> Option<ReadOutcome> {
        let Some(api) = exchange.api else { return Some(ReadOutcome::NoCall) };
        if exchange.bodies.are_quick_to_read() && self.read_in_round < MAX_READ_TIME_PER_ROUND {
            let began = Instant::now();
            let reading = exchange.bodies.read(api, path_of(&exchange.target), exchange.status, None);
            self.read_in_round += began.elapsed();
            return Some(reading);
        }
        let limit = exchange.memory.budget.for_reading();
        // Half of the reader's memory is left for jobs whose bodies are in files, and which take very little.
        if self.weight + exchange.charge.bytes() > limit / 2 {
            for (body, _) in exchange.bodies.0.iter_mut().flatten() {
                body.spool(exchange.memory.ledger);
            }
            exchange.charge_for_bodies();
        }
        let path = path_of(&exchange.target).to_owned();
        let bodies = exchange.bodies.clone();
        let weight = exchange.charge.bytes() + path.len();
        if self.weight + weight > limit {
            return Some(ReadOutcome::Unread);
        }
        let sent = self.jobs.try_send(Job { serial, api, path, status: exchange.status, bodies });
        if sent.is_err() {
            return Some(ReadOutcome::Unread);
        }
        exchange.charge.set(weight);
        self.waiting.insert(serial, weight);
        self.weight += weight;
        None
    }

    /// Resets the time spent on reading. The builder calls this each time that it empties the queue.
    pub fn begin_round(&mut self) {
        self.read_in_round = Duration::ZERO;
    }

    pub fn finished(&mut self, serial: Serial) {
        self.weight -= self.waiting.remove(&serial).unwrap_or(0);
    }

    pub fn is_reading(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl ReadOutcome {
    /// Returns the event that ends the exchange, if `at` gives a time for one, and the exchange's summary.
    pub fn conclude(
        self,
        exchange: OpenExchange<'_>,
        at: Option<Moment>,
        options: &Options,
    ) -> (Option<NewEvent>, Box<Summary>) {
        let Self::Call(call) = self else {
            let ended = Ended { unread: matches!(self, Self::Unread) };
            return (at.map(|at| ended.entry(at)), exchange.into_summary());
        };
        let [request, response] = exchange.bodies.0.each_ref().map(|body| Some(body.as_ref()?.0.artifact));

        let entry = at.map(|at| call.entry(at, request, response));
        let client_left = exchange.client_left;
        let mut summary = exchange.into_summary();
        match &call.fault {
            // The client had the whole answer, and did not wait for HTTP's own ending.
            None if client_left => summary.failure = None,
            Some(Fault::Unfinished) if client_left => {
                summary.failure.get_or_insert("the client stopped it".into());
            }
            _ => {}
        }
        if summary.failure.is_none() && entry.as_ref().is_some_and(|entry| entry.status() == Status::CollectionFailed) {
            summary.failure = call.problem();
        }
        summary.is_model_call = call.is_model_call();
        summary.model = call.model.clone();
        summary.input_tokens = call.input_tokens;
        summary.output_tokens = call.output_tokens;
        if let Some(observe) = &options.observe_call {
            observe(&summary, &call);
        }
        (entry, summary)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tapstone_core::{
        Line, Retention,
        event::{Category, Role},
    };
    use tapstone_relay::{Direction, Ending, Opening, Part, Report, Sink, Tap};
    use tapstone_store::{Ledger, Position, Snapshot};

    use crate::{Options, Policy, Recorder};

    #[tokio::test]
    async fn a_reader_that_panics_costs_neither_traffic_nor_bytes() {
        for policy in [Policy::FailClosed, Policy::FailOpen { max_stall: Duration::from_secs(60) }] {
            let folder = tempfile::tempdir().unwrap();
            let ledger = Ledger::create(folder.path()).unwrap();
            let options = Options {
                policy,
                masker: Default::default(),
                rules: Vec::new(),
                max_body: 1 << 30,
                memory: 1 << 20,
                seal_at: 1 << 30,
                session: None,
                user_header: None,
                anchored: None,
                observe_call: None,
            };
            let recorder = Recorder::start(ledger.root(), options, drop).unwrap();
            // The larger body is read on the reader's thread, the smaller on the builder's.
            for body in [vec![b'x'; 2 << 20], b"small".to_vec()] {
                let opening = Opening {
                    method: Some("POST".into()),
                    target: b"/reader-bug/api/chat".into(),
                    ..Opening::default()
                };
                let tap = recorder.sink().begin([127, 0, 0, 1].into(), opening).await.unwrap();
                for direction in [Direction::Request, Direction::Response] {
                    let bytes = [b"head", &body[..]].concat();
                    let parts = [(Part::Head, 4), (Part::Body, body.len())];
                    tap.report(Report::Arrived { direction, bytes: &bytes, parts: &parts }).await.unwrap();
                    tap.report(Report::Ended { direction, ending: &Ending::default() }).await.unwrap();
                }
            }
            assert_eq!(recorder.stop().unwrap().totals.exchanges, 2);
            assert!(tapstone_verify::verify_ledger(folder.path(), &Default::default()).unwrap().ok);
            let mut snapshot = Snapshot::take(&ledger).unwrap();
            let mut stored = std::collections::HashMap::new();
            for pack in snapshot.packs() {
                for member in snapshot.members(pack, 0).unwrap().members {
                    let at = tapstone_store::Location { pack, offset: member.offset };
                    let opened = snapshot.open_member::<tapstone_store::Error>(member.id, at, &mut |_| Ok(Vec::new()));
                    if let Some(mut content) = opened.unwrap() {
                        std::io::copy(&mut content, stored.entry(member.id).or_insert_with(Vec::new)).unwrap();
                    }
                }
            }
            let mut kept = Vec::new();
            let mut categories = Vec::new();
            for found in Snapshot::take(&ledger).unwrap().lines_from(Position::default()) {
                let mut line = Line::read(&found.unwrap().1).unwrap();
                if let Some(block) = line.block {
                    line.attach(&stored[&block.id]).unwrap();
                }
                for record in line.records {
                    let bodies = record.roles().filter(|(role, _)| **role == Role::Body);
                    kept.extend(
                        bodies.filter(|(_, body)| body.retention == Retention::Content).map(|(_, body)| body.len),
                    );
                    categories.extend(record.failure().category);
                }
            }
            kept.sort_unstable();
            assert_eq!((kept, categories), (vec![5, 5, 2 << 20, 2 << 20], vec![Category::ReaderFailed; 2]));
        }
    }
}
