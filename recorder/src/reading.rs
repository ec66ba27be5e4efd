//! Reading a finished exchange as a model call. Whatever goes wrong here costs neither traffic nor bytes.

use std::{
    io::Read,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{SyncSender, sync_channel},
};

use rustix::process::{Resource, getrlimit};
use tapstone_adapters::{
    http::coding::Coding,
    model::{Api, Body, Bytes, Call, Depth, Kept},
};
use tapstone_core::Relation;
use tapstone_store::Content;

use crate::{
    Shared,
    backlog::Pending,
    collect::{Collected, Contents},
};

/// A waiting job takes one place, and another for each so many bytes that it holds in memory.
const PLACE_BYTES: usize = 8 << 10;
/// A job holds up to three spool files, and must leave most descriptors to the connections.
const FILES_PER_PLACE: u64 = 16;
/// Parsing from memory is several times faster than from a file.
const LARGEST_READ_AT_ONCE: u64 = 1 << 20;

/// The way to the reader's thread. It has room for many streams that end at once, so that they do not stall the queue.
pub(crate) struct Jobs {
    jobs: SyncSender<(Job, usize)>,
    places: SyncSender<()>,
    place_count: usize,
}

pub(crate) struct Job {
    pub api: &'static Api,
    /// The request's, then the response's.
    pub bodies: [Option<(Collected, Vec<Coding>)>; 2],
    /// The exchange's last HTTP event, with its summary and its waiter. It ends the exchange if this is no model call.
    pub last: Pending,
    pub last_is_response: bool,
}

impl Jobs {
    /// With the work of the reader's thread, which ends when `Self` is dropped.
    pub fn new(memory: usize) -> (Self, impl FnOnce(&Shared) + Send + 'static) {
        let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let place_count = ((memory / PLACE_BYTES) as u64).min(files / FILES_PER_PLACE).clamp(8, 4096) as usize;
        let ((jobs, waiting), (places, taken)) = (sync_channel::<(Job, usize)>(place_count), sync_channel(place_count));
        let work = move |shared: &Shared| {
            for (job, places) in waiting {
                shared.backlog.add(job.run(shared));
                taken.try_iter().take(places).for_each(drop);
            }
        };
        (Self { jobs, places, place_count }, work)
    }

    /// Waits for room.
    pub fn add(&self, job: Job) {
        let bytes: usize = job.bodies.iter().flatten().map(|(body, _)| body.memory()).sum();
        let places = (1 + bytes / PLACE_BYTES).min(self.place_count);
        if (0..places).all(|_| self.places.send(()).is_ok()) {
            let _ = self.jobs.send((job, places));
        }
    }
}

impl Job {
    /// Quick jobs are not worth a trip to another thread. Others could hold up the queue for seconds.
    pub fn is_quick(&self) -> bool {
        let plain_in_memory = |(body, codings): &(Collected, Vec<Coding>)| {
            codings.is_empty() && !matches!(body.content, Ok(Content::Spooled { .. }))
        };
        self.bodies.iter().flatten().all(plain_in_memory)
    }

    fn read(&self, path: &str, status: Option<u16>) -> Option<Call> {
        #[cfg(test)]
        assert!(!path.contains("/reader-bug/"), "a bug in a reader");
        let contents = self.bodies.each_ref().map(|body| {
            let (collected, codings) = body.as_ref()?;
            Some((in_memory_if_small(collected.content.as_ref().ok()?), codings))
        });
        let [request, response] = contents.each_ref().map(|body| {
            let (content, codings) = body.as_ref()?;
            let bytes = match content {
                Content::Memory(bytes) => Bytes::Memory(bytes),
                spooled => Bytes::Stream(spooled.reader()),
            };
            Some(Body { bytes, codings })
        });
        let status = status.filter(|_| self.bodies[1].is_some());
        self.api.read(Kept { path, status, request, response }, Depth::Facts)
    }

    /// The last HTTP event, and after it the model call if there is one.
    pub fn run(mut self, shared: &Shared) -> impl Iterator<Item = Pending> + use<> {
        let call = self.last.summary.as_ref().and_then(|summary| {
            let read =
                catch_unwind(AssertUnwindSafe(|| self.read(crate::exchange::path_of(&summary.target), summary.status)));
            read.unwrap_or_else(|_| Some(self.api.crashed()))
        });
        let event = call.zip(self.last.summary.as_deref_mut()).map(|(call, summary)| {
            let [request, response] = self.bodies.each_ref().map(|body| body.as_ref().map(|(body, _)| body.artifact));
            let relation = if self.last_is_response { Relation::DeclaredBy } else { Relation::Follows };
            let entry = call.entry(shared.clock.now(), request, response).related(relation).within(summary.id, true);
            if entry.status() == tapstone_core::Status::CollectionFailed && summary.failure.is_none() {
                summary.failure = call.problem();
            }
            (summary.model, summary.input_tokens, summary.output_tokens) =
                (call.model, call.input_tokens, call.output_tokens);
            Pending::new(entry, Contents::default())
        });
        let event = event.map(|mut event| {
            self.last.item.entry.set_ends(false);
            (event.waiter, event.summary) = (self.last.waiter.take(), self.last.summary.take());
            event.item.watermark = self.last.item.watermark;
            event
        });
        [self.last].into_iter().chain(event)
    }
}

fn in_memory_if_small(content: &Content) -> Content {
    let mut bytes = Vec::new();
    let is_small = matches!(content, Content::Spooled { len: ..=LARGEST_READ_AT_ONCE, .. });
    if is_small && content.reader().read_to_end(&mut bytes).is_ok() { bytes.into() } else { content.clone() }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tapstone_core::{
        Record, Retention,
        event::{Category, Role},
    };
    use tapstone_proxy::{Direction, Ending, Opening, Part, Report, Sink, Tap};
    use tapstone_store::{Ledger, Position, Snapshot};

    use crate::{Options, Policy, Recorder};

    #[tokio::test]
    async fn a_reader_that_panics_costs_neither_traffic_nor_bytes() {
        for policy in [Policy::FailClosed, Policy::FailOpen { max_stall: Duration::from_secs(60) }] {
            let folder = tempfile::tempdir().unwrap();
            let ledger = Ledger::create(folder.path()).unwrap();
            let (masker, rules) = Default::default();
            let options =
                Options { policy, masker, rules, max_body: 1 << 30, memory: 1 << 20, seal_at: 1 << 30, session: None };
            let recorder = Recorder::start(ledger.clone(), options, drop).unwrap();
            // The larger body is read on the reader's thread, the smaller on the assembler's.
            for body in [vec![b'x'; 2 << 20], b"small".to_vec()] {
                let opening = Opening {
                    method: Some("POST".into()),
                    target: b"/reader-bug/api/chat".into(),
                    ..Opening::default()
                };
                let tap = recorder.sink().begin(opening).await.unwrap();
                for direction in [Direction::Request, Direction::Response] {
                    let (bytes, parts) = ([b"head", &body[..]].concat(), [(Part::Head, 4), (Part::Body, body.len())]);
                    tap.report(Report::Arrived { direction, bytes: &bytes, parts: &parts }).await.unwrap();
                    tap.report(Report::Ended { direction, ending: &Ending::default() }).await.unwrap();
                }
            }
            assert_eq!(recorder.stop().unwrap().totals.exchanges, 2);
            assert!(tapstone_verify::verify_ledger(folder.path(), &Default::default()).unwrap().ok);
            let (mut kept, mut categories) = (Vec::new(), Vec::new());
            let visit = |_, line: &[u8]| {
                let record = Record::read(line).unwrap();
                let bodies = record.artifacts_by_role().filter(|(role, _)| *role == Role::Body);
                kept.extend(bodies.filter(|(_, body)| body.retention == Retention::Content).map(|(_, body)| body.len));
                categories.extend(record.failure().category);
                Ok::<_, tapstone_store::Error>(true)
            };
            Snapshot::take(&ledger).unwrap().lines(Position::default(), visit).unwrap();
            kept.sort_unstable();
            assert_eq!((kept, categories), (vec![5, 5, 2 << 20, 2 << 20], vec![Category::ReaderFailed; 2]));
        }
    }
}
