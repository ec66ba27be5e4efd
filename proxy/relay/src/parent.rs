//! The proxy that this machine's own traffic must go through, such as a company's.

use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::{Category, Failure, NoProxy, Origin, Scheme, Side, socks::Socks};

const SOCKS_PORT: u16 = 1080;

#[derive(Debug)]
pub struct ParentProxies {
    matcher: Matcher,
    except: NoProxy,
    /// Local upstreams that the user named. They are reached directly, as their own clients would reach them.
    pub(crate) direct: Vec<Origin>,
}

pub(crate) struct Parent {
    pub origin: Origin,
    pub protocol: ParentProtocol,
}

pub(crate) enum ParentProtocol {
    /// `authorization` is a whole header line, or nothing.
    Http {
        authorization: Vec<u8>,
    },
    Socks(Socks),
}

impl ParentProxies {
    /// Takes the values of `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Any may be empty.
    pub fn new(http: &str, https: &str, except: &str) -> Self {
        let matcher = Matcher::builder().http(with_known_scheme(http)).https(with_known_scheme(https)).build();
        Self { matcher, except: NoProxy::new(except), direct: Vec::new() }
    }

    /// Returns the host and port in a proxy variable's value, if the value is a URL.
    pub fn address(value: &str) -> Option<(String, u16)> {
        let found = Self::new(value, "", "").matcher.intercept(&http::Uri::from_static("http://example.invalid"))?;
        let Origin { host, port, .. } = Parent::read(&found)?.origin;
        Some((host, port))
    }

    pub(crate) fn of(&self, origin: &Origin) -> Result<Option<Parent>, Failure> {
        if self.direct.contains(origin) || self.except.contains(origin) {
            return Ok(None);
        }
        let scheme = if origin.scheme == Scheme::Http { "http" } else { "https" };
        let url = format!("{scheme}://{}/", origin.host_and_port()).parse();
        let Some(found) = url.ok().and_then(|url| self.matcher.intercept(&url)) else { return Ok(None) };
        let parent = Parent::read(&found);
        if origin.is_loopback() && !parent.as_ref().is_some_and(Parent::shares_our_loopback) {
            return Ok(None);
        }
        parent.map(Some).ok_or_else(|| {
            let detail = format!("cannot reach {origin}: the proxy {} has no host and port; correct it", found.uri());
            Failure::new(Side::Upstream, Category::Unreachable, detail)
        })
    }
}

impl Parent {
    fn read(found: &Intercept) -> Option<Self> {
        let url = found.uri();
        let line = |value: &http::HeaderValue| [b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat();
        let http = || ParentProtocol::Http { authorization: found.basic_auth().map(line).unwrap_or_default() };
        let login = found.raw_auth().map(|(user, password)| (user.into(), password.into()));
        let (scheme, protocol) = match url.scheme_str()? {
            "http" => (Scheme::Http, http()),
            "https" => (Scheme::Https, http()),
            "socks4" => (Scheme::Tcp, ParentProtocol::Socks(Socks::V4)),
            "socks4a" => (Scheme::Tcp, ParentProtocol::Socks(Socks::V4a)),
            _ => (Scheme::Tcp, ParentProtocol::Socks(Socks::V5 { login })),
        };
        let mut authority = url.authority()?.to_string();
        if scheme == Scheme::Tcp && authority == url.host()? {
            authority += &format!(":{SOCKS_PORT}");
        }
        Some(Self { origin: Origin::parse(scheme, authority.as_bytes())?, protocol })
    }

    /// Returns whether the proxy's loopback is ours. A local SOCKS port is usually `ssh -D`, whose loopback is remote.
    fn shares_our_loopback(&self) -> bool {
        self.origin.is_loopback() && matches!(self.protocol, ParentProtocol::Http { .. })
    }
}

/// Lower-cases the scheme, and turns GNOME's `socks://`, which names no version, into `socks5://`.
fn with_known_scheme(url: &str) -> String {
    match url.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("socks") => format!("socks5://{rest}"),
        Some((scheme, rest)) => format!("{}://{rest}", scheme.to_ascii_lowercase()),
        None => url.into(),
    }
}
