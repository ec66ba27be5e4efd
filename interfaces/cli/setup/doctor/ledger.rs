//! Checks that the ledger can be written and that it verifies.

use std::path::Path;

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_config::Settings;
use tapstone_store::{Error, Ledger, PULLED};
use tapstone_supervisor::platform;

use super::state::CheckState;
use crate::verification;

const LOW_SPACE_BYTES: u64 = 256 << 20;

pub fn check(settings: &Settings) -> Vec<(CheckState, String)> {
    let root = &settings.ledger;
    let mut found = vec![writable(root)];
    match Ledger::open(root).map(|_| verification::require_intact_up_to(root, verification::last_seen(settings, root)))
    {
        Err(Error::NoLedger(_)) => {
            found.push((CheckState::Ok, "there is none yet; the first recording makes it".into()))
        }
        Err(error) => found.push((CheckState::Failed, error.to_string())),
        Ok(Err(error)) => found.push((CheckState::Failed, format!("{error:#}"))),
        Ok(Ok(report)) => {
            found.push((
                CheckState::Ok,
                format!("it verifies, with {}", terminal::count(report.exchange_count, "exchange")),
            ));
            if !report.gaps.is_empty() {
                let gaps = terminal::count(report.gaps.len() as u64, "gap");
                found.push((CheckState::Note, format!("it declares {gaps}; see `tapstone verify`")));
            }
            found.extend(report.unsettled.into_iter().map(|note| (CheckState::Note, note)));
        }
    }
    found
}

fn writable(root: &Path) -> (CheckState, String) {
    let absolute = std::path::absolute(root).unwrap_or_else(|_| root.into());
    let nearest = absolute.ancestors().find(|path| path.exists()).unwrap_or(root);
    let shown = root.display();
    let parts = ["events", "packs", "runs", "objects/sha256", "cache"].map(|part| root.join(part));
    let folders = parts.iter().map(|part| &**part).filter(|part| part.exists()).chain([nearest]);
    let refusal = folders.filter_map(|folder| Some((folder, platform::require_writable(folder).err()?))).next();
    match (refusal, platform::free_space(nearest).unwrap_or(u64::MAX)) {
        _ if root.join(PULLED).exists() => (CheckState::Failed, Error::ReadOnly(root.into()).to_string()),
        (Some((folder, error)), _) => (
            CheckState::Failed,
            format!("cannot write to {}: {error}. Name another folder with --ledger", folder.display()),
        ),
        (None, 0) => (
            CheckState::Failed,
            format!("the disk of {shown} is full; free some space, or name another folder with --ledger"),
        ),
        (None, free @ ..LOW_SPACE_BYTES) => {
            (CheckState::Note, format!("only {} is free for {shown}; see `tapstone prune`", ByteSize(free)))
        }
        (None, free) => (CheckState::Ok, format!("{shown} can be written, with {} free", ByteSize(free))),
    }
}
