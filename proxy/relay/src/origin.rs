//! The scheme, host and port to which a request goes.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
    /// The destination of a tunnel.
    Tcp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub scheme: Scheme,
    /// The host in lower case. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl Scheme {
    pub fn http_or_https(is_https: bool) -> Self {
        if is_https { Self::Https } else { Self::Http }
    }

    fn default_port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Tcp => None,
        }
    }
}

impl Origin {
    /// Reads `[userinfo@]host[:port]`.
    pub fn parse(scheme: Scheme, authority: &[u8]) -> Option<Self> {
        let authority = str::from_utf8(authority.rsplit(|&byte| byte == b'@').next()?).ok()?;
        let (host, port) = match authority.strip_prefix('[') {
            Some(rest) => rest.split_once(']').filter(|(address, _)| address.parse::<Ipv6Addr>().is_ok())?,
            None => Some(authority.split_at(authority.find(':').unwrap_or(authority.len())))
                .filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)))?,
        };
        let port = match port {
            "" | ":" => scheme.default_port()?,
            port => port.strip_prefix(':').filter(|digits| !digits.starts_with('+'))?.parse().ok()?,
        };
        (1..=253).contains(&host.len()).then(|| Self { scheme, host: host.to_ascii_lowercase(), port })
    }

    /// Reads an IPv6 address and a port with no brackets, as httpx writes them in `CONNECT`.
    pub(crate) fn parse_bare_ipv6(target: &[u8]) -> Option<Self> {
        let (address, port) = str::from_utf8(target).ok()?.rsplit_once(':')?;
        Self::parse(Scheme::Tcp, format!("[{address}]:{port}").as_bytes())
    }

    /// Returns `host:port`, as written in `CONNECT`.
    pub fn host_and_port(&self) -> String {
        Self { scheme: Scheme::Tcp, ..self.clone() }.authority()
    }

    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
    }

    /// Returns whether the host is loopback, without resolving it. The unspecified address reaches loopback too.
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || is_under_localhost(&self.host)
            || self.ip().is_some_and(|ip| ip.is_loopback() || ip.is_unspecified())
    }

    /// Returns `host[:port]`, as written in a `Host` header.
    pub fn authority(&self) -> String {
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        if self.scheme.default_port() == Some(self.port) { host } else { format!("{host}:{}", self.port) }
    }
}

/// Returns whether `host` is under `localhost`. RFC 6761 makes such names loopback, but many resolvers do not.
pub(crate) fn is_under_localhost(host: &str) -> bool {
    host == "localhost." || host.trim_end_matches('.').ends_with(".localhost")
}

pub(crate) fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_private(),
        IpAddr::V6(ip) => ip.is_unique_local(),
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.scheme {
            Scheme::Http => "http://",
            Scheme::Https => "https://",
            Scheme::Tcp => "",
        })?;
        f.write_str(&self.authority())
    }
}
