//! The [`Sink`] and [`Tap`] traits, and the reports that the proxy gives them.

use std::{net::IpAddr, sync::Arc};

use strum::IntoStaticStr;

use crate::Origin;

/// Receives every exchange. While one of its futures is pending, that connection's bytes wait.
pub trait Sink: Send + Sync + 'static {
    type Tap: Tap;

    /// Starts an exchange whose request head has been read. An error refuses the request with 503.
    fn begin(&self, client: IpAddr, opening: Opening) -> impl Future<Output = Result<Self::Tap, NotRecorded>> + Send;

    /// Tells the operator of a problem that belongs to no exchange.
    fn warn(&self, message: String);

    /// Announces that bytes of a connection that cannot be followed are about to pass. They may hold any number of
    /// exchanges, none of which will be reported. An error ends the connection instead.
    fn unfollowed(&self) -> Result<(), NotRecorded> {
        Ok(())
    }

    /// Returns whether a message's ending must be reported before its last byte passes. That can delay HTTP/2.
    fn holds_last_byte(&self) -> bool {
        true
    }

    /// Returns how many bytes all connections together may hold in incomplete heads.
    fn memory_for_heads(&self) -> usize {
        usize::MAX
    }
}

/// Receives one exchange. It is dropped without an ending only if the proxy is stopped during the exchange.
pub trait Tap: Send + Sync + 'static {
    /// Takes a report. The bytes that it describes are passed on only after this returns. An error stops the exchange.
    fn report(&self, report: Report<'_>) -> impl Future<Output = Result<(), NotRecorded>> + Send;

    /// Notes that the rest of the exchange passes unseen, as [`Sink::unfollowed`] allowed. Failed endings follow.
    fn abandon(&self) {}

    /// Notes that the request is a server's push promise, and did not come from the client.
    fn pushed(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the ledger cannot be written, and the fail-closed policy lets nothing pass unrecorded; see tapstone's output")]
pub struct NotRecorded;

#[derive(Clone, Debug, Default)]
pub struct Opening {
    /// Absent when the head could not be parsed.
    pub method: Option<String>,
    /// Absent when the request has no valid destination.
    pub origin: Option<Arc<Origin>>,
    /// The path and query as they are sent to the origin. They may hold credentials.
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
    /// Bytes of a tunnel or an upgraded connection, after a response whose [`Ending::switch`] announced it.
    Streamed { direction: Direction, bytes: &'a [u8] },
    /// One direction of the tunnel or upgraded connection has ended, and the other goes on.
    HalfClosed,
    /// The stream is over, or what it carries will be reported as exchanges of its own.
    Closed { carried: Carried, failure: Option<&'a Failure> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request = 0,
    Response = 1,
}

impl Direction {
    pub fn sender(self) -> Side {
        if self == Self::Request { Side::Client } else { Side::Upstream }
    }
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
    pub from_proxy: bool,
    /// The client had already closed its sending side.
    pub client_closed: bool,
    /// Bytes that the origin sent past the end of its response. They are not passed on.
    pub surplus: usize,
    pub switch: Option<ProtocolSwitch>,
}

/// What a connection or an HTTP/2 stream turns into after a response, in place of further HTTP messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolSwitch {
    Upgrade,
    Tunnel,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Failure {
    pub side: Side,
    pub category: Category,
    /// An explanation for people, which names no credential.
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
    /// Returns the spelling used in the ledger, which never changes.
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
    /// The client did not accept the proxy's certificate.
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
    /// Returns the spelling used in the ledger, which never changes.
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
    /// Returns the spelling used in the ledger, which never changes.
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
    /// Returns the spelling used in the ledger, which never changes.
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
    /// Returns the spelling used in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}

/// What a tunnel or an upgraded connection turned out to carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Carried {
    Opaque,
    Http,
    Intercepted,
    Upgraded,
}

impl Carried {
    /// Returns the spelling used in the ledger, which never changes.
    pub const fn word(self) -> &'static str {
        self.into_str()
    }
}
