//! Sending a run's exchanges as OpenTelemetry spans. The spans are read from the ledger, so none is lost while the
//! collector is down.

mod collector;
mod gen_ai;
mod span;
mod variables;

use std::{
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

pub use collector::{Collector, Dial, Stream};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tapstone_analysis::{Filter, Follower, Reader};
use tapstone_core::Tag;
pub use variables::Variables;

use self::collector::SendOutcome;
use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 1 << 20;
/// The wait before the first retry. It doubles after each failure, up to [`MAX_BACKOFF`].
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A run that is stopping waits no longer than this for a collector that has asked for a pause.
const MAX_WAIT_AT_SHUTDOWN: Duration = Duration::from_secs(5);

/// Sends a span to `collector` for each exchange of `run`, starting at `first_seq`.
pub struct Spans {
    pub collector: Collector,
    pub service: String,
    pub with_content: bool,
    pub run: Tag,
    pub first_seq: u64,
}

/// The spans on their way to the collector.
struct Outbox<'a> {
    spans: &'a Spans,
    stop: &'a Receiver<()>,
    warn: &'a dyn Fn(&Error),
    batch: Vec<Span>,
    batch_bytes: usize,
    /// Whether the last request failed, wholly or in part. Only the first failure in a row causes a warning.
    is_failing: bool,
    refused: u64,
}

impl Spans {
    /// Sends spans until the sender of `stop` is dropped, and then sends what is left. `warn` is called when the
    /// collector begins to fail. Returns an error at the end if any span was refused or never sent.
    pub fn follow(&self, ledger: &Path, stop: &Receiver<()>, warn: &dyn Fn(&Error)) -> Result<(), Error> {
        let mut reader = Reader::open(ledger, drop)?;
        let mut detail_reader = Reader::open(ledger, drop)?;
        let ledger = reader.ledger_id()?;
        let mut follower = Follower::from_seq(self.first_seq);
        let mut outbox =
            Outbox { spans: self, stop, warn, batch: Vec::new(), batch_bytes: 0, is_failing: false, refused: 0 };
        let mut is_running = true;
        while is_running {
            is_running = outbox.sleep_unless_stopped(POLL_INTERVAL);
            let mut is_fresh = false;
            reader.follow(&mut follower, &Filter::default(), |entry| {
                let Some(exchange) = entry.as_exchange().filter(|exchange| exchange.run == Some(self.run)) else {
                    return Ok(());
                };
                if !is_fresh {
                    detail_reader.refresh()?;
                    is_fresh = true;
                }
                let detail = detail_reader.outline(&entry)?;
                span::of(&mut detail_reader, &ledger, exchange, &detail, self.with_content)?
                    .map_or(Ok(()), |span| outbox.add(span))
            })?;
            outbox.send()?;
        }
        match outbox.refused {
            0 => Ok(()),
            count => Err(outbox.error(format!("it refused {count} of them"))),
        }
    }
}

impl Outbox<'_> {
    /// Sleeps for `duration` and returns true, or returns false as soon as the run is stopping.
    fn sleep_unless_stopped(&self, duration: Duration) -> bool {
        self.stop.recv_timeout(duration) == Err(RecvTimeoutError::Timeout)
    }

    fn error(&self, problem: String) -> Error {
        Error::Remote { url: self.spans.collector.url(), problem }
    }

    fn report(&mut self, problem: String) {
        if !self.is_failing {
            (self.warn)(&self.error(problem));
        }
        self.is_failing = true;
    }

    fn add(&mut self, span: Span) -> Result<(), Error> {
        self.batch_bytes += span.encoded_len();
        self.batch.push(span);
        if self.batch_bytes >= BATCH_BYTES { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> Result<(), Error> {
        let count = self.batch.len() as u64;
        if count == 0 {
            return Ok(());
        }
        self.batch_bytes = 0;
        let Spans { collector, service, .. } = self.spans;
        let request = span::request(service, &collector.resource, std::mem::take(&mut self.batch)).encode_to_vec();
        let mut backoff = INITIAL_BACKOFF;
        let mut is_last_try = false;
        loop {
            match collector.send(&request) {
                SendOutcome::Accepted => self.is_failing = false,
                SendOutcome::Refused { count: refused, problem } => {
                    let refused = refused.unwrap_or(count).min(count);
                    self.refused += refused;
                    self.report(format!("{problem}, and refused {refused} of {count} spans, which are not sent again"));
                }
                SendOutcome::Postponed { problem, .. } if is_last_try => return Err(self.error(problem)),
                SendOutcome::Postponed { after, problem } => {
                    self.report(format!("{problem} The spans wait in the ledger"));
                    let retry_after = after.unwrap_or_default().min(MAX_RETRY_AFTER);
                    let not_before = Instant::now() + retry_after;
                    // Without jitter, many recorders would all retry at once.
                    is_last_try =
                        !self.sleep_unless_stopped(retry_after.max(backoff.mul_f64(0.8 + 0.4 * fastrand::f64())));
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                    let left = not_before.saturating_duration_since(Instant::now());
                    if left > MAX_WAIT_AT_SHUTDOWN {
                        return Err(
                            self.error(format!("{problem} It asked for a pause of {} s", retry_after.as_secs()))
                        );
                    }
                    std::thread::sleep(left);
                    continue;
                }
            }
            return Ok(());
        }
    }
}
