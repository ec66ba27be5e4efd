//! The limits on connections, and on how long each may wait.

use std::time::Duration;

/// The timeout for each step: connecting, asking a parent proxy for a tunnel, and a TLS handshake.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_head: usize,
    pub max_connections: usize,
    /// The longest time from a head's first byte to its last.
    pub head_timeout: Duration,
    /// The longest pause between exchanges. A running exchange has no timeout.
    pub idle_timeout: Duration,
    /// How long running exchanges may go on once the proxy is told to stop.
    pub grace: Duration,
}
