//! Turning settings into the options of the relay and the recorder.

use std::{net::SocketAddr, sync::Arc};

use tapstone_adapters::{
    credentials::{Headers, Masker},
    terminal,
};
use tapstone_config::{self as config, Settings, Sources};
use tapstone_core::Anchor;
use tapstone_recorder::{CallObserver, Keep, Policy, Rule};
use tapstone_relay::{Interception, Limits, Origin, ParentProxies, Scheme, Trust};

use crate::{
    Error, ca, console,
    error::{Result, usage},
    listener::Listener,
    platform::{SystemProxy, system_proxy},
};

pub(crate) const MAX_PEM_BYTES: u64 = 16 << 20;

pub(crate) fn proxy(
    settings: &Settings,
    sources: &Sources,
    listener: &Listener,
    upstreams: &[config::Upstream],
) -> Result<tapstone_relay::Options> {
    let upstream = |config::Upstream { name, address }: &config::Upstream| tapstone_relay::Upstream {
        mount: name.as_ref().map(|name| format!("/{name}")).unwrap_or_default(),
        origin: Arc::new(origin(address)),
        prefix: address.prefix.clone(),
    };

    let trust = trust(settings)?;
    let interception = match settings.intercept.as_deref() {
        None | Some([]) => None,
        Some(hosts) => Some(Interception::new(ca::open(settings)?, hosts)),
    };
    Ok(tapstone_relay::Options {
        upstreams: upstreams.iter().map(upstream).collect(),
        limits: Limits {
            max_head: settings.max_head as usize,
            max_connections: settings.max_connections,
            head_timeout: settings.head_timeout,
            idle_timeout: settings.idle_timeout,
            grace: settings.stop_grace,
        },
        token: settings.proxy_token.clone().or_else(|| new_token(listener)),
        allowed_hosts: settings.allow_hosts.clone(),
        is_also_base_url: false,
        is_in_front: false,
        resets_when_unreachable: false,
        trust,
        parents: parents(sources, listener.address)?,
        interception,
    })
}

pub(crate) fn origin(address: &config::Address) -> Origin {
    Origin { scheme: Scheme::http_or_https(address.https), host: address.host.to_ascii_lowercase(), port: address.port }
}

pub(crate) fn trust(settings: &Settings) -> Result<Trust> {
    let mut trust = Trust::default();
    if let Some(path) = &settings.upstream_ca {
        trust
            .add_pem(&config::read_text(path, MAX_PEM_BYTES)?, path)
            .map_err(|error| Error::Usage(error.to_string()))?;
    }
    Ok(trust)
}

pub(crate) fn recorder(
    settings: &Settings,
    anchored: Option<Anchor>,
    observe_call: Option<CallObserver>,
) -> tapstone_recorder::Options {
    let headers = match settings.headers {
        config::Headers::Masked => Headers::Masked,
        config::Headers::Exact => Headers::Exact,
        config::Headers::Names => Headers::Names,
    };
    let rule = |rule: &config::Retention| {
        Rule::new(&rule.host, &rule.path, if rule.keeps_content { Keep::Content } else { Keep::Digest })
    };
    tapstone_recorder::Options {
        policy: match settings.policy {
            config::Policy::FailOpen => Policy::FailOpen { max_stall: settings.max_stall },
            config::Policy::FailClosed => Policy::FailClosed,
        },
        masker: Masker::new(headers, &settings.mask).keeping(&settings.keep_headers),
        rules: settings.retention.iter().map(rule).collect(),
        max_body: settings.max_body,
        memory: settings.memory as usize,
        // A size limit drops whole files quickly, and parts of one slowly.
        seal_at: settings.keep_at_most.map_or(settings.seal_at, |limit| settings.seal_at.min(limit / 8)),
        anchored,
        session: settings.session.clone(),
        user_header: settings.user_header.clone(),
        observe_call,
    }
}

/// Returns the proxies that our environment names, or else the system's. A proxy that is our own listener is left out.
pub(crate) fn parents(sources: &Sources, listener: SocketAddr) -> Result<ParentProxies> {
    let first = |names: [&'static str; 4]| names.into_iter().find_map(|name| Some((name, sources.variable(name)?)));
    let usable = |found: Option<(&str, &str)>| {
        let Some((name, value)) = found else { return Ok(String::new()) };
        if ParentProxies::address(value).is_none() {
            return usage(format!(
                "{name} is not a proxy's URL; write http://HOST:PORT or socks5://HOST:PORT, with any odd characters of a password as %XX, or unset it"
            ));
        }
        if proxy_leads_to(value, listener) {
            console::note(format!("{name} names tapstone itself, so tapstone does not follow it"));
            return Ok(String::new());
        }
        Ok(value.into())
    };
    let http = first(["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]);
    let https = first(["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]);
    if http.is_some() || https.is_some() {
        return Ok(ParentProxies::new(&usable(http)?, &usable(https)?, &no_proxy(sources)));
    }
    let SystemProxy { http, https, exceptions } = system_proxy();
    let of_system = |url: &str| usable((!url.is_empty()).then_some(("the system's proxy", url)));
    Ok(ParentProxies::new(
        &of_system(&http)?,
        &of_system(&https)?,
        &format!("{},{}", no_proxy(sources), exceptions.join(",")),
    ))
}

/// Returns whether `url`, the value of a variable such as `http_proxy`, names `listener`.
pub fn proxy_leads_to(url: &str, listener: SocketAddr) -> bool {
    let Some((host, port)) = ParentProxies::address(url) else { return false };
    config::Address { https: false, host, port, prefix: String::new() }.leads_to(listener)
}

/// Returns the user's proxy exceptions from both spellings of the variable, since Go prefers one and curl the other.
pub(crate) fn no_proxy(sources: &Sources) -> String {
    ["no_proxy", "NO_PROXY"].map(|name| sources.variable(name).unwrap_or_default()).join(",")
}

/// Returns a random proxy token if the listener is beyond loopback, where it must not proxy for just anyone.
pub(crate) fn new_token(listener: &Listener) -> Option<String> {
    let is_exposed = !listener.address.ip().to_canonical().is_loopback();
    is_exposed.then(|| format!("{}{}", tapstone_store::random_tag(), tapstone_store::random_tag()))
}

/// Returns ` --ledger DIR` if that flag was given, for a command that we suggest to the user.
pub(crate) fn ledger_flag(sources: &Sources) -> String {
    let given = sources.flags.get("ledger").and_then(|given| given.last());
    given.map(|ledger| format!(" --ledger {}", terminal::shell_word(ledger))).unwrap_or_default()
}
