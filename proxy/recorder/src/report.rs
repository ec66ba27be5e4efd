//! The reports that reach the builder through the queue.

use std::net::IpAddr;

use tapstone_adapters::http::coding::Coding;
use tapstone_core::{Artifact, Id, Moment};
use tapstone_relay::{Carried, Direction, Ending, Failure, Fingerprint, Opening};

use crate::{
    accounts::{Reason, Serial},
    bodies::ReadOutcome,
    budget::{EXCHANGE_WEIGHT, LINE_WEIGHT},
    outbox::{PendingEvent, Waiter},
};

/// The serial for reports that belong to no exchange, such as those about the run's command.
pub(crate) const PROCESS: Serial = Serial::MAX;

pub(crate) struct QueuedReport {
    pub serial: Serial,
    pub at: Moment,
    pub kind: ReportKind,
    pub waiter: Option<Waiter>,
}

pub(crate) enum ReportKind {
    /// An exchange has begun. The target in `opening` is already masked.
    Began {
        opening: Opening,
        client: IpAddr,
        masked: bool,
    },
    /// One read of a message, whose bytes are the next `parts` parts of the block.
    Arrived {
        direction: Direction,
        parts: usize,
        facts: HeadFacts,
    },
    Ended {
        direction: Direction,
        ending: Ending,
        body: Id,
    },
    /// One read of a tunnel or an upgraded connection, whose bytes are the block's next part.
    Streamed(Direction),
    Secured(Fingerprint),
    Pushed,
    HalfClosed,
    Closed {
        carried: Carried,
        failure: Option<Failure>,
        digests: Box<Digests>,
    },
    /// Capture was dropped, and the traffic went on.
    CaptureDropped(Reason, Box<Digests>),
    /// The proxy was stopped during the exchange.
    ProxyStopped(Box<Digests>),
    /// The reader has finished with the exchange's bodies.
    Read(Box<ReadOutcome>),
    /// One read of the command's standard stream with this number, whose bytes are the block's next part.
    Stdio(usize),
    /// A finished event that belongs to no exchange, such as the command's start.
    Process(Box<PendingEvent>),
}

/// What is known of a head or trailers only before masking, which can take every value away.
#[derive(Default)]
pub(crate) struct HeadFacts {
    pub masked: bool,
    pub codings: Vec<Coding>,
    pub grpc_status: Option<u64>,
}

/// The digests of all that an exchange has put into the queue, indexed by [`Direction`].
pub(crate) struct Digests {
    pub bodies: [Id; 2],
    pub streams: [Artifact; 2],
}

impl ReportKind {
    /// Returns the memory that the report takes, or will take once built, besides its parts.
    pub fn weight(&self) -> usize {
        size_of::<QueuedReport>()
            + match self {
                Self::Began { opening, .. } => {
                    EXCHANGE_WEIGHT + opening.target.len() + opening.method.as_ref().map_or(0, String::len)
                }
                Self::Arrived { .. } | Self::Streamed(_) | Self::Stdio(_) | Self::Secured(_) | Self::Pushed => 0,
                Self::Ended { .. } | Self::HalfClosed | Self::Closed { .. } | Self::Read(_) => LINE_WEIGHT,
                Self::CaptureDropped(..) | Self::ProxyStopped(_) => 3 * LINE_WEIGHT,
                Self::Process(event) => event.weight(),
            }
    }
}
