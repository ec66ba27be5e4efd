//! Addresses as people type them. The rules follow Ollama's own for `OLLAMA_HOST`.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
};

const OLLAMA_PORT: u16 = 11434;
const TAPSTONE_PORT: u16 = 11435;

/// A server to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub https: bool,
    /// The host in lower case. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// The path that goes before each request's path. It may be empty, and has no final slash.
    pub prefix: String,
}

/// An address to listen on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

/// A server to pass requests on to, written as `URL`, or as `NAME=URL` if clients find it under `/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub name: Option<String>,
    pub address: Address,
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(|character: char| character.is_whitespace() || "\"'“”‘’".contains(character))
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Address {
    /// Parses an address. Error messages never repeat the whole text, which may hold a password.
    fn parse(text: &str, bare_port: u16) -> Result<Self, String> {
        let text = unquoted(text);
        let (https, default_port, rest) = match text.split_once("://") {
            None => (false, bare_port, text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, 80, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, 443, rest),
            Some(_) => return Err("the scheme must be http:// or https://".into()),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if rest.contains('@') && !path.contains("/@") || rest.contains(['?', '#']) {
            return Err("leave out the user, password and query: tapstone adds nothing to a request, \
                        so the client must send them"
                .into());
        }
        let (host, port) = match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
            None if authority.parse::<Ipv6Addr>().is_ok() => (authority, ""),
            None if authority.bytes().all(|byte| byte.is_ascii_digit()) => ("", authority),
            None => authority.rsplit_once(':').unwrap_or((authority, "")),
        };
        if !is_name(host) && host.parse::<Ipv6Addr>().is_err() {
            return Err(format!("{host:?} is not a host name or an IP address; write HOST:PORT or a URL"));
        }
        if !path.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("write spaces and non-ASCII letters in the path as %XX".into());
        }
        let port = match port {
            "" => default_port,
            digits => digits.parse().map_err(|_| format!("{digits:?} is not a port; use a number up to 65535"))?,
        };
        let host = if host.is_empty() { "127.0.0.1".into() } else { host.to_ascii_lowercase() };
        Ok(Self { https, host, port, prefix: path.trim_end_matches('/').into() })
    }

    /// Returns Ollama's default address.
    pub fn ollama() -> Self {
        Self { https: false, host: "127.0.0.1".into(), port: OLLAMA_PORT, prefix: String::new() }
    }

    /// Returns whether connecting here would reach `listener`.
    pub fn leads_to(&self, listener: SocketAddr) -> bool {
        let reaches = |ip: IpAddr| ip == listener.ip() || (listener.ip().is_unspecified() && ip.is_loopback());
        let resolved = || (&*self.host, self.port).to_socket_addrs().into_iter().flatten();
        self.port == listener.port() && resolved().any(|found| reaches(found.ip().to_canonical()))
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut address = Self::parse(text, OLLAMA_PORT)?;
        // A server told to listen everywhere is found on loopback.
        match address.host.parse() {
            Ok(IpAddr::V4(ip)) if ip.is_unspecified() => address.host = "127.0.0.1".into(),
            Ok(IpAddr::V6(ip)) if ip.is_unspecified() => address.host = "::1".into(),
            _ => {}
        }
        if address.port == 0 { Err("port 0 cannot be connected to".into()) } else { Ok(address) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual_port) = if self.https { ("https", 443) } else { ("http", 80) };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        let port = if self.port == usual_port { String::new() } else { format!(":{}", self.port) };
        write!(f, "{scheme}://{open}{}{close}{port}{}", self.host, self.prefix)
    }
}

impl Listen {
    pub const DEFAULT: Self = Self(SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), TAPSTONE_PORT));

    /// Parses the address of a listener that has no default port, so the text must give a port.
    pub(crate) fn with_port(text: &str) -> Result<Self, String> {
        if Self::parse(text, 1)? == Self::parse(text, 2)? {
            Self::parse(text, 0)
        } else {
            Err("give a port, as in 127.0.0.1:9464".into())
        }
    }

    /// Returns where `ollama serve` would listen, given this value of `OLLAMA_HOST`.
    pub fn as_ollama(text: &str) -> Result<Self, String> {
        Self::parse(text, OLLAMA_PORT)
    }

    fn parse(text: &str, bare_port: u16) -> Result<Self, String> {
        let Address { https, host, port, prefix } = Address::parse(text, bare_port)?;
        if https || !prefix.is_empty() {
            return Err("tapstone listens for plain HTTP with no path; write HOST:PORT".into());
        }
        // Resolvers disagree on whether this name is IPv4 first, and every client tries IPv4.
        let host = if host == "localhost" { "127.0.0.1" } else { &host };
        let found = (host, port).to_socket_addrs().ok().and_then(|mut all| all.next());
        found.map(Self).ok_or_else(|| format!("{host:?} is not an address of this machine; try 127.0.0.1:{port}"))
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, TAPSTONE_PORT)
    }
}

impl FromStr for Upstream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = unquoted(text).split_once('=').map(|(name, url)| (name.trim().trim_matches('/'), url));
        match named.filter(|(name, _)| !name.is_empty() && is_name(name)) {
            Some((name, url)) => Ok(Self { name: Some(name.into()), address: url.parse()? }),
            None => Ok(Self { name: None, address: text.parse()? }),
        }
    }
}
