//! Bringing a store's copy up to date with the ledger. If a push stops at any step, the next push can resume.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    path::Path,
};

use tapstone_analysis::{Reader, VerifiedReader};
use tapstone_core::{
    Hasher, Id,
    event::{ErasureReason, LedgerCreated},
    portable::is_portable_path,
};
use tapstone_store::{LastPush, Ledger, Listing, Scratch, Snapshot};

use super::{
    Store,
    archive::{self, Archive},
    backend::Backend,
    folder::Folder,
    is_ledger_id,
    pieces::{self, NOTES, PushedPiece},
    plan::{Plan, PlannedSegment, Upload, first_seq},
    pull::{download, make_folders},
    stem,
};
use crate::{
    Error,
    error::{at, refuse},
    views::{encode_parquet, rows::Row},
};

#[derive(Clone, Debug, Default)]
pub struct Pushed {
    /// The URL of the ledger's copy in the store.
    pub url: String,
    pub files: u64,
    pub bytes: u64,
    /// The archive still has content that was erased, or pruned for its age. It is encrypted, and no key was given.
    pub keeps_erased: bool,
    pub keeps_expired: bool,
}

impl Pushed {
    /// Says what the store has that it should not, and how to remove that.
    pub fn unfinished(&self) -> Option<String> {
        let what = match (self.keeps_erased, self.keeps_expired) {
            (true, _) => "content that was erased",
            (_, true) => "some content that is past the age limit, until the rest of its file is too",
            _ => return None,
        };
        Some(format!(
            "the store's encrypted archive still has {what}. To remove it now, push once with --identity FILE"
        ))
    }
}

struct Push<'a> {
    store: &'a Store,
    id: String,
    remote: BTreeMap<String, u64>,
    /// The names that this push has uploaded. An upload may have the name of a file that it replaces, which must then
    /// not be deleted.
    sent: BTreeSet<String>,
    pushed: Pushed,
}

/// A reader that fails at the end of its input unless the bytes have the `expected` hash.
struct HashCheckingReader<R> {
    inner: R,
    hasher: Hasher,
    expected: Option<Id>,
}

impl<R: Read> Read for HashCheckingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && self.expected.is_some_and(|expected| expected != self.hasher.id()) {
            return Err(io::Error::other("the local file does not have the hash in its name; run `tapstone verify`"));
        }
        Ok(count)
    }
}

/// Pushes the ledger at `root` to `store`. Read access to the ledger is enough. Artifacts are uploaded before the
/// events that name them, and an erasure's record is uploaded before the erased files are deleted.
pub fn push(root: &Path, store: &Store) -> Result<Pushed, Error> {
    let ledger = Ledger::open(root)?;
    // Without write access, or where writing would upgrade the ledger, a run whose recorder died is copied as it was
    // left.
    if ledger.format() == tapstone_core::NEWEST_FORMAT
        && Snapshot::take(&ledger)?.unsettled_runs().iter().any(|(_, is_alive)| !is_alive)
    {
        let _ = tapstone_analysis::settle_for_erasure(root);
    }
    let local = Listing::take(&ledger)?;
    let (id, created_format) = identity(root, &local)?;
    let remote = store.list(&id)?;
    require_same_encryption(store, &id, &remote)?;
    let pushed = Pushed { url: store.url_of(&id), ..Pushed::default() };
    let mut archive = Archive::noted_in(&remote);
    let mut current = remote.clone();
    current.retain(|name, _| !archive.files.contains_key(name));
    let mut reader = Reader::open(root, drop)?;
    let eviction =
        reader.erasures_after(archive.done_up_to(&ErasureReason::Size), &ErasureReason::Size)?.map(|it| it.last);
    let mut plan = Plan::new(&ledger, &local, &pushed.url, &current, eviction.is_some())?;
    // An archived pack stands in for the emptied one of the same name.
    let archived: BTreeSet<&str> = archive
        .files
        .keys()
        .chain(&plan.archived)
        .filter(|name| name.starts_with("packs/"))
        .map(|name| stem(name))
        .collect();
    plan.artifacts.retain(|upload| !archived.contains(upload.stem()));
    plan.rewritten.retain(|upload| !archived.contains(upload.stem()));
    check_sealed_packs(&ledger, &plan)?;
    check_new_lines(root, &plan)?;

    let mut push = Push { store, id, remote, sent: BTreeSet::new(), pushed };
    // A file that the ledger has again is no longer only in the archive.
    for upload in plan.artifacts.iter().filter(|it| it.stem().starts_with("objects/")) {
        archive
            .files
            .remove(upload.stem())
            .map_or(Ok(()), |round| push.delete(&archive::note_of(upload.stem(), round)))?;
    }
    let format = format!("{}\n", ledger.format());
    push.put_once("FORMAT", format.as_bytes())?;
    // A marker says that the copy may lack some of a run's records, which is true of any run while it is being pushed.
    let running: BTreeSet<String> = local.running.iter().map(|run| format!("runs/{run}")).collect();
    let marker_of =
        |pack: &Upload<'_>| Some(format!("runs/{}", pack.stem().strip_prefix("packs/")?.split_once('-')?.0));
    for marker in running.iter().cloned().chain(plan.artifacts.iter().filter_map(marker_of)) {
        push.put_once(&marker, b"")?;
    }
    plan.artifacts.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;

    reader.refresh()?;
    push.update_parquet(&mut reader, &plan.segments)?;
    plan.segments.iter().flat_map(|segment| &segment.upload).try_for_each(|upload| push.upload(upload))?;
    if created_format != Some(ledger.format()) {
        push.update_format(&format)?;
    }
    plan.rewritten.iter().try_for_each(|upload| push.upload(upload))?;
    push.delete_plain_forms()?;
    for (name, round) in plan.archived.iter().filter_map(|name| Some((name, eviction?))) {
        push.put_once(&archive::note_of(name, round), b"")?;
        archive.files.insert(name.clone(), round);
    }
    let ended = push.remote.keys().filter(|name| name.starts_with("runs/") && !running.contains(*name));
    let outdated = plan.outdated.iter().filter(|name| !push.sent.contains(*name) && !archive.files.contains_key(*name));
    let unwanted: Vec<String> = outdated.chain(ended).cloned().collect();
    unwanted.iter().try_for_each(|name| push.delete(name))?;
    eviction.map_or(Ok(()), |seq| push.note_done(&archive, &ErasureReason::Size, seq))?;
    push.update_archive(&reader, &archive)?;
    // A user who may only read the ledger cannot leave the note.
    let _ = ledger.note_push(&LastPush { seq: local.last_seq()?, url: push.pushed.url.clone() });
    Ok(push.pushed)
}

/// Fails if the push would put clear files beside encrypted ones, or the other way round.
fn require_same_encryption(store: &Store, id: &str, remote: &BTreeMap<String, u64>) -> Result<(), Error> {
    let url = store.url_of(id);
    let mut content =
        remote.keys().filter(|name| ["packs/", "objects/", "parquet/"].iter().any(|it| name.starts_with(it)));
    match (store.keys.encrypts(), content.all(|name| store.is_encrypted(id, name) == store.keys.encrypts())) {
        (_, true) => Ok(()),
        (true, _) => {
            refuse(format!("{url} has content in clear, so nothing was pushed; push the encrypted copy to another URL"))
        }
        (false, _) => refuse(format!("{url} is encrypted, so nothing was pushed; add --encrypt-to RECIPIENT")),
    }
}

/// Returns the ledger's id, and the format in which it was created.
fn identity(root: &Path, local: &Listing) -> Result<(String, Option<u64>), Error> {
    let first = local.segments.first().map(|segment| segment.record_at(0)).transpose()?;
    let created = first.and_then(|record| record.get::<LedgerCreated>()).unwrap_or_default();
    let Some(id) = created.ledger.filter(|id| is_ledger_id(id)) else {
        return refuse(format!(
            "{} does not start with the record that names it; run `tapstone verify`",
            root.display()
        ));
    };
    Ok((id, created.format))
}

/// Checks the sealed packs that will be uploaded, since they may replace good data in the store. Pieces were checked
/// when their extents were measured.
fn check_sealed_packs(ledger: &Ledger, plan: &Plan<'_>) -> Result<(), Error> {
    let mut snapshot = Snapshot::take(ledger)?;
    let sealed = plan.artifacts.iter().chain(&plan.rewritten).filter(|upload| matches!(upload, Upload::Whole(_)));
    for pack in sealed.filter_map(|upload| upload.stem().strip_prefix("packs/")?.parse().ok()) {
        snapshot.check_members(pack)?;
    }
    Ok(())
}

/// Checks that the lines which the store does not have yet are in the chain, and that their content is all there.
fn check_new_lines(root: &Path, plan: &Plan<'_>) -> Result<(), Error> {
    let Some(first) = plan.segments.iter().find(|segment| segment.upload.is_some()) else { return Ok(()) };
    Ok(VerifiedReader::check_from(root, first.first_seq)?)
}

impl Push<'_> {
    fn upload(&mut self, upload: &Upload<'_>) -> Result<(), Error> {
        match *upload {
            Upload::Whole(file) => {
                let expected = file.name.split(['.', '/']).find_map(Id::from_hex);
                let mut bytes =
                    HashCheckingReader { inner: file.open()?.take(file.len), hasher: Hasher::default(), expected };
                self.put(&file.name, file.len, &mut bytes)
            }
            Upload::Plain(file, extent) => {
                self.put(&format!("{}.tar", file.stem), extent.end, &mut file.plain_bytes(extent)?)
            }
            Upload::Piece(file, extent) => {
                let mut excerpt = file.excerpt(extent)?;
                let fingerprint = pieces::short_fingerprint(file.fingerprint(extent)?);
                let piece = PushedPiece {
                    name: excerpt.name,
                    len: excerpt.len,
                    source: file.stem.clone(),
                    extent,
                    fingerprint,
                };
                self.put(&piece.note(), 0, &mut io::empty())?;
                self.put(&piece.name, piece.len, &mut excerpt.file)
            }
        }
    }

    /// Deletes each plain pack whose sealed form is in the store. Readers prefer the plain form, but it has only what
    /// was pushed while the pack was being filled.
    fn delete_plain_forms(&mut self) -> Result<(), Error> {
        let sealed = self.remote.keys().filter(|name| name.starts_with("packs/") && name.ends_with(".zst"));
        let plain: Vec<String> = sealed.map(|name| format!("{}.tar", stem(name))).collect();
        plain.iter().try_for_each(|name| self.delete(name))
    }

    /// Uploads `FORMAT` again after an upgrade. A listing does not show which number the file holds, so a note does.
    fn update_format(&mut self, format: &str) -> Result<(), Error> {
        let note = format!("{NOTES}format-{}", format.trim());
        if !self.remote.contains_key(&note) && !self.sent.contains("FORMAT") {
            self.put("FORMAT", format.len() as u64, &mut format.as_bytes())?;
        }
        self.put_once(&note, b"")
    }

    /// Writes Parquet rows for each segment of the copy. A row holds a URL, so an erasure makes all rows be written
    /// again.
    fn update_parquet(&mut self, reader: &mut Reader, segments: &[PlannedSegment<'_>]) -> Result<(), Error> {
        let tables: Vec<String> = self.remote.keys().filter(|name| name.starts_with("parquet/")).cloned().collect();
        let unsent = || segments.iter().filter(|segment| segment.upload.is_some());
        let is_idle = unsent().next().is_none() && !tables.is_empty();
        if is_idle || (tables.is_empty() && !cfg!(feature = "parquet")) {
            return Ok(());
        }
        let ended = |reader: &mut Reader, segment: &PlannedSegment<'_>| {
            reader.ended_within(first_seq(&segment.file.stem), segment.start..segment.end)
        };
        let mut up_to_date: BTreeSet<u64> = tables.iter().map(|name| first_seq(name)).collect();
        let sent: BTreeSet<u64> = segments.iter().filter(|it| it.upload.is_none()).map(|it| it.first_seq).collect();
        up_to_date.retain(|seq| sent.contains(seq));
        for segment in unsent() {
            if !up_to_date.is_empty() && ended(reader, segment)?.1 {
                up_to_date.clear();
            }
        }
        tables.iter().filter(|name| !up_to_date.contains(&first_seq(name))).try_for_each(|name| self.delete(name))?;

        for segment in segments.iter().filter(|it| cfg!(feature = "parquet") && !up_to_date.contains(&it.first_seq)) {
            let mut days = BTreeMap::<String, Vec<_>>::new();
            for entry in ended(reader, segment)?.0 {
                days.entry(entry.span().0.to_string()[..10].into()).or_default().push(entry);
            }
            for (day, entries) in days {
                let mut table = Vec::new();
                let mut rows = entries.into_iter().map(|entry| Row::of(reader, &self.id, entry, false));
                encode_parquet(&mut table, false, &mut rows)?;
                let name = format!("parquet/day={day}/{:016}.parquet", segment.first_seq);
                self.put(&name, table.len() as u64, &mut &table[..])?;
            }
        }
        Ok(())
    }

    /// Carries the erasures since the last push into the archive.
    fn update_archive(&mut self, reader: &Reader, archive: &Archive) -> Result<(), Error> {
        let mut due = archive.due(reader)?;
        due.expired.iter().try_for_each(|name| self.delete_archived(archive, name))?;
        if self.store.keys.decrypts() || !self.store.keys.encrypts() {
            self.sweep(reader, archive, &due.to_sweep)?;
            due.done.append(&mut due.waiting);
        }
        self.pushed.keeps_erased = due.waiting.iter().any(|(reason, _)| *reason == ErasureReason::Erase);
        self.pushed.keeps_expired = due.waiting.iter().any(|(reason, _)| *reason == ErasureReason::Prune);
        due.done.iter().try_for_each(|(reason, seq)| self.note_done(archive, reason, *seq))
    }

    /// Downloads these files of the archive, and replaces those that hold something that is no longer wanted.
    fn sweep(&mut self, reader: &Reader, archive: &Archive, names: &[String]) -> Result<(), Error> {
        let Some(round) = names.iter().map(|name| archive.files[name]).max() else { return Ok(()) };
        let scratch = Scratch::new().map_err(at(&std::env::temp_dir()))?;
        let copy = scratch.path();
        let mut before = self.remote.clone();
        before.retain(|name, _| names.contains(name) && is_portable_path(name));
        make_folders(copy).map_err(at(copy))?;
        before.iter().try_for_each(|(name, len)| download(self.store, &self.id, name, *len, copy))?;
        tapstone_store::sweep_copy(copy, |id| reader.is_evicted(id))?;
        let after = Folder(copy.into()).list("").map_err(at(copy))?;
        for (name, len) in after.iter().filter(|(name, _)| name.starts_with("packs/") && !before.contains_key(*name)) {
            self.put_once(&archive::note_of(name, round), b"")?;
            self.put(name, *len, &mut std::fs::File::open(copy.join(name)).map_err(at(copy))?)?;
        }
        names.iter().filter(|name| !after.contains_key(*name)).try_for_each(|name| self.delete_archived(archive, name))
    }

    fn delete_archived(&mut self, archive: &Archive, name: &str) -> Result<(), Error> {
        self.delete(name)?;
        self.delete(&archive::note_of(name, archive.files[name]))
    }

    fn note_done(&mut self, archive: &Archive, reason: &ErasureReason, seq: u64) -> Result<(), Error> {
        self.put_once(&archive::done_note(reason, seq), b"")?;
        self.delete(&archive::done_note(reason, archive.done_up_to(reason)))
    }

    fn put(&mut self, name: &str, len: u64, bytes: &mut dyn Read) -> Result<(), Error> {
        self.store.put(&self.id, name, len, bytes)?;
        // An encrypted file has its length in its name, and so does not replace a shorter one by itself.
        let replaced =
            self.remote.insert(name.into(), len).filter(|old| *old != len && self.store.is_encrypted(&self.id, name));
        replaced.map_or(Ok(()), |old| self.store.delete(&self.id, name, old))?;
        self.sent.insert(name.into());
        self.pushed.files += u64::from(!name.starts_with(NOTES));
        self.pushed.bytes += len;
        Ok(())
    }

    fn put_once(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        if self.remote.contains_key(name) { Ok(()) } else { self.put(name, bytes.len() as u64, &mut bytes) }
    }

    fn delete(&mut self, name: &str) -> Result<(), Error> {
        self.remote.remove(name).map_or(Ok(()), |len| self.store.delete(&self.id, name, len))
    }
}
