//! Checks whether `tapstone ollama` listens where this shell looks for Ollama.

use std::path::Path;

use tapstone_adapters::terminal;
use tapstone_config::{Address, Listen, Settings, Sources};
use tapstone_supervisor::{fetch, front::Front};

use super::state::CheckState;

pub fn find(settings: &Settings, sources: &Sources) -> Option<Front> {
    let at = |address: Address| Front::at(address.port).filter(|front| address.leads_to(front.listen));
    if let Some(Listen(listen)) = settings.listen {
        return at(listen.to_string().parse().ok()?);
    }
    if let Some(upstream) = settings.upstreams.iter().find(|upstream| upstream.name.is_none()) {
        return at(upstream.address.clone());
    }
    let Some(named) = sources.variable("OLLAMA_HOST") else { return at(Address::ollama()) };
    let named: Address = named.parse().ok()?;
    // If this shell points at a running `serve`, check that setup, even if `tapstone ollama` runs behind it.
    let uses_serve = named.leads_to(Listen::DEFAULT.0) && fetch::is_listening(Listen::DEFAULT.0);
    at(named).or_else(|| at(Address::ollama()).filter(|_| !uses_serve))
}

pub fn check(front: &Front, settings: &Settings) -> Vec<(CheckState, String)> {
    let mut found =
        vec![(CheckState::Ok, format!("`tapstone ollama` listens on {}, in front of Ollama", front.listen))];
    let resolved = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    if resolved(&front.ledger) != resolved(&settings.ledger) {
        let ledger = front.ledger.to_string_lossy();
        let flag = format!("--ledger {}", terminal::shell_word(&ledger));
        found.push((CheckState::Note, format!("it records to another ledger than this shell reads; add {flag}")));
    }
    found
}
