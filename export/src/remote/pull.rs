//! Pulling a read-only copy of a ledger from a store. What a damaged store holds never replaces an earlier copy.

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

use super::{
    Store, archive::Archive, backend::Backend, folder::Folder, holds_content, in_folder, is_ledger_id, pieces,
    plan::first_seq, segments, stem,
};
use crate::{
    Error,
    error::{at, refuse},
    stage::is_taken,
};

/// A pull is retried because a push may replace a file between the listing and the download.
const MAX_ATTEMPTS: usize = 3;
const FOLDERS: [&str; 4] = ["events", "packs", "objects/sha256", "runs"];
/// The folder in which the new copy is assembled and verified.
const INCOMING: &str = ".incoming";

/// The length of each file, by its name.
pub(super) type Files = BTreeMap<String, u64>;

/// Returns the folder of each ledger at or under the store's URL. A ledger at the URL itself has the empty name.
pub fn ledgers_at(store: &Store) -> Result<Vec<String>, Error> {
    let files = store.list("")?;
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
    /// The number of files downloaded.
    pub files: u64,
    /// The result of verifying what the store holds. If it is not ok, an earlier copy has been left as it was.
    pub report: Report,
    /// The store's files that were taken, and its notes.
    pub(super) listed: Files,
}

/// How much of a copy to pull.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Everything,
    /// What the ledger itself had, which leaves out the archive.
    Ledger,
    /// Everything, or only the chain if the content is encrypted and there is no key.
    Readable,
}

/// Makes `root` a copy of the ledger in `folder`, or brings an earlier copy up to date.
pub fn pull(store: &Store, folder: &str, root: &Path, wanted: Wanted, options: &Options) -> Result<Pulled, Error> {
    if is_taken(root) && !root.join(PULLED).exists() {
        return refuse(format!("{} is neither empty nor an earlier pull; name another folder", root.display()));
    }
    make_folders(root)
        .and_then(|()| fs::write(root.join(PULLED), format!("{}\n", store.url_of(folder))))
        .map_err(at(root))?;
    let lock = open_lock(root, PULLED, Access::Write).map_err(at(root))?;
    if let Some(lock) = &lock {
        waiting::lock_exclusive(lock, &root.join(PULLED)).map_err(at(root))?;
    }
    let mut pulled = try_pull(store, folder, root, wanted, options);
    for _ in 1..MAX_ATTEMPTS {
        if matches!(pulled, Err(Error::Remote { .. })) {
            pulled = try_pull(store, folder, root, wanted, options);
        }
    }
    let _ = fs::remove_dir_all(root.join(INCOMING));
    pulled
}

pub(super) fn make_folders(root: &Path) -> io::Result<()> {
    platform::make_private_folder(root)?;
    FOLDERS.iter().try_for_each(|part| platform::make_private_folder(&root.join(part)))
}

fn only_evidence(mut files: Files) -> Files {
    let is_evidence =
        |name: &str| name == "FORMAT" || name.rsplit_once('/').is_some_and(|(folder, _)| FOLDERS.contains(&folder));
    files.retain(|name, _| is_portable_path(name) && is_evidence(name));
    files
}

fn list(store: &Store, folder: &str, part: &str) -> Result<Files, Error> {
    store.list(&in_folder(folder, part))
}

/// Returns the store's files that make up the ledger as it was when its segments (`known`) and its run `markers` were
/// listed.
fn files_to_pull(mut remote: Files, markers: Files, known: &Files) -> Files {
    remote.retain(|name, _| name.strip_prefix("events/").is_none_or(|name| known.contains_key(name)));
    remote.extend(markers.into_keys().map(|run| (format!("runs/{run}"), 0)));
    let mut replaced: BTreeSet<String> = pieces::superseded(&remote).into_iter().collect();
    // Beside its sealed form, a plain pack is only what was pushed while it was being filled.
    replaced.extend(remote.keys().filter(|name| name.ends_with(".tar.zst")).map(|name| format!("{}.tar", stem(name))));
    remote.retain(|name, _| !replaced.contains(name));
    only_evidence(remote)
}

fn try_pull(store: &Store, folder: &str, root: &Path, wanted: Wanted, options: &Options) -> Result<Pulled, Error> {
    // A push uploads artifacts before segments, and deletes run markers last. Listing in the reverse order gives a
    // consistent set of files.
    let markers = list(store, folder, "runs")?;
    let known = list(store, folder, "events")?;
    let mut listed = list(store, folder, "")?;
    if wanted == Wanted::Ledger {
        let archive = Archive::noted_in(&listed);
        listed.retain(|name, _| !archive.files.contains_key(name));
    }
    let mut remote = files_to_pull(listed.clone(), markers, &known);
    listed.retain(|name, _| remote.contains_key(name) || name.starts_with(pieces::NOTES));
    let skips_content = !store.keys.decrypts() && remote.keys().any(|name| store.is_encrypted(folder, name));
    if skips_content && wanted != Wanted::Readable {
        return refuse(format!(
            "{} is encrypted; add --identity FILE, with the file that `age-keygen` wrote",
            store.url_of(folder)
        ));
    }
    remote.retain(|name, _| !skips_content || !holds_content(name));
    let options = &Options { skips_content, ..options.clone() };
    let local_folder = Folder(root.into());
    let local = only_evidence(local_folder.list("").map_err(at(root))?);
    let incoming = root.join(INCOMING);
    let mut fetched = fetch(store, folder, &remote, &local, root)?;

    let report = match ledger_id_in(&store.url_of(folder)) {
        Some(id) => tapstone_verify::verify_copy_of(id, &incoming, options)?,
        None => tapstone_verify::verify_ledger(&incoming, options)?,
    };
    let continues = continues(&incoming, &remote, root, &local);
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
    if report.ok || local.is_empty() {
        let gone = Vec::from_iter(local.keys().filter(|name| !remote.contains_key(*name)));
        // The index may hold what was erased.
        if gone.iter().chain(&fetched).any(|name| local.contains_key(*name) && !name.starts_with("runs/"))
            && root.join("cache").symlink_metadata().is_ok_and(|found| found.is_dir())
        {
            platform::clear_cache(&root.join("cache"), &[]).map_err(at(root))?;
        }
        fetched.sort_by_key(|name| name.starts_with("events/"));
        fetched.iter().try_for_each(|name| fs::rename(incoming.join(name), root.join(name))).map_err(at(root))?;
        gone.into_iter().try_for_each(|name| local_folder.delete(name)).map_err(at(root))?;
    }
    Ok(Pulled { files: fetched.len() as u64, report, listed })
}

/// Assembles every file of `remote` in [`INCOMING`], and returns the names of the files that are new.
fn fetch<'a>(
    store: &Store,
    folder: &str,
    remote: &'a Files,
    local: &Files,
    root: &Path,
) -> Result<Vec<&'a String>, Error> {
    let incoming = root.join(INCOMING);
    let _ = fs::remove_dir_all(&incoming);
    make_folders(&incoming).map_err(at(root))?;
    let mut fetched = Vec::new();
    for (name, &len) in remote {
        // An upgrade changes `FORMAT` and not its length.
        let is_here = local.get(name) == Some(&len);
        if is_here && name != "FORMAT" && fs::hard_link(root.join(name), incoming.join(name)).is_ok() {
            continue;
        }
        download(store, folder, name, len, &incoming)?;
        let format_in = |root: &Path| Ledger::open(root).ok().map(|ledger| ledger.format());
        if name != "FORMAT" || !is_here || format_in(root) != format_in(&incoming) {
            fetched.push(name);
        }
    }
    Ok(fetched)
}

pub(super) fn download(store: &Store, folder: &str, name: &str, len: u64, root: &Path) -> Result<(), Error> {
    let mut file = platform::private_file().write(true).create_new(true).open(root.join(name)).map_err(at(root))?;
    if len > 0 {
        store.get(folder, name, len, &mut file, root)?;
    }
    platform::sync_all(&file).map_err(at(root))
}

/// Returns whether the new copy has the last line of the old one. A push may have joined the segments in between.
fn continues(new: &Path, new_files: &Files, old: &Path, old_files: &Files) -> bool {
    if segments(old_files).eq(segments(new_files).take(segments(old_files).count())) {
        return true;
    }
    let last = line_up_to(old, old_files, u64::MAX);
    last.is_some_and(|(seq, line)| line_up_to(new, new_files, seq) == Some((seq, line)))
}

/// Returns the line with this `seq`, or the last line if the ledger is shorter.
fn line_up_to(root: &Path, files: &Files, seq: u64) -> Option<(u64, Vec<u8>)> {
    let segment = segments(files).map(first_seq).filter(|first| *first <= seq).max()?;
    let mut snapshot = Snapshot::take(&Ledger::open(root).ok()?).ok()?;
    let lines = (segment..=seq.max(segment)).zip(snapshot.lines_from(Position { segment, offset: 0 }));
    let (reached, found) = lines.last()?;
    let (_, line) = found.ok()?;
    Some((reached, line))
}

/// Returns the ledger's id, if `url` ends in one.
fn ledger_id_in(url: &str) -> Option<&str> {
    url.rsplit('/').next().filter(|name| is_ledger_id(name))
}
