//! Whether the servers behind tapstone answer, and whether tapstone's own port is taken.

use std::{net::SocketAddr, time::Duration};

use tapstone_adapters::terminal;
use tapstone_config::{Address, Upstream};

use super::finding::State;
use crate::exit::Result;

const PATIENCE: Duration = Duration::from_secs(3);
const LARGEST_ANSWER: usize = 4 << 10;

pub fn check(upstreams: &[Upstream]) -> Result<Vec<(State, String)>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let check = |Upstream { address, .. }: &Upstream| match runtime
        .block_on(async { tokio::time::timeout(PATIENCE, version(address)).await? })
    {
        Ok(Some(version)) => (State::Ok, format!("Ollama {} answers at {address}", terminal::shortened(&version, 40))),
        Ok(None) if address.https => (State::Ok, format!("{address} accepts connections")),
        Ok(None) => (State::Note, format!("{address} answers, but not as Ollama does")),
        Err(error) => (
            State::Failed,
            format!(
                "nothing answers at {address}: {error}. Start `ollama serve`, or name another server with --upstream"
            ),
        ),
    };
    Ok(upstreams.iter().map(check).collect())
}

async fn version(address: &Address) -> Result<Option<String>> {
    if address.https {
        return Ok(tapstone_relay::connect(&address.host, address.port).await.map(|_| None)?);
    }
    let (_, body) = tapstone_supervisor::fetch::get(address, "/api/version", LARGEST_ANSWER).await?;
    let answer = body.and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
    Ok(answer.and_then(|answer| answer["version"].as_str().map(Into::into)))
}

pub fn check_listener(us: SocketAddr) -> (State, String) {
    if tapstone_supervisor::fetch::is_listening(us) {
        (State::Ok, format!("something listens on {us}"))
    } else {
        (State::Note, format!("nothing listens on {us}; `tapstone serve` would"))
    }
}
