//! The `Host` of a request for a configured upstream, and Ollama's guard against DNS rebinding.
//!
//! An Ollama on loopback refuses names that are not local. Rewriting `Host` hides an attacker's domain from it, so
//! whenever we rewrite, we apply the guard ourselves.

use wildmatch::WildMatch;

use crate::{Category, Failure, Origin, Scheme, Side, origin::is_private, platform};

const LOCAL_SUFFIXES: [&str; 3] = [".localhost", ".local", ".internal"];

pub(crate) struct HostGuard {
    machine: String,
    allowed: Vec<WildMatch>,
}

/// How far a `Host` header is trusted, ordered from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostClass {
    /// Ollama would accept the host unchanged.
    Local,
    Allowed,
    /// An IP address that is not local, but has no name that an attacker could rebind.
    Address,
    Foreign,
}

impl HostGuard {
    /// Creates a guard. Each name in `allowed` may hold `*`, and is matched with and without the port.
    pub fn new(allowed: &[String]) -> Self {
        Self {
            machine: platform::machine_name().to_ascii_lowercase(),
            allowed: allowed.iter().map(|name| WildMatch::new(name)).collect(),
        }
    }

    pub fn classify(&self, value: &[u8]) -> HostClass {
        let Some(named) = Origin::parse(Scheme::Http, value) else { return HostClass::Foreign };
        let Origin { host, port, .. } = &named;
        let is_local = named.is_loopback()
            || named.ip().is_some_and(is_private)
            || *host == self.machine
            || LOCAL_SUFFIXES.iter().any(|suffix| host.ends_with(suffix));
        let lists = |pattern: &WildMatch| pattern.matches(host) || pattern.matches(&format!("{host}:{port}"));
        if is_local {
            HostClass::Local
        } else if self.allowed.iter().any(lists) {
            HostClass::Allowed
        } else if named.ip().is_some() {
            HostClass::Address
        } else {
            HostClass::Foreign
        }
    }
}

pub(crate) fn refusal() -> Failure {
    let detail = "the Host header is not a local name, as in a DNS rebinding attack; \
                  if the name is yours, start tapstone with --allow-host NAME";
    Failure::new(Side::Client, Category::HostRefused, detail)
}
