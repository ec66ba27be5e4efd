//! What a replay needs from its caller in order to let requests through to their servers.

use hyper::Uri;
use tapstone_relay::{Origin, Outbound, Scheme};

/// How the user has listed a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Unlisted,
    /// The server is in `no_proxy`. People list their model servers there too, so this is weaker than [`Self::Passed`].
    Exempt,
    /// The user named the server in order to let its requests through.
    Passed,
}

/// The servers that the application under test may reach.
pub trait Network: Send + Sync + 'static {
    fn listing(&self, server: &Origin) -> Listing;
    /// Returns whether the application itself listens on this port of this machine. This call may block.
    fn is_applications(&self, port: u16) -> bool;
    /// Returns whether clients go to `host` by default, with no base URL that leads elsewhere.
    fn is_default_host(&self, host: &str) -> bool;
    /// Returns the server for a request that was sent to us as a base URL, and its path and query there.
    fn upstream(&self, target: &str) -> Option<(Origin, String)>;
    /// Returns the connector through which servers are reached.
    fn outbound(&self) -> &Outbound;
    /// Reports a request that was let through, as its method and path. An error says why it did not arrive.
    fn passed(&self, request: &str, server: &Origin, outcome: Result<(), &str>);
    /// Reports a model call that was addressed to the application itself, and was kept from it.
    fn withheld(&self, request: &str, server: &Origin);
}

/// Returns the server that `url` names, if it names one.
pub(crate) fn origin_of(url: &Uri) -> Option<Origin> {
    let is_https = matches!(url.scheme_str(), Some("https" | "wss"));
    Origin::parse(Scheme::http_or_https(is_https), url.authority()?.as_str().as_bytes())
}

/// Returns a key that is the same for each name of this machine.
pub(crate) fn identity(server: &Origin) -> (Option<String>, u16) {
    (remote_host(server).map(Into::into), server.port)
}

/// Returns the server's host, or `None` for this machine, whose name and port change from run to run.
pub(crate) fn remote_host(server: &Origin) -> Option<&str> {
    (!server.is_loopback()).then_some(&server.host)
}
