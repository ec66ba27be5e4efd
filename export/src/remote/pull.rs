//! A read-only copy of a store's ledger. What a damaged store holds never replaces an earlier copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

use tapstone_core::portable::is_portable_path;
use tapstone_store::{Ledger, PULLED, Position, Snapshot, platform};
use tapstone_verify::{
    Options, Report,
    platform::{Access, open_lock},
    waiting,
};

use super::{Store, backend::Backend, folder::Folder, is_ledger_id, pieces, plan::first_seq, segments, stem};
use crate::{
    Error,
    error::{at, refuse},
    stage::is_taken,
};

/// A push may replace a file between our listing it and asking for it.
const TRIES: usize = 3;
const FOLDERS: [&str; 4] = ["events", "packs", "objects/sha256", "runs"];
/// Where the next state is put together and verified.
const INCOMING: &str = ".incoming";

/// Files are listed by name, with their lengths.
type Files = BTreeMap<String, u64>;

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

#[derive(Debug)]
pub struct Pulled {
    /// How many came.
    pub files: u64,
    /// This is the report on what the store holds. If it is not ok, an earlier copy has been left as it was.
    pub report: Report,
}

/// Makes `root` a copy of the ledger in `folder`, or brings an earlier copy up to date.
pub fn pull(store: &Store, folder: &str, root: &Path, options: &Options) -> Result<Pulled, Error> {
    if is_taken(root) && !root.join(PULLED).exists() {
        return refuse(format!("{} is neither empty nor an earlier pull; name another folder", root.display()));
    }
    make_folders(root)
        .and_then(|()| fs::write(root.join(PULLED), format!("{}\n", store.url_of(folder))))
        .map_err(at(root))?;
    let one_puller = open_lock(root, PULLED, Access::Write).map_err(at(root))?;
    one_puller.iter().try_for_each(|file| waiting::lock_exclusive(file, &root.join(PULLED))).map_err(at(root))?;
    let attempt = || copy(store, folder, root, options);
    let pulled = (1..TRIES)
        .fold(attempt(), |outcome, _| if matches!(outcome, Err(Error::Remote { .. })) { attempt() } else { outcome });
    let _ = fs::remove_dir_all(root.join(INCOMING));
    pulled
}

fn make_folders(root: &Path) -> io::Result<()> {
    platform::make_private_folder(root)?;
    FOLDERS.iter().try_for_each(|part| platform::make_private_folder(&root.join(part)))
}

fn evidence(mut files: Files) -> Files {
    let is_evidence =
        |name: &str| name == "FORMAT" || name.rsplit_once('/').is_some_and(|(folder, _)| FOLDERS.contains(&folder));
    files.retain(|name, _| is_portable_path(name) && is_evidence(name));
    files
}

fn list(store: &Store, folder: &str, part: &str) -> Result<Files, Error> {
    store.backend.list(format!("{folder}/{part}").trim_matches('/')).map_err(store.failed(folder))
}

/// The files of the store that make up the ledger whose segments were `known`, and which had these `markers`.
fn wanted(mut there: Files, markers: Files, known: &Files) -> Files {
    there.retain(|name, _| name.strip_prefix("events/").is_none_or(|name| known.contains_key(name)));
    there.extend(markers.into_keys().map(|run| (format!("runs/{run}"), 0)));
    let mut replaced: BTreeSet<String> = pieces::overtaken(&there).into_iter().collect();
    // Beside its sealed form, a plain pack is only what was pushed while it was being filled.
    replaced.extend(there.keys().filter(|name| name.ends_with(".tar.zst")).map(|name| format!("{}.tar", stem(name))));
    there.retain(|name, _| !replaced.contains(name));
    evidence(there)
}

fn copy(store: &Store, folder: &str, root: &Path, options: &Options) -> Result<Pulled, Error> {
    // Markers go last when a push ends, and artifacts first when it begins, so they are listed in this order.
    let markers = list(store, folder, "runs")?;
    let known = list(store, folder, "events")?;
    let there = wanted(list(store, folder, "")?, markers, &known);
    let local = Folder(root.into());
    let here = evidence(local.list("").map_err(at(root))?);
    let incoming = root.join(INCOMING);
    let mut came = fetch(store, folder, &there, &here, root)?;

    let report = match id_in(&store.url_of(folder)) {
        Some(id) => tapstone_verify::verify_copy_of(id, &incoming, options)?,
        None => tapstone_verify::verify_ledger(&incoming, options)?,
    };
    let continues = continues(&incoming, &there, root, &here);
    if (!report.ok || !continues) && list(store, folder, "events")? != known {
        return Err(store.failed(folder)(io::Error::other("a push keeps changing it; try again")));
    }
    if !continues {
        return refuse(format!(
            "{} does not continue the history in {}; pull into a new folder and compare them",
            store.url_of(folder),
            root.display()
        ));
    }
    if report.ok || here.is_empty() {
        let gone = Vec::from_iter(here.keys().filter(|name| !there.contains_key(*name)));
        // The index may hold what was erased.
        if gone.iter().chain(&came).any(|name| here.contains_key(*name) && !name.starts_with("runs/"))
            && root.join("cache").symlink_metadata().is_ok_and(|found| found.is_dir())
        {
            platform::clear_cache(&root.join("cache")).map_err(at(root))?;
        }
        came.sort_by_key(|name| name.starts_with("events/"));
        came.iter().try_for_each(|name| fs::rename(incoming.join(name), root.join(name))).map_err(at(root))?;
        gone.into_iter().try_for_each(|name| local.delete(name)).map_err(at(root))?;
    }
    Ok(Pulled { files: came.len() as u64, report })
}

/// Puts all of `there` together in [`INCOMING`], and returns the names of those that are new.
fn fetch<'a>(
    store: &Store,
    folder: &str,
    there: &'a Files,
    here: &Files,
    root: &Path,
) -> Result<Vec<&'a String>, Error> {
    let incoming = root.join(INCOMING);
    let _ = fs::remove_dir_all(&incoming);
    make_folders(&incoming).map_err(at(root))?;
    let mut came = Vec::new();
    for (name, &len) in there {
        // An upgrade changes `FORMAT` and not its length.
        let is_here = here.get(name) == Some(&len);
        if is_here && name != "FORMAT" && fs::hard_link(root.join(name), incoming.join(name)).is_ok() {
            continue;
        }
        let path = format!("{folder}/{name}");
        let file = platform::private_file().write(true).create_new(true).open(incoming.join(name));
        let mut file = file.map_err(at(root))?;
        if len > 0 {
            store.backend.get(path.trim_start_matches('/'), len, &mut file).map_err(store.failed(&path))?;
        }
        tapstone_store::platform::sync_all(&file).map_err(at(root))?;
        let format_in = |root: &Path| Ledger::open(root).ok().map(|ledger| ledger.format());
        if name != "FORMAT" || !is_here || format_in(root) != format_in(&incoming) {
            came.push(name);
        }
    }
    Ok(came)
}

/// Whether the new copy has the last line of the old one. A push may have joined the segments since.
fn continues(new: &Path, new_files: &Files, old: &Path, old_files: &Files) -> bool {
    if segments(old_files).eq(segments(new_files).take(segments(old_files).count())) {
        return true;
    }
    let last = line_up_to(old, old_files, u64::MAX);
    last.is_some_and(|(seq, line)| line_up_to(new, new_files, seq) == Some((seq, line)))
}

/// The line with this `seq`, or the last if there are fewer.
fn line_up_to(root: &Path, files: &Files, seq: u64) -> Option<(u64, Vec<u8>)> {
    let segment = segments(files).map(first_seq).filter(|first| *first <= seq).max()?;
    let mut snapshot = Snapshot::take(&Ledger::open(root).ok()?).ok()?;
    let lines = (segment..=seq.max(segment)).zip(snapshot.lines_from(Position { segment, offset: 0 }));
    let (reached, found) = lines.last()?;
    let (_, line) = found.ok()?;
    Some((reached, line))
}

/// The ledger's id, if `url` ends in one.
fn id_in(url: &str) -> Option<&str> {
    url.rsplit('/').next().filter(|name| is_ledger_id(name))
}
