//! What a replay needs from its caller in order to let requests through. This crate opens no connection itself.

use std::pin::Pin;

use hyper::Uri;
use tapstone_relay::{Origin, Scheme};
use tokio::io::{AsyncRead, AsyncWrite};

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
    fn listing(&self, server: &Origin) -> Listing;
    /// Whether the application itself listens on this port of this machine. This may block.
    fn is_applications(&self, port: u16) -> bool;
    /// Whether clients go to `host` by default, with no base URL that leads elsewhere.
    fn is_default_host(&self, host: &str) -> bool;
    /// Where a request goes that was sent to us as a base URL, and its path and query there.
    fn upstream(&self, target: &str) -> Option<(Origin, String)>;
    /// Connects, with TLS if the server has it.
    fn connect<'a>(&'a self, server: &'a Origin) -> Connecting<'a>;
    /// `request` is a method and a path. An error says why it did not get there.
    fn passed(&self, request: &str, server: &Origin, outcome: Result<(), &str>);
    /// A model call was addressed to the application itself, and was kept from it.
    fn withheld(&self, request: &str, server: &Origin);
}

/// Returns the server that `url` names, if it names one.
pub(crate) fn origin_of(url: &Uri) -> Option<Origin> {
    let is_https = matches!(url.scheme_str(), Some("https" | "wss"));
    Origin::parse(Scheme::of_web(is_https), url.authority()?.as_str().as_bytes())
}

/// Returns a key that is the same for each name of this machine.
pub(crate) fn identity(server: &Origin) -> (Option<String>, u16) {
    (remote_host(server).map(Into::into), server.port)
}

/// Returns `None` for this machine, whose name and port change from run to run.
pub(crate) fn remote_host(server: &Origin) -> Option<&str> {
    (!server.is_loopback()).then_some(&server.host)
}
