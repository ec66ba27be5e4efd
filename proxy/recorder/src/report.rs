//! What the builder is told, through the queue.

use tapstone_adapters::http::coding::Coding;
use tapstone_core::{Artifact, Id, Moment};
use tapstone_relay::{Carried, Direction, Ending, Failure, Fingerprint, Opening};

use crate::{
    accounts::{Reason, Serial},
    bodies::Reading,
    budget::{EXCHANGE_WEIGHT, LINE_WEIGHT},
    outbox::{Pending, Waiter},
};

/// Stands for the run's command, which is no exchange.
pub(crate) const PROCESS: Serial = Serial::MAX;

pub(crate) struct Report {
    pub serial: Serial,
    pub at: Moment,
    pub what: Occurrence,
    pub waiter: Option<Waiter>,
}

pub(crate) enum Occurrence {
    /// `target` is already masked.
    Began {
        opening: Opening,
        client: Option<std::net::IpAddr>,
        masked: bool,
    },
    /// Takes its block's next `parts`.
    Arrived {
        direction: Direction,
        parts: usize,
        said: HeadFacts,
    },
    Ended {
        direction: Direction,
        ending: Ending,
        body: Id,
    },
    /// Takes its block's next part.
    Streamed(Direction),
    Secured(Fingerprint),
    Pushed,
    HalfClosed,
    Closed {
        carried: Carried,
        failure: Option<Failure>,
        digests: Box<Digests>,
    },
    /// The traffic went on without us.
    Dropped(Reason, Box<Digests>),
    /// The proxy was stopped under it.
    Gone(Box<Digests>),
    /// The reader is done with its bodies.
    Read(Box<Reading>),
    /// These are bytes of the command's standard stream with this number. Takes its block's next part.
    Stdio(usize),
    /// A finished event about the command.
    Process(Box<Pending>),
}

/// What is known of a head or trailers only before masking, which can take every value away.
#[derive(Default)]
pub(crate) struct HeadFacts {
    pub masked: bool,
    pub codings: Vec<Coding>,
    pub grpc_status: Option<u64>,
}

/// These are the digests of all that an exchange has put into the queue, by [`Direction`].
pub(crate) struct Digests {
    pub bodies: [Id; 2],
    pub streams: [Artifact; 2],
}

impl Occurrence {
    /// The memory that it takes, or will take once built, besides its parts.
    pub fn weight(&self) -> usize {
        size_of::<Report>()
            + match self {
                Self::Began { opening, .. } => {
                    EXCHANGE_WEIGHT + opening.target.len() + opening.method.as_ref().map_or(0, String::len)
                }
                Self::Arrived { .. } | Self::Streamed(_) | Self::Stdio(_) | Self::Secured(_) | Self::Pushed => 0,
                Self::Ended { .. } | Self::HalfClosed | Self::Closed { .. } | Self::Read(_) => LINE_WEIGHT,
                Self::Dropped(..) | Self::Gone(_) => 3 * LINE_WEIGHT,
                Self::Process(event) => event.weight(),
            }
    }
}
