//! Getting a ledger back from a store: all of it, or just the files that are damaged.

use std::{fs, path::Path};

use tapstone_analysis::{ErasureRequest, Reader, settle_for_erasure};
use tapstone_core::event::ErasureReason;
use tapstone_store::{LastPush, Ledger, PULLED, Scratch};
use tapstone_verify::{Options, Report};

use super::{
    Store, pieces,
    pull::{Pulled, Wanted, pull},
};
use crate::{
    Error,
    error::{at, refuse},
    stage::is_taken,
};

#[derive(Debug)]
pub struct Mended {
    /// The paths of the files that were replaced or added, within the ledger.
    pub files: Vec<String>,
    /// The result of verifying the ledger afterwards.
    pub report: Report,
}

/// Pulls the ledger in `folder` to `root`, with its files as the ledger itself had them. Fails unless it verifies.
fn pull_own_files(store: &Store, folder: &str, root: &Path) -> Result<Pulled, Error> {
    let pulled = pull(store, folder, root, Wanted::Ledger, &Options::default())?;
    if let Some(first) = pulled.report.violations.first() {
        return refuse(format!(
            "{} fails verification: {first}. A plain `tapstone pull` into a new folder gets what is there",
            store.url_of(folder)
        ));
    }
    let copy = Ledger::open(root)?;
    for (source, all) in pieces::by_source(&pulled.listed) {
        let (pieces, _) = pieces::split_contiguous(all);
        if pieces.last().is_some_and(|piece| !piece.extent.is_closed) {
            let extension = if source.starts_with("events/") { "jsonl" } else { "tar" };
            let parts = Vec::from_iter(pieces.into_iter().map(|it| (it.name, it.extent.end - it.extent.start)));
            tapstone_store::join_pieces(&copy, &format!("{source}.{extension}"), &parts)?;
        }
    }
    Ok(pulled)
}

/// Makes a writable ledger at `root`, from which pushing can go on. Evicted content stays in the store.
pub fn restore(store: &Store, folder: &str, root: &Path) -> Result<Pulled, Error> {
    if is_taken(root) && !root.join(PULLED).exists() {
        return refuse(format!("{} is not empty; move it aside, or name another folder", root.display()));
    }
    let pulled = pull_own_files(store, folder, root)?;
    let ledger = Ledger::open(root)?;
    ledger.clear_cache(&[])?;
    ledger.note_push(&LastPush { seq: pulled.report.head.map_or(0, |head| head.seq), url: store.url_of(folder) })?;
    fs::remove_file(root.join(PULLED)).map_err(at(root))?;
    Ledger::create(root)?;
    Ok(pulled)
}

/// Replaces the damaged and missing files of the ledger at `root` with those of its copy in `folder`.
pub fn mend(store: &Store, folder: &str, root: &Path) -> Result<Mended, Error> {
    let ledger = Ledger::open(root)?;
    let scratch = Scratch::new().map_err(at(&std::env::temp_dir()))?;
    let pushed = pull_own_files(store, folder, scratch.path())?.report.head.map_or(0, |head| head.seq);
    let copy = Ledger::open(scratch.path())?;
    if ledger.id().is_some_and(|id| Some(id) != copy.id()) {
        return refuse(format!("{} is a copy of another ledger than {}", store.url_of(folder), root.display()));
    }
    let reader = Reader::open(root, drop)?;
    let mut has_erased = false;
    for reason in [ErasureReason::Erase, ErasureReason::Prune, ErasureReason::Size] {
        has_erased |= reader.erasures_after(pushed, &reason)?.is_some();
    }
    drop(reader);
    let mut files = tapstone_store::drop_damage(&ledger, &copy)?;
    files.extend(tapstone_store::mend_from(&ledger, &copy, !has_erased)?);
    if has_erased && !files.is_empty() {
        // A file from the store may have brought back what was erased after the last push.
        settle_for_erasure(root)?;
        let mut reader = Reader::open(root, drop)?;
        let planned = reader.plan_erasure(&ErasureRequest { finishes: true, ..ErasureRequest::default() })?;
        if !planned.plan().is_empty() {
            planned.carry_out(&mut reader)?;
        }
    }
    let last_seen = Vec::from_iter(Ledger::open(root)?.last_seen().map(|seen| seen.anchor));
    let report = tapstone_verify::verify_ledger(root, &Options { last_seen, ..Options::default() })?;
    Ok(Mended { files, report })
}
