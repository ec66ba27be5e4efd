//! The state of one relayed HTTP/1 connection.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Direction, Ending, Failure, NotRecorded, Origin, Part, Report, Sink, Tap, Via, answer,
    budget::BudgetShare,
    context::{BusyGuard, ServerContext},
    http1::{Body, HeadScanner, RequestHead},
    peer::Peer,
    route::Plan,
};

pub(crate) struct Http1Relay<S: Sink> {
    pub(super) context: Arc<ServerContext<S>>,
    pub(super) client: Peer,
    pub(super) from: IpAddr,
    pub(super) upstream: Option<UpstreamConnection>,
    /// Idle connections to other origins that this client has used.
    pub(super) parked: VecDeque<UpstreamConnection>,
    /// The tunnel's origin, if this connection runs inside a tunnel.
    pub(super) tunnel: Option<Arc<Origin>>,
    /// The exchanges in flight, oldest first. Requests are read for the last, and responses for the first.
    pub(super) exchanges: VecDeque<InFlight<S::Tap>>,
    pub(super) upload: Upload,
    pub(super) download: Download,
    pub(super) parts: Vec<(Part, usize)>,
    /// How long the client may stay silent, if the connection is past the limit and was accepted only to be refused.
    pub(super) over_limit: Option<Duration>,
    pub(super) head_memory: BudgetShare,
    pub(super) busy: Option<BusyGuard>,
    /// When the present wait began: for a request, for the rest of a head, or for the client to close.
    pub(super) waiting_since: Instant,
    /// When to stop reading and discarding the client's input. It is set by the first input after our FIN.
    pub(super) linger_deadline: Option<Instant>,
}

pub(super) struct UpstreamConnection {
    pub(super) origin: Arc<Origin>,
    pub(super) peer: Peer,
    /// A message on this connection said `Connection: close`, so the client expects to see it end.
    pub(super) is_closing: bool,
}

pub(super) struct InFlight<T> {
    pub(super) tap: T,
    pub(super) error_format: answer::ErrorFormat,
    pub(super) via: Via,
    /// Whether each message has ended, indexed by [`Direction`].
    pub(super) ended: [bool; 2],
    /// The request has gone to the present upstream, which therefore owes an answer.
    pub(super) forwarded: bool,
}

/// Why the relay loop ends.
pub(super) enum Exit<T> {
    Done,
    /// Both sockets are to be reset.
    Abort(Failure),
    Upgraded(T),
    Connected(T, Arc<Origin>, Box<Peer>),
    /// The connection continues in HTTP/2, with the exchange that asked for the upgrade, if there is one.
    Http2(Arc<Origin>, Via, Box<Peer>, Option<(T, bool)>),
}

pub(super) type Flow<S> = Result<(), Exit<<S as Sink>::Tap>>;

impl<T> From<NotRecorded> for Exit<T> {
    fn from(refusal: NotRecorded) -> Self {
        Self::Abort(refusal.into())
    }
}

impl<T: Tap> InFlight<T> {
    pub(super) async fn end(&mut self, direction: Direction, ending: Ending) -> Result<(), NotRecorded> {
        if self.ended[direction as usize] {
            return Ok(());
        }
        self.ended[direction as usize] = true;
        self.tap.report(Report::Ended { direction, ending: &ending }).await
    }

    pub(super) async fn saw(&self, direction: Direction, part: Part, bytes: &[u8]) -> Result<(), NotRecorded> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.tap.report(Report::Arrived { direction, bytes, parts: &[(part, bytes.len())] }).await
    }
}

pub(super) enum Upload {
    Head {
        scanner: HeadScanner,
        begun: bool,
    },
    /// The head is read, and waits for earlier answers before it is acted on.
    Held(Plan, Option<RequestHead>),
    Body {
        body: Body,
        forward: bool,
        offers_upgrade: bool,
    },
    /// The request offered an upgrade, so the bytes after it are HTTP only if the origin declines.
    AwaitingUpgrade,
    /// A request has been read. The next is read once few enough await their answers.
    BetweenRequests,
    /// No further request will be served.
    Discarding,
}

pub(super) enum Download {
    Head(HeadScanner),
    Body { body: Body, status: u16 },
}

impl Default for Download {
    fn default() -> Self {
        Self::Head(HeadScanner::default())
    }
}

impl Download {
    /// Returns the status of the response in progress.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Head(_) => None,
            Self::Body { status, .. } => Some(*status),
        }
    }
}
