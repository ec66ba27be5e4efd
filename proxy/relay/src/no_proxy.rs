//! The hosts that a `no_proxy` variable names.
//!
//! No standard says how to read one. A host is listed here if Go, curl, urllib, httpx or requests would find it so.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Origin, Scheme};

#[derive(Clone, Debug, Default)]
pub struct NoProxy(Vec<Exemption>);

#[derive(Clone, Debug)]
struct Exemption {
    /// Only httpx reads a scheme.
    scheme: Option<Scheme>,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    /// Every name without a dot, which Windows writes as `<local>`.
    Dotless,
    Network(IpNet),
    /// A name, and every name under it.
    Domain(String),
}

impl NoProxy {
    /// Parses entries separated by commas or whitespace. An entry that no client could read is skipped, as clients do.
    pub fn new(list: &str) -> Self {
        let entries = list.split(|character: char| character == ',' || character.is_whitespace());
        Self(entries.filter_map(|entry| Exemption::parse(&entry.to_ascii_lowercase())).collect())
    }

    /// Returns whether no entry could be read.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether `origin` is listed. The destination of a tunnel counts as HTTPS.
    pub fn contains(&self, origin: &Origin) -> bool {
        self.0.iter().any(|entry| entry.matches(origin))
    }
}

impl Exemption {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = match text.split_once("://") {
            None if text.is_empty() => return None,
            None => (None, text),
            Some(("all", rest)) => (None, rest),
            Some(("http", rest)) => (Some(Scheme::Http), rest),
            Some(("https", rest)) => (Some(Scheme::Https), rest),
            Some(_) => return None,
        };
        if rest.is_empty() {
            return Some(Self { scheme, hosts: Hosts::All, port: None });
        }
        if let Some(network) = network(rest) {
            return Some(Self { scheme, hosts: Hosts::Network(network), port: None });
        }
        let authority = if text.contains("://") { rest.split('/').next()? } else { rest };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, "")) => (host, None),
            Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        Some(Self { scheme, hosts: Hosts::parse(host)?, port })
    }

    fn matches(&self, origin: &Origin) -> bool {
        let scheme = if origin.scheme == Scheme::Http { Scheme::Http } else { Scheme::Https };
        self.scheme.is_none_or(|listed| listed == scheme)
            && self.port.is_none_or(|listed| listed == origin.port)
            && self.hosts.contain(origin)
    }
}

impl Hosts {
    fn parse(host: &str) -> Option<Self> {
        if host == "*" {
            return Some(Self::All);
        }
        if host == "<local>" {
            return Some(Self::Dotless);
        }
        if let Some(network) = network(host) {
            return Some(Self::Network(network));
        }
        let domain = host.trim_start_matches('*').trim_matches('.');
        (!domain.is_empty()).then(|| Self::Domain(domain.into()))
    }

    fn contain(&self, origin: &Origin) -> bool {
        match self {
            Self::All => true,
            Self::Dotless => !origin.host.contains('.') && origin.ip().is_none(),
            Self::Network(network) => origin.ip().is_some_and(|ip| network.contains(&ip)),
            Self::Domain(domain) => {
                let before = origin.host.trim_end_matches('.').strip_suffix(domain.as_str());
                before.is_some_and(|before| before.is_empty() || before.ends_with('.'))
            }
        }
    }
}

/// Parses an address or a CIDR range, with or without brackets.
fn network(text: &str) -> Option<IpNet> {
    let bare = text.replace(['[', ']'], "");
    let has_port = text.contains("]:");
    let address = || bare.parse::<IpAddr>().ok().map(|ip| ip.to_canonical().into());
    bare.parse().ok().or_else(address).filter(|_| !has_port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_listed(list: &str, url: &str) -> bool {
        let (scheme, authority) = match url.split_once("://") {
            Some(("http", authority)) => (Scheme::Http, authority),
            Some((_, authority)) => (Scheme::Https, authority),
            None => (Scheme::Tcp, url),
        };
        NoProxy::new(list).contains(&Origin::parse(scheme, authority.as_bytes()).unwrap())
    }

    #[test]
    fn a_host_is_listed_in_the_form_of_any_client() {
        for (list, url) in [
            ("corp.test", "http://a.b.corp.test"),
            (".corp.test", "http://corp.test"),
            ("*.corp.test", "https://gpu.corp.test"),
            ("CORP.test.", "http://corp.test"),
            ("corp.test", "http://gpu.corp.test.:81"),
            ("a.test b.test\tc.test", "http://b.test"),
            (" a.test , ,b.test ", "b.test:443"),
            ("gpu:11434", "http://gpu:11434"),
            ("gpu:", "http://gpu:11434"),
            (".corp.test:443", "https://gpu.corp.test"),
            ("10.1.2.3:8080", "http://10.1.2.3:8080"),
            ("10.1.2.3/8", "http://10.200.0.1"),
            ("10.0.0.0/8", "http://[::ffff:10.0.0.1]"),
            ("fd00::1", "http://[fd00:0::1]:81"),
            ("[fd00::1]", "http://[fd00::1]"),
            ("[fd00::1]:81", "http://[fd00::1]:81"),
            ("fd00::/8", "[fd12::1]:443"),
            ("<local>", "http://gpu-box:11434"),
            ("a.test,*", "http://10.0.0.1"),
            ("http://gpu:11434/", "http://gpu:11434"),
            ("https://gpu", "gpu:443"),
            ("all://*.corp.test", "http://gpu.corp.test"),
            ("http://", "http://gpu"),
        ] {
            assert!(is_listed(list, url), "{list} {url}");
        }
    }

    #[test]
    fn a_likeness_or_a_broken_entry_lists_nothing() {
        for (list, url) in [
            ("", "http://gpu"),
            (", . *. : :80 [ / ftp://gpu gpu:http", "http://gpu"),
            ("corp.test", "http://corp.test.example"),
            ("corp.test", "http://notcorp.test"),
            ("<local>", "http://gpu.corp.test"),
            ("<local>", "http://[fd00::1]"),
            ("gpu:11434", "http://gpu"),
            ("10.0.0.0/8", "http://11.0.0.1"),
            ("10.0.0.0/33", "http://10.0.0.0"),
            ("[fd00::1]:81", "http://[fd00::1:81]"),
            ("http://gpu", "https://gpu"),
            ("http://", "gpu:443"),
        ] {
            assert!(!is_listed(list, url), "{list} {url}");
        }
    }
}
