//! Decides where a request goes and whether it is allowed, and makes the few edits that it needs on the way.

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bstr::ByteSlice;
use subtle::ConstantTimeEq;

use crate::{
    Category, Edit, Failure, Opening, Origin, ParentProxies, Scheme, Side, Via,
    host::{self, HostClass, HostGuard},
    http1::{RequestHead, is_proxy_field},
    origin::is_under_localhost,
    parent::{Parent, ParentProtocol},
};

/// A server for requests that name no origin themselves.
#[derive(Clone, Debug)]
pub struct Upstream {
    /// The path under which clients find it, such as `/openai`. Empty for the default.
    pub mount: String,
    pub origin: Arc<Origin>,
    /// The path that replaces the mount in forwarded requests. It is empty, or has no final slash.
    pub prefix: String,
}

pub(crate) struct Router {
    pub upstreams: Vec<Upstream>,
    pub token: Option<String>,
    pub hosts: HostGuard,
    /// Clients take us for the default upstream, whose own address nobody else knows.
    pub is_in_front: bool,
    pub is_also_base_url: bool,
    pub parents: Arc<ParentProxies>,
    pub listener: SocketAddr,
}

pub(crate) enum Plan {
    Forward { origin: Arc<Origin>, head: Vec<u8> },
    Connect(Arc<Origin>),
    Refuse(Failure),
}

impl Router {
    /// Decides what to do with a request. Inside a tunnel, every request goes untouched to the tunnel's origin.
    pub fn route(&self, head: &[u8], request: &RequestHead, tunnel: Option<&Arc<Origin>>) -> (Opening, Plan) {
        let target = head[request.target.clone()].to_vec();
        let mut opening = Opening { method: Some(request.method.clone()), target, ..Opening::default() };
        let plan = match tunnel {
            Some(origin) => {
                (opening.via, opening.origin) = (Via::Tunnel, Some(origin.clone()));
                Ok(Plan::Forward { origin: origin.clone(), head: head.to_vec() })
            }
            None if request.method == "CONNECT" => self.connect(head, &mut opening),
            None => self.forward(head, request, &mut opening),
        };
        (opening, plan.unwrap_or_else(Plan::Refuse))
    }

    fn connect(&self, head: &[u8], opening: &mut Opening) -> Result<Plan, Failure> {
        opening.via = Via::Forward;
        let target = std::mem::take(&mut opening.target);
        let origin = Origin::parse(Scheme::Tcp, &target).or_else(|| Origin::parse_bare_ipv6(&target));
        let origin = Arc::new(origin.ok_or_else(|| malformed("CONNECT needs HOST:PORT"))?);
        opening.origin = Some(origin.clone());
        self.check_token(head)?;
        Ok(Plan::Connect(origin))
    }

    fn forward(&self, head: &[u8], request: &RequestHead, opening: &mut Opening) -> Result<Plan, Failure> {
        let mut named = None;
        let mut is_about_the_server = false;
        if !opening.target.starts_with(b"/") && opening.target != b"*" {
            opening.via = Via::Forward;
            let url = std::mem::take(&mut opening.target);
            let (origin, target) = split_url(&url)?;
            // OPTIONS with no path at all asks about the whole server (RFC 9112, 3.2.4).
            is_about_the_server = request.method == "OPTIONS" && target == b"/" && !url.ends_with(b"/");
            opening.edits.push(Edit::OriginForm);
            opening.target = target;
            named = Some(origin).filter(|origin| !self.is_base_url_use(origin, &opening.target));
        }
        let mut host = None;
        let origin = match named {
            Some(origin) => {
                let origin = opening.origin.insert(Arc::new(origin)).clone();
                self.check_token(head)?;
                origin
            }
            None => {
                opening.via = Via::Reverse;
                let upstream =
                    self.mounted_at(&opening.target).ok_or_else(|| malformed("no upstream serves this path"))?;
                let is_hidden = self.is_in_front && upstream.mount.is_empty();
                opening.origin =
                    Some(if is_hidden { Arc::new(self.as_addressed(head)) } else { upstream.origin.clone() });
                if upstream.mount != upstream.prefix && opening.target != b"*" {
                    opening.target.splice(..upstream.mount.len(), upstream.prefix.bytes());
                    if !opening.target.starts_with(b"/") {
                        opening.target.insert(0, b'/');
                    }
                    opening.edits.push(Edit::PathPrefix);
                }
                if self.must_set_host(head, &upstream.origin, is_hidden)? {
                    host = Some(upstream.origin.authority());
                    opening.edits.push(Edit::Host);
                }
                upstream.origin.clone()
            }
        };
        if request.has_proxy_fields {
            opening.edits.push(Edit::ProxyHeaders);
        }
        let parent = if origin.scheme == Scheme::Http { self.parents.of(&origin)? } else { None };
        let head = match parent {
            Some(Parent { protocol: ParentProtocol::Http { authorization }, .. }) => {
                opening.edits.push(Edit::ParentProxy);
                let url = [origin.to_string().as_bytes(), &opening.target].concat();
                edit(head, request, &url, host, &authorization)
            }
            _ if is_about_the_server => edit(head, request, b"*", host, b""),
            _ if opening.edits.is_empty() => head.to_vec(),
            _ => edit(head, request, &opening.target, host, b""),
        };
        Ok(Plan::Forward { origin, head })
    }

    /// Returns whether a proxy request that is addressed to the proxy itself is meant for an upstream. A client that
    /// has both our base URL and our proxy variable sends those. A model API's path plainly means the upstream; any
    /// other path is left to be refused as a loop.
    fn is_base_url_use(&self, origin: &Origin, target: &[u8]) -> bool {
        let own_ip = self.listener.ip();
        let same_host = origin.ip() == Some(own_ip)
            || origin.host == "localhost"
            || (own_ip.is_unspecified() && origin.is_loopback());
        let mounted = || self.mounted_at(target).is_some_and(|upstream| !upstream.mount.is_empty());
        origin.port == self.listener.port()
            && same_host
            && (self.is_also_base_url || target.starts_with(b"/api/") || target.starts_with(b"/v1/") || mounted())
    }

    /// Returns the only upstream, for HTTP/2 sent straight to us. Its frames cannot be edited or routed separately.
    pub fn sole_origin(&self) -> Result<Arc<Origin>, Failure> {
        match &self.upstreams[..] {
            [Upstream { mount, origin, prefix }] if mount == prefix && origin.scheme == Scheme::Http => {
                Ok(origin.clone())
            }
            _ => Err(malformed(
                "HTTP/2 sent straight to tapstone needs a single upstream, with http:// and no path; \
                 use HTTP/1.1, or use tapstone as the client's proxy",
            )),
        }
    }

    fn mounted_at(&self, target: &[u8]) -> Option<&Upstream> {
        let serves = |upstream: &&Upstream| {
            let rest = target.strip_prefix(upstream.mount.as_bytes());
            upstream.mount.is_empty() || matches!(rest, Some([] | [b'/' | b'?', ..]))
        };
        self.upstreams.iter().filter(serves).max_by_key(|upstream| upstream.mount.len())
    }

    fn check_token(&self, head: &[u8]) -> Result<(), Failure> {
        let Some(token) = self.token.as_deref().map(str::as_bytes) else { return Ok(()) };
        // The time taken must not tell how much of a guess was right.
        let is_token = |given: &[u8]| bool::from(given.ct_eq(token));
        let presents = |value: &[u8]| {
            let credentials = value.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
            let basic = BASE64_STANDARD.decode(credentials).unwrap_or_default();
            is_token(credentials) || basic.splitn(2, |&byte| byte == b':').any(is_token)
        };
        if fields(head, "proxy-authorization").any(presents) {
            return Ok(());
        }
        let detail = "this listener is open to other machines, so forward proxying needs the proxy token: \
                      http_proxy=http://tapstone:TOKEN@HOST:PORT";
        Err(Failure::new(Side::Client, Category::TokenRequired, detail))
    }

    /// Returns whether `Host` must be rewritten. A server on loopback keeps the client's `Host`, unless it would refuse
    /// a name that the user has allowed.
    fn must_set_host(&self, head: &[u8], upstream: &Origin, is_hidden: bool) -> Result<bool, Failure> {
        // Names under `localhost` tell the sites behind one local port apart.
        let needs_its_name = !upstream.is_loopback() || is_under_localhost(&upstream.host);
        // The least trusted `Host` header decides, since servers differ on which of several they read.
        match fields(head, "host").map(|value| self.hosts.classify(value)).max() {
            None => Ok(false),
            Some(HostClass::Local) => Ok(needs_its_name),
            Some(HostClass::Allowed) => Ok(true),
            Some(HostClass::Address) if is_hidden => Ok(true),
            Some(_) if is_hidden || needs_its_name => Err(host::refusal()),
            Some(_) => Ok(false),
        }
    }

    /// Returns our address as the client wrote it, or the listener's if we refuse that name, so it is not recorded.
    fn as_addressed(&self, head: &[u8]) -> Origin {
        let value = fields(head, "host").next().filter(|value| self.hosts.classify(value) != HostClass::Foreign);
        value.and_then(|value| Origin::parse(Scheme::Http, value)).unwrap_or_else(|| Origin {
            scheme: Scheme::Http,
            host: self.listener.ip().to_string(),
            port: self.listener.port(),
        })
    }
}

fn malformed(detail: &str) -> Failure {
    Failure::new(Side::Client, Category::Malformed, detail)
}

/// Splits an absolute URL into its origin and the rest, which stays exactly as written.
fn split_url(url: &[u8]) -> Result<(Origin, Vec<u8>), Failure> {
    let split = || {
        let (scheme, rest) = url.split_at(memchr::memmem::find(url, b"://")?);
        let scheme = match &*scheme.to_ascii_lowercase() {
            b"http" | b"ws" => Scheme::Http,
            b"https" | b"wss" => Scheme::Https,
            _ => return None,
        };
        let rest = &rest[3..];
        let (authority, target) = rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
        let slash: &[u8] = if target.starts_with(b"/") { b"" } else { b"/" };
        Some((Origin::parse(scheme, authority)?, [slash, target].concat()))
    };
    split().ok_or_else(|| malformed("the request target is neither a path nor an http URL"))
}

fn field_value<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (start, rest) = line.split_at_checked(name.len())?;
    rest.strip_prefix(b":").filter(|_| start.eq_ignore_ascii_case(name.as_bytes())).map(<[u8]>::trim_ascii)
}

pub(crate) fn fields<'a>(head: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    head.lines().filter_map(move |line| field_value(line, name))
}

/// Splices the edits into the head, so that every other byte stays as it was.
fn edit(head: &[u8], request: &RequestHead, target: &[u8], host: Option<String>, added: &[u8]) -> Vec<u8> {
    let mut edited = [&head[..request.target.start], target].concat();
    for line in head[request.target.end..].split_inclusive(|&byte| byte == b'\n').filter(|line| !is_proxy_field(line)) {
        match host.as_ref().zip(field_value(line, "host")) {
            Some((host, old)) => {
                let end = line.trim_ascii_end().len();
                edited.extend([&line[..end - old.len()], host.as_bytes(), &line[end..]].concat());
            }
            None if line.trim_ascii().is_empty() => edited.extend([added, line].concat()),
            None => edited.extend_from_slice(line),
        }
    }
    edited
}
