//! Finds the shell variables that would send traffic around tapstone. Values may hold passwords, so none is printed.

use std::net::SocketAddr;

use tapstone_config::{Address, Sources};
use tapstone_supervisor::{BASE_URLS, fetch, is_inside_run, platform, proxy_leads_to};

use super::state::CheckState;

/// Checks the variables against `listen`, which is the address of `tapstone ollama` if `is_in_front` is set.
pub fn check(sources: &Sources, listen: SocketAddr, is_in_front: bool) -> Vec<(CheckState, String)> {
    if is_inside_run(sources) {
        return vec![(CheckState::Ok, "this shell is inside `tapstone run`".into())];
    }
    let is_tapstone = |url: &str| url.parse::<Address>().is_ok_and(|address| address.leads_to(listen));
    let is_our_proxy = |name| sources.variable(name).map(|url| proxy_leads_to(url, listen));
    let proxies = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let urls = BASE_URLS.iter().map(|(name, _)| *name).chain(["OLLAMA_HOST"]);
    let ours = urls.filter(|name| sources.variable(name).is_some_and(is_tapstone));
    let ours: Vec<&str> = ours.chain(proxies.into_iter().filter(|name| is_our_proxy(name) == Some(true))).collect();
    let is_stale = !ours.is_empty() && !fetch::is_listening(listen);
    let advice = platform::assignment("OLLAMA_HOST", &format!("http://{listen}"));
    let mut notes = Vec::from_iter(match sources.variable("OLLAMA_HOST") {
        Some(url) if is_tapstone(url) => None,
        Some(_) => Some(format!("with this OLLAMA_HOST, Ollama's clients bypass tapstone; {advice}")),
        None if Address::ollama().leads_to(listen) => None,
        None if is_in_front => {
            Some(format!("OLLAMA_HOST is not set, so Ollama's clients go around tapstone; {advice}"))
        }
        None => Some(format!(
            "OLLAMA_HOST is not set, so only `tapstone ollama` sees Ollama's clients; for `serve`, {advice}"
        )),
    });
    if is_stale {
        let stale =
            |name| format!("{name} leads to {listen}, where nothing listens. Unset it, or start `tapstone serve`");
        notes.extend(ours.into_iter().map(stale));
    }
    let elsewhere = BASE_URLS.iter().filter(|(name, _)| sources.variable(name).is_some_and(|url| !is_tapstone(url)));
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
        return vec![(CheckState::Ok, "no variable leads around tapstone".into())];
    }
    notes.push("`tapstone run -- COMMAND` sets all such variables for one command".into());
    notes.into_iter().map(|note| (CheckState::Note, note)).collect()
}
