//! Checks whether the upstream servers answer, and whether anything listens on tapstone's own port.

use std::{net::SocketAddr, time::Duration};

use tapstone_adapters::terminal;
use tapstone_config::{Address, Upstream};
use tapstone_supervisor::fetch;

use super::state::CheckState;
use crate::exit::Result;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ANSWER_BYTES: usize = 4 << 10;

pub fn check(upstreams: &[Upstream]) -> Result<Vec<(CheckState, String)>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let check = |Upstream { address, .. }: &Upstream| match runtime
        .block_on(async { tokio::time::timeout(TIMEOUT, version(address)).await? })
    {
        Ok(Some(version)) => {
            (CheckState::Ok, format!("Ollama {} answers at {address}", terminal::shortened(&version, 40)))
        }
        Ok(None) if address.https => (CheckState::Ok, format!("{address} accepts connections")),
        Ok(None) => (CheckState::Note, format!("{address} answers, but not as Ollama does")),
        Err(error) => (
            CheckState::Failed,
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
    let (_, body) = fetch::get(address, "/api/version", MAX_ANSWER_BYTES).await?;
    let answer = body.and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
    Ok(answer.and_then(|answer| answer["version"].as_str().map(Into::into)))
}

pub fn check_listener(listen: SocketAddr) -> (CheckState, String) {
    if fetch::is_listening(listen) {
        (CheckState::Ok, format!("something listens on {listen}"))
    } else {
        (CheckState::Note, format!("nothing listens on {listen}; start `tapstone serve` to record there"))
    }
}
