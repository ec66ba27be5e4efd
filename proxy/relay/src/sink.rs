//! What the proxy tells its observer.

use std::{net::IpAddr, sync::Arc};

use strum::IntoStaticStr;

use crate::Origin;

/// Receives every exchange. While one of its futures is pending, that connection's bytes wait.
pub trait Sink: Send + Sync + 'static {
    type Tap: Tap;

    /// A request head has been read. An error refuses the request with 503.
    fn begin(&self, client: IpAddr, opening: Opening) -> impl Future<Output = Result<Self::Tap, NotRecorded>> + Send;

    /// Something that the operator should hear and that belongs to no exchange.
    fn warn(&self, message: String);

    /// Bytes of a connection that can no longer be followed are about to pass. They may hold any number of exchanges,
    /// none of which will be reported. An error ends the connection instead.
    fn unfollowed(&self) -> Result<(), NotRecorded> {
        Ok(())
    }

    /// Whether it matters that a message's ending is reported before its last byte passes. In HTTP/2 that can take a wait.
    fn holds_last_byte(&self) -> bool {
        true
    }

    /// How many bytes all connections together may hold in heads that have not ended.
    fn memory_for_heads(&self) -> usize {
        usize::MAX
    }
}

/// Receives one exchange. It is dropped without an ending only when the proxy is stopped under it.
pub trait Tap: Send + Sync + 'static {
    /// The bytes that a report describes are passed on only after it returns. An error stops the exchange.
    fn report(&self, report: Report<'_>) -> impl Future<Output = Result<(), NotRecorded>> + Send;

    /// The rest of the exchange passes unseen, as [`Sink::unfollowed`] allowed. Its endings follow, as failures.
    fn abandon(&self) {}

    /// The request is the server's own promise of a push, and not the client's.
    fn pushed(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger cannot be written, and the fail-closed policy lets nothing pass unrecorded; see tapstone's output")]
pub struct NotRecorded;

#[derive(Clone, Debug, Default)]
pub struct Opening {
    /// Absent when the head could not be parsed.
    pub method: Option<String>,
    /// Absent when the request leads nowhere.
    pub origin: Option<Arc<Origin>>,
    /// Path and query as the origin is to get them. May hold credentials.
    pub target: Vec<u8>,
    pub via: Via,
    pub edits: Vec<Edit>,
    pub protocol: Protocol,
}

/// The SHA-256 of a certificate's DER.
pub type Fingerprint = [u8; 32];

#[derive(Clone, Copy, Debug)]
pub enum Report<'a> {
    /// One read's worth of a message: `parts` divide `bytes`, in order.
    Arrived { direction: Direction, bytes: &'a [u8], parts: &'a [(Part, usize)] },
    /// The origin was reached over TLS, and proved to hold this certificate.
    Secured(Fingerprint),
    /// The message is over. Each direction ends once, in either order.
    Ended { direction: Direction, ending: &'a Ending },
    /// Bytes of a tunnel or an upgraded connection, after a response whose [`Ending::sequel`] announced it.
    Streamed { direction: Direction, bytes: &'a [u8] },
    /// One direction of that stream has ended, and the other goes on.
    HalfClosed,
    /// The stream is over, or what it carries will be reported as exchanges of its own.
    Closed { carried: Carried, failure: Option<&'a Failure> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request = 0,
    Response = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// A whole head. In HTTP/2, its decoded fields written as lines.
    Head,
    /// A whole 1xx head that is not the answer.
    Interim,
    Body,
    /// Chunk sizes, extensions and line ends.
    Framing,
    /// A whole trailer section with its blank line.
    Trailers,
    /// Bytes that could not be parsed, in which credentials therefore cannot be found.
    Unparsed,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub failure: Option<Failure>,
    pub status: Option<u16>,
    /// The status is the proxy's own, not the origin's.
    pub ours: bool,
    /// The client had already closed its sending side.
    pub client_closed: bool,
    /// Bytes that the origin sent past the end of its response. They are not passed on.
    pub surplus: usize,
    pub sequel: Option<Sequel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    Upgrade,
    Tunnel,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub side: Side,
    pub category: Category,
    /// This explains it for people. Names no credential.
    pub detail: String,
}

impl Failure {
    pub fn new(side: Side, category: Category, detail: impl Into<String>) -> Self {
        Self { side, category, detail: detail.into() }
    }
}

impl From<NotRecorded> for Failure {
    fn from(refusal: NotRecorded) -> Self {
        Self::new(Side::Recorder, Category::NotRecorded, refusal.to_string())
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Side {
    Client,
    Upstream,
    Recorder,
}

impl Side {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Category {
    Unreachable,
    /// The origin's certificate could not be verified.
    BadCertificate,
    /// The client did not accept ours.
    CertificateRejected,
    /// A TLS handshake failed for any other reason.
    Handshake,
    /// The peer closed before the message was whole.
    Cut,
    Reset,
    /// The client left before it had its answer.
    Aborted,
    Malformed,
    AmbiguousFraming,
    HeadTooLarge,
    HeadTimeout,
    TooManyConnections,
    Loop,
    HostRefused,
    TokenRequired,
    NotRecorded,
}

impl Category {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// How a request reached the proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Via {
    #[default]
    Reverse,
    Forward,
    Tunnel,
}

impl Via {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// The only ways in which a forwarded request differs from the one received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Edit {
    OriginForm,
    ProxyHeaders,
    PathPrefix,
    Host,
    ParentProxy,
}

impl Edit {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Protocol {
    #[default]
    #[strum(serialize = "http/1")]
    Http1,
    #[strum(serialize = "http/2")]
    Http2,
}

impl Protocol {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Carried {
    Opaque,
    Http,
    Intercepted,
    Upgraded,
}

impl Carried {
    /// Its spelling in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}
