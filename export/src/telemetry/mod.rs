//! A run's exchanges as OpenTelemetry spans. They are read from the ledger, so a collector that is down loses none.

mod collector;
mod span;

use std::{
    path::Path,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

pub use collector::Collector;
use tapstone_core::Tag;
use tapstone_query::{Filter, Follower, Reader};

use crate::Error;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 1 << 20;

pub struct Spans {
    pub collector: Collector,
    pub service: String,
    pub with_content: bool,
    pub run: Tag,
    pub first_seq: u64,
}

impl Spans {
    /// Sends until `stop` is dropped, and then what is left. `warn` hears when the collector first fails.
    pub fn follow(&self, ledger: &Path, stop: &Receiver<()>, warn: &dyn Fn(&Error)) -> Result<(), Error> {
        let (mut reader, mut details) = (Reader::open(ledger, drop)?, Reader::open(ledger, drop)?);
        let (mut follower, ledger, mut batch, mut is_failing) =
            (Follower::from_seq(self.first_seq), reader.ledger_id()?, Vec::new(), false);
        let goes_on = || stop.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout);
        let mut send = |batch: &mut Vec<u8>| {
            let request = span::request(&self.service, &std::mem::take(batch));
            let mut is_last_try = false;
            while let Err((error, may_retry)) = self.collector.send(&request) {
                if is_last_try {
                    return Err(error);
                } else if !std::mem::replace(&mut is_failing, true) {
                    warn(&error);
                }
                if !may_retry {
                    return Ok(());
                }
                is_last_try = !goes_on();
            }
            is_failing = false;
            Ok(())
        };
        loop {
            let (is_last, mut is_fresh) = (!goes_on(), false);
            reader.follow(&mut follower, &Filter::default(), |entry| {
                if !std::mem::replace(&mut is_fresh, true) {
                    details.refresh()?;
                }
                if let Some(exchange) = entry.as_exchange().filter(|exchange| exchange.run == Some(self.run)) {
                    let detail = details.outline(&entry)?;
                    span::encode(&mut details, &ledger, exchange, &detail, self.with_content, &mut batch)?;
                }
                if batch.len() >= BATCH_BYTES { send(&mut batch) } else { Ok(()) }
            })?;
            if !batch.is_empty() {
                send(&mut batch)?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
