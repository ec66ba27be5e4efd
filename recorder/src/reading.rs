//! Reading a finished exchange as a model call. Whatever goes wrong here costs neither traffic nor bytes.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::Receiver,
};

use tapstone_adapters::{
    http::coding::Coding,
    model::{Api, Body, Bytes, Call, Depth, Kept},
};
use tapstone_store::Content;

use crate::{
    Shared,
    backlog::Pending,
    collect::{Collected, Contents},
};

/// Each holds at most two bodies' worth of memory or file descriptors.
pub(crate) const WAITING_JOBS: usize = 8;

pub(crate) struct Job {
    pub api: &'static Api,
    /// The request's, then the response's.
    pub bodies: [Option<(Collected, Vec<Coding>)>; 2],
    /// The exchange's last HTTP event, with its summary and its waiter. It ends the exchange if this is no model call.
    pub last: Pending,
    pub last_is_response: bool,
}

pub(crate) fn work(shared: &Shared, jobs: Receiver<Job>) {
    for job in jobs {
        shared.backlog.add(job.run(shared));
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
        let [request, response] = self.bodies.each_ref().map(|body| {
            let (collected, codings) = body.as_ref()?;
            let bytes = match collected.content.as_ref().ok()? {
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
            let draft = call.draft(shared.clock.now()).input("request_body", request).input("response_body", response);
            let entry = draft.relation(if self.last_is_response { "declared_by" } else { "follows" }).finish();
            let entry = entry.within(summary.id, true);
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tapstone_core::Record;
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
                kept.extend(
                    record
                        .artifact("body")
                        .filter(|body| body.retention == tapstone_core::Retention::Content)
                        .map(|body| body.len),
                );
                categories.extend(record.facts.text("category").map(str::to_owned));
                Ok::<_, tapstone_store::Error>(true)
            };
            Snapshot::take(&ledger).unwrap().lines(Position::default(), visit).unwrap();
            kept.sort_unstable();
            assert_eq!((kept, categories), (vec![5, 5, 2 << 20, 2 << 20], vec!["reader-failed".to_owned(); 2]));
        }
    }
}
