//! A read-only copy of a store's ledger. The caller verifies it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use tapstone_core::portable::is_portable_path;
use tapstone_store::PULLED;

use super::{Backend, Store, folder::Folder, segments, stem};
use crate::{Error, at, refuse, stage::is_taken};

/// A push may replace a file between our listing it and asking for it.
const TRIES: usize = 3;

/// The folder of each ledger at or under the store's URL. The URL's own is the empty name.
pub fn ledgers_at(store: &Store) -> Result<Vec<String>, Error> {
    let files = store.backend.list("").map_err(store.failed(""))?;
    let folder = |name: &String| {
        ["FORMAT", "events/", "packs/"]
            .iter()
            .find_map(|part| Some(format!("/{name}").rsplit_once(&format!("/{part}"))?.0.trim_matches('/').to_owned()))
    };
    let found: BTreeSet<String> = files.keys().filter(|name| is_portable_path(name)).filter_map(folder).collect();
    if found.is_empty() {
        refuse(format!("there is no ledger at or under {}", store.url))
    } else {
        Ok(found.into_iter().collect())
    }
}

/// Makes `root` a copy of the ledger in `folder`, or brings an earlier copy up to date. Returns how many files came.
pub fn pull(store: &Store, folder: &str, root: &Path) -> Result<u64, Error> {
    if is_taken(root) && !root.join(PULLED).exists() {
        return refuse(format!("{} is neither empty nor an earlier pull; name another folder", root.display()));
    }
    for part in ["events", "packs", "objects/sha256", "runs"] {
        DirBuilder::new().recursive(true).mode(0o700).create(root.join(part)).map_err(at(root))?;
    }
    Folder(root.into()).put(PULLED, &mut format!("{}\n", store.url_of(folder)).as_bytes()).map_err(at(root))?;
    let attempt = || copy(store, folder, root);
    (1..TRIES)
        .fold(attempt(), |outcome, _| if matches!(outcome, Err(Error::Remote { .. })) { attempt() } else { outcome })
}

fn evidence(mut files: BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    let is_evidence = |name: &str| {
        name == "FORMAT"
            || name
                .rsplit_once('/')
                .is_some_and(|(folder, _)| ["events", "packs", "objects/sha256", "runs"].contains(&folder))
    };
    files.retain(|name, _| is_portable_path(name) && is_evidence(name));
    files
}

fn copy(store: &Store, folder: &str, root: &Path) -> Result<u64, Error> {
    let list =
        |part: &str| store.backend.list(format!("{folder}/{part}").trim_matches('/')).map_err(store.failed(folder));
    // Markers go last when a push ends, and artifacts first when it begins, so they are listed in this order.
    let (markers, known) = (list("runs")?, list("events")?);
    let (mut there, local) = (evidence(list("")?), Folder(root.into()));
    there.retain(|name, _| name.strip_prefix("events/").is_none_or(|name| known.contains_key(name)));
    there.extend(evidence(markers.into_keys().map(|run| (format!("runs/{run}"), 0)).collect()));
    // Beside its sealed form, a plain pack is only what was pushed while it was being filled.
    let sealed: BTreeSet<String> =
        there.keys().filter(|name| name.ends_with(".tar.zst")).map(|name| format!("{}.tar", stem(name))).collect();
    there.retain(|name, _| !sealed.contains(name));

    let here = evidence(local.list("").map_err(at(root))?);
    if !segments(&here).eq(segments(&there).take(segments(&here).count())) {
        return refuse(format!(
            "{} does not continue the history in {}; pull into a new folder and compare them",
            store.url_of(folder),
            root.display()
        ));
    }
    let mut missing: Vec<_> = there.iter().filter(|(name, len)| here.get(*name) != Some(len)).collect();
    missing.sort_by_key(|(name, _)| name.starts_with("events/"));
    for &(name, &len) in &missing {
        let (path, mut file) = (format!("{folder}/{name}"), tempfile::NamedTempFile::new_in(root).map_err(at(root))?);
        if len > 0 {
            store.backend.get(path.trim_start_matches('/'), len, &mut file).map_err(store.failed(&path))?;
        }
        file.as_file().sync_all().and_then(|()| Ok(file.persist(root.join(name))?)).map_err(at(root))?;
    }
    for name in here.keys().filter(|name| !there.contains_key(*name)) {
        // The index may hold what was erased.
        let _ =
            (name.ends_with(".zst") || name.starts_with("objects/")).then(|| fs::remove_dir_all(root.join("cache")));
        local.delete(name).map_err(at(root))?;
    }
    Ok(missing.len() as u64)
}
