//! What a run tells the person watching it.

use std::{sync::Arc, time::Duration};

use tapstone_core::{Anchor, Micros, Tag};
use tapstone_relay::{Origin, Via};
use tapstone_store::Recovered;

#[derive(Clone, Debug)]
pub enum Notice {
    /// An exchange has ended, and that is durable.
    Exchange(Box<Summary>),
    /// All records up to this head are durable.
    Committed(Anchor),
    Recovered(Recovered),
    /// Some traffic passed unrecorded, and the gap that says so is durable.
    Gap,
    /// The ledger has stopped taking commits, for this reason.
    DiskFailing(String),
    Warning(String),
}

/// A finished exchange in brief. It holds no credential, unless the run keeps exact headers.
#[derive(Clone, Debug)]
pub struct Summary {
    pub id: Tag,
    pub began: Micros,
    pub elapsed_micros: u64,
    pub method: Option<String>,
    pub origin: Option<Arc<Origin>>,
    pub via: Via,
    pub target: String,
    pub status: Option<u16>,
    /// Why the exchange failed, if it did.
    pub failure: Option<String>,
    pub model: Option<String>,
    /// The exchange ran a model, or tried to.
    pub is_model_call: bool,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub is_unread_tunnel: bool,
    /// The exchange failed because its server could not be reached.
    pub is_unreachable: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub exchanges: u64,
    pub failed: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub gaps: u64,
    pub unread_tunnels: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, summary: &Summary) {
        self.exchanges += 1;
        self.unread_tunnels += u64::from(summary.is_unread_tunnel);
        self.failed += u64::from(summary.failure.is_some());
        self.input_tokens = self.input_tokens.saturating_add(summary.input_tokens.unwrap_or(0));
        self.output_tokens = self.output_tokens.saturating_add(summary.output_tokens.unwrap_or(0));
    }
}

/// How a run is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub totals: Totals,
    /// The number of gaps that this run has declared for runs that died.
    pub recovered_gaps: u64,
    /// How many commits took at most each of [`Self::COMMIT_BOUNDS`], and then how many there were in all.
    pub commits: [u64; 7],
    pub commit_time: Duration,
    pub queue_bytes: usize,
    pub queue_limit: usize,
    pub is_disk_failing: bool,
}

impl Health {
    /// The upper bounds of the buckets in [`Self::commits`], in seconds.
    pub const COMMIT_BOUNDS: [f64; 6] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5];

    pub(crate) fn add_commit(&mut self, took: Duration, gaps: u64, summaries: &[Box<Summary>]) {
        let first = Self::COMMIT_BOUNDS.partition_point(|&bound| bound < took.as_secs_f64());
        for count in &mut self.commits[first..] {
            *count += 1;
        }
        self.commit_time += took;
        self.totals.gaps += gaps;
        for summary in summaries {
            self.totals.add(summary);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Stopped {
    pub head: Option<Anchor>,
    pub totals: Totals,
}
