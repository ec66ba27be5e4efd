//! Which of this shell's variables would send traffic around tapstone. No value is printed: it may hold a password.

use std::net::SocketAddr;

use tapstone_config::{Address, Sources};
use tapstone_relay::Parents;
use tapstone_supervisor::{BASE_URLS, is_inside_run};

use super::finding::State;

/// `is_in_front` says that `us` is the address of `tapstone ollama`.
pub fn check(sources: &Sources, us: SocketAddr, is_in_front: bool) -> Vec<(State, String)> {
    if is_inside_run(sources) {
        return vec![(State::Ok, "this shell is inside `tapstone run`".into())];
    }
    let is_us = |url: &str| url.parse::<Address>().is_ok_and(|address| address.leads_to(us));
    let is_our_proxy = |name| {
        let address = Parents::address(sources.variable(name)?);
        Some(
            address
                .is_some_and(|(host, port)| Address { https: false, host, port, prefix: String::new() }.leads_to(us)),
        )
    };
    let proxies = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let urls = BASE_URLS.iter().map(|(name, _)| *name).chain(["OLLAMA_HOST"]);
    let ours = urls.filter(|name| sources.variable(name).is_some_and(is_us));
    let ours: Vec<&str> = ours.chain(proxies.into_iter().filter(|name| is_our_proxy(name) == Some(true))).collect();
    let is_stale = !ours.is_empty() && !tapstone_supervisor::fetch::is_listening(us);
    let set_it = tapstone_supervisor::platform::assignment("OLLAMA_HOST", &format!("http://{us}"));
    let mut notes = Vec::from_iter(match sources.variable("OLLAMA_HOST") {
        Some(url) if is_us(url) => None,
        Some(_) => Some(format!("OLLAMA_HOST leads Ollama's clients around tapstone; {set_it}")),
        None if Address::ollama().leads_to(us) => None,
        None if is_in_front => {
            Some(format!("OLLAMA_HOST is not set, so Ollama's clients go around tapstone; {set_it}"))
        }
        None => Some(format!(
            "OLLAMA_HOST is not set, so only `tapstone ollama` sees Ollama's clients; for `serve`, {set_it}"
        )),
    });
    if is_stale {
        let stale = |name| format!("{name} leads to {us}, where nothing listens. Unset it, or start `tapstone serve`");
        notes.extend(ours.into_iter().map(stale));
    }
    let elsewhere = BASE_URLS.iter().filter(|(name, _)| sources.variable(name).is_some_and(|url| !is_us(url)));
    notes.extend(elsewhere.map(|(name, _)| format!("{name} leads clients that ignore proxies around tapstone")));
    let others = proxies.into_iter().filter(|name| is_our_proxy(name) == Some(false));
    notes.extend(others.map(|name| format!("{name} names another proxy, so its traffic goes around tapstone")));
    if is_our_proxy("HTTP_PROXY") == Some(true) && is_our_proxy("http_proxy").is_none() {
        notes.push("HTTP_PROXY names tapstone, but curl reads only http_proxy; set both".into());
    }
    if proxies.into_iter().any(|name| is_our_proxy(name) == Some(true)) {
        let exceptions = ["no_proxy", "NO_PROXY"].into_iter().filter(|name| sources.variable(name).is_some());
        notes.extend(exceptions.map(|name| format!("the hosts in {name} go around tapstone")));
    }
    if notes.is_empty() {
        return vec![(State::Ok, "no variable leads around tapstone".into())];
    }
    notes.push("`tapstone run -- COMMAND` sets all such variables for one command".into());
    notes.into_iter().map(|note| (State::Note, note)).collect()
}
