//! A run's exchanges as OpenTelemetry spans. They are read from the ledger, so a collector that is down loses none.

mod collector;
mod gen_ai;
mod span;
mod variables;

use std::{
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tapstone_analysis::{Filter, Follower, Reader};
use tapstone_core::Tag;

use self::collector::Delivery;
use crate::Error;

pub use collector::{Collector, Dial, Stream};
pub use variables::Variables;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 1 << 20;
/// After each failure the pause doubles, from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// A run that is stopping waits no longer than this for a collector that has asked for a pause.
const LAST_PAUSE: Duration = Duration::from_secs(5);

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
    /// The last request did not wholly succeed, and that has been said.
    is_failing: bool,
    refused: u64,
}

impl Spans {
    /// Sends until `stop` is dropped, and then what is left. `warn` hears when the collector begins to fail.
    /// It fails at the end if any span was refused or never sent.
    pub fn follow(&self, ledger: &Path, stop: &Receiver<()>, warn: &dyn Fn(&Error)) -> Result<(), Error> {
        let mut reader = Reader::open(ledger, drop)?;
        let mut details = Reader::open(ledger, drop)?;
        let ledger = reader.ledger_id()?;
        let mut follower = Follower::from_seq(self.first_seq);
        let mut outbox =
            Outbox { spans: self, stop, warn, batch: Vec::new(), batch_bytes: 0, is_failing: false, refused: 0 };
        let mut goes_on = true;
        while goes_on {
            goes_on = outbox.goes_on_after(LOOK_EVERY);
            let mut is_fresh = false;
            reader.follow(&mut follower, &Filter::default(), |entry| {
                let Some(exchange) = entry.as_exchange().filter(|exchange| exchange.run == Some(self.run)) else {
                    return Ok(());
                };
                if !is_fresh {
                    details.refresh()?;
                    is_fresh = true;
                }
                let detail = details.outline(&entry)?;
                span::of(&mut details, &ledger, exchange, &detail, self.with_content)?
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
    /// Returns early, with false, once the run is stopping.
    fn goes_on_after(&self, pause: Duration) -> bool {
        self.stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)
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
        let mut pause = PAUSES[0];
        let mut is_last_try = false;
        loop {
            match collector.send(&request) {
                Delivery::Taken => self.is_failing = false,
                Delivery::Refused { count: refused, problem } => {
                    let refused = refused.unwrap_or(count).min(count);
                    self.refused += refused;
                    self.report(format!("{problem}, and refused {refused} of {count} spans, which are not sent again"));
                }
                Delivery::Postponed { problem, .. } if is_last_try => return Err(self.error(problem)),
                Delivery::Postponed { after, problem } => {
                    self.report(format!("{problem} The spans wait in the ledger"));
                    let asked = after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
                    let not_before = Instant::now() + asked;
                    // Without a random part, many recorders would all come back at once.
                    is_last_try = !self.goes_on_after(asked.max(pause.mul_f64(0.8 + 0.4 * fastrand::f64())));
                    pause = (pause * 2).min(PAUSES[1]);
                    let left = not_before.saturating_duration_since(Instant::now());
                    if left > LAST_PAUSE {
                        return Err(self.error(format!("{problem} It asked for a pause of {} s", asked.as_secs())));
                    }
                    std::thread::sleep(left);
                    continue;
                }
            }
            return Ok(());
        }
    }
}
