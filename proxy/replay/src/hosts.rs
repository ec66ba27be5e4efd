//! Which server a recording is of, and whose recordings a client may get.

use tapstone_core::Id;
use tapstone_relay::Origin;

use crate::{matching::ParsedRequest, network::remote_host};

/// Whose answers a client may get.
#[derive(Clone, Copy)]
pub(crate) enum HostFilter<'a> {
    Any,
    /// A client that names another machine gets only that machine's.
    Host(&'a str),
    /// The client names a vendor's host because it has no base URL, though it may have had one when recording.
    DefaultHost(&'a str),
}

/// Where a recording was made.
#[derive(Clone, PartialEq)]
pub(crate) struct RecordedServer {
    /// The server's host, or `None` for this machine.
    pub host: Option<String>,
    /// Whether the client was given the address, as a base URL or as the address of a local server.
    pub was_redirected: bool,
}

impl RecordedServer {
    pub fn new(server: Option<&Origin>, had_base_url: bool) -> Self {
        let host = server.and_then(|server| remote_host(server)).map(String::from);
        Self { was_redirected: had_base_url || host.is_none(), host }
    }

    pub fn is_for(&self, host_filter: HostFilter<'_>) -> bool {
        match host_filter {
            HostFilter::Any => true,
            HostFilter::Host(host) => self.host.as_deref() == Some(host),
            HostFilter::DefaultHost(host) => self.host.as_deref() == Some(host) || self.was_redirected,
        }
    }
}

impl<'a> HostFilter<'a> {
    pub fn host(self) -> Option<&'a str> {
        match self {
            Self::Any => None,
            Self::Host(host) | Self::DefaultHost(host) => Some(host),
        }
    }

    /// Chooses among `same`, the recordings that have the request's key. Recordings of the named host exclude all
    /// others. `with_key` returns the recordings that have some other key.
    pub fn choose<'p>(
        self,
        asked: &ParsedRequest,
        same: &[usize],
        with_key: impl Fn(Id) -> Vec<usize>,
        recorded_server: impl Fn(usize) -> &'p RecordedServer,
    ) -> Vec<usize> {
        let among =
            |host_filter| Vec::from_iter(same.iter().copied().filter(|&n| recorded_server(n).is_for(host_filter)));
        let Self::DefaultHost(host) = self else { return among(self) };
        let mut chosen = among(Self::Host(host));
        if chosen.is_empty() {
            chosen = among(self);
        }
        if chosen.is_empty() {
            chosen = asked.key_behind_base_url().map(with_key).unwrap_or_default();
            chosen.retain(|&n| recorded_server(n).was_redirected);
        }
        chosen
    }
}
