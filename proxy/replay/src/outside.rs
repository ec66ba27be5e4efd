//! What a replay needs from its caller in order to let requests through. This crate opens no connection itself.

use std::{fmt, net::IpAddr, pin::Pin};

use hyper::Uri;
use tokio::io::{AsyncRead, AsyncWrite};

/// A server that a client asked us to reach for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub https: bool,
    /// Lower case; an IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

/// What the user has said of a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Unlisted,
    /// It is exempt from proxies. People exempt their model servers too, so this says less than [`Self::Passed`].
    Exempt,
    /// It was named in order to be let through.
    Passed,
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A connection, or a sentence that says why there is none.
pub type Connecting<'a> = Pin<Box<dyn Future<Output = Result<Box<dyn Stream>, String>> + Send + 'a>>;

/// The world around the application under test.
pub trait Outside: Send + Sync + 'static {
    fn listing(&self, server: &Server) -> Listing;
    /// Whether the application itself listens on this port of this machine. This may block.
    fn is_applications(&self, port: u16) -> bool;
    /// Whether clients go to `host` by default, with no base URL that leads elsewhere.
    fn is_default_host(&self, host: &str) -> bool;
    /// Where a request goes that was sent to us as a base URL, and its path and query there.
    fn upstream(&self, target: &str) -> Option<(Server, String)>;
    /// Connects, with TLS if the server has it.
    fn connect<'a>(&'a self, server: &'a Server) -> Connecting<'a>;
    /// `request` is a method and a path. An error says why it did not get there.
    fn passed(&self, request: &str, server: &Server, outcome: Result<(), &str>);
    /// A model call was addressed to the application itself, and was kept from it.
    fn withheld(&self, request: &str, server: &Server);
}

impl Server {
    pub fn new(https: bool, host: &str, port: u16) -> Self {
        Self { https, host: host.to_ascii_lowercase(), port }
    }

    /// `None` if `url` names no host.
    pub(crate) fn of(url: &Uri) -> Option<Self> {
        let https = matches!(url.scheme_str(), Some("https" | "wss"));
        let host = url.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
        Some(Self { https, host, port: url.port_u16().unwrap_or(if https { 443 } else { 80 }) })
    }

    /// The same for each name of this machine.
    pub(crate) fn identity(&self) -> (Option<String>, u16) {
        (remote_host(&self.host).map(Into::into), self.port)
    }

    /// As a `Host` header has it.
    pub(crate) fn authority(&self) -> String {
        let full = self.to_string();
        full.strip_suffix(if self.https { ":443" } else { ":80" }).unwrap_or(&full).into()
    }

    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.https { "https" } else { "http" }, self.authority())
    }

    pub fn is_local(&self) -> bool {
        remote_host(&self.host).is_none()
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{open}{}{close}:{}", self.host, self.port)
    }
}

/// `None` for this machine, whose name and port change from run to run.
pub(crate) fn remote_host(host: &str) -> Option<&str> {
    let is_local_address = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    let is_local = host.rsplit('.').next() == Some("localhost") || host.parse().is_ok_and(is_local_address);
    (!is_local).then_some(host)
}
