//! The layers that a request passes before any route sees it.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderName, Method, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn, from_fn_with_state, map_response},
    response::{IntoResponse, Response},
};
use wildmatch::WildMatch;

use crate::{
    links::{Links, Rights},
    page,
};

/// All that a link for totals may ask for: the page itself, and two questions.
const TOTALS_ROUTES: [&str; 3] = ["", "state", "overview"];
/// The other filters are left out, since trying values for one would spell out what it filters by.
const TOTALS_PARAMETERS: [&str; 6] = ["since", "until", "model", "user", "zone", "offset_seconds"];

/// How a request's connection came.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub is_loopback: bool,
    pub has_tls: bool,
}

/// Wraps the routes in every guard. The last layer is the first to see a request.
pub(crate) fn guard(routes: Router, links: Arc<Links>, hosts: &[String]) -> Router {
    let hosts: Arc<[WildMatch]> = hosts.iter().map(|host| WildMatch::new_case_insensitive(host)).collect();
    routes
        .layer(from_fn(within_rights))
        .layer(from_fn(only_reading))
        .layer(from_fn_with_state(links, with_link))
        .layer(from_fn_with_state(hosts, never_in_clear))
        .layer(map_response(add_protective_headers))
}

fn forbidden(why: &'static str) -> Response {
    (StatusCode::FORBIDDEN, why).into_response()
}

/// Admits a request over TLS, from this machine under a loopback name, or through a reverse proxy that was named.
async fn never_in_clear(
    State(hosts): State<Arc<[WildMatch]>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let field = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let Some(host) = field("host").and_then(|host| Authority::try_from(host).ok()) else {
        return forbidden("The request names no host.\n");
    };
    let name = host.host().trim_matches(['[', ']']);
    let is_local = name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let is_named = hosts.iter().any(|allowed| allowed.matches(name) || allowed.matches(host.as_str()));
    let is_proxied_safely = field("x-forwarded-proto").map_or(peer.is_loopback, |it| it.eq_ignore_ascii_case("https"));
    // Under TLS the certificate stops a rebound name, so names need no list.
    if !(is_named || (is_local && peer.is_loopback) || (peer.has_tls && hosts.is_empty())) {
        forbidden("This is not the address that tapstone printed. --allow-host names another.\n")
    } else if !peer.has_tls && !is_proxied_safely {
        forbidden("The viewer is never served in clear. A reverse proxy must send X-Forwarded-Proto: https.\n")
    } else {
        next.run(request).await
    }
}

/// The token is in the path and not in a cookie, which a browser would also send to other users' ports.
async fn with_link(State(links): State<Arc<Links>>, mut request: Request, next: Next) -> Response {
    match links.rights_of(split_path(&request).0) {
        Ok(Some(rights)) => {
            request.extensions_mut().insert(rights);
            next.run(request).await
        }
        Ok(None) => forbidden("Open the whole link that tapstone printed. It may have been revoked.\n"),
        Err(_) => forbidden("The viewer cannot read its links. `tapstone ui --list-links` says why.\n"),
    }
}

async fn only_reading(request: Request, next: Next) -> Response {
    match *request.method() {
        Method::GET => next.run(request).await,
        _ => (StatusCode::METHOD_NOT_ALLOWED, "This viewer only reads.\n").into_response(),
    }
}

async fn within_rights(Extension(rights): Extension<Rights>, request: Request, next: Next) -> Response {
    let mut parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let is_for_totals = TOTALS_ROUTES.contains(&split_path(&request).1)
        && parameters.all(|(name, _)| TOTALS_PARAMETERS.contains(&&*name));
    match rights {
        Rights::Totals if !is_for_totals => forbidden("This link shows only totals.\n"),
        _ => next.run(request).await,
    }
}

/// Returns the token and the route.
fn split_path(request: &Request) -> (&str, &str) {
    request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default()
}

async fn add_protective_headers(reply: Response) -> Response {
    let policy = page::policy("'self'") + "; frame-ancestors 'none'";
    let fields = [
        (header::CONTENT_SECURITY_POLICY, &*policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (fields, reply).into_response()
}
