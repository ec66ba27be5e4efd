//! Whether the ledger can be written, and is sound.

use std::path::Path;

use bytesize::ByteSize;
use tapstone_adapters::terminal;
use tapstone_store::{Error, Ledger, PULLED};
use tapstone_supervisor::platform;

use super::finding::State;
use crate::verification;

const LITTLE_SPACE: u64 = 256 << 20;

pub fn check(root: &Path) -> Vec<(State, String)> {
    let mut found = vec![writable(root)];
    match Ledger::open(root).map(|_| verification::require_intact(root)) {
        Err(Error::NoLedger(_)) => found.push((State::Ok, "there is none yet; the first recording makes it".into())),
        Err(error) => found.push((State::Failed, error.to_string())),
        Ok(Err(error)) => found.push((State::Failed, format!("{error:#}"))),
        Ok(Ok(report)) => {
            found
                .push((State::Ok, format!("it verifies, with {}", terminal::count(report.exchange_count, "exchange"))));
            let gaps = (!report.gaps.is_empty()).then(|| {
                format!("it declares {}; see `tapstone verify`", terminal::count(report.gaps.len() as u64, "gap"))
            });
            found.extend(gaps.into_iter().chain(report.unsettled).map(|note| (State::Note, note)));
        }
    }
    found
}

fn writable(root: &Path) -> (State, String) {
    let whole = std::path::absolute(root).unwrap_or_else(|_| root.into());
    let nearest = whole.ancestors().find(|path| path.exists()).unwrap_or(root);
    let shown = root.display();
    let parts = ["events", "packs", "runs", "objects/sha256", "cache"].map(|part| root.join(part));
    let folders = parts.iter().map(|part| &**part).filter(|part| part.exists()).chain([nearest]);
    let refusal = folders.filter_map(|folder| Some((folder, platform::require_writable(folder).err()?))).next();
    match (refusal, platform::free_space(nearest).unwrap_or(u64::MAX)) {
        _ if root.join(PULLED).exists() => (State::Failed, Error::ReadOnly(root.into()).to_string()),
        (Some((folder, error)), _) => {
            (State::Failed, format!("cannot write to {}: {error}. Name another folder with --ledger", folder.display()))
        }
        (None, 0) => (
            State::Failed,
            format!("the disk of {shown} is full; free some space, or name another folder with --ledger"),
        ),
        (None, free @ ..LITTLE_SPACE) => {
            (State::Note, format!("only {} is free for {shown}; see `tapstone prune`", ByteSize(free)))
        }
        (None, free) => (State::Ok, format!("{shown} can be written, with {} free", ByteSize(free))),
    }
}
