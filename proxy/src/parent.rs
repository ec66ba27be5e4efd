//! The proxy that this machine's own traffic must go through, such as a company's.

use hyper_util::client::proxy::matcher::Matcher;

use crate::{Category, Failure, NoProxy, Origin, Scheme, Side};

#[derive(Debug)]
pub struct Parents {
    matcher: Matcher,
    except: NoProxy,
    /// Local servers that the user named, whose own clients would not ask a proxy for them either.
    pub(crate) direct: Vec<Origin>,
}

pub(crate) struct Parent {
    pub origin: Origin,
    /// A whole header line, or nothing.
    pub authorization: Vec<u8>,
}

impl Parents {
    /// Takes the values of `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Any may be empty.
    pub fn new(http: &str, https: &str, except: &str) -> Self {
        let matcher = Matcher::builder().http(http).https(https).build();
        Self { matcher, except: NoProxy::new(except), direct: Vec::new() }
    }

    /// Where a proxy variable's value points, if it is a URL at all.
    pub fn address(value: &str) -> Option<(String, u16)> {
        let found = Self::new(value, "", "").matcher.intercept(&http::Uri::from_static("http://example.invalid"))?;
        let origin = Origin::parse(Scheme::Http, found.uri().authority()?.as_str().as_bytes())?;
        Some((origin.host, origin.port))
    }

    pub(crate) fn of(&self, origin: &Origin) -> Result<Option<Parent>, Failure> {
        if self.direct.contains(origin) || self.except.contains(origin) {
            return Ok(None);
        }
        let scheme = if origin.scheme == Scheme::Http { "http" } else { "https" };
        let url = format!("{scheme}://{}/", origin.host_and_port()).parse();
        let Some(found) = url.ok().and_then(|url| self.matcher.intercept(&url)) else { return Ok(None) };
        let (scheme, authority) = (found.uri().scheme_str(), found.uri().authority().map_or("", |name| name.as_str()));
        let parent =
            Origin::parse(if scheme == Some("https") { Scheme::Https } else { Scheme::Http }, authority.as_bytes());
        // Another machine's loopback is not ours.
        if origin.is_loopback() && !parent.as_ref().is_some_and(Origin::is_loopback) {
            return Ok(None);
        }
        let (Some(parent), Some("http" | "https")) = (parent, scheme) else {
            let detail = format!(
                "cannot reach {origin} through {}: only HTTP and HTTPS proxies are supported; add the host to NO_PROXY",
                found.uri()
            );
            return Err(Failure::new(Side::Upstream, Category::Unreachable, detail));
        };
        let line = |value: &http::HeaderValue| [b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat();
        Ok(Some(Parent { origin: parent, authorization: found.basic_auth().map(line).unwrap_or_default() }))
    }
}
